/*
 * Reading so that a row which cannot be decoded, computed or cast does not end the scan. The source's columns
 * are fetched first. The outer query then runs over a few hundred rows at a time, in a subtransaction, and
 * the number of rows that it has given tells which one an error belongs to.
 *
 * A bad row keeps its place in the scan, so readers count it as delivered, and its key stays among the
 * source's. It has as much of its key and order as can be computed, and in EXTRA_SEQUENCE, which a scan
 * leaves NULL otherwise, the negative of its number among the sieve's bad rows. All runs as the load's owner.
 */
#include "delta_load.h"

#include "scan/sieve.h"
#include "source/copy.h"
#include "util/blame.h"

/* After an error the rest of a chunk is copied, and each chunk is planned anew. This balances the two. */
#define CHUNK_ROWS 1000

/* A fetched row of which some columns could not be decoded, and are NULL. */
typedef struct Undecoded
{
	int64 number; /* of the row, from 0 */
	BadRow *bad;
	List *failed; /* Column */
} Undecoded;

typedef struct Sifting
{
	Sieve *sieve;
	const SievedScan *sieved;
	Snapshot snapshot;
	RowCallback on_row;
	void *arg;
	List *columns;   /* of the scan's rows */
	Spool *fetched;  /* all rows of the inner query, if it is remote */
	List *undecoded; /* Undecoded, in the order of the rows */
	Spool *chunk;    /* the fetched rows that are yet to be computed */
	MemoryContext chunk_context;
	Spool *input;  /* the fetched rows that the outer query is given */
	Effort effort; /* which outer query that is */
	Spool *output; /* what it has made of them so far */
	Row row;       /* room for one of those */
} Sifting;

/* Returns what is wrong with a row of a scan or of the delta, or NULL if it is sound. `sieve` may be NULL. */
const BadRow *
sieve_bad_row(const Sieve *sieve, Row row)
{
	if (sieve == NULL)
		return NULL;

	int at = extra_at(sieve->load, EXTRA_SEQUENCE);

	if (row.nulls[at] || DatumGetInt64(row.values[at]) > 0)
		return NULL;
	return list_nth(sieve->bad_rows, (int) -DatumGetInt64(row.values[at]) - 1);
}

/* Describes a fetched row. Where `texts` has an item, it stands for a value that could not be decoded. */
static BadRow *
describe_bad_row(const Sifting *sifting, Row fetched, char *const *texts, const ErrorData *error)
{
	const Mapping *map = &sifting->sieve->load->map;
	MemoryContext caller = MemoryContextSwitchTo(sifting->sieve->context);
	List *read = columns_read_by(list_concat_copy(map->mapped, map->order));
	BadRow *bad = palloc0(sizeof(BadRow));

	if (sifting->sieved->filter)
		read = list_concat(read, sifting->sieved->filter->reads);
	bad->error = error_text(error);
	each (Column, column, sifting->sieved->fetch->inner)
	{
		int index = index_of(column);

		if (column->plain == NULL || !has_text(read, column->plain) ||
			find_column(bad->columns, column->plain))
			continue;
		bad->columns = lappend(bad->columns, make_column(column->plain, column->type));
		if (texts && texts[index])
			bad->texts = lappend(bad->texts, pstrdup(texts[index]));
		else
			bad->texts = lappend(
				bad->texts, fetched.nulls[index] ? NULL : datum_to_text(fetched.values[index], column->type));
	}
	MemoryContextSwitchTo(caller);
	return bad;
}

/* An UndecodedCallback. A reader cannot do without the values that it has asked for itself. */
static void
keep_undecoded(Row row, char **texts, const bool *failed, ErrorData *error, void *arg)
{
	Sifting *sifting = arg;
	const SourceScan *scan = sifting->sieved->scan;
	List *values = columns_read_by(scan->values);
	MemoryContext caller = MemoryContextSwitchTo(sifting->sieve->context);
	Undecoded *undecoded = palloc(sizeof(Undecoded));

	*undecoded = (Undecoded){sifting->fetched->count, describe_bad_row(sifting, row, texts, error), NIL};
	each (Column, column, sifting->sieved->fetch->inner)
	{
		if (!failed[index_of(column)])
			continue;
		if (column->plain == NULL || has_text(values, column->plain))
			ReThrowError(error);
		undecoded->failed = lappend(undecoded->failed, column);
	}
	sifting->undecoded = lappend(sifting->undecoded, undecoded);
	MemoryContextSwitchTo(caller);
	spool_put(sifting->fetched, row);
}

static bool
is_live(const Load *load, Row row)
{
	return !row_flag(row, extra_at(load, EXTRA_GONE)) && !row_flag(row, extra_at(load, EXTRA_OUTSIDE));
}

static void
arrange(Sifting *sifting, Row row)
{
	for (int i = 0; i < list_length(sifting->columns); i++)
	{
		int origin = sifting->sieved->origin[i];

		sifting->row.nulls[i] = origin < 0 || row.nulls[origin];
		if (origin >= 0)
			sifting->row.values[i] = row.values[origin];
	}
}

/* Keeps a row of the outer query, once its casts have proved to work. The sink makes them again. */
static void
keep_output(Row row, void *arg)
{
	Sifting *sifting = arg;
	const Sieve *sieve = sifting->sieve;

	arrange(sifting, row);
	if (sieve->try_casts && sifting->effort != COMPUTE_NOTHING)
	{
		sieve->try_casts(sifting->row,
						 sifting->effort != COMPUTE_ALL || sifting->sieved->scan->keys_only ||
							 !is_live(sieve->load, sifting->row),
						 sieve->casts);
		arrange(sifting, row);
	}
	spool_put(sifting->output, sifting->row);
}

static void
compute(void *arg)
{
	Sifting *sifting = arg;

	sql_run((Statement){.sql = sifting->sieved->outer_sql[sifting->effort],
						.inputs = {{FETCHED_ROWS, sifting->input}},
						.snapshot = sifting->snapshot,
						.on_row = keep_output,
						.arg = sifting,
						.expects = sifting->sieved->fetch->outer});
}

/*
 * Runs an outer query over `input`, and returns its error or NULL. The rows before the error are in output.
 */
static ErrorData *
try_computing(Sifting *sifting, Spool *input, Effort effort)
{
	spool_clear(sifting->output);
	sifting->input = input;
	sifting->effort = effort;
	return try_with_rows(compute, sifting);
}

static bool
reads_any(const List *expressions, const List *columns)
{
	List *read = columns_read_by(expressions);

	each (Column, column, columns)
		if (has_text(read, column->plain))
			return true;
	return false;
}

/* Returns the most that can be computed without the columns that `failed` lists. */
static Effort
effort_without(const Load *load, const List *failed)
{
	if (reads_any(columns_at(load->map.mapped, load->map.key), failed))
		return COMPUTE_NOTHING;
	if (reads_any(load->map.order, failed) ||
		(load->map.filter && reads_any(list_make1(load->map.filter), failed)))
		return COMPUTE_KEY;
	return COMPUTE_RANK;
}

/*
 * The ledger would know this row by a digest that lacks a value. Once that can be decoded, the row would come
 * again as a new one, and also be written by a retry.
 */
static void
refuse_undecoded_in_tail(const Sifting *sifting, Row row, const BadRow *bad, const List *failed)
{
	const Load *load = sifting->sieve->load;

	if (failed && load->policy.doubles_repeats && !bad->has_key && row_flag(row, extra_at(load, EXTRA_OPEN)))
		load_error(
			load->name, ERRCODE_DATA_EXCEPTION,
			"Set key_columns, or make the foreign table's column text and convert it in columns.",
			"a row without a key cannot wait in rejects while it is above the mark and cannot be decoded: %s",
			bad->error);
}

/* Passes on what can be computed of a bad row. `failed` lists the columns that could not be decoded. */
static void
pass_bad_row(Sifting *sifting, Row fetched, BadRow *bad, const List *failed)
{
	Sieve *sieve = sifting->sieve;
	const Load *load = sieve->load;
	Spool *alone = spool_create(sifting->sieved->fetch->inner);
	Effort effort = effort_without(load, failed);
	ErrorData *error;
	Row row;

	spool_put(alone, fetched);
	for (; (error = try_computing(sifting, alone, effort)) != NULL; effort++)
		if (effort == COMPUTE_NOTHING)
			ReThrowError(error);
	if (!spool_next(sifting->output, &row))
		elog(ERROR, "an outer query has dropped a row");
	bad->has_key = load->map.key != NIL && effort != COMPUTE_NOTHING;
	bad->is_unfiltered = sifting->sieved->filter && effort > COMPUTE_RANK;
	refuse_undecoded_in_tail(sifting, row, bad, failed);

	/* A delete needs no more than its key. */
	if (is_live(load, row) || !bad->has_key)
	{
		MemoryContext caller = MemoryContextSwitchTo(sieve->context);

		sieve->bad_rows = lappend(sieve->bad_rows, bad);
		MemoryContextSwitchTo(caller);
		row_set(row, extra_at(load, EXTRA_SEQUENCE), Int64GetDatum(-list_length(sieve->bad_rows)));
		for (int i = 0; i < list_length(load->map.mapped); i++)
			row.nulls[i] |= !bad->has_key || !list_member_int(load->map.key, i);
	}

	/* A key that cannot be computed is not in the target, so those who compare keys have no use for it. */
	if (bad->has_key || !sifting->sieved->scan->keys_only)
		sifting->on_row(row, sifting->arg);
	spool_end(alone);
}

static void
pass_output(Sifting *sifting)
{
	MemoryContext row_context =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load sifted row", ALLOCSET_DEFAULT_SIZES);
	Row row;

	for (; spool_next(sifting->output, &row); MemoryContextReset(row_context))
	{
		MemoryContext caller = MemoryContextSwitchTo(row_context);

		sifting->on_row(row, sifting->arg);
		MemoryContextSwitchTo(caller);
	}
	MemoryContextDelete(row_context);
}

/* Computes the rows of a chunk and passes them on, and ends the chunk. */
static void
sift_chunk(Sifting *sifting, Spool *chunk)
{
	while (chunk->count > 0)
	{
		ErrorData *error = try_computing(sifting, chunk, COMPUTE_ALL);
		int64 sound = sifting->output->count;
		Row row;

		pass_output(sifting);
		if (error == NULL)
			break;

		Spool *rest = spool_create(chunk->columns);

		spool_rewind(chunk);
		for (int64 number = 0; spool_next(chunk, &row); number++)
		{
			if (number == sound)
				pass_bad_row(sifting, row, describe_bad_row(sifting, row, NULL, error), NIL);
			else if (number > sound)
				spool_put(rest, row);
		}
		spool_end(chunk);
		chunk = rest;
	}
	spool_end(chunk);
}

/* Passes on the rows that have been collected, and begins a new chunk. */
static void
end_chunk(Sifting *sifting)
{
	MemoryContext caller = MemoryContextSwitchTo(sifting->chunk_context);

	if (sifting->chunk)
		sift_chunk(sifting, sifting->chunk);
	MemoryContextReset(sifting->chunk_context);
	sifting->chunk = spool_create(sifting->sieved->fetch->inner);
	MemoryContextSwitchTo(caller);
}

/* A RowCallback that takes a row of the inner query. */
static void
collect_row(Row row, void *arg)
{
	Sifting *sifting = arg;

	spool_put(sifting->chunk, row);
	if (sifting->chunk->count == CHUNK_ROWS)
		end_chunk(sifting);
}

/* Decodes all rows of another server, and then takes them in their order. */
static void
sift_remote_rows(Sifting *sifting)
{
	const Fetch *fetch = sifting->sieved->fetch;
	int passed = 0;
	Row row;

	sifting->fetched = spool_create(fetch->inner);
	remote_copy_all(fetch->source, fetch->inner_sql, sifting->fetched, keep_undecoded, sifting);
	for (int64 number = 0; spool_next(sifting->fetched, &row); number++)
	{
		Undecoded *next =
			passed < list_length(sifting->undecoded) ? list_nth(sifting->undecoded, passed) : NULL;

		if (next == NULL || next->number != number)
		{
			collect_row(row, sifting);
			continue;
		}
		end_chunk(sifting);

		MemoryContext caller = MemoryContextSwitchTo(sifting->chunk_context);

		pass_bad_row(sifting, row, next->bad, next->failed);
		MemoryContextSwitchTo(caller);
		passed++;
	}
	spool_end(sifting->fetched);
}

/* Does what fetch_rows() does, but passes on a bad row instead of raising its error. */
void
sieve_fetch(Sieve *sieve, const SievedScan *sieved, Snapshot snapshot, RowCallback on_row, void *arg)
{
	Fetch inner = *sieved->fetch;
	Sifting sifting = {.sieve = sieve,
					   .sieved = sieved,
					   .snapshot = snapshot,
					   .on_row = on_row,
					   .arg = arg,
					   .columns = scan_columns(sieve->load, sieved->scan)};

	sifting.chunk_context =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load sifted chunk", ALLOCSET_DEFAULT_SIZES);
	sifting.output = spool_create(sifting.columns);
	sifting.row = make_row(list_length(sifting.columns));
	end_chunk(&sifting);
	inner.outer_sql = NULL;
	if (inner.source->remote)
		sift_remote_rows(&sifting);
	else
		fetch_rows(&inner, snapshot, collect_row, &sifting);
	end_chunk(&sifting);
	spool_end(sifting.chunk);
	spool_end(sifting.output);
	MemoryContextDelete(sifting.chunk_context);
}
