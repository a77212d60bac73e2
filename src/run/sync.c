/* CALL sync(): runs that commit batch by batch and leave a record of their failures. */
#include "delta_load.h"

#include "executor/spi.h"
#include "nodes/parsenodes.h"
#include "tcop/pquery.h"
#include "tcop/utility.h"
#include "utils/guc.h"
#include "utils/resowner.h"

#include "catalog/definition.h"
#include "catalog/lock.h"
#include "catalog/record.h"
#include "catalog/run_log.h"
#include "catalog/state.h"
#include "load/graph.h"
#include "load/reader.h"
#include "readers/subscription.h"
#include "run/run.h"
#include "run/sync.h"
#include "source/source.h"
#include "util/strings.h"

PG_FUNCTION_INFO_V1(delta_load_sync);

typedef struct Step
{
	Definition *def;
	List *upstream; /* Step */
	bool visited;
	bool failed;
} Step;

typedef struct Batch
{
	int32 load_id;
	const Supervisor *supervisor; /* NULL for a CALL */
	TimestampTz started_at;
	char *failure;
	bool first;
	bool more;
	bool acknowledge;
	bool pass_is_due; /* after the one that an earlier call left unfinished */
} Batch;

/* Skipped if someone else is running the load by now: their outcome is the later one. */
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

static void
run_batch(Batch *batch)
{
	Definition *def = definition_for(batch);
	Run run = {.batched = true, .commits_soon = true};

	batch->more = false;
	if (def == NULL || !def->active)
		return;
	run_load(&run, def);
	if (same_text(run.record.status, "busy"))
		ereport(NOTICE,
				errmsg("load \"%s\" is being run or changed by another transaction, skipping", def->name));
	batch->pass_is_due |= batch->first && run.resumes_pass;
	batch->more = run.more || batch->pass_is_due;
	batch->pass_is_due &= run.more;
	batch->acknowledge |=
		same_text(run.record.status, "loaded") && run.load->reader->uses_capture &&
		(run.load->source.sharded || ((Source *) linitial(run.load->source.shards))->remote);
}

static void
acknowledge(Batch *batch)
{
	trigger_acknowledge_committed(batch->load_id);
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

/* Returns the error that stopped the load, once it is on record. The caller is connected to SPI,
 * non-atomically. */
ErrorData *
sync_batches(int32 load_id, const Supervisor *supervisor)
{
	Batch batch = {.load_id = load_id, .supervisor = supervisor, .first = true, .more = true};

	for (; batch.more; batch.first = false)
	{
		batch.started_at = GetCurrentTimestamp();

		ErrorData *error = attempt(run_batch, &batch);

		if (error)
		{
			put_on_record(&batch, error);
			return error;
		}
	}

	/* The rows are in; if this fails, the next run tells the source. */
	ErrorData *error = batch.acknowledge ? attempt(acknowledge, &batch) : NULL;

	return error && error->sqlerrcode == ERRCODE_QUERY_CANCELED ? error : NULL;
}

/* Depth first, so that the list has each load after those that feed it. */
static void
order_steps(Step *step, List **ordered)
{
	check_stack_depth();
	if (step->visited)
		return;
	step->visited = true;
	each (Step, upstream, step->upstream)
		order_steps(upstream, ordered);
	*ordered = lappend(*ordered, step);
}

static int
by_name(const ListCell *a, const ListCell *b)
{
	return strcmp(((Definition *) lfirst(a))->name, ((Definition *) lfirst(b))->name);
}

static List *
plan_steps(const char *name)
{
	List *definitions = name ? list_make1(definition_by_name(name)) : all_definitions();
	List *chosen = NIL;
	List *steps = NIL;
	List *ordered = NIL;

	list_sort(definitions, by_name);
	each (Definition, def, definitions)
	{
		if (name && !def->active)
			ereport(NOTICE, errmsg("load \"%s\" is not active, skipping", def->name));
		if (!def->active || !may_administer(def))
			continue;
		chosen = lappend(chosen, def);
		steps = lappend(steps, palloc0(sizeof(Step)));
		((Step *) llast(steps))->def = def;
	}
	each (Step, step, name ? NIL : steps)
		each (Definition, upstream, get_rel_name(step->def->source) ? upstream_of(step->def, chosen) : NIL)
			each (Step, other, steps)
				if (other->def == upstream)
					step->upstream = lappend(step->upstream, other);
	each (Step, step, steps)
		order_steps(step, &ordered);
	return ordered;
}

/* A failure stops what depends on it, a cancel stops everything. The first error is raised at the end. */
static void
take_steps(List *steps)
{
	ErrorData *first_error = NULL;

	each (Step, step, steps)
	{
		each (Step, upstream, step->upstream)
			step->failed |= upstream->failed;
		if (step->failed)
		{
			ereport(WARNING,
					errmsg("load \"%s\" was skipped, because a load that feeds it failed", step->def->name));
			continue;
		}

		ErrorData *error = sync_batches(step->def->load_id, NULL);

		step->failed = error != NULL;
		if (error && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
			ReThrowError(error);
		if (error && first_error)
			ereport(WARNING, errmsg("load \"%s\" failed: %s", step->def->name, error->message));
		else if (error)
			first_error = error;
	}
	if (first_error)
		ReThrowError(first_error);
}

Datum
delta_load_sync(PG_FUNCTION_ARGS)
{
	char *name = PG_ARGISNULL(0) ? NULL : TextDatumGetCString(PG_GETARG_DATUM(0));

	if (fcinfo->context == NULL || !IsA(fcinfo->context, CallContext) ||
		((CallContext *) fcinfo->context)->atomic || IsSubTransaction())
		ereport(ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
				errmsg("sync() commits as it goes, so it cannot run inside a transaction block"),
				errhint("Send the CALL as a statement of its own, or use delta_load.run()."));
	PreventCommandIfReadOnly("sync()");
	SPI_connect_ext(SPI_OPT_NONATOMIC);
	EnsurePortalSnapshotExists();

	List *steps = plan_steps(name);

	if (restore_is_under_way())
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("loads cannot be synced while the database is being restored"),
				errhint("If the restore is complete, end the session that made it."));

	/* The isolation level can be chosen only in a transaction that has taken no snapshot yet. */
	SPI_commit();
	take_steps(steps);
	SPI_finish();
	PG_RETURN_VOID();
}
