/*
 * The names by which a load with by_name finds its tables.
 *
 * A binding is a list of a table's qualified name and of the roles that have owned the tables of that name,
 * the present owner last. A table's owner can read what is written to it, and have its triggers, views and
 * indexes run code as the load's owner. So a new table counts only if its owner has the rights of one of
 * those roles or of the load's owner, and thus could do all that before.
 */
#include "delta_load.h"

#include "catalog/namespace.h"
#include "nodes/makefuncs.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

#include "catalog/binding.h"
#include "catalog/identity.h"

PG_FUNCTION_INFO_V1(delta_load_bound_table);
PG_FUNCTION_INFO_V1(delta_load_binding_problem);

/* Returns a BoundTable for each of the three options, always in the same order. */
List *
bound_tables(const Definition *def)
{
	Definition *members = unconstify(Definition *, def);
	BoundTable *tables = palloc(3 * sizeof(BoundTable));

	tables[0] = (BoundTable){"source", &members->source, &members->source_binding};
	tables[1] = (BoundTable){"history_table", &members->history_table, &members->history_binding};
	tables[2] = (BoundTable){"target", &members->target, &members->target_binding};
	return list_make3(&tables[0], &tables[1], &tables[2]);
}

static RangeVar *
name_in(const List *binding)
{
	List *parts;

	if (binding == NIL || has_text(binding, NULL) ||
		!SplitIdentifierString(pstrdup(linitial(binding)), '.', &parts) || list_length(parts) != 2)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a binding must begin with a qualified name"));
	return makeRangeVar(linitial(parts), lsecond(parts), -1);
}

/* Returns the relation that has the name now, or InvalidOid. It takes no lock and needs no right. */
static Oid
holder_of(const List *binding)
{
	RangeVar *name = name_in(binding);

	return get_relname_relid(name->relname, get_namespace_oid(name->schemaname, true));
}

/* Says whether the table has the binding's name. */
bool
binding_names(const List *binding, Oid relid)
{
	return binding && OidIsValid(relid) && holder_of(binding) == relid;
}

/* Says whether a load with by_name has a table whose name it has yet to note. */
bool
lacks_bindings(const Definition *def)
{
	each (BoundTable, table, bound_tables(def))
		if (def->by_name && OidIsValid(*table->relid) && *table->binding == NIL)
			return true;
	return false;
}

/* Returns InvalidOid if the relation does not exist. */
static Oid
owner_of(Oid relid)
{
	HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(relid));

	return tuple ? ((Form_pg_class) GETSTRUCT(tuple))->relowner : InvalidOid;
}

/* Says whether `holder` may take the place of `known`, the table that the load has used so far. */
static bool
is_trusted(const List *binding, Oid known, Oid holder, Oid load_owner)
{
	Oid role = owner_of(holder);

	if (!OidIsValid(role))
		return false;
	if (holder == known || has_privs_of_role(role, load_owner))
		return true;
	each (char, name, list_copy_tail(binding, 1))
		if (has_privs_of_role(role, get_role_oid(name, true)))
			return true;
	return false;
}

/* Says in words why the load cannot use `holder`, or returns NULL if it can. */
static char *
problem_with(const List *binding, Oid known, Oid holder, Oid load_owner)
{
	if (is_trusted(binding, known, holder, load_owner))
		return NULL;
	if (!OidIsValid(owner_of(holder)))
		return psprintf("%s does not exist", (char *) linitial(binding));
	return psprintf("%s was replaced by a relation of another owner, \"%s\"", (char *) linitial(binding),
					GetUserNameFromId(owner_of(holder), false));
}

/* Gives the definition the tables that its next run would use, where there are any. It takes no lock. */
void
bindings_peek(Definition *def)
{
	each (BoundTable, table, bound_tables(def))
	{
		Oid holder = *table->binding ? holder_of(*table->binding) : InvalidOid;

		if (is_trusted(*table->binding, *table->relid, holder, def->owner))
			*table->relid = holder;
	}
}

/*
 * Gives the definition the tables that have its names now, or raises an error. They are looked up as the
 * load's owner, and their locks keep the names in place until the transaction ends.
 */
void
bindings_resolve(Definition *def)
{
	Acting caller = act_as_owner(def);

	each (BoundTable, table, bound_tables(def))
	{
		if (*table->binding == NIL)
			continue;

		Oid holder = RangeVarGetRelid(name_in(*table->binding), AccessShareLock, true);
		char *problem = problem_with(*table->binding, *table->relid, holder, def->owner);

		if (problem && OidIsValid(holder))
			load_error(def->name, ERRCODE_INSUFFICIENT_PRIVILEGE,
					   psprintf("If you trust that role, set %s in delta_load.loads again.", table->option),
					   "its %s %s", table->option, problem);
		if (problem)
			load_error(def->name, ERRCODE_UNDEFINED_TABLE,
					   "Create it, change the option in delta_load.loads, or drop the load.", "its %s %s",
					   table->option, problem);
		*table->relid = holder;
	}
	act_end(caller);
}

/* Returns the binding for a table that the load has used before, or that has just `replaced` that one. */
static List *
updated_binding(const List *binding, Oid relid, bool replaced)
{
	char *owner = GetUserNameFromId(owner_of(relid), false);

	if (binding && same_text(llast(binding), owner))
		return list_copy(binding);

	/* A role from which a table was taken away must not get back in by a replacement. */
	List *updated = list_make1(sql_relation(relid));

	if (replaced)
		each (char, name, list_copy_tail(binding, 1))
			if (!same_text(name, owner))
				updated = lappend(updated, name);
	return lappend(updated, owner);
}

/* Makes the bindings describe the definition's tables, which are locked. `before` is NULL for a new load. */
void
bindings_update(Definition *def, const Definition *before)
{
	each (BoundTable, table, bound_tables(def))
	{
		BoundTable *former = before ? list_nth(bound_tables(before), index_of(table)) : table;

		*table->binding =
			def->by_name && OidIsValid(*table->relid)
				? updated_binding(*table->binding, *table->relid, *former->relid != *table->relid)
				: NIL;
	}
}

/* Returns the table that a load's next run would use, or NULL if there is none. */
Datum
delta_load_bound_table(PG_FUNCTION_ARGS)
{
	List *binding = array_to_texts(PG_GETARG_DATUM(0));
	Oid holder = holder_of(binding);

	if (!is_trusted(binding, PG_GETARG_OID(1), holder, PG_GETARG_OID(2)))
		PG_RETURN_NULL();
	PG_RETURN_OID(holder);
}

/* Says why there is none, or returns NULL. */
Datum
delta_load_binding_problem(PG_FUNCTION_ARGS)
{
	List *binding = array_to_texts(PG_GETARG_DATUM(0));
	char *problem = problem_with(binding, PG_GETARG_OID(1), holder_of(binding), PG_GETARG_OID(2));

	if (problem == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(problem));
}
