/*
 * The query that reads a delta. On a plain local source it is one statement:
 *
 *     SELECT <mapping>, <extras> FROM source WHERE <reader's condition> AND <filter>
 *
 * Otherwise the reader's part is an inner query, which may run on another server. If there are users'
 * expressions, an outer query then shows them the source's columns, and nothing else, under the source's
 * name.
 */
#include "delta_load.h"

#include "scan/parallel.h"
#include "scan/ranges.h"
#include "scan/scan.h"
#include "source/copy.h"

#define INNER_ROW "\"delta_load row\""
#define LIVE INNER_ROW ".\"delta_load live\""

typedef struct ScanQuery
{
	Fetch fetch;
	int width;
	int *origin; /* for each column of a row, its place in the final query, or -1 */
	Row row;
	RowCallback on_row;
	void *arg;
} ScanQuery;

SourceScan
scan_of(Source *source)
{
	return (SourceScan){.source = source, .params = source_params(source)};
}

char *
scan_from(const Load *load, const SourceScan *scan)
{
	return scan->from
			   ? scan->from
			   : psprintf("%s AS %s", source_relation(scan->source), quote_identifier(load->source.alias));
}

static Column *
on_source(const Load *load, const Column *column)
{
	Column *copy = copy_column(column);

	if (column->plain)
		copy->sql = sql_column(load->source.alias, column->plain);
	return copy;
}

static Column *
extra_column(const Load *load, const SourceScan *scan, Extra extra)
{
	bool is_period = extra == EXTRA_VALID_FROM || extra == EXTRA_VALID_TO;
	Oid time_type = load->source.period ? ((Column *) linitial(load->map.value))->type : TIMESTAMPTZOID;
	Column *column = make_column("", is_period ? time_type : (extra == EXTRA_SEQUENCE ? INT8OID : BOOLOID));

	column->sql = scan->extras[extra];
	column->marks_absence = extra == EXTRA_GONE;
	return column;
}

/* The columns of the scan's rows. One without SQL is always NULL; only a user's expression has `reads`. */
List *
scan_columns(const Load *load, const SourceScan *scan)
{
	List *columns = NIL;
	int next_value = 0;

	each (Column, mapped, load->map.mapped)
	{
		columns = lappend(columns, on_source(load, mapped));
		if (scan->keys_only && !list_member_int(load->map.key, index_of(mapped)))
			((Column *) llast(columns))->sql = NULL;
	}
	each (Column, item, load->map.order)
	{
		Column *column = item->sql ? on_source(load, item) : copy_column(item);

		if (item->sql == NULL && next_value < list_length(scan->values))
			column = copy_column(list_nth(scan->values, next_value++));
		if (scan->keys_only)
			column->sql = NULL;
		columns = lappend(columns, column);
	}
	for (int extra = 0; extra < SCAN_EXTRAS; extra++)
		columns = lappend(columns, extra_column(load, scan, extra));
	columns = list_concat(columns, scan->values);
	each (char, name, scan->identity)
		columns = lappend(columns, on_source(load, find_column(load->source.columns, name)));
	return columns;
}

/* Is the column a user's expression, which only this server can evaluate? */
static bool
is_computed(const Load *load, const Column *column, int index)
{
	int mapped = list_length(load->map.mapped);

	if (column->sql == NULL || column->plain || index >= extra_at(load, 0))
		return false;
	return index < mapped || ((Column *) list_nth(load->map.order, index - mapped))->sql != NULL;
}

/* Returns the column's place in the list, adding it unless it is there. */
static int
select_once(List **list, Column *column)
{
	each (Column, present, *list)
		if (same_text(present->sql, column->sql))
			return index_of(present);
	*list = lappend(*list, column);
	return list_length(*list) - 1;
}

static char *
select_list(const List *columns)
{
	List *items = NIL;

	each (Column, column, columns)
		items = lappend(items, psprintf("%s AS \"%s\"", column->sql, private_name(index_of(column))));
	return join_texts(items, ", ");
}

static char *
order_clause(const Load *load, const SourceScan *scan, bool single)
{
	List *items = NIL;

	if (!scan->ordered)
		return "";
	if (scan->has_nulls && list_length(scan->values) > 1)
		items = lappend(items, psprintf("(%s) DESC", sql_any_null(scan->values)));
	each (Column, value, scan->values)
		items = lappend(items, psprintf("%s%s", value->sql, scan->has_nulls ? " NULLS FIRST" : ""));

	/* Where a batch ends among equal values, those that order_by puts first go first. */
	each (Column, item, single && scan->limit > 0 ? load->map.order : NIL)
		if (item->sql)
			items = lappend(items, psprintf("%s %s NULLS %s", on_source(load, item)->sql,
											item->descending ? "DESC" : "ASC",
											item->nulls_first ? "FIRST" : "LAST"));
	return items ? psprintf(" ORDER BY %s", join_texts(items, ", ")) : "";
}

static char *
inner_query(const Load *load, const SourceScan *scan, const List *columns, const char *filter, bool single)
{
	return psprintf("SELECT %s FROM %s%s%s%s", select_list(columns), scan_from(load, scan),
					sql_where(sql_and(scan->where, filter)), order_clause(load, scan, single),
					scan->limit > 0 ? psprintf(" LIMIT %s", int_text(scan->limit)) : "");
}

static char *
inner_reference(List **inner, Column *column)
{
	return psprintf(INNER_ROW ".\"%s\"", private_name(select_once(inner, column)));
}

/*
 * The filter becomes a flag instead of a WHERE clause: that keeps the inner query's order and count, on which
 * batches rely, and lets a row that has left the filter count as deleted. Expressions are evaluated for live
 * rows only, except the key of a row that may be a delete.
 */
static void
build_outer(const Load *load, const SourceScan *scan, ScanQuery *query, List *columns, Column *filter)
{
	List *outer = NIL;
	List *user_expressions = filter ? list_make1(filter) : NIL;
	List *visible = NIL;
	Column *gone = list_nth(columns, extra_at(load, EXTRA_GONE));
	char *live = filter ? psprintf("%s IS TRUE", filter->sql) : "true";

	if (gone->sql)
		live =
			psprintf("CASE WHEN %s THEN false ELSE %s END", inner_reference(&query->fetch.inner, gone), live);
	each (Column, column, columns)
	{
		int index = index_of(column);
		Column *output = copy_column(column);

		if (index == extra_at(load, EXTRA_OUTSIDE))
			output->sql = "NOT " LIVE;
		else if (is_computed(load, column, index))
		{
			user_expressions = lappend(user_expressions, column);
			if (!load->policy.sees_deletes || !list_member_int(load->map.key, index))
				output->sql = psprintf("CASE WHEN " LIVE " THEN %s END", column->sql);
		}
		else if (column->sql)
			output->sql = inner_reference(&query->fetch.inner, column);
		query->origin[index] = output->sql ? select_once(&outer, output) : -1;
	}

	List *read = columns_read_by(user_expressions);

	each (Column, column, load->source.columns)
		if (has_text(read, column->name))
			visible = lappend(visible, psprintf("%s AS %s",
												inner_reference(&query->fetch.inner, on_source(load, column)),
												column->sql));

	char *source_row = psprintf("LATERAL (SELECT %s) AS %s", join_texts(visible, ", "),
								quote_identifier(load->source.alias));

	query->fetch.outer = outer;
	query->fetch.inner_sql = inner_query(load, scan, query->fetch.inner, NULL, false);
	query->fetch.outer_sql =
		psprintf("SELECT %s FROM (SELECT " INNER_ROW ".*, %s AS \"delta_load live\" FROM %s AS " INNER_ROW
				 ", %s OFFSET 0) AS " INNER_ROW ", %s",
				 select_list(outer), live,
				 scan->source->remote ? "\"delta_load remote\"" : psprintf("(%s)", query->fetch.inner_sql),
				 source_row, source_row);
}

static ScanQuery
build_query(const Load *load, const SourceScan *scan)
{
	List *columns = scan_columns(load, scan);
	Column *filter = scan->unfiltered || scan->source->filter_is_shipped ? NULL : load->map.filter;
	bool single = scan->source->remote == NULL && scan->from == NULL;
	bool computes = filter != NULL;
	ScanQuery query = {.fetch = {.source = scan->source, .params = scan->params},
					   .width = list_length(columns)};

	query.origin = palloc(query.width * sizeof(int));
	query.row = make_row(query.width);
	each (Column, column, columns)
		computes |= is_computed(load, column, index_of(column));
	if (computes && !single)
		build_outer(load, scan, &query, columns, filter);
	else
	{
		each (Column, column, columns)
			query.origin[index_of(column)] = column->sql ? select_once(&query.fetch.inner, column) : -1;
		query.fetch.inner_sql =
			inner_query(load, scan, query.fetch.inner, filter ? filter->sql : NULL, single);
	}
	each (Column, column, query.fetch.inner)
	{
		lfirst(list_nth_cell(query.fetch.inner, index_of(column))) = column = copy_column(column);
		column->name = private_name(index_of(column));
	}
	return query;
}

static void
arrange_row(Row row, void *arg)
{
	ScanQuery *query = arg;

	for (int i = 0; i < query->width; i++)
	{
		int origin = query->origin[i];

		query->row.nulls[i] = origin < 0 || row.nulls[origin];
		if (origin >= 0)
			query->row.values[i] = row.values[origin];
	}
	query->on_row(query->row, query->arg);
}

/* A remote source's transaction has begun. */
void
fetch_rows(const Fetch *fetch, Snapshot snapshot, RowCallback on_row, void *arg)
{
	Statement statement = {.sql = fetch->outer_sql ? fetch->outer_sql : fetch->inner_sql,
						   .snapshot = snapshot,
						   .on_row = on_row,
						   .arg = arg,
						   .expects = fetch->outer_sql ? fetch->outer : fetch->inner};

	if (fetch->source->remote == NULL)
	{
		statement.params = fetch->params;
		sql_run(statement);
	}
	else if (fetch->outer_sql == NULL)
		remote_copy(fetch->source, fetch->inner_sql, fetch->inner, on_row, arg);
	else
	{
		Spool *fetched = spool_create(fetch->inner);

		remote_copy(fetch->source, fetch->inner_sql, fetch->inner, spool_row, fetched);
		statement.inputs[0] = (Input){"delta_load remote", fetched};
		sql_run(statement);
		spool_end(fetched);
	}
}

static void
explain_fetch(Reading *reading, const Fetch *fetch)
{
	bool remote = fetch->source->remote != NULL;

	explain_query(reading->sink->explanation, fetch->source, "Read",
				  (Statement){.sql = fetch->outer_sql && !remote ? fetch->outer_sql : fetch->inner_sql,
							  .params = fetch->params});
	if (remote && fetch->outer_sql)
		explain_line(reading->sink->explanation, psprintf("Then here: %s", fetch->outer_sql));
}

/* The scan once for each range; NIL if it is read in one piece. */
static List *
fetches_by_range(Reading *reading, const SourceScan *scan)
{
	List *fetches = NIL;

	each (char, range, parallel_ranges(reading, scan))
	{
		SourceScan part = *scan;

		part.where = sql_and(scan->where, range);

		ScanQuery query = build_query(reading->load, &part);

		fetches = lappend(fetches, memcpy(palloc(sizeof(Fetch)), &query.fetch, sizeof(Fetch)));
	}
	return fetches;
}

/* Just the mapped columns of a local source. If they are all its columns, the executor hands on its tuples as
 * they are. */
static void
scan_tuples(Reading *reading, const SourceScan *scan)
{
	Load *load = reading->load;
	List *columns = list_truncate(scan_columns(load, scan), list_length(load->map.mapped));

	sql_run((Statement){
		.sql = inner_query(load, scan, columns, load->map.filter ? load->map.filter->sql : NULL, true),
		.params = scan->params,
		.snapshot = scope_snapshot(reading->scope, scan->source),
		.on_tuple = reading->sink->put_tuple,
		.arg = reading->sink,
		.expects = columns});
}

/* The callback may overwrite the row. */
void
scan_run(Reading *reading, const SourceScan *scan, RowCallback on_row, void *arg)
{
	Snapshot snapshot = scope_snapshot(reading->scope, scan->source);
	List *ranges = fetches_by_range(reading, scan);
	ScanQuery query = build_query(reading->load, scan);

	query.on_row = on_row;
	query.arg = arg;
	if (reading->sink->explanation)
	{
		if (ranges)
			explain_line(reading->sink->explanation, psprintf("Up to %d workers read %d ranges, such as:",
															  reading->load->workers, list_length(ranges)));
		explain_fetch(reading, ranges ? llast(ranges) : &query.fetch);
	}
	else if (ranges == NIL || !parallel_fetch(reading, ranges, arrange_row, &query))
		fetch_rows(&query.fetch, snapshot, arrange_row, &query);
}

/* Passes the rows of a scan to the sink. */
void
scan_to_sink(Reading *reading, const SourceScan *scan)
{
	scan_run(reading, scan, reading->sink->put, reading->sink);
}

/*
 * Takes a short cut for the bulk of a whole local source, where nothing between the scan and the table has to
 * look into a row. Returns false, having read nothing, if that is not so. The scan has no extras.
 */
bool
scan_tuples_to_sink(Reading *reading, const SourceScan *scan)
{
	Sink *sink = reading->sink;

	if (!reading->whole || reading->outline.limited || scan->source->remote || scan->from ||
		reading->load->workers > 1 || sink->takes_tuples == NULL || !sink->takes_tuples(sink, scan->source))
		return false;
	scan_tuples(reading, scan);
	return true;
}

/* Passes every row of a scan that has no extras to the sink, by the fastest way. */
void
scan_all_to_sink(Reading *reading, const SourceScan *scan)
{
	if (!scan_tuples_to_sink(reading, scan))
		scan_to_sink(reading, scan);
}
