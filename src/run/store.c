/* The last two phases of a run: storing what it has done, and telling other servers after the commit. */
#include "delta_load.h"

#include "catalog/announcement.h"
#include "catalog/lock.h"
#include "monitor/freshness.h"
#include "monitor/progress.h"
#include "run/freshness.h"
#include "run/registry.h"
#include "run/store.h"

LoadHook load_recovered_hook;

/* Logs the run, and tells listeners and the next loads of a chain if the target has changed. */
void
run_log_and_announce(Run *run)
{
	RunRecord *record = &run->record;
	const Definition *def = run->def;

	record->status = "loaded";
	record->duration = elapsed_since(record->started_at);
	log_run(record);
	run->state->last_run = record->started_at;
	if (def->load_group && !run->request.in_group)
		run->state->out_of_step = "has run alone";
	if (record->rows_inserted + record->rows_updated + record->rows_deleted == 0 && !record->command_ran)
		return;
	notify_at_commit(def->name);
	if (def->run_id_column && OidIsValid(def->target) && may_announce(def->target))
		announce_batch(def->target, def->run_id_column, int_text(record->run_id));
}

/* Is the run worth a row in the log? */
static bool
did_something(const Run *run)
{
	const RunRecord *record = &run->record;

	if (record->rows_inserted + record->rows_updated + record->rows_deleted > 0 || record->command_ran ||
		record->tracked_keys || record->changed_rejects || run->reading->took_batches)
		return true;
	if (run->state->position_lost)
		return false;
	if (!same_text(record->kind, "delta") && !run->reading->more)
		return true;

	/* A reader that delivers all rows every time has found nothing new if none was written. */
	return record->rows_read > 0 && !run->load->policy.whole_source;
}

/* Stores the positions that have changed. Returns whether there was any. */
static bool
store_positions(Run *run)
{
	Reading *reading = run->reading;
	const Reader *reader = run->load->reader;
	bool moved = false;

	each (Shard, shard, reading->shards)
	{
		if (reader->store && !run->state->position_lost)
			reader->store(reading, shard, &run->record);
		shard->position->emptied &= reading->more;
		if (record_same(reader->position_type, shard->position, shard->before) && !shard->position->touched)
			continue;
		record_save(reader->position_type, shard->position);
		moved = true;
	}
	return moved;
}

/* Stores the state if it or a position has changed. A later fresh_as_of alone is not worth a write. */
static void
store_state(Run *run, bool moved)
{
	State *state = run->state;

	settle_freshness(run);
	if (run->fresh_as_of != NEVER_FRESH)
		freshness_note_at_commit(state, run->fresh_as_of);
	if (!moved && record_same(&state_type, state, run->state_before))
		return;
	if (run->fresh_as_of > state->fresh_as_of && catalog_is_updated())
		state->fresh_as_of = run->fresh_as_of;
	record_save(&state_type, state);
}

/* Returns why a member that has run with its group may show another state of the source, or NULL. */
static char *
lag_in_group(const Run *run)
{
	each (Source, source, run->load->source.shards)
		if (source->is_distributed)
			return "reads Citus tables, which have no snapshot across nodes";
	return run_is_in_batches(run) ? "has yet to catch up after its batches" : NULL;
}

/* The sixth phase: stores the position and the state, and logs the run. An idle run writes nothing. */
void
run_store(Run *run)
{
	Reading *reading = run->reading;
	State *state = run->state;

	Assert(reading->sink->moves_position && reading->state == state);

	bool moved = store_positions(run);

	state->started = true;
	state->unfinished =
		reading->more && !same_text(run->record.kind, "delta") ? pstrdup(run->record.kind) : NULL;
	state->mark = run->record.mark_to = shards_describe(run->load, reading->shards);
	state->held_by = reading->holders ? join_texts(reading->holders, "; ") : NULL;
	if (run->is_fed)
		state->out_of_step = "is fed by another member, and so stays a run behind";
	else if (run->def->load_group && run->request.in_group)
		state->out_of_step = lag_in_group(run);
	state->failures = state->last_failure = 0;
	state->last_error = NULL;
	if (run->state_before->failures > 0 && load_recovered_hook)
		load_recovered_hook(run->def);
	if (did_something(run))
	{
		run_log_and_announce(run);
		if (reading->whole && !reading->more && !reading->skipping)
			state->last_full_load = run->record.started_at;
	}
	else
	{
		run->record.status = "idle";
		run->record.run_id = 0;
		run->record.duration = elapsed_since(run->record.started_at);
	}
	store_state(run, moved);

	/* A schedule would repeat the warning in the server's log at every tick. */
	if (state->need_reload && !(MyBackendType == B_BG_WORKER && run->state_before->need_reload))
		load_report(WARNING, run->def->name, ERRCODE_WARNING,
					"Call run with reload => true, or set enable_reload.", "it needs a reload, because %s",
					state->reload_reason);
}

/*
 * The last phase, in a later transaction, for the loads whose readings asked for it. They have one owner. A
 * load that is busy is skipped. All take each step together, so each server gets two messages.
 */
void
run_after_commit(const List *load_ids)
{
	Connections *connections = connections_create();
	List *definitions = NIL;
	List *loads = NIL;
	ListCell *cell;

	foreach (cell, load_ids)
	{
		Definition *def = catalog_lock(LOCK_LOAD, lfirst_int(cell), ExclusiveLock, false)
							  ? definition_by_id(lfirst_int(cell))
							  : NULL;

		if (def == NULL || reader_of(def)->after_commit == NULL)
			continue;

		Acting caller = act_as_owner(def);

		load_lock_relation(def, def->source, "source");
		(void) load_ask_descriptions(def, connections);
		act_end(caller);
		definitions = lappend(definitions, def);
	}
	each (Definition, def, definitions)
	{
		Acting caller = act_as_owner(def);
		Load *load = load_open_source(def, connections);

		load->reader = reader_of(def);
		load->reader->after_commit(load, shards_open(load, false), source_ask_ahead);
		act_end(caller);
		loads = lappend(loads, load);
	}
	each (Load, load, loads)
	{
		Acting caller = act_as_owner(load->def);

		load->reader->after_commit(load, shards_open(load, false), source_catalog_query);
		act_end(caller);
	}
	connections_close(connections);
}
