/*
 * Functions that have gained arguments since a release. Users' views may depend on the released function, so
 * the update script renames it, and a successor takes its name. This file keeps users' grants and revokes in
 * force across that change, and for the overloads that take a value of any type.
 */
#include "delta_load.h"

#include "catalog/dependency.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/pg_proc.h"
#include "commands/extension.h"
#include "nodes/makefuncs.h"
#include "parser/parse_func.h"
#include "utils/syscache.h"

#include "api/successor.h"

/* What the update script appends to the name of a function of 0.1.0 that has a successor. */
#define FORMER_SUFFIX "_0_1_0"

PG_FUNCTION_INFO_V1(delta_load_hand_over_rights);

/* Returns a copy of a function's row in pg_proc. */
static HeapTuple
function_row(Oid function)
{
	HeapTuple tuple = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(function));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for function %u", function);
	return tuple;
}

static Oid
owner_of(HeapTuple function)
{
	return ((Form_pg_proc) GETSTRUCT(function))->proowner;
}

static Acl *
rights_on(HeapTuple function)
{
	bool is_null;
	Datum rights = SysCacheGetAttr(PROCOID, function, Anum_pg_proc_proacl, &is_null);

	return is_null ? acldefault(OBJECT_FUNCTION, owner_of(function)) : DatumGetAclPCopy(rights);
}

/*
 * Gives the second function the rights that are granted on the first. It exists only while an update script
 * runs. A GRANT there would be recorded as part of the extension, and so be left out of dumps.
 */
Datum
delta_load_hand_over_rights(PG_FUNCTION_ARGS)
{
	if (!creating_extension)
		elog(ERROR, "rights can be handed over only by an update script");

	Relation functions = table_open(ProcedureRelationId, RowExclusiveLock);
	HeapTuple former = function_row(PG_GETARG_OID(0));
	HeapTuple successor = function_row(PG_GETARG_OID(1));
	Acl *rights = aclnewowner(rights_on(former), owner_of(former), owner_of(successor));
	Oid *old_roles;
	Oid *new_roles;
	int old_count = aclmembers(rights_on(successor), &old_roles);
	int new_count = aclmembers(rights, &new_roles);
	HeapTuple changed =
		heap_modify_tuple_by_cols(successor, RelationGetDescr(functions), 1, (int[]){Anum_pg_proc_proacl},
								  (Datum[]){PointerGetDatum(rights)}, (bool[]){false});

	CatalogTupleUpdate(functions, &changed->t_self, changed);
	updateAclDependencies(ProcedureRelationId, PG_GETARG_OID(1), 0, owner_of(successor), old_count, old_roles,
						  new_count, new_roles);
	table_close(functions, RowExclusiveLock);
	CommandCounterIncrement();
	PG_RETURN_VOID();
}

/*
 * For an overload that takes values of any type, checks the caller's right to the function that takes them as
 * text. Whoever has revoked that one has meant both, but knew only one.
 */
void
check_right_to_overload(FunctionCallInfo fcinfo)
{
	Oid called = fcinfo->flinfo->fn_oid;
	Oid *types;
	int count;

	get_func_signature(called, &types, &count);
	for (int i = 0; i < count; i++)
		if (get_typtype(types[i]) == TYPTYPE_PSEUDO)
			types[i] = TEXTOID;

	char *name = get_func_name(called);
	Oid function = GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum(name),
								   PointerGetDatum(buildoidvector(types, count)),
								   ObjectIdGetDatum(get_func_namespace(called)));

	if (!may_execute(function, GetUserId()))
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_FUNCTION, name);
}

/* Returns a reference to a function of the extension, with the arguments of `like` if that is given. */
static ObjectWithArgs *
reference_to(const char *name, ObjectWithArgs *like)
{
	ObjectWithArgs *reference = like ? copyObject(like) : makeNode(ObjectWithArgs);

	reference->objname = list_make2(makeString(EXTENSION_NAME), makeString(pstrdup(name)));
	reference->args_unspecified |= like == NULL;
	return reference;
}

/*
 * If `function` is one of 0.1.0 that takes a value as text, returns references to it and to its overloads for
 * other types, which do the same. Otherwise returns NIL. The one for bigint is of 0.1.0, with rights of its
 * own.
 */
static List *
with_overloads(const char *name, ObjectWithArgs *function)
{
	bool was_alone = same_text(name, "set_watermark");
	bool is_named = function->args_unspecified;
	List *references = NIL;

	if (!was_alone && (is_named || !(same_text(name, "reset") || same_text(name, "queue_run_id"))))
		return NIL;

	Oid named = is_named ? InvalidOid : LookupFuncWithArgs(OBJECT_ROUTINE, function, true);
	FuncCandidateList candidate =
		FuncnameGetCandidates(reference_to(name, NULL)->objname, -1, NIL, false, false, false, true);

	for (; candidate; candidate = candidate->next)
	{
		if (candidate->nargs < 2 || candidate->args[1] == INT8OID)
			continue;

		ObjectWithArgs *reference = reference_to(name, makeNode(ObjectWithArgs));

		for (int i = 0; i < candidate->nargs; i++)
			reference->objargs = lappend(reference->objargs, makeTypeNameFromOid(candidate->args[i], -1));
		references = lappend(references, reference);
		is_named |= candidate->oid == named && candidate->args[1] == TEXTOID;
	}
	return is_named ? references : NIL;
}

/*
 * Makes a GRANT or REVOKE that names a function by its former signature apply to the renamed function and to
 * its successor. Dumps of the earlier release hold such statements, and so may users' scripts. The statement
 * is about to run, and is checked as any other.
 */
void
follow_former_signatures(GrantStmt *statement)
{
	List *objects = NIL;
	bool names_former = false;

	if (statement->targtype != ACL_TARGET_OBJECT ||
		(statement->objtype != OBJECT_FUNCTION && statement->objtype != OBJECT_ROUTINE))
		return;
	each (ObjectWithArgs, function, statement->objects)
	{
		char *schema;
		char *name;

		DeconstructQualifiedName(function->objname, &schema, &name);

		ObjectWithArgs *former = reference_to(psprintf("%s" FORMER_SUFFIX, name), function);
		bool is_ours =
			schema ? same_text(schema, EXTENSION_NAME)
				   : list_member_oid(fetch_search_path(false), get_namespace_oid(EXTENSION_NAME, false));

		List *overloads = is_ours ? with_overloads(name, function) : NIL;

		if (overloads)
		{
			objects = list_concat(objects, overloads);
			names_former = true;
		}
		else if (is_ours && !OidIsValid(LookupFuncWithArgs(OBJECT_ROUTINE, function, true)) &&
				 OidIsValid(LookupFuncWithArgs(OBJECT_ROUTINE, former, true)))
		{
			objects = list_concat(objects, list_make2(former, reference_to(name, NULL)));
			names_former = true;
		}
		else
			objects = lappend(objects, function);
	}
	if (!names_former)
		return;

	/* An event trigger's memory is freed when it returns, so the list has to live with the statement. */
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(statement));

	statement->objects = copyObject(objects);
	MemoryContextSwitchTo(caller);
}
