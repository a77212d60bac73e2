/*
 * Finding the rows of a relation that have one of many values, as the current role. NULL equals NULL here.
 *
 * The relation may be a view, so the condition has to be one that the planner pushes below GROUP BY, window
 * functions and outer joins. A join with the values is not, so they are passed as arrays, a chunk at a time.
 * There are two such queries, and the planner's costs choose between them:
 *
 * - "column = ANY (array)" reads each table at most once, but does not carry over to the other side of
 *   a join.
 * - A subquery for each value, "column = value", does carry over, but needs indexes.
 */
#include "delta_load.h"

#include "readers/search.h"
#include "util/blame.h"
#include "load/row.h"

/* A chunk is held in memory. It is large, since a relation without an index is read once for each. */
#define MAX_CHUNK_VALUES 200000
#define MAX_CHUNK_BYTES (16 * (Size) 1024 * 1024)

/* These names are unlikely to hide anything that the condition refers to. */
#define VALUES_ALIAS "\"delta_load values\""
#define VALUE_NAME "\"value %d\""

/* Values that have NULLs in the same columns. */
typedef struct Chunk
{
	Search *search;
	List *rows;   /* Row *: the values, in the types of the search's columns */
	List **texts; /* for each column, its values as text; NIL if they are NULL */
	Size bytes;   /* of those texts */
} Chunk;

/* Returns the distinct rows of a spool, in the order that search_run() needs. */
Spool *
search_values_of(Spool *rows)
{
	Spool *values = spool_create(rows->columns);
	List *names = column_names(rows->columns);
	List *tests = NIL;

	each (char, name, names)
		tests = lappend(tests, psprintf("%s IS NOT DISTINCT FROM NULL", quote_identifier(name)));
	if (rows->count > 0)
		sql_run(
			(Statement){.sql = psprintf("SELECT %1$s FROM " VALUES_ALIAS " GROUP BY %1$s ORDER BY %2$s, %1$s",
										sql_names(names, NULL), join_texts(tests, ", ")),
						.inputs = {{"delta_load values", rows}},
						.on_row = spool_row,
						.arg = values});
	return values;
}

/* Returns a query for the search's outputs, followed by its columns. */
static char *
select_where(const Search *search, const char *match)
{
	List *items = NIL;

	each (Column, column, list_concat_copy(search->outputs, search->columns))
		items = lappend(items, column->sql);
	return psprintf("SELECT %s\nFROM %s\nWHERE %s", join_texts(items, ", "), search->from,
					sql_and(match, search->condition));
}

/* Unlike IS NULL, this is false for a composite value whose fields are NULL. An index serves both. */
static char *
sql_is_null(const Column *column)
{
	return psprintf("%s IS NOT DISTINCT FROM NULL", column->sql);
}

/*
 * Returns the query that compares each column with a list, or with a single value. With several lists it
 * finds all their combinations. Its `sql` is NULL if a column's type has no lists.
 *
 *     SELECT <outputs> FROM <relation> WHERE a = ANY ($1) AND b IS NULL
 */
static Statement
query_by_lists(const Chunk *chunk)
{
	Params *params = make_params(false);
	List *tests = NIL;

	each (Column, column, chunk->search->columns)
	{
		List *texts = chunk->texts[index_of(column)];

		if (texts == NIL)
			tests = lappend(tests, sql_is_null(column));
		else if (list_length(texts) == 1)
			tests = lappend(tests, sql_equal(column->sql, param(params, linitial(texts), column->type),
											 column->type, false));
		else if (type_has_plain_array(column->type))
			tests = lappend(tests,
							psprintf("%s %s ANY (%s)", column->sql, sql_operator(column->type, "="),
									 param(params, texts_to_literal(texts), get_array_type(column->type))));
		else
			return (Statement){0};
	}
	return (Statement){.sql = select_where(chunk->search, join_texts(tests, " AND ")),
					   .params = params,
					   .snapshot = chunk->search->snapshot};
}

/*
 * Returns the query that looks each value up. OFFSET 0 keeps the planner from making a join of it.
 *
 *     SELECT found.* FROM (SELECT unnest($1) AS value1) AS values,
 *       LATERAL (SELECT <outputs> FROM <relation> WHERE a = values.value1 AND b IS NULL OFFSET 0) AS found
 */
static Statement
query_by_value(const Chunk *chunk)
{
	Params *params = make_params(false);
	List *calls = NIL;
	List *tests = NIL;

	each (Column, column, chunk->search->columns)
	{
		List *texts = chunk->texts[index_of(column)];

		if (texts == NIL)
		{
			tests = lappend(tests, sql_is_null(column));
			continue;
		}

		bool is_typed = type_has_plain_array(column->type);
		char *array =
			param(params, texts_to_literal(texts), is_typed ? get_array_type(column->type) : TEXTARRAYOID);
		char *name = psprintf(VALUE_NAME, index_of(column) + 1);
		char *value = psprintf(VALUES_ALIAS ".%s", name);

		/* In FROM, unnest() would take a composite value apart. */
		calls = lappend(calls, psprintf("pg_catalog.unnest(%s) AS %s", array, name));
		tests =
			lappend(tests, sql_equal(column->sql,
									 is_typed ? value : psprintf("%s::%s", value, sql_type(column->type, -1)),
									 column->type, false));
	}
	return (Statement){.sql = psprintf("SELECT found.* FROM (SELECT %s) AS " VALUES_ALIAS
									   ", LATERAL (\n%s\nOFFSET 0) AS found",
									   join_texts(calls, ", "),
									   select_where(chunk->search, join_texts(tests, " AND "))),
					   .params = params,
					   .snapshot = chunk->search->snapshot};
}

/* Says whether `values`, which has the search's columns, is among the chunk's. */
static bool
chunk_has(const Chunk *chunk, Row values)
{
	int low = 0;
	int high = list_length(chunk->rows);

	while (low < high)
	{
		int middle = low + (high - low) / 2;
		int order = compare_leading(chunk->search->columns, values, *(Row *) list_nth(chunk->rows, middle));

		if (order == 0)
			return true;
		if (order < 0)
			high = middle;
		else
			low = middle + 1;
	}
	return false;
}

/* Passes a row of a query on, unless it only has a combination of several values. */
static void
take_row(Row row, void *arg)
{
	Chunk *chunk = arg;
	Search *search = chunk->search;
	int width = list_length(search->outputs);

	search->fetched++;
	if (list_length(search->columns) == 1 || chunk_has(chunk, (Row){row.values + width, row.nulls + width}))
		search->on_row(row, search->arg);
}

/* Orders two Rows of a chunk. */
static int
compare_rows(const void *a, const void *b, void *search)
{
	return compare_leading(((Search *) search)->columns, *(Row *) lfirst((const ListCell *) a),
						   *(Row *) lfirst((const ListCell *) b));
}

static void
search_chunk(Chunk *chunk)
{
	Search *search = chunk->search;
	Statement statement = query_by_lists(chunk);

	if (list_length(chunk->rows) > 1)
	{
		Statement by_value = query_by_value(chunk);

		if (statement.sql == NULL ||
			(!search->is_distributed && sql_estimate(by_value).cost < sql_estimate(statement).cost))
			statement = by_value;
	}

	/* The relation's columns may have other collations than those by which the values came. */
	if (list_length(search->columns) > 1)
		qsort_arg(list_head(chunk->rows), list_length(chunk->rows), sizeof(ListCell), compare_rows, search);
	if (search->limit > 0)
		statement.sql = psprintf("%s\nLIMIT %s", statement.sql, int_text(search->limit - search->fetched));
	statement.on_row = take_row;
	statement.arg = chunk;
	statement.expects = list_concat_copy(search->outputs, search->columns);
	search->queries++;
	sql_run(statement);
}

/* Adds a row of `values` to the chunk. It passes through text, since the search's columns may be wider. */
static void
add_value(Chunk *chunk, const Spool *values, Row row)
{
	Row *copy = palloc(sizeof(Row));

	*copy = make_row(list_length(values->columns));
	each (Column, column, chunk->search->columns)
	{
		int index = index_of(column);

		if (row.nulls[index])
			continue;

		char *text = datum_to_text(row.values[index], ((Column *) list_nth(values->columns, index))->type);

		row_set(*copy, index, text_to_datum(text, column->type));
		chunk->texts[index] = lappend(chunk->texts[index], text);
		chunk->bytes += strlen(text);
	}
	chunk->rows = lappend(chunk->rows, copy);
}

static bool
fits_in_chunk(const Chunk *chunk, Row row)
{
	return chunk->rows == NIL ||
		   (list_length(chunk->rows) < MAX_CHUNK_VALUES && chunk->bytes < MAX_CHUNK_BYTES &&
			memcmp(((Row *) linitial(chunk->rows))->nulls, row.nulls,
				   list_length(chunk->search->columns) * sizeof(bool)) == 0);
}

/* Passes each row that has one of `values`, a result of search_values_of(), to the search's callback. */
void
search_run(Search *search, Spool *values)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load values", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Row row;

	spool_rewind(values);
	for (bool has_row = spool_next(values, &row); has_row && !search_gave_up(search);
		 MemoryContextReset(context))
	{
		Chunk chunk = {.search = search, .texts = palloc0(list_length(search->columns) * sizeof(List *))};

		for (; has_row && fits_in_chunk(&chunk, row); has_row = spool_next(values, &row))
			add_value(&chunk, values, row);
		search_chunk(&chunk);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

/* A search that runs in a subtransaction, and where its rows go. */
typedef struct Attempt
{
	Search *search;
	Spool *values;
	RowCallback on_row;
	void *arg;
	ResourceOwner owner; /* the caller's, since the files of its spools outlive the subtransaction */
} Attempt;

static void
pass_to_caller(Row row, void *arg)
{
	Attempt *attempt = arg;
	ResourceOwner own = CurrentResourceOwner;

	CurrentResourceOwner = attempt->owner;
	attempt->on_row(row, attempt->arg);
	CurrentResourceOwner = own;
}

static void
run_attempt(void *attempt)
{
	search_run(((Attempt *) attempt)->search, ((Attempt *) attempt)->values);
}

/*
 * Does what search_run() does, but returns false if a row makes it fail. The planner may test a view's column
 * before the view's own conditions, and so compute something like 1 / x for a row that the view leaves out.
 */
bool
search_try(Search *search, Spool *values)
{
	Attempt attempt = {search, values, search->on_row, search->arg, CurrentResourceOwner};

	search->on_row = pass_to_caller;
	search->arg = &attempt;

	ErrorData *error = try_with_rows(run_attempt, &attempt);

	search->on_row = attempt.on_row;
	search->arg = attempt.arg;
	return error == NULL;
}

/*
 * Returns a query that shows how a value is looked up. It has only a NULL for each column, so it finds
 * nothing.
 */
Statement
search_sample(const Search *search)
{
	Search copy = *search;
	Chunk chunk = {.search = &copy, .texts = palloc(list_length(search->columns) * sizeof(List *))};

	for (int i = 0; i < list_length(search->columns); i++)
		chunk.texts[i] = list_make1(NULL);
	return query_by_value(&chunk);
}
