/*
 * The batches of an xmin load. The first stores its sighting as the position, and the later ones deliver what
 * remains of the rows that it showed. One of those that has changed since is left to the run after the last
 * batch. The others have not moved, so the batches go by their places and need no key.
 *
 * One pass over the source lists where each batch ends. A batch then reads only its own range of blocks.
 */
#include "delta_load.h"

#include "readers/remainder.h"

/* Returns the condition that a row's place compares with a given one as `symbol` says, which is > or <=. */
static char *
sql_place_is(const char *alias, const char *symbol, const char *tid, const char *table)
{
	char *ctid = sql_column(alias, "ctid");
	char *bound = psprintf("%s::pg_catalog.tid", quote_literal_cstr(tid));

	/* The first comparison is the one that the planner makes a range of. */
	return psprintf(
		"%s OPERATOR(pg_catalog.%c=) %s\n  AND (%s, %s) OPERATOR(pg_catalog.%s) (%s, %s::pg_catalog.oid)",
		ctid, symbol[0], bound, ctid, sql_column(alias, "tableoid"), symbol, bound,
		quote_literal_cstr(table));
}

/* Returns the condition for the rows of the remainder, in a snapshot that has the given ceiling. */
char *
sql_in_remainder(const char *alias, const Remainder *remainder, const Sighting *sighting, uint64 ceiling)
{
	uint64 floor = sighting->census.floor;
	List *cases = NIL;

	if (remainder->from > 0)
		cases = lappend(cases, sql_written_between(alias, remainder->from, floor));
	if (remainder->tables)
		cases = lappend(cases, psprintf("%s AND NOT (%s)", sql_in_tables(alias, remainder->tables),
										sql_written_between(alias, floor, Max(sighting->covered, ceiling))));
	return sql_and(
		cases ? join_texts(cases, " OR ") : "false",
		remainder->after_tid ? sql_place_is(alias, ">", remainder->after_tid, remainder->after_table) : NULL);
}

static void
keep_end(Row row, void *carried)
{
	carried_put(carried, list_make2(TextDatumGetCString(row.values[0]), TextDatumGetCString(row.values[1])));
}

/* Lists the last place of each batch of the scan's rows, apart from the final batch. */
static void
list_ends(Reading *reading, const SourceScan *scan, Carried *carried)
{
	const Load *load = reading->load;
	StringInfo sql = makeStringInfo();

	appendStringInfoString(
		sql, "SELECT block_and_offset::pg_catalog.text AS tid, relid::pg_catalog.text AS relid");
	appendStringInfoString(sql, "\nFROM (SELECT *, pg_catalog.row_number() OVER by_place AS nth,");
	appendStringInfoString(sql, " pg_catalog.lead(true) OVER by_place AS has_next");
	appendStringInfo(sql, "\n  FROM (%s) AS places",
					 scan_select(load, scan, "ctid AS block_and_offset, tableoid AS relid"));
	appendStringInfoString(sql, "\n  WINDOW by_place AS (ORDER BY block_and_offset, relid)) AS numbered");
	appendStringInfo(sql, "\nWHERE has_next AND (nth OPERATOR(pg_catalog.%%) %s) OPERATOR(pg_catalog.=) 0",
					 int_text(load->batch_size));
	appendStringInfoString(sql, "\nORDER BY nth");
	carried_start_list(carried, 2);
	select_where_it_lives(reading, scan->source, sql->data,
						  list_make2(make_column("tid", TEXTOID), make_column("relid", TEXTOID)), keep_end,
						  carried);
}

/*
 * Passes the next batch of the remainder to the sink, or all of it if the run is not limited. Returns whether
 * that has finished it, and otherwise moves it on.
 */
bool
remainder_read(Reading *reading, Shard *shard, Remainder *remainder, const Sighting *sighting, uint64 ceiling)
{
	const Load *load = reading->load;
	const char *alias = load->source.alias;
	SourceScan scan = scan_with_places(load, shard->source, sighting->census.tables);
	List *end = NIL;

	scan.where = sql_and(scan.where, sql_in_remainder(alias, remainder, sighting, ceiling));
	if (reading->outline.limited && reading->request->carry)
	{
		/* The ends hold for as long as the sighting does. */
		Carried *carried = carried_for(reading->request->carry, shard->source->relid,
									   texts_to_literal(xmin_position(shard)->sighting));

		if (carried->waiting == NULL)
			list_ends(reading, &scan, carried);
		end = carried->left > 0 ? carried_take(carried) : NIL;
	}
	if (end)
	{
		remainder->after_tid = linitial(end);
		remainder->after_table = lsecond(end);
		scan.where =
			sql_and(scan.where, sql_place_is(alias, "<=", remainder->after_tid, remainder->after_table));
	}
	places_deliver(reading, shard, scan, RECALL_NOTHING);
	reading->budget = 0;
	return end == NIL;
}
