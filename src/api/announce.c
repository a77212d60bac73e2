/* queue_run_id(): announcing a complete batch. It runs as the caller. */
#include "delta_load.h"

#include "access/transam.h"
#include "utils/guc.h"

#include "api/successor.h"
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
 * Returns a load of the source by which the caller can check an id, and the type of its ids. Returns NULL if
 * the loads' ids are of different types; each will pass over those that are not of its own. An id that other
 * roles' code would check is left to the loads' owners too.
 */
static Definition *
load_to_check_by(Oid source, Oid *type)
{
	Definition *found = NULL;

	each (Definition, def, all_definitions())
	{
		if (def->source != source || !reader_of(def)->has_batch_ids)
			continue;

		Column *column = find_column(columns_of_relation(source), def->delta_column);

		if (column == NULL)
			continue;
		if ((found && column->type != *type) || may_hold_a_domain(getBaseType(column->type)))
			return NULL;
		found = def;
		*type = column->type;
	}
	return found;
}

/*
 * Refuses an id that the source's loads could not read, and returns the form that every session reads alike.
 * Text is read in the caller's time zone. A value of another type is converted in the load's.
 */
static char *
checked_id(Oid source, FunctionCallInfo fcinfo)
{
	Oid type = InvalidOid;
	Definition *def = load_to_check_by(source, &type);
	int guc_level = NewGUCNestLevel();

	use_portable_output();
	if (def && !is_text_argument(fcinfo, 1))
		set_for_now("TimeZone", def->time_zone);

	char *id = required_text_arg(fcinfo, 1, "id");

	if (strlen(id) > MAX_OPTION_BYTES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("a run id must not be longer than %d bytes", MAX_OPTION_BYTES));
	if (def)
		id = canonical_value(may_administer(def) ? def->name : relation_label(source), "run id", id, type);
	AtEOXact_GUC(false, guc_level);
	return id;
}

/* Announces that the batch with this id is complete, to all run_id loads of the source. */
Datum
delta_load_queue_run_id(PG_FUNCTION_ARGS)
{
	check_right_to_overload(fcinfo);
	PreventCommandIfReadOnly("queue_run_id()");
	required_text_arg(fcinfo, 0, "source");

	Oid source = PG_GETARG_OID(0);

	LockRelationOid(source, AccessShareLock);
	if (!may_announce(source))
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, get_rel_name(source));
	if (!OidIsValid(get_rel_type_id(source)) || get_rel_relkind(source) == RELKIND_COMPOSITE_TYPE)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE), errmsg("%s holds no rows", relation_label(source)),
				errhint("Name the source of the loads that wait for the batch."));
	announce_batch(source, NULL, checked_id(source, fcinfo));
	PG_RETURN_VOID();
}
