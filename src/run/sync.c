/* Runs that commit batch by batch and leave a record of their failures. */
#include "delta_load.h"

#include "executor/spi.h"
#include "nodes/parsenodes.h"
#include "tcop/pquery.h"
#include "tcop/utility.h"
#include "utils/guc.h"
#include "utils/resowner.h"

#include "catalog/lock.h"
#include "run/run.h"
#include "run/sync.h"

typedef struct Batch
{
	int32 load_id;
	const Supervisor *supervisor; /* NULL for a CALL */
	TimestampTz started_at;
	char *failure;
	bool first;
	bool more;
	bool in_routine;   /* see RunRequest */
	bool after_commit; /* a batch has asked for run_after_commit() */
	bool interrupted;  /* the supervisor has ended the batches */
	bool pass_is_due;  /* after the one that an earlier call left unfinished */
} Batch;

/*
 * Logs a failed run and counts it in the load's state. It does nothing if someone else is running the load
 * by now, since their outcome is the later one.
 */
void
record_failure(int32 load_id, TimestampTz started_at, const char *message)
{
	if (!catalog_exists() || !catalog_lock(LOCK_LOAD, load_id, ExclusiveLock, false))
		return;

	Definition *def = definition_by_id(load_id);

	if (def == NULL)
		return;

	State *state = state_of(def);
	bool reloading = same_text(state->unfinished, "reload") || (state->need_reload && def->enable_reload);
	RunRecord record = {.load_id = load_id,
						.kind = reloading ? "reload"
										  : (!state->started || state->unfinished ? "initial" : "delta"),
						.status = "failed",
						.mark_from = state->mark,
						.started_at = started_at,
						.duration = elapsed_since(started_at),
						.error = pstrdup(message)};

	log_run(&record);
	state->failures++;
	state->last_failure = GetCurrentTimestamp();
	state->last_error = record.error;
	record_save(&state_type, state);
}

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
 * a command may depend on the time or on another server, and a mark that is held back moves later.
 */
static bool
is_at_rest(const Run *run)
{
	const Definition *def = run->def;

	if (run->reading == NULL || run->reading->more || run->reading->holders ||
		!same_text(run->record.status, "idle") || run->load->source.has_remotes)
		return false;
	if (def->filter || def->max_expression || def->delta_expression ||
		(run->load->policy.whole_source &&
		 (def->columns || def->order_by || def->target_filter || def->command)))
		return false;
	foreach_oid (relid, relations_behind(run->load->source.relations, false))
		if (get_rel_relkind(relid) == RELKIND_VIEW || get_rel_relkind(relid) == RELKIND_FOREIGN_TABLE)
			return false;
	return true;
}

/* Runs one batch, and works out whether another is due. */
static void
run_batch(Batch *batch)
{
	Definition *def = definition_for(batch);

	batch->more = false;
	batch->interrupted = def == NULL && batch->supervisor;
	if (def == NULL || !def->active)
		return;

	Carry *carry = carry_of(batch->load_id);
	Run *run = run_load(
		def,
		(RunRequest){.batched = true, .commits_soon = true, .in_routine = batch->in_routine, .carry = carry});

	if (run == NULL)
	{
		ereport(NOTICE,
				errmsg("load \"%s\" is being run or changed by another transaction, skipping", def->name));
		batch->more = batch->pass_is_due;
		batch->pass_is_due = false;
		return;
	}

	if (batch->supervisor && batch->first && is_at_rest(run))
		batch->supervisor->found_at_rest();

	/* A run without a reading has only mended something, and leaves the rows to the next. */
	Reading *reading = run->reading;
	bool more = reading == NULL || reading->more;

	carry_seal(carry, run->def, run->state);
	batch->pass_is_due |= batch->first && reading && reading->resumes_pass;
	batch->more = more || batch->pass_is_due;
	batch->pass_is_due &= more;
	batch->after_commit |= reading && reading->acts_after_commit && same_text(run->record.status, "loaded");
}

static void
finish_after_commit(Batch *batch)
{
	run_after_commit(batch->load_id);
}

static void
record_batch_failure(Batch *batch)
{
	record_failure(batch->load_id, batch->started_at, batch->failure);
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

/* Runs `action` in a transaction and commits. Returns the error, if any, and then a new transaction has
 * begun. */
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
	batch->failure = error->detail ? psprintf("%s\n%s", error->message, error->detail) : error->message;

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

/*
 * Runs a load batch by batch, committing each. Returns the error that stopped it, once that is on record, or
 * NULL. The caller is connected to SPI, non-atomically. A background worker passes a supervisor.
 */
ErrorData *
sync_batches(int32 load_id, const Supervisor *supervisor, bool in_routine)
{
	Batch batch = {
		.load_id = load_id, .supervisor = supervisor, .in_routine = in_routine, .first = true, .more = true};

	for (; batch.more; batch.first = false)
	{
		batch.started_at = GetCurrentTimestamp();

		ErrorData *error = attempt(run_batch, &batch);

		if (error)
		{
			carry_drop(carry_of(load_id));
			put_on_record(&batch, error);
			return error;
		}
	}

	/* A worker that has made way for other loads will go on with this one. */
	if (!batch.interrupted)
		carry_drop(carry_of(load_id));

	/* The rows are in; if this fails, the next run tells the source. */
	ErrorData *error = batch.after_commit ? attempt(finish_after_commit, &batch) : NULL;

	return error && error->sqlerrcode == ERRCODE_QUERY_CANCELED ? error : NULL;
}
