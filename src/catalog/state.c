/* What changes about a load as it runs. */
#include "delta_load.h"

#include "catalog/state.h"

static const Field state_fields[] = {
	FIELD(State, INT4, load_id),        FIELD(State, BOOL, started),        FIELD(State, TEXT, unfinished),
	FIELD(State, BOOL, need_reload),    FIELD(State, TEXT, reload_reason),  FIELD(State, BOOL, position_lost),
	FIELD(State, TEXT, mark),           FIELD(State, TEXT, held_by),        FIELD(State, TIME, last_stamp),
	FIELD(State, TIME, last_run),       FIELD(State, TIME, last_full_load), FIELD(State, INT8, failures),
	FIELD(State, TIME, last_failure),   FIELD(State, TEXT, last_error),     FIELD(State, TEXT, shape_origin),
	FIELD(State, LIST, shape_names),    FIELD(State, LIST, shape_types),    FIELD(State, LIST, shape_numbers),
	FIELD(State, LIST, shape_loaded),   FIELD(State, LIST, shape_remote),   FIELD(State, LIST, shape_key),
	FIELD(State, LIST, shape_premises), FIELD(State, LIST, source_names),   FIELD(State, LIST, target_names),
	FIELD(State, LIST, history_names),  FIELD(State, TEXT, out_of_step),    FIELD(State, TIME, fresh_as_of),
	FIELD(State, TIME, batches_as_of),  FIELD(State, LIST, edited_from),    {NULL, 0, 0},
};

const RecordType state_type = {"state", sizeof(State), state_fields};

/*
 * Returns the load's latest state. It refuses a transaction whose snapshot is older than that, since it would
 * not see the target's rows.
 */
State *
state_of(const Definition *definition)
{
	State *state = record_find_one(&state_type, "state_pkey", Int32GetDatum(definition->load_id));

	if (state == NULL)
		report_missing_load(definition->name);
	if (IsolationUsesXactSnapshot() && !record_in_transaction_snapshot(&state_type, state))
		load_error(definition->name, ERRCODE_T_R_SERIALIZATION_FAILURE, "Retry in a new transaction.",
				   "it was run or changed after this transaction took its snapshot");
	return state;
}

/* Asks for a reload. pg_monitor sees the reason, so it must hold no row values. */
void
state_doubt(State *state, const char *reason)
{
	if (!state->need_reload)
		state->reload_reason = pstrdup(reason);
	state->need_reload = true;
	state->edited_from = NIL;
}
