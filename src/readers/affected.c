/*
 * The rows of a view and of its target that the captured changes may have affected. Both are read under the
 * run's snapshot, in which the target is as it was before the run. All of this runs as the load's owner.
 */
#include "delta_load.h"

#include "utils/guc.h"

#include "neighbours/citus.h"
#include "readers/affected.h"
#include "readers/view_indexes.h"

/* The name of a spool in a statement, which is unlikely to hide a user's table. */
#define ROWS_NAME "delta_load rows"

/* Rows of the view on their way into a spool that sorts them. */
typedef struct Gathering
{
	const Search *search;
	Spool *sorted;
	Row row; /* room for a row, followed by the number of the query that found it */
} Gathering;

/* Returns the run's snapshot, which it takes if need be. */
Snapshot
view_snapshot(Reading *reading)
{
	return scope_snapshot(reading->scope, linitial(reading->load->source.shards));
}

/*
 * Returns the view's columns that the load reads, with SQL for view_item(). Those of its `order` come
 * first.
 */
List *
view_row_columns(const Load *load)
{
	List *names = list_copy(traced_view(load)->order);
	List *columns = NIL;

	each (char, name, load->source.needed)
		names = add_text_once(names, name);
	each (char, name, names)
	{
		Column *column = copy_column(find_column(load->source.columns, name));

		column->sql = sql_column(load->source.alias, name);
		columns = lappend(columns, column);
	}
	return columns;
}

/* Returns the filter, unless a row that has left it stays in the target. Then the row is needed to tell. */
static char *
view_condition(const Load *load)
{
	return load->map.filter && load->policy.general ? load->map.filter->sql : NULL;
}

/* Returns a search for rows of the view by those mapped columns. It has no callback yet. */
Search
search_in_view(Reading *reading, const List *indexes)
{
	const Load *load = reading->load;

	return (Search){.from = view_item(load),
					.condition = view_condition(load),
					.columns = columns_in_view(load, indexes),
					.outputs = view_row_columns(load),
					.snapshot = view_snapshot(reading)};
}

/* Does the same for the keys of the load's current rows in the target, by those mapped columns. */
Search
search_in_target(Reading *reading, const List *indexes)
{
	const Load *load = reading->load;
	char *condition = load->target.filter ? load->target.filter->sql : NULL;

	/* A row that was dated before the open version has left its values in a closed one. */
	if (load->policy.end_column && (load->map.date == NULL || traced_view(load)->key_has_facets))
		condition =
			sql_and(condition, psprintf("%s.%s IS NULL", load->target.alias, load->policy.end_column));
	return (Search){.from = psprintf("%s AS %s", load->target.name, load->target.alias),
					.condition = condition,
					.columns = columns_in_target(load, indexes),
					.outputs = columns_in_target(load, load->map.key),
					.is_distributed = citus_manages(load->def->target),
					.snapshot = view_snapshot(reading)};
}

/*
 * Adds the keys of the target's rows that have one of `values` to a spool. Returns how many rows it has
 * fetched, which are at most `limit`. A load outruns its target's statistics, so an index is used if it fits.
 */
int64
find_in_target(Reading *reading, const List *indexes, Spool *values, Spool *keys, int64 limit)
{
	Search search = search_in_target(reading, indexes);
	int guc_level = NewGUCNestLevel();

	if (search.is_distributed)
		citus_finish_commits();
	search.on_row = spool_row;
	search.arg = keys;
	search.limit = limit;
	if (values->count > 0 && target_has_index_for(reading->load, indexes))
		set_for_now("enable_seqscan", "off");
	search_run(&search, values);
	AtEOXact_GUC(false, guc_level);
	return search.fetched;
}

/* Says whether a facet's values are keys, in the types and the order of the target's. */
static bool
gives_keys(const Load *load, const Facet *facet)
{
	each (Column, mapped, columns_at(load->map.mapped, facet->indexes))
		if (mapped->type !=
			((Column *) list_nth(load->map.stored, list_nth_int(facet->indexes, index_of(mapped))))->type)
			return false;
	return equal(facet->indexes, load->map.key);
}

/*
 * Works out affected->held. Returns false instead if a facet has `limit` rows in the target, unless that is
 * 0. Values that are keys are presumed to be held, since most are still in the view and so need no lookup.
 */
bool
affected_find_held(Reading *reading, Affected *affected, int64 limit)
{
	const Load *load = reading->load;

	affected->held = spool_create(columns_in_target(load, load->map.key));
	each (Facet, facet, traced_view(load)->facets)
	{
		Spool *values = list_nth(affected->values, index_of(facet));
		int64 count = values->count;
		Row key;

		if (gives_keys(load, facet))
		{
			affected->presumes_held = true;
			for (spool_rewind(values); spool_next(values, &key);)
				spool_put(affected->held, key);
		}
		else
			count = find_in_target(reading, facet->indexes, values, affected->held, limit);
		if (limit > 0 && count >= limit)
			return false;
	}
	return true;
}

static void
gather_row(Row row, void *arg)
{
	Gathering *gathering = arg;
	int width = list_length(gathering->search->outputs);

	memcpy(gathering->row.values, row.values, width * sizeof(Datum));
	memcpy(gathering->row.nulls, row.nulls, width * sizeof(bool));
	row_set(gathering->row, width, Int32GetDatum(gathering->search->queries));
	spool_put(gathering->sorted, gathering->row);
}

/*
 * Returns the places, among view_row_columns(), of the columns that order the key and of those of all
 * facets.
 */
static List *
identifying_places(const Load *load, const List *columns)
{
	const TracedView *view = traced_view(load);
	List *places = NIL;

	each (char, name, view->order)
		places = lappend_int(places, index_of(name));
	each (Facet, facet, view->facets)
		each (Column, mapped, columns_at(load->map.mapped, facet->indexes))
			places = list_append_unique_int(places, column_index(columns, mapped->plain));
	return places;
}

/*
 * Copies the gathered rows, but each only once. Rows that agree in `places` are all found by the same
 * queries, so those of the first query are kept. Two rows of the view that share a key both stay.
 */
static void
drop_repeats(Spool *sorted, const List *places, Spool *rows)
{
	TupleTableSlot *kept = MakeSingleTupleTableSlot(sorted->desc, &TTSOpsMinimalTuple);
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load repeats", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Row first = {kept->tts_values, kept->tts_isnull};
	int query_at = list_length(rows->columns);
	Row row;

	for (; spool_next(sorted, &row); MemoryContextReset(context))
	{
		bool agrees = !TupIsNull(kept);

		for (int i = 0; agrees && i < list_length(places); i++)
			agrees = compare_values(list_nth(rows->columns, list_nth_int(places, i)), first, row,
									list_nth_int(places, i)) == 0;
		if (!agrees)
			slot_getallattrs(ExecCopySlot(kept, sorted->out));
		if (DatumGetInt32(row.values[query_at]) == DatumGetInt32(first.values[query_at]))
			spool_put(rows, row);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	ExecDropSingleTupleTableSlot(kept);
}

/*
 * Works out affected->rows, by computing the view for the affected values. Returns false instead if a facet
 * has `limit` rows, unless that is 0, or if its search fails.
 */
bool
affected_find_rows(Reading *reading, Affected *affected, int64 limit)
{
	const Load *load = reading->load;
	List *columns = view_row_columns(load);
	List *places = identifying_places(load, columns);
	int width = list_length(columns);
	Search search = {0};
	bool is_complete = true;
	Gathering gathering = {&search,
						   spool_create_sorted(lappend(list_copy(columns), make_column("query", INT4OID)),
											   lappend_int(list_copy(places), width)),
						   make_row(width + 1)};

	each (Facet, facet, traced_view(load)->facets)
	{
		int32 queries = search.queries;

		if (!is_complete)
			break;
		search = search_in_view(reading, facet->indexes);
		search.queries = queries;
		search.limit = limit;
		search.on_row = gather_row;
		search.arg = &gathering;
		is_complete =
			search_try(&search, list_nth(affected->values, index_of(facet))) && !search_gave_up(&search);
	}
	if (is_complete)
	{
		affected->rows = spool_create(columns);
		drop_repeats(gathering.sorted, places, affected->rows);
	}
	spool_end(gathering.sorted);
	return affected->rows != NULL;
}

/* Makes all rows of the view the affected ones. Which keys have gone is left to the run to find out. */
void
affected_take_all_rows(Reading *reading, Affected *affected)
{
	const Load *load = reading->load;
	List *columns = view_row_columns(load);

	affected_end(affected);
	affected->rows = spool_create(columns);
	sql_run((Statement){.sql = psprintf("SELECT %s\nFROM %s%s\nORDER BY %s",
										sql_names(column_names(columns), load->source.alias), view_item(load),
										sql_where(view_condition(load)),
										sql_names(traced_view(load)->order, load->source.alias)),
						.snapshot = view_snapshot(reading),
						.on_row = spool_row,
						.arg = affected->rows});
}

/* Returns a scan of rows that have been read from the view, which applies the load's mapping to them. */
SourceScan
scan_of_rows(const Load *load, Spool *rows)
{
	SourceScan scan = scan_of(linitial(load->source.shards));

	scan.from = psprintf("\"" ROWS_NAME "\" AS %s", quote_identifier(load->source.alias));
	scan.input = (Input){ROWS_NAME, rows};
	scan.unfiltered = view_condition(load) != NULL;
	return scan;
}

/* Passes rows that have been read from the view to the sink. */
void
deliver_rows(Reading *reading, Spool *rows)
{
	SourceScan scan = scan_of_rows(reading->load, rows);

	if (rows->count > 0)
		scan_to_sink(reading, &scan);
}

/* Passes a delete to the sink for each key. The spool may be NULL. */
void
deliver_deletes(Reading *reading, Spool *keys)
{
	const Load *load = reading->load;
	Row key;

	if (keys == NULL)
		return;

	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load gone key", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);

	for (; spool_next(keys, &key); MemoryContextReset(context))
	{
		Row row = make_row(extra_at(load, SCAN_EXTRAS));

		put_key(load, key, row);
		row_set(row, extra_at(load, EXTRA_GONE), BoolGetDatum(true));
		reading->sink->put(row, reading->sink);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

/* Frees all that has been worked out. */
void
affected_end(Affected *affected)
{
	each (Spool, values, affected->values)
		spool_end(values);
	spool_end(affected->held);
	spool_end(affected->rows);
	spool_end(affected->gone);
	*affected = (Affected){0};
}
