/* Keeping the private tables private, where their privileges alone would not. */
#include "delta_load.h"

#include "commands/trigger.h"

#include "catalog/query.h"
#include "catalog/record.h"

PG_FUNCTION_INFO_V1(delta_load_guard_private_table);
PG_FUNCTION_INFO_V1(delta_load_own_rows);

/*
 * This trigger refuses writes by any role but the table's owner. pg_write_all_data may write to any table,
 * and whoever writes to these can have any load run as any role.
 */
Datum
delta_load_guard_private_table(PG_FUNCTION_ARGS)
{
	if (!CALLED_AS_TRIGGER(fcinfo))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("guard_private_table() must be called as a trigger"));

	Relation table = ((TriggerData *) fcinfo->context)->tg_relation;

	if (!owns_relation(RelationGetRelid(table), GetUserId()))
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, RelationGetRelationName(table));
	return PointerGetDatum(NULL);
}

/*
 * Returns the caller's rows of "definition" or "state", whichever is the function's result type. Everyone
 * may update the view "loads", and so lock it; if the view named the tables, that would lock them too, and
 * stop everyone's loads.
 */
Datum
delta_load_own_rows(PG_FUNCTION_ARGS)
{
	bool states = get_func_rettype(fcinfo->flinfo->fn_oid) == get_rel_type_id(catalog_relid("state"));
	Statement statement = catalog_statement(
		psprintf(
			"SELECT %s.* FROM delta_load.definition JOIN delta_load.state USING (load_id) WHERE pg_has_role($1::oid, owner, 'USAGE')",
			states ? "state" : "definition"),
		TEXTS(int_text(GetUserId())));

	InitMaterializedSRF(fcinfo, 0);
	statement.snapshot = GetActiveSnapshot();
	statement.keep_plan = true;
	statement.on_row = return_row;
	statement.arg = fcinfo->resultinfo;
	catalog_run(statement);
	return (Datum) 0;
}
