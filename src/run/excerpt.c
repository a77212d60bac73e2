/*
 * Reading the part of a source that a comparison within a range needs.
 *
 * Without a key, that is the rows of the range. With one, two more kinds of rows matter, and are looked up by
 * their keys: a row that has left the range in the source is not a deleted one, and where the source repeats
 * a key, the row that counts may lie outside. The caller acts as the load's owner.
 */
#include "delta_load.h"

#include "access/transam.h"
#include "utils/guc.h"

#include "run/excerpt.h"
#include "run/sinks.h"
#include "scan/scan.h"
#include "source/filter.h"
#include "writers/statements.h"

/* The keys of one lookup are held in memory. */
#define KEYS_PER_LOOKUP 100000

#define KEYS_ALIAS "\"delta_load keys\""

/* Returns the rows of the range, and maybe others. Sets *is_whole if nothing could be left out. */
static Spool *
read_near(Load *load, ReadScope *scope, const Within *within, bool *is_whole)
{
	List *scans = NIL;

	*is_whole = true;
	each (Source, source, load->source.shards)
	{
		Source *narrowed = memcpy(palloc(sizeof(Source)), source, sizeof(Source));
		SourceScan *scan = palloc(sizeof(SourceScan));

		*scan = scan_of(narrowed);
		if (source->remote == NULL)
			scan->where = within->near_source;
		else if (within->near_remote)
		{
			remote_ship_filter(narrowed, load->source.alias, within->near_remote);
			*is_whole &= narrowed->shipped_filter == NULL;
			narrowed->shipped_filter = sql_and(source->shipped_filter, narrowed->shipped_filter);
			narrowed->filter_is_shipped = source->filter_is_shipped;
		}
		*is_whole &= scan->where == NULL;
		scans = lappend(scans, scan);
	}
	return read_scans(load, scope, scans);
}

/* Returns those columns of the key in which the source compares values just as the target does. */
static List *
searchable_indexes(const Load *load)
{
	List *indexes = NIL;

	each (Column, stored, columns_at(load->map.stored, load->map.key))
	{
		int index = list_nth_int(load->map.key, index_of(stored));
		Column *mapped = list_nth(load->map.mapped, index);
		Oid type = getBaseType(stored->type);
		bool same_equality = !OidIsValid(stored->collation) ||
							 get_collation_isdeterministic(stored->collation) ||
							 (stored->collation == mapped->collation && !load->source.has_remotes);

		if (mapped->plain && type_widens(mapped, stored) && same_equality &&
			OidIsValid(get_array_type(type)) && (type < FirstGenbkiObjectId || !load->source.has_remotes))
			indexes = lappend_int(indexes, index);
	}
	return indexes;
}

/* Returns the values that `keys` have in one column as an array constant. Sets *has_null if one is NULL. */
static char *
sql_values(Spool *keys, int index, bool *has_null)
{
	Oid type = getBaseType(((Column *) list_nth(keys->columns, index))->type);
	List *texts = NIL;
	Row row;

	for (spool_rewind(keys); spool_next(keys, &row);)
	{
		*has_null |= row.nulls[index];
		texts = lappend(texts, row.nulls[index] ? NULL : datum_to_text(row.values[index], type));
	}
	return psprintf("%s::%s", quote_literal_cstr(texts_to_literal(texts)),
					sql_type(get_array_type(type), -1));
}

/*
 * Returns a condition for the source's rows that agree with one of `keys` in those columns, or that have a
 * NULL where one of them has. An index would be searched for every combination of several lists, so those
 * are joined instead.
 *
 *     a = ANY (<values>) [OR a IS NULL]
 *     EXISTS (SELECT FROM ROWS FROM (unnest(<values>), ...) AS keys (key1, ...)
 *             WHERE a = key1 AND ...) [OR ...]
 */
static char *
sql_among(const Load *load, const Source *source, const List *indexes, Spool *keys)
{
	List *lists = NIL;
	List *names = NIL;
	List *arms = NIL;
	char *match = NULL;

	each (Column, stored, columns_at(load->map.stored, indexes))
	{
		int index = list_nth_int(indexes, index_of(stored));
		char *column = source_comparable(source, load->source.alias, list_nth(load->map.mapped, index));
		char *equals = source_operator(source, getBaseType(stored->type), "=");
		bool has_null = false;
		char *values = sql_values(keys, index, &has_null);

		if (has_null)
			arms = lappend(arms, psprintf("%s IS NULL", column));
		if (list_length(indexes) == 1)
			return join_texts(lcons(psprintf("%s %s ANY (%s)", column, equals, values), arms), " OR ");
		lists = lappend(lists, psprintf("pg_catalog.unnest(%s)", values));
		names = lappend(names, psprintf("key%d", list_length(lists)));
		match = sql_and(match, psprintf("%s %s " KEYS_ALIAS ".%s", column, equals, (char *) llast(names)));
	}

	char *rows =
		psprintf("ROWS FROM (%s) AS " KEYS_ALIAS " (%s)", join_texts(lists, ", "), join_texts(names, ", "));

	return join_texts(lcons(sql_exists(rows, match), arms), " OR ");
}

/* Adds the source's rows that have one of `keys` to `rows`. */
static void
look_up(Load *load, ReadScope *scope, Spool *keys, Spool *rows)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load keys", ALLOCSET_DEFAULT_SIZES);
	List *scans = NIL;

	each (Source, source, load->source.shards)
	{
		SourceScan *scan = palloc(sizeof(SourceScan));

		*scan = scan_of(source);

		MemoryContext caller = MemoryContextSwitchTo(context);

		scan->where = sql_among(load, source, searchable_indexes(load), keys);
		MemoryContextSwitchTo(caller);
		scans = lappend(scans, scan);
	}

	Spool *found = read_scans(load, scope, scans);
	Change change = {.write = write_begin_comparing(load, scope->snapshot),
					 .params = make_params(false),
					 .delta = found,
					 .keys = keys};

	write_note_all_nulls(change.write, keys);
	change_select(&change,
				  psprintf("SELECT * FROM %s\n  WHERE %s", delta_alias(load),
						   sql_exists(keys_alias(load), sql_key_match(change.write, NULL, keys_alias(load)))),
				  spool_row, rows);
	spool_end(found);
	MemoryContextDelete(context);
}

/*
 * Returns the keys that have to be looked up, each once: those of the target's rows in the range that are not
 * in `near`, and where the source can repeat a key also those that are.
 */
static Spool *
unsettled_keys(Load *load, ReadScope *scope, const Within *within, Spool *near)
{
	Change change = {
		.write = write_begin_comparing(load, scope->snapshot), .params = make_params(false), .delta = near};
	const char *delta = delta_alias(load);
	char *in_range =
		load->map.date ? sql_owned(load, within->in_target) : sql_and(within->in_target, sql_current(load));
	Spool *keys = spool_create(near->columns);

	write_note_all_nulls(change.write, near);

	char *rows = sql_target_as_delta(load, load->map.key,
									 sql_and(in_range, sql_none(delta, sql_same_key(change.write))));
	int guc_level = within_enter_zone(within);

	if (!load->map.key_is_unique)
		rows = psprintf("(SELECT * FROM %s\n    UNION ALL SELECT * FROM %s) AS %s", rows, delta, delta);
	change_select(&change, psprintf("SELECT DISTINCT ON (%s) * FROM %s", sql_key_list(load, NULL), rows),
				  spool_row, keys);
	AtEOXact_GUC(false, guc_level);
	return keys;
}

/*
 * Returns rows of the source, as a writer would get them. They include those of the range, and with `by_key`
 * all that count for the keys which either side has there.
 */
Spool *
read_excerpt(Load *load, ReadScope *scope, const Within *within, bool by_key)
{
	bool is_whole;
	Spool *rows = read_near(load, scope, within, &is_whole);

	if (is_whole || !by_key)
		return rows;

	Spool *keys = unsettled_keys(load, scope, within, rows);
	Spool *page = spool_create(keys->columns);
	Row key;

	if (keys->count > 0 && searchable_indexes(load) == NIL)
	{
		spool_end(rows);
		rows = read_whole_source(load, scope, NULL);
	}
	else
	{
		if (!load->map.key_is_unique)
			spool_clear(rows);
		for (int64 left = keys->count; spool_next(keys, &key);)
		{
			spool_put(page, key);
			if (--left > 0 && page->count < KEYS_PER_LOOKUP)
				continue;
			look_up(load, scope, page, rows);
			spool_clear(page);
		}
	}
	spool_end(page);
	spool_end(keys);
	return rows;
}
