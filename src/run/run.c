/* The course of a run. From run_within() on, the current role is the load's owner. */
#include "delta_load.h"

#include "catalog/pg_inherits.h"
#include "tcop/utility.h"

#include "capture/buffer.h"
#include "catalog/definition.h"
#include "catalog/identity.h"
#include "catalog/position.h"
#include "catalog/query.h"
#include "catalog/record.h"
#include "catalog/run_log.h"
#include "catalog/state.h"
#include "load/load.h"
#include "load/reader.h"
#include "load/writer.h"
#include "monitor/progress.h"
#include "readers/announcements.h"
#include "readers/ledger.h"
#include "remote/connection.h"
#include "remote/query.h"
#include "run/delta.h"
#include "run/drift.h"
#include "run/resolve.h"
#include "run/run.h"
#include "source/source.h"
#include "util/execute.h"
#include "util/sql.h"
#include "util/strings.h"
#include "worker/control.h"
#include "writers/write.h"

/* Runs that write nothing take no id, since that would write WAL. */
int64
run_id_of(Run *run)
{
	if (run->record.run_id == 0)
		run->record.run_id = catalog_next("run_ids");
	return run->record.run_id;
}

/* The load may have missed something. The reason is shown to pg_monitor, so it holds no row values. */
void
run_doubt(Run *run, const char *reason)
{
	if (!run->state->need_reload)
		run->state->reload_reason = pstrdup(reason);
	run->state->need_reload = true;
}

void
run_lose_position(Run *run, const char *reason)
{
	run_doubt(run, reason);
	run->state->position_lost |= run->load->writer->doubles_repeats;
}

/* The catalog shows the files as the transaction's snapshot knows them, the function as they are. */
static void
refuse_rewritten_tables(const Load *load)
{
	List *relids = NIL;
	ListCell *cell;

	foreach (cell, load->source.relations)
		relids = lappend(relids, int_text(lfirst_oid(cell)));
	if (OidIsValid(load->def->target))
		relids = lappend(relids, int_text(load->def->target));

	char *table = first_value(catalog_query(
		psprintf("WITH %s SELECT relid::regclass FROM behind JOIN pg_class ON oid = relid "
				 "WHERE relkind IN ('r', 'm') AND nullif(relfilenode, 0) <> pg_relation_filenode(relid)",
				 relations_behind_sql),
		TEXTS(texts_to_literal(relids))));

	if (table)
		load_error(load->name, ERRCODE_T_R_SERIALIZATION_FAILURE, "Retry in a new transaction.",
				   "%s was truncated or rewritten after this transaction took its snapshot", table);
}

/*
 * The one snapshot under which the delta is read; readers do all that must precede it in prepare(). The
 * tables are locked first, because one that is truncated or rewritten looks empty to an older snapshot.
 */
Snapshot
run_snapshot(Run *run, const Source *source)
{
	Load *load = run->load;
	ListCell *cell;

	if (source->remote)
	{
		List *tables = NIL;

		each (Source, shard,
			  load->source.history ? list_make2(linitial(load->source.shards), load->source.history)
								   : load->source.shards)
			if (shard->remote == source->remote && shard->lockable)
				tables = lappend(tables, shard->name);
		remote_begin(source->remote, tables, NULL);
	}
	if (run->snapshot)
		return run->snapshot;

	if (get_rel_relkind(load->def->source) == RELKIND_VIEW)
		foreach (cell, relations_behind(load->source.relations, false))
			LockRelationOid(lfirst_oid(cell), AccessShareLock);
	else
		find_all_inheritors(load->def->source, AccessShareLock, NULL);
	if (IsolationUsesXactSnapshot())
		refuse_rewritten_tables(load);
	capture_flush();
	CommandCounterIncrement();
	run->snapshot =
		RegisterSnapshot(run->needs_new_snapshot ? GetLatestSnapshot() : GetTransactionSnapshot());
	return run->snapshot;
}

void
run_drop_snapshots(Run *run)
{
	if (run->snapshot)
		UnregisterSnapshot(run->snapshot);
	run->snapshot = NULL;
	each (Remote, remote, run->load->remotes)
		remote_end(remote);
}

List *
open_shards(const Load *load, bool blank)
{
	List *positions = blank ? NIL : positions_of(load->def->load_id);
	List *shards = NIL;

	each (Source, source, load->source.shards)
	{
		Shard *shard = palloc0(sizeof(Shard));

		shard->source = source;
		each (Position, position, positions)
			if (position->shard == source->relid)
				shard->position = position;
		if (shard->position == NULL)
		{
			shard->position = palloc0(sizeof(Position));
			shard->position->load_id = load->def->load_id;
			shard->position->shard = source->relid;
		}
		shard->before = record_copy(&position_type, shard->position);
		shards = lappend(shards, shard);
	}
	return shards;
}

char *
describe_marks(const Load *load, const List *shards)
{
	List *marks = NIL;

	each (Shard, shard, load->map.value ? shards : NIL)
	{
		char *mark = shard->position->mark ? join_texts(shard->position->mark, ", ") : NULL;

		if (mark)
			marks = lappend(marks, load->source.sharded
									   ? psprintf("%s: %s", relation_label(shard->source->relid), mark)
									   : mark);
	}
	return marks ? join_texts(marks, "; ") : NULL;
}

static void
notice_missing_shards(Run *run)
{
	Load *load = run->load;

	each (Position, position, positions_of(load->def->load_id))
	{
		bool present = false;

		each (Source, source, load->source.shards)
			present |= source->relid == position->shard;
		if (present)
			continue;
		if (position->started && !load->policy.whole_source)
		{
			if (load->source.sharded && position->shard != load->def->source)
				run_doubt(run, "a partition of the source was detached or dropped");
			else
				run_lose_position(run, "the source gained its first foreign partition, or lost its last");
		}
		if (is_dry(run))
			continue;
		record_delete(&position_type, position);
		ledger_forget(position);
	}
}

static void
start_reload(Run *run)
{
	State *state = run->state;

	if (!is_dry(run))
		forget_positions(state->load_id, true);
	state->need_reload = state->position_lost = false;
	state->reload_reason = state->unfinished = NULL;
	run->reloading = true;
}

/* Rows left the source without their keys being recorded. Under a delta subset, the filter says nothing about
 * them. */
static void
expect_unseen_deletes(Run *run)
{
	run->compare_keys = true;
	run->compare_all = !run->load->policy.general;
	run->nets_exactly = false;
	if (!run->load->writer->writes_target && run->load->policy.deletes_rows && !run->reloading)
		run_doubt(run, "the source was truncated, and a command cannot be told which keys went");
}

/* Decides what kind of run this is, and lets the reader look at each shard. */
static void
plan_run(Run *run, bool reload)
{
	Load *load = run->load;
	State *state = run->state;

	if (reload)
		start_reload(run);
	run->resumed = state->unfinished != NULL;
	run->reloading |= same_text(state->unfinished, "reload");

	bool initial = !run->reloading && (!state->started || run->resumed);

	run->record.kind = run->reloading ? "reload" : (initial ? "initial" : "delta");
	run->skipping = initial && !run->resumed && load->def->skip_initial_load;
	run->limited = run->batched && load->batch_size > 0 && !run->skipping &&
				   !(run->reloading && load->policy.reload_needs_one_batch);
	run->budget = load->batch_size;
	run->compare_keys =
		load->policy.compares_keys || (load->policy.general && (run->reloading || load->policy.whole_source ||
																(initial && load->policy.sees_deletes)));
	run->compare_all = false;
	run->holders = NIL;
	run->shards = open_shards(load, reload && is_dry(run));
	if (state->position_lost)
		return;
	each (Shard, shard, load->reader->prepare ? run->shards : NIL)
		load->reader->prepare(run, shard);
	each (Shard, shard, load->reader->inspect ? run->shards : NIL)
		load->reader->inspect(run, shard);
	each (Shard, shard, run->shards)
		if (shard->position->emptied)
			expect_unseen_deletes(run);
}

static bool
reload_is_due(const Run *run)
{
	return run->state->need_reload && run->load->def->enable_reload && run->purpose != PURPOSE_VERIFY;
}

/* Plans the run and passes its delta to the writer, or to run->inspect. */
void
run_read_delta(Run *run)
{
	Load *load = run->load;

	notice_missing_shards(run);

	bool reload = run->reload || reload_is_due(run);

	if (run->state_before->position_lost && !reload)
		load_error(
			load->name, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
			"Call run with reload => true, or set enable_reload. To go on without a reload, call set_watermark or reset.",
			"it needs a reload, because %s", run->state->reload_reason);
	plan_run(run, reload);
	if (!reload && reload_is_due(run))
	{
		run_drop_snapshots(run);
		plan_run(run, true);
	}

	bool whole = !same_text(run->record.kind, "delta") || load->policy.whole_source;

	progress_phase("reading", whole && !run->limited ? estimated_rows(load->def->source) : -1);
	run->keys_from_delta = load->policy.whole_source && !run->limited &&
						   ((Shard *) linitial(run->shards))->position->mark == NIL &&
						   ((Shard *) linitial(run->shards))->position->ledger_rows == 0 &&
						   !load->source.sharded;
	delta_begin(run);
	each (Shard, shard, run->state->position_lost ? NIL : run->shards)
	{
		if (run->limited && run->budget == 0)
			run->more = true;
		else
		{
			load->reader->read(run, shard);
			shard->position->started = true;
		}
	}
	run->compare_keys &= !run->more && !run->skipping && !run->state->position_lost;
	delta_finish(run);
	each (Shard, shard, load->reader->finish && !run->state->position_lost ? run->shards : NIL)
		load->reader->finish(run, shard);
}

void
run_log_and_announce(Run *run)
{
	RunRecord *record = &run->record;
	const Definition *def = run->load->def;

	record->status = "loaded";
	record->duration = elapsed_since(record->started_at);
	log_run(record);
	run->state->last_run = record->started_at;
	if (record->rows_inserted + record->rows_updated + record->rows_deleted == 0 && !run->write->command_ran)
		return;
	notify_at_commit(def->name);
	if (def->run_id_column && OidIsValid(def->target) && may_announce(def->target))
		queue_announce(def->target, def->run_id_column, int_text(record->run_id));
}

static bool
did_something(const Run *run)
{
	const RunRecord *record = &run->record;

	if (run->write->wrote || record->rows_inserted + record->rows_updated + record->rows_deleted > 0)
		return true;
	if (run->state->position_lost)
		return false;
	if (!same_text(record->kind, "delta") && !run->more)
		return true;
	return record->rows_read > 0 && !run->load->policy.whole_source;
}

/* Writes only what has changed, so that an idle run writes nothing. */
static void
store_outcome(Run *run)
{
	Load *load = run->load;
	State *state = run->state;
	bool whole = !same_text(run->record.kind, "delta");
	bool moved = false;

	each (Shard, shard, run->shards)
	{
		shard->position->emptied &= run->more;
		if (record_same(&position_type, shard->position, shard->before) && !shard->position->ledger_rewritten)
			continue;
		record_save(&position_type, shard->position);
		moved = true;
	}
	state->started = true;
	state->unfinished = whole && run->more ? pstrdup(run->record.kind) : NULL;
	state->mark = run->record.mark_to = describe_marks(load, run->shards);
	state->held_by = run->holders ? join_texts(run->holders, "; ") : NULL;
	state->failures = state->last_failure = 0;
	state->last_error = NULL;
	if (run->state_before->failures > 0)
		scheduler_wake(load->def);

	run->record.status = "idle";
	if (did_something(run))
	{
		run_log_and_announce(run);
		if ((whole || load->policy.whole_source) && !run->more && !run->skipping)
			state->last_full_load = run->record.started_at;
	}
	else
	{
		run->record.run_id = 0;
		run->record.duration = elapsed_since(run->record.started_at);
	}
	if (moved || !record_same(&state_type, state, run->state_before))
		record_save(&state_type, state);
}

static void
load_pending(Run *run)
{
	const Reader *reader = run->load->reader;

	if (run->batched && reader->mend && reader->mend(run))
	{
		run->record.status = "idle";
		run->more = true;
		return;
	}
	run_read_delta(run);
	store_outcome(run);

	/* A schedule would repeat it in the log at every tick. */
	if (run->state->need_reload && !(MyBackendType == B_BG_WORKER && run->state_before->need_reload))
		load_report(WARNING, run->load->name, ERRCODE_WARNING,
					"Call run with reload => true, or set enable_reload.", "it needs a reload, because %s",
					run->state->reload_reason);
}

static void
name_load_in_errors(void *name)
{
	errcontext("load \"%s\"", (char *) name);
}

/* A command or trigger may start a run within a run, and a lock does not exclude its own holder. */
bool
run_is_under_way(const Definition *def)
{
	for (ErrorContextCallback *context = error_context_stack; context; context = context->previous)
		if (context->callback == name_load_in_errors && same_text(context->arg, def->name))
			return true;
	return false;
}

/*
 * Calls `body` as the owner, with the load resolved. The caller holds the load's lock unless the run is dry.
 * What the run allocates stays in a child of the caller's memory context.
 */
void
run_within(Run *run, Definition *def, RunBody body)
{
	ErrorContextCallback context = {
		.previous = error_context_stack, .callback = name_load_in_errors, .arg = def->name};

	check_stack_depth();
	run->context = AllocSetContextCreate(CurrentMemoryContext, "delta_load run", ALLOCSET_DEFAULT_SIZES);

	MemoryContext caller_context = MemoryContextSwitchTo(run->context);

	run->state_before = state_of(def);
	run->state = record_copy(&state_type, run->state_before);
	run->record.load_id = def->load_id;
	run->record.started_at = GetCurrentTimestamp();
	run->record.mark_from = run->state->mark;
	error_context_stack = &context;

	Acting caller = act_as_owner(def);

	if (!is_dry(run))
		progress_begin(def);
	run->load = load_open(def);
	drift_handle(run);
	body(run);
	if (run->snapshot)
		UnregisterSnapshot(run->snapshot);
	load_close(run->load);
	if (!is_dry(run))
		progress_end(def);
	act_end(caller);
	error_context_stack = context.previous;
	MemoryContextSwitchTo(caller_context);
}

/* Reports "busy" instead of waiting for another run. */
void
run_load(Run *run, const Definition *def)
{
	PreventCommandIfReadOnly("run()");

	Definition *locked = definition_locked(def, false);

	if (locked == NULL || run_is_under_way(def))
	{
		run->record = (RunRecord){.status = "busy", .started_at = GetCurrentTimestamp()};
		return;
	}
	if (!locked->active)
		load_error(def->name, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, "Set active in delta_load.loads.",
				   "it is not active");
	run_within(run, locked, load_pending);
}
