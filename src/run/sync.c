/* Runs that commit batch by batch and leave a record of their failures. */
#include "delta_load.h"

#include "executor/spi.h"
#include "nodes/parsenodes.h"
#include "tcop/pquery.h"
#include "tcop/utility.h"
#include "utils/guc.h"
#include "utils/resowner.h"

#include "catalog/lock.h"
#include "catalog/reject.h"
#include "logical/feed.h"
#include "monitor/freshness.h"
#include "monitor/progress.h"
#include "run/group.h"
#include "run/relatives.h"
#include "run/store.h"
#include "run/sync.h"
#include "util/blame.h"
#include "run/failure.h"

/*
 * While some members of a group have batches left, the others run only now and then: once those batches have
 * taken this many times as long as the last round of all members.
 */
#define BATCHES_PER_ROUND 10

/* The next transaction of a load or a group, and what the earlier ones have left for it. */
typedef struct Batch
{
	int32 load_id;                /* 0 for a CALL of a group */
	const Supervisor *supervisor; /* NULL for a CALL */
	MemoryContext context;        /* outlasts the transactions */
	TimestampTz started_at;
	char *failure;
	bool first;
	bool more;
	bool in_routine;    /* see RunRequest */
	List *after_commit; /* the ids of the loads that have asked for run_after_commit() */
	bool interrupted;   /* the supervisor has ended the batches */
	bool pass_is_due;   /* after the one that an earlier call left unfinished */

	const List *relatives;  /* see sync_with_relatives() */
	bool ran_together;      /* the load has run with them */
	bool may_insist;        /* it has failed before, and its foreign keys have actions */
	bool insists;           /* see RunRequest */
	Round round;            /* its group is NULL for a single load */
	TimestampTz all_due_at; /* when the next round is one of all members at the latest */

	void (*prelude)(void *); /* see sync_prelude() */
	void *prelude_arg;
} Batch;

/* Returns the load's definition for the next batch, or NULL if there is to be none. */
static Definition *
definition_for(const Batch *batch)
{
	if (batch->supervisor)
		return batch->supervisor->lock_for_batch(batch->first);

	/* Once under way, wait for whoever took the lock between two batches. */
	if (!batch->first)
		catalog_lock(LOCK_LOAD, batch->load_id, ExclusiveLock, true);
	return definition_by_id(batch->load_id);
}

/*
 * Says whether the run was idle, and only a commit on this server can change that. A view, an expression or
 * a command may depend on the time or on another server, and a mark that is held back moves later. A
 * turn that is skipped moves fresh_as_of, so this one has to have done so.
 */
static bool
is_at_rest(const Run *run)
{
	const Definition *def = run->def;

	if (run->reading == NULL || run->reading->more || run->reading->holders ||
		!same_text(run->record.status, "idle") || run->load->source.has_remotes)
		return false;
	if (run->fresh_as_of == NEVER_FRESH)
		return false;
	each (Source, source, run->load->source.shards)
		if (source->is_distributed)
			return false;
	if (run->load->reader->waits_for_commits)
		return true;
	if (def->filter || def->max_expression || def->delta_expression ||
		(run->load->policy.whole_source &&
		 (def->columns || def->order_by || def->valid_from || def->target_filter || def->command)))
		return false;
	foreach_oid (relid, relations_behind(run->load->source.relations, false))
		if (get_rel_relkind(relid) == RELKIND_VIEW || get_rel_relkind(relid) == RELKIND_FOREIGN_TABLE)
			return false;
	return true;
}

/* Tells the supervisor that all these Runs were at rest. */
static void
report_rest(const Batch *batch, const List *runs)
{
	List *load_ids = NIL;

	each (Run, run, runs)
		load_ids = lappend_int(load_ids, run->def->load_id);
	freshness_form_ring(load_ids);
	batch->supervisor->found_at_rest();
}

/* Remembers a run that has more to do once it has committed. */
static void
note_after_commit(Batch *batch, const Run *run)
{
	MemoryContext caller = MemoryContextSwitchTo(batch->context);

	if (run->reading && run->reading->acts_after_commit &&
		(run->reading->acts_when_idle || same_text(run->record.status, "loaded")))
		batch->after_commit = list_append_unique_int(batch->after_commit, run->def->load_id);
	MemoryContextSwitchTo(caller);
}

static RunRequest
request_for(const Batch *batch)
{
	return (RunRequest){
		.batched = true, .commits_soon = true, .in_routine = batch->in_routine, .insists = batch->insists};
}

/* Runs one round of a group, and works out whether another is due and for which members. */
static void
run_round(Batch *batch)
{
	Round *round = &batch->round;
	bool at_rest = batch->supervisor && batch->first;
	List *unfinished = NIL;

	/* Once under way, a CALL waits for whoever took a lock between two rounds. */
	round->waits = !batch->first && batch->supervisor == NULL;
	round->request = request_for(batch);
	group_run(round);
	if (round->busy)
	{
		ereport(NOTICE,
				errmsg("a load of group \"%s\" is being run or changed by another transaction, skipping",
					   round->group));
		if (batch->supervisor)
			batch->supervisor->found_busy();
		return;
	}
	batch->more = round->only != NIL;
	each (Run, run, round->runs)
	{
		at_rest = at_rest && is_at_rest(run);
		batch->more |= run->reading == NULL || run_is_in_batches(run);
		if (run->reading && run->reading->more)
			unfinished = lappend_int(unfinished, run->def->load_id);
		note_after_commit(batch, run);
	}
	if (at_rest)
		report_rest(batch, round->runs);

	TimestampTz now = GetCurrentTimestamp();
	MemoryContext caller = MemoryContextSwitchTo(batch->context);

	if (round->only == NIL)
		batch->all_due_at = now + BATCHES_PER_ROUND * (now - batch->started_at);
	list_free(round->only);
	round->only = now < batch->all_due_at ? list_copy(unfinished) : NIL;
	MemoryContextSwitchTo(caller);
}

/* Runs one batch of a single load, and works out whether another is due. */
static void
run_alone(Batch *batch, const Definition *def)
{
	Carry *carry = carry_of(batch->load_id);
	RunRequest request = request_for(batch);

	request.carry = carry;

	Run *run = run_load(def, request);

	if (run == NULL)
	{
		ereport(NOTICE,
				errmsg("load \"%s\" is being run or changed by another transaction, skipping", def->name));
		batch->more = batch->pass_is_due;
		batch->pass_is_due = false;
		return;
	}

	if (batch->supervisor && batch->first && is_at_rest(run))
		report_rest(batch, list_make1(run));

	/* A run without a reading has only mended something, and leaves the rows to the next. */
	Reading *reading = run->reading;
	bool more = reading == NULL || reading->more;

	carry_seal(carry, run->def, run->state);
	batch->pass_is_due |= batch->first && reading && reading->resumes_pass;
	batch->more = more || batch->pass_is_due;
	batch->pass_is_due &= more;
	note_after_commit(batch, run);
}

/* Does the work of one transaction. A member's schedule stands for that of its group. */
static void
run_batch(Batch *batch)
{
	Definition *def = batch->load_id ? definition_for(batch) : NULL;

	batch->more = false;
	if (batch->supervisor)
	{
		if (def && def->load_group && batch->first)
			batch->round.group = MemoryContextStrdup(batch->context, def->load_group);
		batch->interrupted = def == NULL || !same_text(def->load_group, batch->round.group);
	}
	if (batch->interrupted)
		return;
	if (batch->round.group)
		run_round(batch);
	else if (def && def->active)
		run_alone(batch, def);
}

/*
 * Runs a load together with its relatives, as if they were a group. Loads that nobody has asked for run only
 * where the load's actions could harm them. The scheduler also takes those that it would run anyway.
 */
static void
run_with_relatives(Batch *batch)
{
	Definition *def = definition_by_id(batch->load_id);

	if (def == NULL || def->load_group || !may_administer(def))
		return;

	bool acts = acts_on_other_tables(def);
	Round round = {.only = list_copy(batch->relatives), .request = request_for(batch)};

	batch->may_insist = acts && state_of(def)->failures > 0;
	if (round.only == NIL && (acts || batch->supervisor))
		round.only = relatives_of(def, !acts);
	if (list_length(round.only) < 2 || has_rejects(def->load_id))
		return;

	/* Linked loads take no batches, and nothing is mended in place of the rows. */
	round.request.batched = false;
	group_run(&round);
	batch->may_insist &= !round.busy;
	each (Run, run, round.runs)
	{
		batch->ran_together |= run->def->load_id == def->load_id;
		note_after_commit(batch, run);
	}
	if (batch->ran_together && batch->relatives == NIL)
		load_report(NOTICE, def->name, ERRCODE_SUCCESSFUL_COMPLETION, "Give them one load_group.",
					"a foreign key stopped it, so it ran together with the loads of the linked tables");
}

static void
finish_after_commit(Batch *batch)
{
	run_after_commit(batch->after_commit);
}

static void
record_batch_failure(Batch *batch)
{
	if (!catalog_exists())
		return;
	if (batch->round.group)
		count_group_failure(batch->round.group, batch->round.culprit, batch->started_at, batch->failure);
	else
		count_failure(batch->load_id, batch->started_at, batch->failure, true);
}

/*
 * A run takes its own snapshot, so a stricter level would add nothing but serialization failures, even
 * between unrelated loads, which share the private tables. The transaction has only just begun.
 */
static void
use_read_committed(void)
{
	if (IsolationUsesXactSnapshot())
		set_config_option("transaction_isolation", "read committed", PGC_USERSET, PGC_S_SESSION,
						  GUC_ACTION_LOCAL, true, 0, false);
}

/*
 * Runs `action` in a transaction and commits. Returns NULL, or the error that has rolled it back. In both
 * cases a new transaction has begun.
 */
static ErrorData *
attempt(void (*action)(Batch *), Batch *batch)
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext work = AllocSetContextCreate(caller, "delta_load batch", ALLOCSET_DEFAULT_SIZES);
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData *volatile error = NULL;

	use_read_committed();
	BeginInternalSubTransaction(NULL);
	PG_TRY();
	{
		MemoryContextSwitchTo(work);
		if (batch->supervisor)
			batch->supervisor->begin_transaction();
		PushActiveSnapshot(GetTransactionSnapshot());
		action(batch);
		PopActiveSnapshot();
		ReleaseCurrentSubTransaction();
		MemoryContextSwitchTo(caller);
		CurrentResourceOwner = owner;
		/* If this fails, it has rolled back. */
		SPI_commit();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
		if (IsSubTransaction())
		{
			RollbackAndReleaseCurrentSubTransaction();
			MemoryContextSwitchTo(caller);
			CurrentResourceOwner = owner;
			SPI_rollback();
		}
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(work);
	return error;
}

/* Records a batch's error in a transaction of its own. */
static void
put_on_record(Batch *batch, ErrorData *error)
{
	if (batch->supervisor)
		batch->supervisor->explain_error(error);
	batch->failure = error_text(error);

	/* default_transaction_read_only may be the very cause. */
	if (XactReadOnly)
		set_config_option("transaction_read_only", "off", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_LOCAL, true,
						  0, false);

	/* The first error is the one to raise. */
	ErrorData *second = attempt(record_batch_failure, batch);

	if (second)
		ereport(WARNING, errcode(second->sqlerrcode),
				errmsg("could not record the failure: %s", second->message));
}

/* Frees what the readers have kept for further batches. */
static void
drop_carries(const Batch *batch)
{
	if (batch->round.group)
		carry_drop_all();
	else
		carry_drop(carry_of(batch->load_id));
}

/*
 * Tries again after a foreign key has stopped a load outside groups: together with its relatives, or else, if
 * waiting has not helped, at the price of a reload for the loads whose rows its actions change. Returns NULL
 * if that has worked, and else the load's own error, unless the user has cancelled.
 */
static ErrorData *
get_past_foreign_key(Batch *batch, ErrorData *error)
{
	/* What the reader has kept is ahead of the batch that was undone. */
	drop_carries(batch);
	batch->ran_together = batch->may_insist = false;

	ErrorData *next = attempt(run_with_relatives, batch);

	if (next == NULL && batch->ran_together)
	{
		batch->more = false;
		return NULL;
	}
	if (batch->may_insist && !(next && next->sqlerrcode == ERRCODE_QUERY_CANCELED))
	{
		batch->insists = true;
		next = attempt(run_batch, batch);
		if (next == NULL)
			return NULL;
	}
	return next && next->sqlerrcode == ERRCODE_QUERY_CANCELED ? next : error;
}

/* Commits batch after batch. Returns the error that stopped them, once that is on record, or NULL. */
static ErrorData *
run_batches(Batch *batch)
{
	batch->context = CurrentMemoryContext;
	batch->first = batch->more = true;
	for (; batch->more; batch->first = false)
	{
		batch->started_at = GetCurrentTimestamp();

		ErrorData *error = attempt(run_batch, batch);

		if (error && batch->round.group == NULL && error->sqlerrcode == ERRCODE_FOREIGN_KEY_VIOLATION)
			error = get_past_foreign_key(batch, error);
		if (error)
		{
			drop_carries(batch);
			put_on_record(batch, error);
			return error;
		}
	}

	/* A worker that has made way for other loads will go on with this one. */
	if (!batch->interrupted)
		drop_carries(batch);

	/* The rows are in; if this fails, the next run tells the source. */
	ErrorData *error = batch->after_commit ? attempt(finish_after_commit, batch) : NULL;

	return error && error->sqlerrcode == ERRCODE_QUERY_CANCELED ? error : NULL;
}

/*
 * Runs a load batch by batch, committing each. Returns the error that stopped it, once that is on record, or
 * NULL. The caller is connected to SPI, non-atomically. A background worker passes a supervisor, and then a
 * load that is in a group runs with it.
 */
ErrorData *
sync_batches(int32 load_id, const Supervisor *supervisor, bool in_routine)
{
	return run_batches(&(Batch){.load_id = load_id, .supervisor = supervisor, .in_routine = in_routine});
}

/*
 * Does the same for a CALL. `relatives` has the ids of the loads with which it may run if a foreign key stops
 * it, and its own. With NIL they are looked for then.
 */
ErrorData *
sync_with_relatives(int32 load_id, const List *relatives, bool in_routine)
{
	return run_batches(&(Batch){.load_id = load_id, .relatives = relatives, .in_routine = in_routine});
}

/* Does the same for a group, whose name is spelled exactly. */
ErrorData *
sync_group(const char *group, bool in_routine)
{
	return run_batches(&(Batch){.round.group = group, .in_routine = in_routine});
}

static void
measure_paused(Batch *batch)
{
	each (Definition, def, all_definitions())
		if (!def->active && may_administer(def) && feeds_are_paused(def->load_id) && !feeds_measure(def))
			break;
}

/* Measures the WAL that is held for the caller's paused loads, in a transaction of its own. */
void
sync_paused(void)
{
	ErrorData *error = attempt(measure_paused, &(Batch){0});

	if (error && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		ReThrowError(error);
}

static void
run_prelude(Batch *batch)
{
	batch->prelude(batch->prelude_arg);
}

/*
 * Runs `action`, which has to precede a run of the group, in a transaction of its own. Returns its error,
 * once that is on record as the group's, or NULL.
 */
ErrorData *
sync_prelude(const char *group, const Supervisor *supervisor, void (*action)(void *), void *arg)
{
	Batch batch = {.round.group = group,
				   .supervisor = supervisor,
				   .started_at = GetCurrentTimestamp(),
				   .prelude = action,
				   .prelude_arg = arg};
	ErrorData *error = attempt(run_prelude, &batch);

	if (error)
		put_on_record(&batch, error);
	return error;
}
