/*
 * The layout of the rows that pass from a reader to a writer, and their names in statements.
 *
 * The delta's columns are named after the target's. But target_filter is pasted into the same statements, and
 * has to mean there what it means alone. So a name that it mentions, or that is taken, gets a suffix.
 */
#include "delta_load.h"

#include <ctype.h>

#include "mb/pg_wchar.h"

#include "load/row.h"

/* Does target_filter contain the name as a word? A match in a literal or a comment only costs a suffix. */
static bool
filter_mentions(const Load *load, const char *name)
{
	const Column *filter = load->target.filter;
	size_t length = strlen(name);

	if (filter == NULL)
		return false;

	for (const char *at = filter->sql; *at != '\0'; at++)
		if (pg_strncasecmp(at, name, length) == 0 &&
			(at == filter->sql || !isalnum((unsigned char) at[-1])) && !isalnum((unsigned char) at[length]) &&
			at[length] != '_')
			return true;

	/* A column's name may be written with escapes. */
	return has_text(filter->reads, name);
}

/* Returns `name` with a number that makes it free. Names that start from different numbers never meet. */
static char *
with_suffix(const Load *load, const char *name, int number)
{
	int length = pg_mbcliplen(name, (int) strlen(name), NAMEDATALEN - 12);

	for (;; number += MaxTupleAttributeNumber)
	{
		char *candidate = psprintf("%.*s_%d", length, name, number);

		if (!filter_mentions(load, candidate) && !find_column(load->map.stored, candidate) &&
			!same_text(load->target.alias, candidate))
			return candidate;
	}
}

/* Returns a name for a relation that a statement reads beside the target. `name` must need no quotes. */
const char *
free_alias(const Load *load, const char *name)
{
	return same_text(load->target.alias, name) || filter_mentions(load, name) ? with_suffix(load, name, 0)
																			  : name;
}

/* Returns a name for a column that a statement adds to those of the delta. `name` must need no quotes. */
const char *
free_column(const Load *load, const char *name)
{
	return find_column(load->map.stored, name) || filter_mentions(load, name) ? with_suffix(load, name, 0)
																			  : name;
}

/* Returns the name, without quotes, of the delta's column at `index`. */
const char *
delta_column_name(const Load *load, int index)
{
	static const char *const extra_names[DELTA_EXTRAS] = {"gone",     "replayed", "valid_from",
														  "valid_to", "seq",      "outside"};
	int width = list_length(load->map.stored);

	Assert(index >= 0 && index < extra_at(load, DELTA_EXTRAS));
	if (index >= extra_at(load, 0))
		return free_column(load, extra_names[index - extra_at(load, 0)]);
	if (index >= width)
		return free_column(load, psprintf("sort%d", index - width + 1));

	char *name = ((Column *) list_nth(load->map.stored, index))->name;

	return filter_mentions(load, name) ? with_suffix(load, name, index + 1) : name;
}

/* Returns the columns of a row of the delta, with the target's types. The caller may change them. */
List *
delta_columns(const Load *load)
{
	static const Oid extra_types[DELTA_EXTRAS] = {BOOLOID,        BOOLOID, TIMESTAMPTZOID,
												  TIMESTAMPTZOID, INT8OID, BOOLOID};
	List *columns = NIL;

	each (Column, column, list_concat_copy(load->map.stored, load->map.order))
	{
		columns = lappend(columns, copy_column(column));
		((Column *) llast(columns))->name = pstrdup(delta_column_name(load, index_of(column)));
	}
	for (int i = 0; i < DELTA_EXTRAS; i++)
		columns = lappend(columns, make_column(delta_column_name(load, extra_at(load, i)), extra_types[i]));
	return columns;
}

/* Makes `key`, which has the key's columns alone, point to the key of a row of the delta. */
void
take_key(const Load *load, Row row, Row key)
{
	for (int i = 0; i < list_length(load->map.key); i++)
	{
		key.values[i] = row.values[list_nth_int(load->map.key, i)];
		key.nulls[i] = row.nulls[list_nth_int(load->map.key, i)];
	}
}

/* Does the reverse: puts a key into its columns in a row of the delta. */
void
put_key(const Load *load, Row key, Row row)
{
	for (int i = 0; i < list_length(load->map.key); i++)
	{
		row.values[list_nth_int(load->map.key, i)] = key.values[i];
		row.nulls[list_nth_int(load->map.key, i)] = key.nulls[i];
	}
}

/* Compares two rows by their leading columns, which are `order`. */
int
compare_leading(const List *order, Row a, Row b)
{
	int result = 0;

	each (Column, column, order)
		if (result == 0)
			result = compare_values(column, a, b, index_of(column));
	return result;
}

/* Compares the keys of two rows of the delta, which has those columns. */
int
compare_keys_of(const Load *load, const List *columns, Row a, Row b)
{
	int order = 0;

	for (int i = 0; order == 0 && i < list_length(load->map.key); i++)
		order = compare_values(list_nth(columns, list_nth_int(load->map.key, i)), a, b,
							   list_nth_int(load->map.key, i));
	return order;
}

/* Returns where a row has the date that identifies its version, or -1 if the writer dates the versions. */
int
version_index(const Load *load)
{
	if (load->map.date)
		return extra_at(load, 0) - 1;
	return load->policy.keeps_periods ? extra_at(load, EXTRA_VALID_FROM) : -1;
}
