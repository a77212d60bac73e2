/*
 * Finding the keys that have left a view, among the affected ones. All of this runs as the load's owner.
 *
 * A row of the view that has none of the affected values has been the same all along since the horizons. So
 * if the target shows each key as it was at some time since then, a key that it holds under affected values
 * is either among the view's affected rows, or no longer in the view at all.
 */
#include "delta_load.h"

#include "readers/gone.h"

/* The keys of the view's rows on their way into a spool. */
typedef struct KeyList
{
	const Load *load;
	Spool *keys;
	Row key;
} KeyList;

/* The keys that only one side has. */
typedef struct Difference
{
	Spool *gone;  /* held, and not found */
	Spool *added; /* found, and not held; NULL if those are not wanted */
} Difference;

static void
keep_key(Row row, void *arg)
{
	KeyList *list = arg;

	take_key(list->load, row, list->key);
	spool_put(list->keys, list->key);
}

/*
 * Returns the keys of rows that have been read from the view, under the target's names but not yet its
 * types.
 */
static Spool *
keys_of_rows(Reading *reading, Spool *rows)
{
	const Load *load = reading->load;
	KeyList list = {load, spool_create(columns_at(load->map.mapped, load->map.key)),
					make_row(list_length(load->map.key))};
	SourceScan scan = scan_of_rows(load, rows);

	scan.keys_only = scan.unfiltered = true;
	scan_run(reading, &scan, keep_key, &list);
	return list.keys;
}

/* Takes a key, followed by whether the target holds it. */
static void
keep_difference(Row row, void *arg)
{
	Difference *difference = arg;

	if (row_flag(row, list_length(difference->gone->columns)))
		spool_put(difference->gone, row);
	else if (difference->added)
		spool_put(difference->added, row);
}

/*
 * Finds the keys that are in only one of two spools. Grouping treats NULLs as equal, and leaves the planner
 * no join to get wrong.
 *
 *     SELECT k1, bool_or(held) FROM (SELECT *, true FROM held UNION ALL SELECT k::<type>, false FROM found)
 *       AS keys (k1, held) GROUP BY k1 HAVING bool_or(held) = bool_and(held)
 */
static void
find_difference(const Load *load, Spool *held, Spool *found, Difference *difference)
{
	List *names = NIL;
	List *casts = NIL;

	each (Column, stored, columns_at(load->map.stored, load->map.key))
	{
		Column base = *stored;

		base.type = getBaseTypeAndTypmod(stored->type, &base.typmod);
		names = lappend(names, psprintf("k%d", index_of(stored) + 1));
		casts = lappend(casts, psprintf("%s::%s", quote_identifier(stored->name), sql_column_type(&base)));
	}
	sql_run((Statement){
		.sql = psprintf(
			"SELECT %1$s, pg_catalog.bool_or(held)\n"
			"FROM (SELECT *, true FROM held UNION ALL SELECT %2$s, false FROM found) AS keys (%1$s, held)\n"
			"GROUP BY %1$s HAVING pg_catalog.bool_or(held) OPERATOR(pg_catalog.=) pg_catalog.bool_and(held)",
			join_texts(names, ", "), join_texts(casts, ", ")),
		.inputs = {{"held", held}, {"found", found}},
		.on_row = keep_difference,
		.arg = difference,
		.expects = held->columns});
}

/* Returns those of the keys that have a current row in the target, and frees `keys`. */
static Spool *
present_in_target(Reading *reading, Spool *keys)
{
	Spool *values = search_values_of(keys);
	Spool *found = spool_create(keys->columns);

	(void) find_in_target(reading, reading->load->map.key, values, found, 0);

	Spool *distinct = search_values_of(found);

	spool_end(found);
	spool_end(values);
	spool_end(keys);
	return distinct;
}

/* Returns the distinct values that keys have in the columns which reach the target unchanged. */
static Spool *
plain_values_of(const Load *load, Spool *keys)
{
	List *columns = columns_in_target(load, traced_view(load)->plain_key);
	Spool *parts = spool_create(columns);

	sql_run((Statement){.sql = psprintf("SELECT %s FROM keys", sql_names(column_names(columns), NULL)),
						.inputs = {{"keys", keys}},
						.on_row = spool_row,
						.arg = parts});

	Spool *values = search_values_of(parts);

	spool_end(parts);
	return values;
}

/* Returns those of the target's keys that the view lacks, or NULL if the search fails. It frees `keys`. */
static Spool *
absent_from_view(Reading *reading, Spool *keys)
{
	const Load *load = reading->load;
	Search search = search_in_view(reading, traced_view(load)->plain_key);
	Spool *values = plain_values_of(load, keys);
	Spool *rows = spool_create(search.outputs);
	Difference difference = {0};

	search.on_row = spool_row;
	search.arg = rows;
	if (search_try(&search, values))
	{
		Spool *found = keys_of_rows(reading, rows);

		difference.gone = spool_create(keys->columns);
		find_difference(load, keys, found, &difference);
		spool_end(found);
	}
	spool_end(rows);
	spool_end(values);
	spool_end(keys);
	return difference.gone;
}

/*
 * Works out affected->gone from the held keys and the rows. Returns false if the target has the key of one of
 * the rows under values that are not affected. Then the view may have two rows with that key. It also does
 * if a search fails.
 */
bool
find_gone_keys(Reading *reading, Affected *affected)
{
	const Load *load = reading->load;
	List *columns = affected->held->columns;
	Difference difference = {spool_create(columns),
							 traced_view(load)->key_has_facets ? NULL : spool_create(columns)};
	Spool *found = keys_of_rows(reading, affected->rows);

	find_difference(load, affected->held, found, &difference);
	affected->gone = difference.gone;

	/* The key of a rejected row has to be deleted even if it has never reached the target. */
	if (affected->may_lag && affected->gone->count > 0)
		affected->gone = absent_from_view(reading, affected->gone);
	else if (affected->presumes_held)
		affected->gone = present_in_target(reading, affected->gone);
	if (difference.added)
		difference.added = present_in_target(reading, difference.added);

	bool is_sound = affected->gone && (difference.added == NULL || difference.added->count == 0);

	spool_end(found);
	spool_end(difference.added);
	return is_sound;
}
