/* queue_run_id(): announcing a complete batch. It runs as the caller. */
#include "delta_load.h"

#include "access/transam.h"
#include "utils/guc.h"

#include "catalog/announcement.h"
#include "load/expression.h"
#include "run/registry.h"

PG_FUNCTION_INFO_V1(delta_load_queue_run_id);

/*
 * Says whether reading a value of this base type could run a domain's check, which any role may have
 * written.
 */
static bool
may_hold_a_domain(Oid type)
{
	Oid element = get_element_type(type);
	char kind = get_typtype(OidIsValid(element) ? element : type);

	return type >= FirstNormalObjectId && kind != TYPTYPE_BASE && kind != TYPTYPE_ENUM;
}

/*
 * Refuses an id that the source's loads could not read, and returns the form that every session reads alike.
 * If their ids are of different types, each will pass over those that are not of its own. This runs as the
 * caller, so an id that other roles' code would check is left to the loads' owners.
 */
static char *
checked_id(Oid source, char *id)
{
	const char *name = NULL;
	Oid type = InvalidOid;

	each (Definition, def, all_definitions())
	{
		if (def->source != source || !reader_named(def->delta_type)->has_batch_ids)
			continue;

		Column *column = find_column(columns_of_relation(source), def->delta_column);

		if (column == NULL)
			continue;
		if ((name && column->type != type) || may_hold_a_domain(getBaseType(column->type)))
			return id;
		name = may_administer(def) ? def->name : relation_label(source);
		type = column->type;
	}

	int guc_level = NewGUCNestLevel();

	use_portable_output();
	id = name ? canonical_value(name, "run id", id, type) : id;
	AtEOXact_GUC(false, guc_level);
	return id;
}

/* Announces that the batch with this id is complete, to all run_id loads of the source. */
Datum
delta_load_queue_run_id(PG_FUNCTION_ARGS)
{
	PreventCommandIfReadOnly("queue_run_id()");
	required_text_arg(fcinfo, 0, "source");

	Oid source = PG_GETARG_OID(0);
	char *id = required_text_arg(fcinfo, 1, "id");

	LockRelationOid(source, AccessShareLock);
	if (!may_announce(source))
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, get_rel_name(source));
	if (!OidIsValid(get_rel_type_id(source)) || get_rel_relkind(source) == RELKIND_COMPOSITE_TYPE)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE), errmsg("%s holds no rows", relation_label(source)),
				errhint("Name the source of the loads that wait for the batch."));
	if (strlen(id) > MAX_OPTION_BYTES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("a run id must not be longer than %d bytes", MAX_OPTION_BYTES));

	announce_batch(source, NULL, checked_id(source, id));
	PG_RETURN_VOID();
}
