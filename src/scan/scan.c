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

#include "mb/pg_wchar.h"
#include "parser/scansup.h"

#include "scan/parallel.h"
#include "scan/ranges.h"
#include "scan/scan.h"
#include "scan/sieve.h"
#include "source/copy.h"
#include "source/xids.h"

/* A select list that is being built. */
typedef struct SelectList
{
	List *columns;           /* Column, under their output names */
	List *taken;             /* the names that an output may not get */
	const char *expressions; /* users' SQL that can see the outputs, in lower case; NULL if there is none */
} SelectList;

static const char *const extra_names[SCAN_EXTRAS] = {
	[EXTRA_GONE] = "gone",         [EXTRA_REPLAYED] = "replayed", [EXTRA_VALID_FROM] = "valid_from",
	[EXTRA_VALID_TO] = "valid_to", [EXTRA_SEQUENCE] = "sequence", [EXTRA_OUTSIDE] = "outside",
	[EXTRA_UNBORN] = "unborn",     [EXTRA_OPEN] = "in_tail",
};

/* A scan that is being run, and how its query's outputs become the rows that readers and sinks know. */
typedef struct ScanQuery
{
	Fetch fetch;
	int width;
	int *origin;        /* for each column of a row, its place in the final query, or -1 */
	SievedScan *sieved; /* NULL unless a sieve runs the queries */
	Row row;
	RowCallback on_row;
	void *arg;
} ScanQuery;

/* Returns a scan of all rows of the source, for the caller to narrow down. */
SourceScan
scan_of(Source *source)
{
	return (SourceScan){.source = source, .params = source_params(source)};
}

/* Returns the scan's FROM item. */
char *
scan_from(const Load *load, const SourceScan *scan)
{
	if (scan->from)
		return scan->from;
	return psprintf("%s AS %s",
					scan->with_xids ? source_relation_with_xids(scan->source) : source_relation(scan->source),
					quote_identifier(load->source.alias));
}

/*
 * Returns a copy of the column. If it is a plain source column, its SQL is qualified with the source's
 * alias.
 */
static Column *
on_source(const Load *load, const Column *column)
{
	Column *copy = copy_column(column);

	if (column->plain)
		copy->sql = sql_column(load->source.alias, column->plain);
	return copy;
}

/* Returns the column for one of the facts that a reader can add to a row. */
static Column *
extra_column(const Load *load, const SourceScan *scan, Extra extra)
{
	bool is_period = extra == EXTRA_VALID_FROM || extra == EXTRA_VALID_TO;
	Oid time_type = load->source.period ? ((Column *) linitial(load->map.value))->type : TIMESTAMPTZOID;
	Column *column = make_column(extra_names[extra],
								 is_period ? time_type : (extra == EXTRA_SEQUENCE ? INT8OID : BOOLOID));

	column->sql = scan->extras[extra];
	column->marks_absence = extra == EXTRA_GONE;
	return column;
}

/*
 * Returns the columns of the scan's rows: the mapped ones, those of order_by, the extras, the delta value,
 * the carried ones and the identity. A column without SQL is always NULL.
 */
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
	columns = list_concat(list_concat(columns, scan->values), scan->carried);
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

/* Returns the text with its letters as the parser folds those of an unquoted name. */
static char *
folded(const char *text)
{
	return downcase_identifier(text, (int) strlen(text), false, false);
}

/*
 * Returns `wanted`, with a number added if it is among `taken` or occurs in the folded text `expressions`. A
 * name that a user's expression does not contain cannot change what that expression refers to.
 */
char *
scan_free_name(const char *wanted, const List *taken, const char *expressions)
{
	char *name = pstrdup(wanted);
	int stem = pg_mbcliplen(wanted, (int) strlen(wanted), NAMEDATALEN - sizeof("_2147483647"));

	for (int number = 2; has_text(taken, name) || (expressions && strstr(expressions, folded(name)));
		 number++)
		name = psprintf("%.*s_%d", stem, wanted, number);
	return name;
}

/* Returns the column's place in the list. Unless it is there already, it is added under a free name. */
static int
select_once(SelectList *list, const Column *column)
{
	each (Column, present, list->columns)
		if (same_text(present->sql, column->sql))
			return index_of(present);

	Column *output = copy_column(column);
	const char *wanted = column->plain ? column->plain : column->name;

	output->name = scan_free_name(wanted && wanted[0] ? wanted : "value", list->taken, list->expressions);
	list->taken = lappend(list->taken, output->name);
	list->columns = lappend(list->columns, output);
	return list_length(list->columns) - 1;
}

/* Returns the columns as a select list. An expression gets a name and a line of its own. */
static char *
select_list(const Load *load, const List *columns)
{
	StringInfoData sql;
	bool after_bare = true;

	initStringInfo(&sql);
	each (Column, column, columns)
	{
		const char *name = quote_identifier(column->name);
		bool bare = same_text(column->sql, name) ||
					same_text(column->sql, sql_column(load->source.alias, column->name));

		if (index_of(column) > 0)
			appendStringInfoString(&sql, bare && after_bare ? ", " : ",\n       ");
		appendStringInfoString(&sql, column->sql);
		if (!bare)
			appendStringInfo(&sql, " AS %s", name);
		after_bare = bare;
	}
	return sql.data;
}

/* Returns the ORDER BY clause, or "". `single` says that the query may hold users' expressions. */
static char *
order_clause(const Load *load, const SourceScan *scan, bool single)
{
	List *items = NIL;

	if (!scan->ordered && scan->then_by == NIL)
		return "";
	if (scan->ordered)
	{
		if (scan->has_nulls && list_length(scan->values) > 1)
			items = lappend(items, psprintf("(%s) DESC", sql_any_null(scan->values)));
		each (Column, value, scan->values)
			items = lappend(items, psprintf("%s%s", value->sql, scan->has_nulls ? " NULLS FIRST" : ""));
	}
	each (Column, column, scan->then_by)
		items = lappend(items, column->sql);

	/* Where a batch ends among equal values, those that order_by puts first go first. */
	if (single && scan->limit > 0)
		each (Column, item, load->map.order)
			if (item->sql)
				items = lappend(items, psprintf("%s %s NULLS %s", on_source(load, item)->sql,
												item->descending ? "DESC" : "ASC",
												item->nulls_first ? "FIRST" : "LAST"));
	return items ? psprintf("\nORDER BY %s", join_texts(items, ", ")) : "";
}

/*
 * Returns the query that runs where the source lives:
 *
 *     SELECT <columns> FROM <source> WHERE <reader's condition> AND <filter> ORDER BY <values> LIMIT <limit>
 */
static char *
inner_query(const Load *load, const SourceScan *scan, const List *columns, const Column *filter, bool single)
{
	char *condition = sql_and(scan->where, filter ? filter->sql : NULL);

	return psprintf("SELECT %s\nFROM %s%s%s%s", select_list(load, columns), scan_from(load, scan),
					condition ? psprintf("\nWHERE %s", condition) : "", order_clause(load, scan, single),
					scan->limit > 0 ? psprintf("\nLIMIT %s", int_text(scan->limit)) : "");
}

/*
 * Returns a query for the source's server that computes `outputs` from the rows which the scan would fetch.
 */
char *
scan_select(const Load *load, const SourceScan *scan, const char *outputs)
{
	bool filters =
		load->map.filter && !scan->unfiltered && scan->source->remote == NULL && scan->from == NULL;

	return psprintf("SELECT %s\nFROM %s%s", outputs, scan_from(load, scan),
					sql_where(sql_and(scan->where, filters ? load->map.filter->sql : NULL)));
}

/* Has the inner query select the column, and returns a reference to it through that query's alias. */
static char *
inner_reference(SelectList *inner, const char *alias, const Column *column)
{
	int place = select_once(inner, column);

	return sql_column(alias, ((Column *) list_nth(inner->columns, place))->name);
}

/* Returns the outputs of an outer query, with NULL for the expressions that a lesser effort leaves out. */
static List *
outputs_for(Effort effort, const Load *load, const ScanQuery *query, const List *columns)
{
	List *outputs = list_copy(query->fetch.outer);
	List *left_out = NIL;
	List *kept = NIL;

	each (Column, column, columns)
	{
		int index = index_of(column);
		bool is_needed = list_member_int(load->map.key, index)
							 ? effort <= COMPUTE_KEY
							 : effort <= (index < list_length(load->map.mapped) ? COMPUTE_ALL : COMPUTE_RANK);

		if (is_needed || !is_computed(load, column, index))
			kept = lappend_int(kept, query->origin[index]);
		else
			left_out = lappend_int(left_out, query->origin[index]);
	}
	each (Column, output, query->fetch.outer)
		if (list_member_int(left_out, index_of(output)) && !list_member_int(kept, index_of(output)))
		{
			Column *null = copy_column(output);

			null->sql = psprintf("NULL::%s", sql_type(getBaseType(output->type), -1));
			lfirst(list_nth_cell(outputs, index_of(output))) = null;
		}
	return outputs;
}

/* Returns the outer query that build_outer() shows. `rows` is the FROM item of the inner one's. */
static char *
outer_query(const char *outputs, const char *rows, const char *fetched, const char *is_live, const char *live,
			const char *source_row)
{
	return psprintf("SELECT %s\n"
					"FROM (SELECT %s.*, %s AS %s\n"
					"      FROM %s AS %s,\n"
					"           %s\n"
					"      OFFSET 0) AS %s,\n"
					"     %s",
					outputs, fetched, is_live, live, rows, fetched, source_row, fetched, source_row);
}

/*
 * Builds both queries of a scan whose users' expressions cannot be part of the inner one:
 *
 *     SELECT fetched.<column>, CASE WHEN fetched.live THEN <expression> END, NOT fetched.live AS outside
 *     FROM (SELECT fetched.*, <filter> AS live
 *           FROM (<inner query>) AS fetched, <source row>
 *           OFFSET 0) AS fetched,
 *          <source row>
 *
 * The source row is a LATERAL subquery that has the source's name, and the columns that the expressions
 * read.
 *
 * The filter becomes a flag instead of a WHERE clause: that keeps the inner query's order and count, on
 * which batches rely, and lets a row that has left the filter count as deleted. Expressions are evaluated
 * for live rows only, except the key of a row that may be a delete.
 */
static void
build_outer(const Load *load, const SourceScan *scan, ScanQuery *query, List *columns, List *expressions,
			const Column *filter)
{
	List *read = columns_read_by(expressions);
	List *texts = NIL;
	List *visible = NIL;
	SelectList outer = {0};

	each (Column, expression, expressions)
		texts = lappend(texts, expression->sql);

	SelectList inner = {.taken = lappend(list_copy(read), load->source.alias),
						.expressions = folded(join_texts(texts, " "))};
	char *fetched = scan_free_name("fetched", inner.taken, inner.expressions);
	char *live = scan_free_name("live", inner.taken, inner.expressions);
	char *is_live = filter ? psprintf("%s IS TRUE", filter->sql) : "true";
	char *is_present = "true";
	Column *gone = list_nth(columns, extra_at(load, EXTRA_GONE));

	inner.taken = lappend(inner.taken, live);
	if (gone->sql)
	{
		char *is_gone = inner_reference(&inner, fetched, gone);

		is_live = psprintf("CASE WHEN %s THEN false ELSE %s END", is_gone, is_live);
		is_present = psprintf("%s IS NOT TRUE", is_gone);
	}
	each (Column, column, columns)
	{
		int index = index_of(column);
		Column *output = copy_column(column);

		if (index == extra_at(load, EXTRA_OUTSIDE))
			output->sql = psprintf("NOT %s.%s", fetched, live);
		else if (is_computed(load, column, index))
		{
			if (load->policy.filters_at_source || !list_member_int(load->map.key, index))
				output->sql = psprintf("CASE WHEN %s.%s THEN %s END", fetched, live, column->sql);
		}
		else if (column->sql)
			output->sql = inner_reference(&inner, fetched, column);
		query->origin[index] = output->sql ? select_once(&outer, output) : -1;
	}
	each (Column, column, load->source.columns)
		if (has_text(read, column->name))
			visible = lappend(
				visible,
				psprintf("%s AS %s", inner_reference(&inner, fetched, on_source(load, column)), column->sql));

	char *source_row = psprintf("LATERAL (SELECT %s) AS %s", join_texts(visible, ", "),
								quote_identifier(load->source.alias));
	Fetch *fetch = &query->fetch;

	fetch->inner = inner.columns;
	fetch->outer = outer.columns;
	fetch->inner_sql = inner_query(load, scan, inner.columns, NULL, false);
	fetch->outer_sql = outer_query(select_list(load, outer.columns),
								   scan->source->remote ? "\"" FETCHED_ROWS "\""
														: psprintf("(\n%s\n      )", fetch->inner_sql),
								   fetched, is_live, live, source_row);
	for (Effort effort = COMPUTE_ALL; query->sieved && effort < EFFORTS; effort++)
		query->sieved->outer_sql[effort] =
			outer_query(select_list(load, outputs_for(effort, load, query, columns)), "\"" FETCHED_ROWS "\"",
						fetched, effort <= COMPUTE_RANK ? is_live : is_present, live, source_row);
}

/*
 * Turns a scan into SQL. A column that the scan's rows hold several times is selected once. `sieve` may be
 * NULL.
 */
static ScanQuery *
build_query(const Load *load, const SourceScan *scan, const Sieve *sieve)
{
	List *columns = scan_columns(load, scan);
	Column *filter = scan->unfiltered || scan->source->filter_is_shipped ? NULL : load->map.filter;
	bool single = scan->source->remote == NULL && scan->from == NULL;
	List *expressions = filter && !single ? list_make1(filter) : NIL;
	ScanQuery *query = palloc(sizeof(ScanQuery));

	*query = (ScanQuery){.fetch = {.source = scan->source, .params = scan->params, .input = scan->input},
						 .width = list_length(columns),
						 .origin = palloc(list_length(columns) * sizeof(int)),
						 .row = make_row(list_length(columns))};
	each (Column, column, columns)
		if (is_computed(load, column, index_of(column)))
			expressions = lappend(expressions, column);
	if (sieve && (expressions || sieve->try_casts || scan->source->remote))
	{
		query->sieved = palloc(sizeof(SievedScan));
		*query->sieved = (SievedScan){
			.scan = scan, .fetch = &query->fetch, .filter = single ? NULL : filter, .origin = query->origin};
		build_outer(load, scan, query, columns, expressions, query->sieved->filter);

		/* The reader has to get the same rows, in the same order, as without a sieve. */
		if (single)
			query->fetch.inner_sql = inner_query(load, scan, query->fetch.inner, filter, true);
		return query;
	}
	if (expressions && !single)
	{
		build_outer(load, scan, query, columns, expressions, filter);
		return query;
	}

	/* ORDER BY takes a bare name for an output's. Columns are qualified there, but a whole row is not. */
	SelectList inner = {.taken = list_make1(load->source.alias)};

	each (Column, column, columns)
		query->origin[index_of(column)] = column->sql ? select_once(&inner, column) : -1;
	query->fetch.inner = inner.columns;
	query->fetch.inner_sql = inner_query(load, scan, inner.columns, filter, single);
	return query;
}

/* Spreads a row of the query over the scan's columns, and passes it on. */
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

/* Runs a fetch and passes on its rows. For a remote source, the caller has begun the transaction there. */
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
		statement.inputs[0] = fetch->input;
		sql_run(statement);
	}
	else if (fetch->outer_sql == NULL)
		remote_copy(fetch->source, fetch->inner_sql, fetch->inner, on_row, arg);
	else
	{
		Spool *fetched = spool_create(fetch->inner);

		remote_copy(fetch->source, fetch->inner_sql, fetch->inner, spool_row, fetched);
		statement.inputs[0] = (Input){FETCHED_ROWS, fetched};
		sql_run(statement);
		spool_end(fetched);
	}
}

/* Describes a fetch in the sink's explanation. */
static void
explain_fetch(Reading *reading, const Fetch *fetch)
{
	bool remote = fetch->source->remote != NULL;

	explain_query(reading->sink->explanation, fetch->source, "Read",
				  (Statement){.sql = fetch->outer_sql && !remote ? fetch->outer_sql : fetch->inner_sql,
							  .params = fetch->params});
	if (remote && fetch->outer_sql)
		explain_sql(reading->sink->explanation, "Then here", fetch->outer_sql);
}

/* Returns a Fetch for each range of the scan, or NIL if it is read in one piece. */
static List *
fetches_by_range(Reading *reading, const SourceScan *scan)
{
	List *fetches = NIL;

	each (char, range, parallel_ranges(reading, scan))
	{
		SourceScan part = *scan;

		part.where = sql_and(scan->where, range);
		fetches = lappend(fetches, &build_query(reading->load, &part, NULL)->fetch);
	}
	return fetches;
}

/*
 * Runs a scan under the scope's snapshot, or only describes it if the sink wants that. The callback may
 * overwrite the row.
 */
void
scan_run(Reading *reading, const SourceScan *scan, RowCallback on_row, void *arg)
{
	Snapshot snapshot = scope_snapshot(reading->scope, scan->source);
	Sieve *sieve = reading->sink->explanation ? NULL : reading->scope->sieve;
	List *ranges = sieve ? NIL : fetches_by_range(reading, scan);
	ScanQuery *query = build_query(reading->load, scan, sieve);

	query->on_row = on_row;
	query->arg = arg;
	if (reading->sink->explanation)
	{
		if (ranges)
			explain_line(reading->sink->explanation, psprintf("Up to %d workers read %d ranges, such as:",
															  reading->load->workers, list_length(ranges)));
		explain_fetch(reading, ranges ? llast(ranges) : &query->fetch);
	}
	else if (query->sieved)
		sieve_fetch(sieve, query->sieved, snapshot, on_row, arg);
	else if (ranges == NIL || !parallel_fetch(reading, ranges, arrange_row, query))
		fetch_rows(&query->fetch, snapshot, arrange_row, query);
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
	Load *load = reading->load;
	Sink *sink = reading->sink;

	if (!reading->whole || reading->outline.limited || scan->source->remote || scan->from ||
		load->workers > 1 || sink->takes_tuples == NULL || !sink->takes_tuples(sink, scan->source))
		return false;

	List *columns = list_truncate(scan_columns(load, scan), list_length(load->map.mapped));

	/* If these are all of the source's columns, the executor hands on its tuples as they are. */
	sql_run((Statement){.sql = inner_query(load, scan, columns, load->map.filter, true),
						.params = scan->params,
						.snapshot = scope_snapshot(reading->scope, scan->source),
						.on_tuple = sink->put_tuple,
						.arg = sink,
						.expects = columns});
	return true;
}

/* Passes every row of a scan that has no extras to the sink, by the fastest way. */
void
scan_all_to_sink(Reading *reading, const SourceScan *scan)
{
	if (!scan_tuples_to_sink(reading, scan))
		scan_to_sink(reading, scan);
}
