/*
 * The phases of a run: resolve, prepare, take the snapshots, read, write, store, and after the commit. All
 * but the last are called between run_enter() and run_leave(), as the load's owner. The last two are in
 * store.c.
 *
 * Runs that share a ReadScope read each server under one snapshot, if all are prepared before any goes on.
 * The first three phases have several steps. If all runs take each step before any takes the next, their
 * questions to another server travel in one message.
 */
#include "delta_load.h"

#include "catalog/lock.h"
#include "catalog/reject.h"
#include "catalog/undo.h"
#include "monitor/freshness.h"
#include "monitor/progress.h"
#include "neighbours/citus.h"
#include "run/drift.h"
#include "run/freshness.h"
#include "run/rebind.h"
#include "run/registry.h"
#include "run/rejects.h"
#include "run/resolve.h"
#include "run/run.h"
#include "run/sinks.h"
#include "run/store.h"
#include "util/blame.h"

/*
 * Returns a run that has read the load's state. Unless the request changes nothing, the caller holds the
 * load's lock.
 */
Run *
run_create(Definition *def, RunRequest request)
{
	check_stack_depth();

	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load run", STEADY_CONTEXT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Run *run = palloc(sizeof(Run));

	*run = (Run){.context = context, .request = request, .def = def, .state_before = state_of(def)};
	run->state = record_copy(&state_type, run->state_before);
	run->def = follow_names(def, run->state, request.changes_nothing);
	if (!request.changes_nothing)
		citus_allow_writing(run->def->target);
	run->has_new_source = run->def->source != def->source;
	if (run->state->edited_from && !request.changes_nothing)
		undo_forget(run->state);
	if (request.carry)
		carry_check(request.carry, run->def, run->state_before);
	run->record = (RunRecord){
		.load_id = def->load_id, .started_at = GetCurrentTimestamp(), .mark_from = run->state->mark};
	MemoryContextSwitchTo(caller);
	return run;
}

static void
name_load_in_errors(void *name)
{
	errcontext("load \"%s\"", (char *) name);
}

/* Sets what the resolved load asks of the planner. run_leave() undoes that, so each entry repeats it. */
static void
restrain_planner(const Run *run)
{
	if (run->load && run->load->distrusts_constraints)
		set_for_now("constraint_exclusion", "off");
}

/* Becomes the load's owner, with its settings, in the run's memory context. Every phase needs that. */
void
run_enter(Run *run)
{
	run->caller_context = MemoryContextSwitchTo(run->delivery ? run->delivery : run->context);
	run->error_context = (ErrorContextCallback){
		.previous = error_context_stack, .callback = name_load_in_errors, .arg = run->def->name};
	error_context_stack = &run->error_context;
	run->caller = act_as_owner(run->def);
	restrain_planner(run);
	catalog_lock(LOCK_RUNNING, run->def->load_id, AccessShareLock, true);
	if (!run->request.changes_nothing)
		progress_begin(run->def);
}

void
run_leave(Run *run)
{
	Assert(error_context_stack == &run->error_context);
	if (!run->request.changes_nothing)
		progress_end(run->def);
	catalog_unlock(LOCK_RUNNING, run->def->load_id, AccessShareLock);
	act_end(run->caller);
	error_context_stack = run->error_context.previous;
	MemoryContextSwitchTo(run->caller_context);
}

/* Is this process inside a run of the load? A command or a trigger can call a run from within another. */
bool
run_is_under_way(const Definition *def)
{
	return catalog_lock_is_mine(LOCK_RUNNING, def->load_id, AccessShareLock);
}

/* The first phase begins: gives the run its scope, and asks other servers ahead to describe its source. */
void
run_join(Run *run, ReadScope *scope)
{
	run->scope = scope;
	load_ask_ahead(run->def, scope->connections);
}

/* Resolves the definition against the tables as they are now, and asks ahead for the premises. */
void
run_open_load(Run *run)
{
	run->load = load_open(run->def, run->scope->connections);
	run->opened_at = GetCurrentCommandId(false);
}

/* The first phase ends: follows the changes of the load's tables. */
void
run_resolve(Run *run)
{
	/* Another run of the scope may have altered one of them meanwhile. */
	if (run->opened_at != GetCurrentCommandId(false))
		run_open_load(run);

	Drift drift = {.load = run->load,
				   .scope = run->scope,
				   .state = run->state,
				   .record = &run->record,
				   .request = &run->request};

	drift_handle(&drift);
	run->load = drift.load;
	restrain_planner(run);
	scope_add(run->scope, run->load);
}

/*
 * Has the reader mend what it can, if the caller commits in batches. Returns whether anything is to be
 * committed before the rows are read. So is the capture of a new source, which locks out its writers.
 */
bool
run_mend(Run *run)
{
	const Reader *reader = run->load->reader;

	if (!run->request.batched || reader->mend == NULL)
		return false;
	return (run->has_new_source && (!run->state->position_lost || run->def->enable_reload)) ||
		   reader->mend(run->load);
}

/*
 * A partition that has gone takes its position along, and may leave rows in the target that the source lacks.
 */
static void
notice_missing_shards(const Load *load, State *state, bool forgets)
{
	each (Position, position, positions_of(load->def->load_id, &position_type))
	{
		bool present = false;

		each (Source, source, load->source.shards)
			present |= source->relid == position->shard;
		if (present)
			continue;
		if (position->started && !load->policy.whole_source)
		{
			if (load->source.sharded && position->shard != load->def->source)
				state_doubt(state, "a partition of the source was detached or dropped");
			else
				load_lose_position(load, state,
								   "the source gained its first foreign partition, or lost its last");
		}
		if (forgets)
			forget_position(position);
	}
}

/* Decides what kind of run it is, and gives it a new reading that the reader has planned. */
static void
plan_reading(Run *run, Sink *sink, State *state, bool reload)
{
	Load *load = run->load;
	const Reader *reader = load->reader;
	Reading *reading = run->reading = reading_create(load, run->scope, sink);
	Outline *outline = &reading->outline;

	if (reload)
	{
		if (run->request.carry)
			carry_clear(run->request.carry);
		if (sink->moves_position)
			shards_rewind(state->load_id, reader);
		state->need_reload = state->position_lost = false;
		state->reload_reason = state->unfinished = NULL;
	}
	outline->resumed = state->unfinished != NULL;
	outline->reloading = reload || same_text(state->unfinished, "reload");

	bool initial = !outline->reloading && (!state->started || outline->resumed);

	run->record.kind = outline->reloading ? "reload" : (initial ? "initial" : "delta");
	reading->request = &run->request;
	reading->state = state;
	reading->whole = outline->reloading || initial || load->policy.whole_source;
	reading->skipping = initial && !outline->resumed && load->def->skip_initial_load;
	reading->budget = load->batch_size;
	outline->commits_soon = run->request.commits_soon;
	outline->limited = run->request.batched && load->batch_size > 0 && !reading->skipping &&
					   !(outline->reloading && load->policy.reload_needs_one_batch);

	/* A part of a delta would leave a member behind the rest of its group. See also run/family.c. */
	if (run->request.in_group)
		outline->limited &= (outline->reloading || initial) && !run->is_linked;

	/*
	 * A reader that sees deletes has missed those from before its first load, which the target may still
	 * hold.
	 */
	outline->compare_keys = load->policy.compares_keys ||
							(load->policy.general && (outline->reloading || load->policy.whole_source ||
													  (initial && load->policy.sees_deletes)));

	/* A load that has lost its position reads nothing until it is reloaded. */
	reading->shards = shards_open(load, reload && !sink->moves_position);
	if (reader->plan && !state->position_lost)
		each (Shard, shard, reading->shards)
			reader->plan(reading, shard);
}

/* A sink that compares wants to know what is pending now, not what a reload would deliver. */
static bool
reload_is_due(const Run *run, const Sink *sink, const State *state)
{
	return state->need_reload && run->def->enable_reload && !sink->wants_all_pending;
}

/* The second phase begins: plans the reading of rows that will go to `sink`, and asks other servers ahead. */
void
run_plan(Run *run, Sink *sink)
{
	State *state = sink->moves_position ? run->state : record_copy(&state_type, run->state);

	Assert(!(sink->moves_position && run->request.changes_nothing));
	if (sink->moves_position)
		freshness_prepare();
	run->seen_as_of = sources_seen_as_of(run);
	notice_missing_shards(run->load, state, sink->moves_position);

	bool reload = run->request.reload || reload_is_due(run, sink, state);

	if (run->state_before->position_lost && !reload)
		load_error(
			run->def->name, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
			"Call run with reload => true, or set enable_reload. To go on without a reload, call set_watermark or reset.",
			"it needs a reload, because %s", state->reload_reason);
	plan_reading(run, sink, state, reload);
	run->starts_over = reload;
}

/* The second phase ends: does all that has to come before the snapshots. */
void
run_prepare(Run *run)
{
	Reading *reading = run->reading;
	const Reader *reader = run->load->reader;

	if (reading->state->position_lost)
		return;
	each (Shard, shard, reading->shards)
	{
		if (reader->prepare)
			reader->prepare(reading, shard);
		if (reader->advance && reading->sink->moves_position)
			reader->advance(reading, shard);
	}
}

/* The third phase begins, once all runs of the scope are prepared: asks other servers ahead. */
void
run_ask_under_snapshots(Run *run)
{
	const Reader *reader = run->load->reader;

	if (reader->ask_for_inspect && !run->reading->state->position_lost)
		each (Shard, shard, run->reading->shards)
			if (shard->source->remote)
				reader->ask_for_inspect(run->reading, shard);
}

/* Rows left the source without their keys being recorded, so all keys have to be compared. */
static void
expect_unseen_deletes(Reading *reading)
{
	const Load *load = reading->load;

	reading->outline.compare_keys = true;
	reading->outline.nets_exactly = false;

	/* Under a delta subset, a row outside the filter has not been deleted. */
	reading->outline.compare_all = !load->policy.general;
	if (!load->writer->writes_target && !load->policy.remembers_keys && load->policy.deletes_rows &&
		!reading->outline.reloading)
		state_doubt(reading->state, "the source was truncated, and a command cannot be told which keys went");
}

/*
 * The third phase ends: lets the reader look at the source under the snapshots, which the scope takes as they
 * are needed. Returns false if that has revealed a gap and the load may reload. Then the caller has to drop
 * the scope's snapshots, call run_prepare_reload() and repeat this phase for all runs of the scope.
 */
bool
run_take_snapshots(Run *run)
{
	Reading *reading = run->reading;
	const Reader *reader = run->load->reader;

	if (!reading->state->position_lost)
		each (Shard, shard, reading->shards)
		{
			if (reader->inspect)
				reader->inspect(reading, shard);
			if (shard->position->emptied)
				expect_unseen_deletes(reading);
		}
	return run->starts_over || !reload_is_due(run, reading->sink, reading->state);
}

/* Frees what the reader holds. What the reading has reported can still be read. */
void
run_end_reading(Run *run)
{
	Reading *reading = run->reading;
	const Reader *reader = reading->load->reader;

	if (reader->end)
		each (Shard, shard, reading->shards)
			reader->end(reading, shard);
}

/* Gives the phases from reading on a memory context of their own. Call this outside run_enter(). */
void
run_begin_delivery(Run *run)
{
	run->delivery = AllocSetContextCreate(run->context, "delta_load delivery", STEADY_CONTEXT_SIZES);
}

/*
 * Frees that context once the run is stored and its triggers have fired. The record, the state and what the
 * reading has reported stay; the sink and the shards are gone.
 */
void
run_free_delivery(Run *run)
{
	MemoryContext caller = MemoryContextSwitchTo(run->context);
	Reading *reading = run->reading;

	run->record = *run_record_copy(&run->record);
	*run->state = *(State *) record_copy(&state_type, run->state);
	reading->holders = copy_texts(reading->holders);
	reading->sink = NULL;
	reading->shards = NIL;
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(run->delivery);
	run->delivery = NULL;
}

void
run_prepare_reload(Run *run)
{
	run_end_reading(run);
	plan_reading(run, run->reading->sink, run->reading->state, true);
	run->starts_over = true;
	run_prepare(run);
}

/* The fourth phase: passes the delta to the sink, which may write rows as they come. */
void
run_read(Run *run)
{
	Reading *reading = run->reading;
	Outline *outline = &reading->outline;
	bool has_position = !reading->state->position_lost;

	progress_phase("reading", reading->whole && !outline->limited ? estimated_rows(run->def->source) : -1);
	reading->sink->begin(reading->sink, reading);
	if (has_position)
		each (Shard, shard, reading->shards)
		{
			if (outline->limited && reading->budget == 0)
			{
				reading->more = true;
				break;
			}
			run->load->reader->read(reading, shard);
			shard->position->started = true;
		}
	scope_check_reading(run->scope, run->load);

	/* An absent key means a delete only once all that is present has been delivered. */
	outline->compare_keys &= has_position && !reading->more && !reading->skipping;
	run->record.rows_read = reading->sink->rows;
}

/* The fifth phase: lets the sink deal with the rows that it has held back. */
void
run_write(Run *run)
{
	run->reading->sink->finish(run->reading->sink);
}

/* Is the run one of several batches? Even the last leaves rows as they were under earlier snapshots. */
bool
run_is_in_batches(const Run *run)
{
	const Reading *reading = run->reading;

	return reading->more || (reading->outline.limited && reading->outline.resumed);
}

/* Creates, enters and resolves a run that has a scope to itself. */
Run *
run_open(Definition *def, RunRequest request)
{
	Run *run = run_create(def, request);

	run_enter(run);
	run_join(run, scope_create());
	run_open_load(run);
	run_resolve(run);
	if (!request.is_hopeful)
		run->scope->sieve = rejects_sieve(run->load);
	return run;
}

/* Takes a run from run_open() through the phases from preparing to writing. */
void
run_deliver(Run *run, Sink *sink)
{
	run_plan(run, sink);
	run_prepare(run);
	run_ask_under_snapshots(run);
	while (!run_take_snapshots(run))
	{
		scope_drop_snapshots(run->scope);
		run_prepare_reload(run);
		run_ask_under_snapshots(run);
	}
	run_read(run);
	run_write(run);
}

/* Ends a run from run_open(). Its results last until the caller deletes run->context. */
void
run_close(Run *run)
{
	if (run->reading)
		run_end_reading(run);
	if (run->scope->sieve)
		spool_end(run->scope->sieve->set_aside);
	scope_close(run->scope);
	run_leave(run);
}

/* The arguments and the result of attempt_run(). */
typedef struct Attempt
{
	Definition *def;
	RunRequest request;
	Run *run;
} Attempt;

static void
attempt_run(void *arg)
{
	Attempt *attempt = arg;
	RunRequest request = attempt->request;
	Run *run = attempt->run = run_open(attempt->def, request);

	/* What the reader mends is committed on its own, and the caller comes back for the rows. */
	if (run_mend(run))
		run->record.status = "idle";
	else
	{
		run_deliver(run, write_sink(&run->record, NULL));
		run_store(run);
	}
	run_close(run);
}

/* Runs one load through all phases before the commit. Returns NULL instead of waiting if it is busy. */
Run *
run_load(const Definition *def, RunRequest request)
{
	PreventCommandIfReadOnly("run()");

	Definition *locked = definition_locked(def, false);

	if (locked == NULL || run_is_under_way(def))
		return NULL;
	if (!locked->active)
		load_error(def->name, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, "Set active in delta_load.loads.",
				   "it is not active");

	Attempt attempt = {.def = locked, .request = request};

	if (locked->max_rejects > 0 && !has_rejects(locked->load_id))
	{
		/* Most runs meet no bad row, and should not pay for looking out for one; see rejects.c. */
		attempt.request.is_hopeful = true;
		if (try_with_rows(attempt_run, &attempt) == NULL)
			return attempt.run;
		if (attempt.run)
			MemoryContextDelete(attempt.run->context);
		if (request.carry)
			carry_clear(request.carry);
		attempt.request.is_hopeful = false;
		attempt.request.has_failed = true;
	}
	attempt_run(&attempt);
	return attempt.run;
}

/* Does the work of retry_rejects() in a run from run_open(), and logs it. The position stays as it is. */
void
run_retry_rejects(Run *run)
{
	RunRecord *record = &run->record;

	record->kind = "retry";
	record->mark_to = record->mark_from;
	rejects_retry(run->load, record, run->state);
	record->status = "idle";
	record->duration = elapsed_since(record->started_at);
	if (record->rows_read == 0)
		return;
	run_log_and_announce(run);
	record_save(&state_type, run->state);
}
