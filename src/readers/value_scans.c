/*
 * The queries with which distinct and run_id loads find the values of a source and read their rows. They run
 * as the load's owner, on the source's server and under the run's snapshot.
 */
#include "delta_load.h"

#include "load/values.h"
#include "readers/value_scans.h"
#include "scan/scan.h"

#define MAX_CHUNK_BYTES ((size_t) 256 * 1024)

/*
 * Returns a query for the distinct values of the source. NULL is one of them, except among batch ids. If the
 * column has an index, the query hops from one value to the next instead of reading all rows:
 *
 *     WITH RECURSIVE hop (day) AS (
 *       (SELECT day FROM source ORDER BY 1 LIMIT 1)
 *       UNION ALL SELECT (SELECT day FROM source WHERE source.day > hop.day ORDER BY 1 LIMIT 1)
 *       FROM hop WHERE hop.day IS NOT NULL)
 *     SELECT day FROM hop WHERE day IS NOT NULL
 *     UNION ALL (SELECT day FROM source WHERE day IS NULL LIMIT 1)
 *
 * The tests for NULL are written with DISTINCT FROM, because IS NULL is also true of a row of NULLs.
 */
static char *
present_values_sql(const Load *load, const SourceScan *scan)
{
	Column *value = linitial(scan->values);
	const char *name = quote_identifier(value->plain);
	const char *hop = same_text(load->source.alias, "hop") ? "hop_2" : "hop";
	char *from = scan_from(load, scan);
	bool with_null = !load->policy.has_batch_ids;

	/* No index serves a value that the other server has to cast. */
	bool is_cast_there =
		scan->source->remote && !same_text(value->sql, sql_column(load->source.alias, value->plain));

	/* Citus runs no recursive query on its tables. */
	if (!has_text(scan->source->indexed, value->plain) || is_cast_there || scan->source->is_distributed)
		return psprintf("SELECT DISTINCT %s AS %s\nFROM %s%s", value->sql, name, from,
						sql_where(with_null ? NULL : psprintf("%s IS DISTINCT FROM NULL", value->sql)));

	char *all = psprintf("SELECT %s FROM %s", value->sql, from);
	char *last = sql_column(hop, value->plain);
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfo(&sql, "WITH RECURSIVE %s (%s) AS (\n  (%s ORDER BY 1 LIMIT 1)", hop, name, all);
	appendStringInfo(&sql, "\n  UNION ALL SELECT (%s WHERE %s %s %s ORDER BY 1 LIMIT 1)", all, value->sql,
					 source_operator(scan->source, value->type, ">"), last);
	appendStringInfo(&sql, "\n  FROM %s WHERE %s IS DISTINCT FROM NULL)", hop, last);
	appendStringInfo(&sql, "\nSELECT %s FROM %s WHERE %s IS DISTINCT FROM NULL", last, hop, last);
	if (with_null)
		appendStringInfo(&sql, "\nUNION ALL (%s WHERE %s IS NOT DISTINCT FROM NULL LIMIT 1)", all,
						 value->sql);
	return sql.data;
}

/* Returns a scan of the source whose rows carry their delta value. */
static SourceScan
value_scan(const Reading *reading, Source *source)
{
	SourceScan scan = scan_of(source);

	scan.values = delta_values(reading->load, source);
	scan.ordered = reading->sink->wants_order;
	return scan;
}

/* Limits a scan to the rows whose value is one of `texts`. A NULL comes alone. */
static void
restrict_to(SourceScan *scan, List *texts)
{
	Column *value = linitial(scan->values);
	char *equals = source_operator(scan->source, value->type, "=");
	Oid array_type = get_array_type(value->type);

	Assert(list_length(texts) == 1 || (linitial(texts) != NULL && OidIsValid(array_type)));
	if (linitial(texts) == NULL)
		scan->where = psprintf("%s IS NOT DISTINCT FROM NULL", value->sql);
	else if (list_length(texts) == 1)
		scan->where =
			psprintf("%s %s %s", value->sql, equals, param(scan->params, linitial(texts), value->type));
	else
		scan->where = psprintf("%s %s ANY (%s)", value->sql, equals,
							   param(scan->params, texts_to_literal(texts), array_type));
}

/* Is given a scan that is limited to a chunk of values. */
typedef void (*ChunkCallback)(const Known *known, SourceScan *scan, void *arg);

/*
 * Makes a scan for each chunk of the given values. A chunk travels as an array, so NULL and values that are
 * arrays go alone. Replayed and new values never share a chunk.
 */
static void
scan_chunks(const Known *known, Source *source, Spool *values, ChunkCallback on_chunk, void *arg)
{
	Reading *reading = known->reading;
	MemoryContext chunk_context =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load values", ALLOCSET_DEFAULT_SIZES);
	bool one_by_one = !OidIsValid(get_array_type(known->value->type));
	Row row;

	spool_rewind(values);
	for (bool has_row = spool_next(values, &row); has_row; MemoryContextReset(chunk_context))
	{
		/* An explanation keeps the scan's text, which has to outlive the chunk. */
		MemoryContext caller =
			MemoryContextSwitchTo(reading->sink->explanation ? CurrentMemoryContext : chunk_context);
		SourceScan scan = value_scan(reading, source);
		bool replayed = row_flag(row, AT_REPLAYED);
		List *texts = NIL;
		size_t bytes = 0;

		do
		{
			texts = lappend(
				texts, row.nulls[AT_VALUE] ? NULL : datum_to_text(row.values[AT_VALUE], known->value->type));

			/* NULL fills a chunk by itself. */
			bytes += llast(texts) ? strlen(llast(texts)) + 1 : MAX_CHUNK_BYTES;
			has_row = spool_next(values, &row);
		} while (has_row && !one_by_one && bytes < MAX_CHUNK_BYTES && !row.nulls[AT_VALUE] &&
				 row_flag(row, AT_REPLAYED) == replayed);
		restrict_to(&scan, texts);
		scan.extras[EXTRA_REPLAYED] = replayed ? "true" : NULL;
		on_chunk(known, &scan, arg);
		MemoryContextSwitchTo(caller);
	}
	MemoryContextDelete(chunk_context);
}

/* Passes the rows of a chunk to the sink. */
static void
deliver_chunk(const Known *known, SourceScan *scan, void *arg)
{
	scan_to_sink(known->reading, scan);
}

/* Adds the values that a query on the source returns to a spool. */
static void
fetch_values(const Known *known, const SourceScan *scan, char *sql, Spool *values)
{
	Column *output = copy_column(known->value);
	Fetch fetch = {
		.source = scan->source, .params = scan->params, .inner = list_make1(output), .inner_sql = sql};

	output->name = output->plain;
	fetch_rows(&fetch, scope_snapshot(known->reading->scope, scan->source), spool_row, values);
}

/* Adds those values of a chunk that the source still has to a spool. */
static void
confirm_chunk(const Known *known, SourceScan *scan, void *present)
{
	Column *value = linitial(scan->values);

	fetch_values(known, scan,
				 psprintf("SELECT DISTINCT %s AS %s\nFROM %s%s", value->sql, quote_identifier(value->plain),
						  scan_from(known->reading->load, scan), sql_where(scan->where)),
				 present);
}

typedef struct Sifting
{
	const Load *load;
	Spool *passed; /* the value of each row that has passed the filter */
} Sifting;

/* Keeps the delta value of a row unless the filter leaves that row out. */
static void
keep_passing_value(Row row, void *arg)
{
	Sifting *sifting = arg;
	int value_at = extra_at(sifting->load, SCAN_EXTRAS);

	if (!row_flag(row, extra_at(sifting->load, EXTRA_OUTSIDE)))
		spool_put(sifting->passed, (Row){row.values + value_at, row.nulls + value_at});
}

/* Keeps the value of each row of a chunk that passes the filter. */
static void
sift_chunk(const Known *known, SourceScan *scan, void *sifting)
{
	scan->keys_only = true;
	scan_run(known->reading, scan, keep_passing_value, sifting);
}

/* Returns all values that the source has. */
Spool *
values_present(const Known *known, Source *source)
{
	Reading *reading = known->reading;
	Spool *present = value_spool(known->value, 1);
	SourceScan scan = value_scan(reading, source);
	char *sql = present_values_sql(reading->load, &scan);

	if (reading->sink->explanation)
		explain_query(reading->sink->explanation, source, "Find values", (Statement){.sql = sql});
	fetch_values(known, &scan, sql, present);
	return present;
}

/* Returns those of the values that the source still has. */
Spool *
values_still_present(const Known *known, Source *source, Spool *values)
{
	Spool *present = value_spool(known->value, 1);

	scan_chunks(known, source, values, confirm_chunk, present);
	return present;
}

/* Returns each of the values once for each of its rows that passes the load's filter. */
Spool *
values_passing_filter(const Known *known, Source *source, Spool *values)
{
	Sifting sifting = {known->reading->load, value_spool(known->value, 1)};

	scan_chunks(known, source, values, sift_chunk, &sifting);
	return sifting.passed;
}

/* Passes the rows of the values to the sink. */
void
deliver_values(const Known *known, Source *source, Spool *values)
{
	scan_chunks(known, source, values, deliver_chunk, NULL);
}

/* Passes the rows of all values to the sink, in one plain scan. NULL is no batch id. */
void
deliver_all_values(const Known *known, Source *source)
{
	SourceScan scan = value_scan(known->reading, source);

	scan.has_nulls = !known->reading->load->policy.has_batch_ids;
	if (!scan.has_nulls)
		scan.where = psprintf("%s IS DISTINCT FROM NULL", ((Column *) linitial(scan.values))->sql);
	scan_to_sink(known->reading, &scan);
}
