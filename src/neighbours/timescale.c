/*
 * What is particular to TimescaleDB. Its library is never called; fixed statements read its catalog, as the
 * owner of the private tables.
 *
 * A hypertable is an inheritance parent whose children, the chunks, come and go without event triggers. A
 * compressed chunk keeps its rows in batches in another table, so they have no xmin and no ctid. Before
 * an UPDATE or a DELETE, TimescaleDB decompresses every batch that the statement's constants do not rule out.
 * A join rules out none, so the statements that change a hypertable are given constants.
 */
#include "delta_load.h"

#include "catalog/pg_inherits.h"
#include "commands/extension.h"
#include "common/hashfn.h"
#include "utils/guc.h"

#include "catalog/query.h"
#include "neighbours/timescale.h"

/* The most ranges of time by which a delta is described. */
#define MAX_RANGES 32

/* Each slice is a statement that reads its whole input. Past these bounds, a slice is a chunk. */
#define MAX_SEGMENT_SLICES 500
#define MAX_REREAD_ROWS 1000000

#define DECOMPRESSION_LIMIT "timescaledb.max_tuples_decompressed_per_dml_transaction"
#define DEFAULT_DECOMPRESSION_LIMIT "100000"

/* Follows FROM, and gives the row "h" of the hypertable whose OID is $1. */
#define HYPERTABLE_ROW                                                                                       \
	"pg_class root JOIN pg_namespace n ON root.oid = $1::oid AND n.oid = root.relnamespace"                  \
	"  JOIN _timescaledb_catalog.hypertable h ON (h.schema_name, h.table_name) = (n.nspname, root.relname)"

/*
 * Lists the chunks of a hypertable. TRUNCATE of a compressed chunk fires no trigger, and shows only in a new
 * file for its batches. A table's first file is named after its OID, and is left out so that compression
 * makes no difference. Before 2.26, the catalog could keep the row of a chunk that was dropped.
 */
static const char *const chunks_sql =
	"SELECT k.id, coalesce((SELECT nullif(t.relfilenode, t.oid)"
	"    FROM _timescaledb_catalog.chunk b, pg_namespace s, pg_class t WHERE b.id = k.compressed_chunk_id"
	"      AND s.nspname = b.schema_name AND (t.relnamespace, t.relname) = (s.oid, b.table_name)), 0)"
	"  FROM " HYPERTABLE_ROW " JOIN _timescaledb_catalog.chunk k ON k.hypertable_id = h.id"
	"  WHERE EXISTS (SELECT FROM pg_namespace s, pg_class t"
	"    WHERE s.nspname = k.schema_name AND (t.relnamespace, t.relname) = (s.oid, k.table_name))";

/*
 * Follows a CTE "behind" of relations, and names a chunk among them whose rows the statement's snapshot may
 * miss. It runs on any server that has TimescaleDB.
 *
 * A query reads a chunk's plain rows, its batches or both, as the latest catalog says, whatever its snapshot.
 * So it misses plain rows that were compressed since the snapshot, which no lock of a reader prevents, and
 * batches whose table has gone. currtid2() and to_regclass() see the latest catalog too. The bit 8 of status
 * says that a compressed chunk also has plain rows.
 */
const char *const converted_chunk_sql =
	"SELECT relid::regclass FROM behind JOIN pg_class t ON t.oid = relid JOIN pg_namespace s ON s.oid = relnamespace"
	"  JOIN _timescaledb_catalog.chunk k ON (k.schema_name, k.table_name) = (nspname, relname)"
	"  LEFT JOIN _timescaledb_catalog.chunk b ON b.id = k.compressed_chunk_id"
	"  WHERE CASE WHEN b.id IS NULL OR k.status & 8 <> 0"
	"      THEN currtid2('_timescaledb_catalog.chunk', k.ctid) <> k.ctid END"
	"    OR CASE WHEN b.id IS NOT NULL THEN to_regclass(format('%I.%I', b.schema_name, b.table_name)) IS NULL END"
	"  LIMIT 1";

/* Returns the members of a Hypertable. */
static const char *const hypertable_sql =
	"SELECT (SELECT column_name FROM _timescaledb_catalog.dimension WHERE hypertable_id = h.id"
	"      AND interval_length IS NOT NULL ORDER BY id LIMIT 1),"
	"    (SELECT segmentby FROM _timescaledb_catalog.compression_settings WHERE relid = root.oid),"
	"    (SELECT array_agg(t.oid) FROM _timescaledb_catalog.chunk k, pg_namespace s, pg_class t"
	"      WHERE k.hypertable_id = h.id AND k.compressed_chunk_id IS NOT NULL"
	"        AND s.nspname = k.schema_name AND (t.relnamespace, t.relname) = (s.oid, k.table_name)),"
	"    ARRAY(SELECT attname FROM pg_index, pg_attribute WHERE indrelid = root.oid AND indisunique"
	"      AND attrelid = root.oid AND (attnum = ANY (indkey) OR attnum IN (SELECT refobjsubid FROM pg_depend"
	"        WHERE classid = 'pg_class'::regclass AND objid = indexrelid AND refobjid = root.oid)))"
	"  FROM " HYPERTABLE_ROW;

/* Values of a time column, from `low` to `high`. */
typedef struct Range
{
	int64 low;
	int64 high;
} Range;

/* Ranges in ascending order that do not overlap. */
typedef struct Ranges
{
	Range items[MAX_RANGES + 1];
	int count;
} Ranges;

/* The slices that a probe has found so far. */
typedef struct Slicing
{
	const Hypertable *table;
	const char *alias;
	MemoryContext context; /* holds the slices */
	List *slices;
} Slicing;

/* A tally on its way through the rows of chunks_sql. */
typedef struct Counting
{
	int64 up_to; /* chunks with a higher id are left out */
	ChunkTally tally;
} Counting;

/* Says whether this database has TimescaleDB. */
bool
timescale_is_installed(void)
{
	return OidIsValid(get_extension_oid("timescaledb", true));
}

/* Says whether a relation of this database is a hypertable. */
bool
is_hypertable(Oid relid)
{
	return timescale_is_installed() &&
		   system_query("SELECT 1 FROM " HYPERTABLE_ROW, TEXTS(int_text(relid))) != NIL;
}

/* Says whether a relation of this database is the view of a continuous aggregate. */
bool
is_continuous_aggregate(Oid relid)
{
	return get_rel_relkind(relid) == RELKIND_VIEW && timescale_is_installed() &&
		   system_query(
			   "SELECT 1 FROM _timescaledb_catalog.continuous_agg, pg_class c, pg_namespace n WHERE c.oid = $1::oid"
			   "  AND n.oid = relnamespace AND (user_view_schema, user_view_name) = (nspname, relname)",
			   TEXTS(int_text(relid))) != NIL;
}

/* A RowCallback for chunks_sql. The order of the rows makes no difference. */
static void
count_chunk(Row row, void *arg)
{
	Counting *counting = arg;
	uint32 parts[] = {DatumGetInt32(row.values[0]), DatumGetObjectId(row.values[1])};

	if (parts[0] > counting->up_to)
		return;
	counting->tally.last_id = Max(counting->tally.last_id, parts[0]);
	counting->tally.hash ^= (int64) hash_bytes_extended((unsigned char *) parts, sizeof(parts), 0);
}

/* Returns the tally of the chunks that the snapshot shows, up to that id. */
static ChunkTally
tally_up_to(Oid relid, int64 last_id, Snapshot snapshot)
{
	Counting counting = {.up_to = last_id};
	Statement statement = catalog_statement(chunks_sql, TEXTS(int_text(relid)));

	statement.snapshot = snapshot;
	statement.keep_plan = true;
	statement.on_row = count_chunk;
	statement.arg = &counting;
	catalog_run(statement);
	return counting.tally;
}

/* Returns the tally of the chunks that the snapshot shows of a table, which need not be a hypertable. */
ChunkTally
chunk_tally(Oid relid, Snapshot snapshot)
{
	if (!has_subclass(relid) || !timescale_is_installed())
		return (ChunkTally){0};
	return tally_up_to(relid, PG_INT64_MAX, snapshot);
}

/*
 * Says whether a chunk of an earlier tally may have lost its rows, as by drop_chunks(). That can happen in a
 * process that never loads this library. Chunks are created one at a time, and with rising ids that a restore
 * keeps, so newer ones cannot hide the loss.
 */
bool
chunks_were_lost(Oid relid, ChunkTally then, Snapshot snapshot)
{
	return then.last_id > 0 && timescale_is_installed() &&
		   tally_up_to(relid, then.last_id, snapshot).hash != then.hash;
}

/* Says whether the type's values are stored as whole numbers, in their own order. */
static bool
is_countable(Oid type)
{
	return type_is_integer(type) || type == DATEOID || type == TIMESTAMPOID || type == TIMESTAMPTZOID;
}

/* Describes a hypertable. Returns NULL for any other relation, and for one that has never had a chunk. */
Hypertable *
hypertable_of(Oid relid)
{
	if (!OidIsValid(relid) || !has_subclass(relid) || !timescale_is_installed())
		return NULL;

	List *rows = system_query(hypertable_sql, TEXTS(int_text(relid)));

	if (rows == NIL)
		return NULL;

	char **row = linitial(rows);
	List *segment_names = row[1] ? literal_to_texts(row[1]) : NIL;
	Hypertable *table = palloc0(sizeof(Hypertable));

	each (Column, column, columns_of_relation(relid))
	{
		if (same_text(column->name, row[0]) && is_countable(column->type))
			table->time = column;
		else if (has_text(segment_names, column->name) && OidIsValid(get_array_type(column->type)))
			table->segments = lappend(table->segments, column);
	}
	table->compressed = row[2];
	table->unique = literal_to_texts(row[3]);
	return table;
}

/* Says whether a relation is a hypertable of which some rows have no xmin and no ctid. */
bool
has_compressed_chunks(Oid relid)
{
	Hypertable *table = hypertable_of(relid);

	return table && table->compressed;
}

/* Returns the distance from the range at `index` to the next, which may exceed the highest int64. */
static uint64
gap_after(const Ranges *ranges, int index)
{
	return (uint64) ranges->items[index + 1].low - (uint64) ranges->items[index].high;
}

/* Makes the ranges cover a value. If there are too many then, the two that are closest become one. */
static void
cover(Ranges *ranges, int64 value)
{
	Range *items = ranges->items;
	int place = ranges->count;
	int closest = 0;

	while (place > 0 && items[place - 1].low > value)
		place--;
	if (place > 0 && items[place - 1].high >= value)
		return;
	memmove(&items[place + 1], &items[place], (ranges->count - place) * sizeof(Range));
	items[place] = (Range){value, value};
	if (++ranges->count <= MAX_RANGES)
		return;
	for (int i = 1; i < MAX_RANGES; i++)
		if (gap_after(ranges, i) < gap_after(ranges, closest))
			closest = i;
	items[closest + 1].low = items[closest].low;
	memmove(&items[closest], &items[closest + 1], (MAX_RANGES - closest) * sizeof(Range));
	ranges->count--;
}

/* Joins the ranges that have less than a hundredth of the whole span between them. That saves planning. */
static void
join_close_ranges(Ranges *ranges)
{
	uint64 least = ((uint64) ranges->items[ranges->count - 1].high - (uint64) ranges->items[0].low) / 100;
	int kept = 0;

	for (int i = 1; i < ranges->count; i++)
	{
		if ((uint64) ranges->items[i].low - (uint64) ranges->items[kept].high < least)
			ranges->items[kept].high = ranges->items[i].high;
		else
			ranges->items[++kept] = ranges->items[i];
	}
	ranges->count = kept + 1;
}

/* Returns a constant for SQL. Only constants rule out chunks while a statement is planned. */
static char *
sql_constant(const char *text, Oid type)
{
	return psprintf("%s::%s", quote_literal_cstr(text), sql_type(type, -1));
}

/* Returns the condition that the column lies between two values, given as text. */
static char *
sql_between(const char *alias, const Column *column, const char *low, const char *high)
{
	char *value = sql_column(alias, column->name);

	return psprintf("%s OPERATOR(pg_catalog.>=) %s AND %s OPERATOR(pg_catalog.<=) %s", value,
					sql_constant(low, column->type), value, sql_constant(high, column->type));
}

/* Returns a value of a countable type as a number. */
static int64
number_of(Datum value, int length)
{
	return length == sizeof(int64)   ? DatumGetInt64(value)
		   : length == sizeof(int32) ? DatumGetInt32(value)
									 : DatumGetInt16(value);
}

/* Returns the condition that a column of a countable type is in the range. */
static char *
sql_in_range(const char *alias, const Column *column, Range range)
{
	bool is_wide = get_typlen(column->type) == sizeof(int64);
	Datum low = is_wide ? Int64GetDatum(range.low) : Int32GetDatum((int32) range.low);
	Datum high = is_wide ? Int64GetDatum(range.high) : Int32GetDatum((int32) range.high);

	return sql_between(alias, column, datum_to_text(low, column->type), datum_to_text(high, column->type));
}

/*
 * Returns a condition that holds for each row of the hypertable that agrees with one of `rows` in the columns
 * at `indexes`, and that spares the other chunks and batches. Returns NULL if the time is not among those
 * columns, or `table` is NULL. `stored` has the hypertable's column for each one of the rows.
 *
 *     <time> BETWEEN <lowest> AND <highest> AND (<time> BETWEEN ... OR <time> BETWEEN ...)
 */
char *
sql_near_times(const Hypertable *table, const char *alias, Spool *rows, const List *stored,
			   const List *indexes)
{
	if (table == NULL || table->time == NULL)
		return NULL;

	int index = text_position_in(column_names(stored), table->time->name);

	if (!list_member_int(indexes, index) ||
		((Column *) list_nth(rows->columns, index))->type != table->time->type)
		return NULL;

	int length = get_typlen(table->time->type);
	Ranges ranges = {0};
	List *arms = NIL;
	Row row;

	for (spool_rewind(rows); spool_next(rows, &row);)
		if (!row.nulls[index])
			cover(&ranges, number_of(row.values[index], length));
	spool_rewind(rows);
	if (ranges.count == 0)
		return NULL;
	join_close_ranges(&ranges);

	char *span =
		sql_in_range(alias, table->time, (Range){ranges.items[0].low, ranges.items[ranges.count - 1].high});

	for (int i = 0; i < ranges.count; i++)
		arms = lappend(arms, sql_in_range(alias, table->time, ranges.items[i]));
	return ranges.count == 1 ? span : sql_and(span, join_texts(arms, "\n    OR "));
}

/*
 * Says whether all of `rows` are later than the hypertable's compressed chunks. `stored` has its column for
 * each one of theirs.
 */
bool
are_past_compression(Oid relid, const Hypertable *table, Spool *rows, const List *stored)
{
	if (table->compressed == NULL)
		return true;

	int index = table->time ? column_index(stored, table->time->name) : -1;

	if (index < 0 || ((Column *) list_nth(rows->columns, index))->type != table->time->type)
		return false;

	int length = get_typlen(table->time->type);
	Datum earliest = 0;
	bool has_any = false;
	Row row;

	for (spool_rewind(rows); spool_next(rows, &row);)
		if (!row.nulls[index] &&
			(!has_any || number_of(row.values[index], length) < number_of(earliest, length)))
		{
			earliest = row.values[index];
			has_any = true;
		}
	spool_rewind(rows);
	return has_any &&
		   catalog_query(
			   psprintf(
				   "SELECT FROM timescaledb_information.chunks, pg_class c WHERE c.oid = $1::oid AND is_compressed"
				   " AND hypertable_name = relname AND hypertable_schema::text = (SELECT nspname FROM pg_namespace"
				   " WHERE oid = relnamespace) AND %s LIMIT 1",
				   type_is_integer(table->time->type) ? "range_end_integer > $2::int8"
													  : "range_end > $2::timestamptz"),
			   TEXTS(int_text(relid), datum_to_text(earliest, table->time->type))) == NIL;
}

/*
 * Returns the query that finds where the rows are, by chunk and if `by_segment` also by segment. A segment
 * column gives '' if it is NULL in all rows of the group, and NULL if it is not to narrow the slice.
 *
 *     SELECT tableoid, min(<time>), max(<time>), <the values of each segment column>
 *     FROM <rows> GROUP BY tableoid [, <the segment columns, in a compressed chunk>]
 */
static char *
probe_sql(const Hypertable *table, const Aim *aim, bool by_segment)
{
	char *chunk = sql_column(aim->alias, "tableoid");
	char *time = table->time ? sql_column(aim->alias, table->time->name) : "0";
	char *is_compressed =
		psprintf("%s OPERATOR(pg_catalog.=) ANY (%s)", chunk, sql_constant(table->compressed, OIDARRAYOID));
	List *groups = list_make1(chunk);
	StringInfo sql = makeStringInfo();

	appendStringInfo(sql, "SELECT %s::pg_catalog.text,", chunk);
	appendStringInfo(sql, " pg_catalog.min(%s)::pg_catalog.text, pg_catalog.max(%s)::pg_catalog.text", time,
					 time);
	each (Column, column, table->segments)
	{
		char *value = sql_column(aim->alias, column->name);

		appendStringInfo(sql, ",\n    CASE WHEN pg_catalog.count(%s) OPERATOR(pg_catalog.=) 0 THEN ''",
						 value);
		appendStringInfo(sql, " WHEN pg_catalog.count(%s) OPERATOR(pg_catalog.=) pg_catalog.count(*)", value);
		appendStringInfo(
			sql, "\n      THEN (pg_catalog.array_agg(DISTINCT %s) FILTER (WHERE %s))::pg_catalog.text END",
			value, is_compressed);
		if (by_segment)
			groups = lappend(groups, psprintf("CASE WHEN %s THEN %s END", is_compressed, value));
	}
	appendStringInfo(sql, "\n  FROM %s\n  GROUP BY %s", aim->rows, join_texts(groups, ", "));
	return sql->data;
}

/* A RowCallback that turns a row of probe_sql() into a condition. */
static void
add_slice(Row row, void *arg)
{
	Slicing *slicing = arg;
	const Hypertable *table = slicing->table;
	MemoryContext caller = MemoryContextSwitchTo(slicing->context);
	char *slice = sql_equal(sql_column(slicing->alias, "tableoid"),
							sql_constant(TextDatumGetCString(row.values[0]), OIDOID), OIDOID, false);

	if (table->time)
		slice = sql_and(slice, sql_between(slicing->alias, table->time, TextDatumGetCString(row.values[1]),
										   TextDatumGetCString(row.values[2])));
	each (Column, column, table->segments)
	{
		int at = 3 + index_of(column);
		char *values = row.nulls[at] ? NULL : TextDatumGetCString(row.values[at]);
		char *value = sql_column(slicing->alias, column->name);

		if (same_text(values, ""))
			slice = sql_and(slice, psprintf("%s IS NULL", value));
		else if (values)
			slice = sql_and(slice, psprintf("%s %s ANY (%s)", value, sql_operator(column->type, "="),
											sql_constant(values, get_array_type(column->type))));
	}
	slicing->slices = lappend(slicing->slices, slice);
	MemoryContextSwitchTo(caller);
}

/*
 * Returns conditions that divide the rows which a statement is meant for among them. With one of them added,
 * the statement decompresses little more than the batches that it changes. Finding them only reads.
 */
List *
chunk_slices(const Hypertable *table, const Aim *aim)
{
	Slicing slicing = {table, aim->alias, CurrentMemoryContext, NIL};
	int most = (int) Min(MAX_SEGMENT_SLICES, MAX_REREAD_ROWS / Max(aim->input_rows, 1));

	if (table->segments != NIL && most > 0)
	{
		aim->probe(aim->context, psprintf("%s\n  LIMIT %d", probe_sql(table, aim, true), most + 1), add_slice,
				   &slicing);
		if (list_length(slicing.slices) <= most)
			return slicing.slices;
		slicing.slices = NIL;
	}
	aim->probe(aim->context, probe_sql(table, aim, false), add_slice, &slicing);
	return slicing.slices;
}

/*
 * Lifts TimescaleDB's limit on the rows that a statement decompresses, unless someone has chosen another than
 * the default. It guards against careless statements, but would stop a load for good once a hundred batches
 * have to change. Returns the level for AtEOXact_GUC(), or 0 if it has set nothing.
 */
int
lift_decompression_limit(void)
{
	if (!same_text(GetConfigOption(DECOMPRESSION_LIMIT, true, false), DEFAULT_DECOMPRESSION_LIMIT))
		return 0;

	int guc_level = NewGUCNestLevel();

	set_for_now(DECOMPRESSION_LIMIT, "0");
	return guc_level;
}

/* Returns a hint for an error that a write to a hypertable has met, or NULL. It does not read the catalog. */
char *
timescale_hint(const ErrorData *error)
{
	if (error->sqlerrcode == ERRCODE_INVALID_COLUMN_REFERENCE &&
		strstr(error->message, "transparent decompression"))
		return "Equal rows cannot be told apart in a compressed chunk. Decompress it, and try again.";
	if (error->sqlerrcode == ERRCODE_CHECK_VIOLATION &&
		same_text(error->schema_name, "_timescaledb_internal") && error->constraint_name &&
		strncmp(error->constraint_name, "constraint_", strlen("constraint_")) == 0)
		return "An update cannot move a row to another chunk. Add the hypertable's partitioning columns to key_columns.";
	return NULL;
}
