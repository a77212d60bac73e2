/*
 * Turning the values that have been captured in the tables of a view into those of its affected rows. All of
 * this runs as the load's owner, also the expressions of the traces.
 */
#include "delta_load.h"

#include "readers/captured.h"
#include "util/blame.h"

/* The name of the captured values in a statement, which is unlikely to hide a user's table. */
#define CAPTURED_NAME "delta_load captured"
#define CAPTURED_ITEM "\"" CAPTURED_NAME "\" AS " CAPTURED_ALIAS

/* The work on one table. */
typedef struct Evaluation
{
	const Load *load;
	const Watched *table;
	const char *horizon;
	Snapshot snapshot;
	Spool *captured;
	List *results; /* Spool: for each facet, its values so far, with repeats */
} Evaluation;

/* Returns an empty spool for the watched columns of a table. */
static Spool *
spool_for(const Watched *table)
{
	List *all = columns_of_relation(table->relid);
	List *columns = NIL;

	each (char, name, table->columns)
		columns = lappend(columns, find_column(all, name));
	return spool_create(columns);
}

/*
 * Returns the query for the values that a trace gives its facet's columns.
 *
 *     SELECT * FROM (SELECT <expression> AS v1 FROM <captured values>) AS traced
 *     WHERE v1 IS DISTINCT FROM NULL
 */
static char *
values_sql(const Load *load, const Facet *facet, const Trace *trace)
{
	List *outputs = NIL;
	char *matters = NULL;

	each (Column, mapped, columns_at(load->map.mapped, facet->indexes))
		each (TracedColumn, column, trace->columns)
		{
			if (!same_text(column->name, mapped->plain))
				continue;
			outputs = lappend(outputs, psprintf("%s AS v%d", column->sql, index_of(mapped) + 1));
			if (!column->null_matters)
				matters = sql_and(matters, psprintf("v%d IS DISTINCT FROM NULL", index_of(mapped) + 1));
			break;
		}
	return psprintf("SELECT * FROM (SELECT %s FROM " CAPTURED_ITEM ") AS traced%s", join_texts(outputs, ", "),
					sql_where(matters));
}

/* Reads a table's captured values, and adds what each of its traces makes of them to the results. */
static void
evaluate(void *arg)
{
	Evaluation *work = arg;

	watch_values(work->load->def->reader_id, work->table, work->horizon, work->snapshot, spool_row,
				 work->captured);
	each (Facet, facet, traced_view(work->load)->facets)
		each (Trace, trace, facet->traces)
			if (trace->table == work->table->relid)
				sql_run((Statement){.sql = values_sql(work->load, facet, trace),
									.inputs = {{CAPTURED_NAME, work->captured}},
									.snapshot = work->snapshot,
									.on_row = spool_row,
									.arg = list_nth(work->results, index_of(facet))});
}

/* Says whether any change to the table can affect any row of the view. */
static bool
affects_all_rows(const Load *load, const Watched *table)
{
	each (Trace, trace, traced_view(load)->tracing->traces)
		if (trace->table == table->relid && trace->columns == NIL)
			return true;
	return false;
}

/*
 * Works out affected->values from the changes after `horizons` in the tables `changed`, which are Watched.
 * Returns false if the affected rows cannot be told. That is so if a value is no longer valid for its type,
 * or makes an expression fail, as one can that the view has never seen.
 */
bool
captured_to_values(Reading *reading, const List *changed, const List *horizons, Affected *affected)
{
	const Load *load = reading->load;
	Evaluation work = {.load = load, .snapshot = view_snapshot(reading)};
	bool is_known = true;

	each (Facet, facet, traced_view(load)->facets)
		work.results = lappend(work.results, spool_create(columns_in_view(load, facet->indexes)));
	each (Watched, table, traced_view(load)->tables)
	{
		if (!is_known || !list_member_ptr(changed, table))
			continue;
		work.table = table;
		work.horizon = list_nth(horizons, index_of(table));
		work.captured = spool_for(table);
		is_known = !affects_all_rows(load, table) && try_with_rows(evaluate, &work) == NULL;
		spool_end(work.captured);
	}
	each (Spool, result, work.results)
	{
		if (is_known)
			affected->values = lappend(affected->values, search_values_of(result));
		spool_end(result);
	}
	return is_known;
}

/* Passes a row for changes() to `on_row` that says that a table has changed in an unknown way. */
static void
list_unknown(const Watched *table, const char *operation, RowCallback on_row, void *arg)
{
	Params *params = make_params(false);
	char *name = param(params, relation_label(table->relid), TEXTOID);

	sql_run((Statement){.sql = psprintf("SELECT pg_catalog.jsonb_build_object(%s, NULL), %s", name,
										param(params, operation, TEXTOID)),
						.params = params,
						.on_row = on_row,
						.arg = arg});
}

/*
 * Passes the rows of changes() to `on_row`: one for each old and each new state of a changed row, with the
 * watched columns under the name of their table.
 */
void
captured_list(const Load *load, const List *horizons, Snapshot snapshot, RowCallback on_row, void *arg)
{
	each (Watched, table, traced_view(load)->tables)
	{
		char *horizon = list_nth(horizons, index_of(table));
		WatchWindow window = watch_window(load->def->reader_id, table, horizon, snapshot);

		if (window.gap || window.emptied)
		{
			list_unknown(table, window.gap ? "gap" : "truncate", on_row, arg);
			continue;
		}

		Spool *captured = spool_for(table);
		Params *params = make_params(false);

		watch_values(load->def->reader_id, table, horizon, snapshot, spool_row, captured);
		sql_run((Statement){.sql = psprintf("SELECT pg_catalog.jsonb_build_object(%s, " CAPTURED_ALIAS
											".*), 'change'::pg_catalog.text FROM " CAPTURED_ITEM,
											param(params, relation_label(table->relid), TEXTOID)),
							.params = params,
							.inputs = {{CAPTURED_NAME, captured}},
							.on_row = on_row,
							.arg = arg});
		spool_end(captured);
	}
}
