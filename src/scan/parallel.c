/*
 * Reading ranges in parallel workers. They share the leader's role, settings, transaction and snapshot, and
 * import its snapshot of another server. Nothing can be written in parallel mode, so the leader spools their
 * rows and passes them on afterwards; that also keeps a run atomic.
 */
#include "delta_load.h"

#include "access/parallel.h"
#include "executor/tqueue.h"
#include "pgstat.h"
#include "port/atomics.h"
#include "storage/latch.h"
#include "storage/proc.h"

#include "monitor/progress.h"
#include "remote/query.h"
#include "scan/parallel.h"
#include "scan/scan.h"

#define QUEUE_BYTES ((Size) 256 * 1024)
#define COLUMN_PARTS 6 /* the texts that columns_literal() writes for a column */

/* The entries of the shared memory segment. */
enum
{
	KEY_NEXT_RANGE = 1,
	KEY_JOB,
	KEY_QUEUES
};

/* A job is a list of these; each is a list of texts. */
enum
{
	JOB_SOURCE,
	JOB_PARAM_TEXTS,
	JOB_PARAM_TYPES,
	JOB_INNER,
	JOB_OUTER,
	JOB_INNER_SQL,
	JOB_OUTER_SQL
};

/* A worker's end of its tuple queue. */
typedef struct Sender
{
	DestReceiver *queue;
	TupleTableSlot *slot;
} Sender;

PGDLLEXPORT void delta_load_range_worker(dsm_segment *segment, shm_toc *toc);

/* Returns columns as an array literal, for a worker to read with literal_columns(). */
static char *
columns_literal(const List *columns)
{
	List *texts = NIL;

	each (Column, column, columns)
		texts = list_concat(lappend(texts, column->name),
							list_make5(int_text(column->type), int_text(column->typmod),
									   int_text(column->collation), column->plain,
									   int_text(column->marks_absence)));
	return texts_to_literal(texts);
}

/* Returns the columns that columns_literal() wrote. */
static List *
literal_columns(const char *literal)
{
	List *texts = literal_to_texts(literal);
	List *columns = NIL;

	for (int i = 0; i < list_length(texts); i += COLUMN_PARTS)
	{
		Column *column = make_column(list_nth(texts, i), atooid(list_nth(texts, i + 1)));

		column->typmod = pg_strtoint32(list_nth(texts, i + 2));
		column->collation = atooid(list_nth(texts, i + 3));
		column->plain = list_nth(texts, i + 4);
		column->marks_absence = same_text(list_nth(texts, i + 5), "1");
		columns = lappend(columns, column);
	}
	return columns;
}

/*
 * Returns all that a worker needs to run the fetches, as one text. They differ only in their SQL. For a
 * remote source this exports the leader's snapshot there.
 */
static char *
job_text(const List *fetches)
{
	Fetch *first = linitial(fetches);
	char *snapshot =
		first->source->remote
			? first_value(remote_query(first->source->remote, "SELECT pg_export_snapshot()", 0, NULL))
			: NULL;
	List *types = NIL;
	List *inner = NIL;
	List *outer = NIL;
	ListCell *cell;

	foreach (cell, first->params->types)
		types = lappend(types, int_text(lfirst_oid(cell)));
	each (Fetch, fetch, fetches)
	{
		inner = lappend(inner, fetch->inner_sql);
		outer = lappend(outer, fetch->outer_sql);
	}

	List *job = list_make5(texts_to_literal(list_make2(int_text(first->source->relid), snapshot)),
						   texts_to_literal(first->params->texts), texts_to_literal(types),
						   columns_literal(first->inner), columns_literal(first->outer));

	return texts_to_literal(lappend(lappend(job, texts_to_literal(inner)), texts_to_literal(outer)));
}

/* Returns the columns of the rows that a fetch yields. */
static List *
outputs_of(const Fetch *fetch)
{
	return fetch->outer ? fetch->outer : fetch->inner;
}

/* Sends a row from a worker to the leader. */
static void
send_row(Row row, void *arg)
{
	Sender *sender = arg;
	int width = sender->slot->tts_tupleDescriptor->natts;

	ExecClearTuple(sender->slot);
	memcpy(sender->slot->tts_values, row.values, width * sizeof(Datum));
	memcpy(sender->slot->tts_isnull, row.nulls, width * sizeof(bool));
	if (!sender->queue->receiveSlot(ExecStoreVirtualTuple(sender->slot), sender->queue))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the leader no longer takes rows"));
}

/* Is the main function of a worker. It takes the next unread range until none is left. */
void
delta_load_range_worker(dsm_segment *segment, shm_toc *toc)
{
	pg_atomic_uint32 *next_range = shm_toc_lookup(toc, KEY_NEXT_RANGE, false);
	List *job = literal_to_texts(shm_toc_lookup(toc, KEY_JOB, false));
	shm_mq *queue =
		(shm_mq *) ((char *) shm_toc_lookup(toc, KEY_QUEUES, false) + ParallelWorkerNumber * QUEUE_BYTES);
	List *source = literal_to_texts(list_nth(job, JOB_SOURCE));
	List *inner = literal_to_texts(list_nth(job, JOB_INNER_SQL));
	List *outer = literal_to_texts(list_nth(job, JOB_OUTER_SQL));
	Connections *connections = connections_create();
	Fetch fetch = {.source = &(Source){0},
				   .params = make_params(false),
				   .inner = literal_columns(list_nth(job, JOB_INNER)),
				   .outer = literal_columns(list_nth(job, JOB_OUTER))};

	shm_mq_set_sender(queue, MyProc);

	Sender sender = {CreateTupleQueueDestReceiver(shm_mq_attach(queue, segment, NULL)),
					 MakeSingleTupleTableSlot(desc_of_columns(outputs_of(&fetch)), &TTSOpsVirtual)};

	pgstat_report_activity(STATE_RUNNING, "delta_load: reading a range");
	fetch.params->texts = literal_to_texts(list_nth(job, JOB_PARAM_TEXTS));
	each (char, type, literal_to_texts(list_nth(job, JOB_PARAM_TYPES)))
		fetch.params->types = lappend_oid(fetch.params->types, atooid(type));
	if (lsecond(source))
	{
		fetch.source = source_describe(atooid(linitial(source)), connections);
		remote_begin(fetch.source->remote, fetch.source->lockable ? list_make1(fetch.source->name) : NIL,
					 lsecond(source));
	}
	for (int range; (range = (int) pg_atomic_fetch_add_u32(next_range, 1)) < list_length(inner);)
	{
		fetch.inner_sql = list_nth(inner, range);
		fetch.outer_sql = list_nth(outer, range);
		fetch_rows(&fetch, GetActiveSnapshot(), send_row, &sender);
	}
	connections_close(connections);
	sender.queue->rShutdown(sender.queue);
}

/* Puts the job in shared memory. Returns the leader's end of a queue for each worker that may be launched. */
static List *
share_job(ParallelContext *context, const char *job)
{
	List *queues = NIL;

	shm_toc_estimate_chunk(&context->estimator, sizeof(pg_atomic_uint32));
	shm_toc_estimate_chunk(&context->estimator, strlen(job) + 1);
	shm_toc_estimate_chunk(&context->estimator, context->nworkers * QUEUE_BYTES);
	shm_toc_estimate_keys(&context->estimator, 3);
	InitializeParallelDSM(context);

	pg_atomic_uint32 *next_range = shm_toc_allocate(context->toc, sizeof(pg_atomic_uint32));
	char *space = shm_toc_allocate(context->toc, context->nworkers * QUEUE_BYTES);

	pg_atomic_init_u32(next_range, 0);
	shm_toc_insert(context->toc, KEY_NEXT_RANGE, next_range);
	shm_toc_insert(context->toc, KEY_JOB,
				   memcpy(shm_toc_allocate(context->toc, strlen(job) + 1), job, strlen(job) + 1));
	shm_toc_insert(context->toc, KEY_QUEUES, space);
	for (int i = 0; i < context->nworkers; i++)
	{
		shm_mq *queue = shm_mq_create(space + i * QUEUE_BYTES, QUEUE_BYTES);

		shm_mq_set_receiver(queue, MyProc);
		queues = lappend(queues, shm_mq_attach(queue, context->seg, NULL));
	}
	return queues;
}

/* Spools the rows from the workers' queues until all workers have detached. */
static void
gather(List *receivers, Spool *rows)
{
	while (receivers)
	{
		bool any = false;
		ListCell *cell;

		CHECK_FOR_INTERRUPTS();
		foreach (cell, receivers)
		{
			bool done;
			MinimalTuple tuple = TupleQueueReaderNext(lfirst(cell), true, &done);

			any |= tuple || done;
			if (done)
				receivers = foreach_delete_current(receivers, cell);
			if (tuple == NULL)
				continue;
			tuplestore_puttupleslot(rows->store, ExecStoreMinimalTuple(tuple, rows->out, false));
			rows->count++;
			progress_count_row();
		}
		if (any)
			continue;
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_EXIT_ON_PM_DEATH, 0, PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
	}
}

/* Has workers read all ranges into `rows`. Returns false if no worker could be launched. */
static bool
read_in_workers(const Reading *reading, const char *job, int workers, Spool *rows)
{
	List *receivers = NIL;

	PushActiveSnapshot(reading->scope->snapshot);
	EnterParallelMode();

	ParallelContext *context = CreateParallelContext(EXTENSION_NAME, "delta_load_range_worker", workers);
	List *queues = share_job(context, job);

	LaunchParallelWorkers(context);
	for (int i = 0; i < context->nworkers_launched; i++)
	{
		shm_mq_set_handle(list_nth(queues, i), context->worker[i].bgwhandle);
		receivers = lappend(receivers, CreateTupleQueueReader(list_nth(queues, i)));
	}

	bool launched = receivers != NIL;

	gather(receivers, rows);
	WaitForParallelWorkersToFinish(context);
	DestroyParallelContext(context);
	ExitParallelMode();
	PopActiveSnapshot();
	return launched;
}

/* The arguments and the result of attempt_reading(). */
typedef struct Attempt
{
	Reading *reading;
	const List *fetches;
	Spool *rows;
	bool done;
} Attempt;

/* Reads in workers. It runs in a subtransaction, so that the leader can read for itself after an error. */
static void
attempt_reading(void *arg)
{
	Attempt *attempt = arg;

	attempt->done =
		read_in_workers(attempt->reading, job_text(attempt->fetches),
						Min(attempt->reading->load->workers, list_length(attempt->fetches)), attempt->rows);
}

/*
 * Runs the fetches in workers and passes on their rows. Returns false, having passed on no row, if the
 * caller has to read for itself.
 */
bool
parallel_fetch(Reading *reading, const List *fetches, RowCallback on_row, void *arg)
{
	Attempt attempt = {reading, fetches, spool_create(outputs_of(linitial(fetches))), false};
	ErrorData *error = try_in_subtransaction(attempt_reading, &attempt);
	MemoryContext row_context =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load range row", ALLOCSET_DEFAULT_SIZES);
	Row row;

	/* That code means that a user's function did something that a parallel worker may not. */
	if (error && error->sqlerrcode != ERRCODE_INVALID_TRANSACTION_STATE)
		ReThrowError(error);
	if (error)
		load_report(NOTICE, reading->load->name, ERRCODE_SUCCESSFUL_COMPLETION, "Set workers to 1.",
					"reading without workers: %s", error->message);
	progress_phase(attempt.done ? "writing" : "reading", attempt.done ? attempt.rows->count : -1);
	while (attempt.done && spool_next(attempt.rows, &row))
	{
		MemoryContext caller = MemoryContextSwitchTo(row_context);

		on_row(row, arg);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_context);
	}
	spool_end(attempt.rows);
	MemoryContextDelete(row_context);
	return attempt.done;
}
