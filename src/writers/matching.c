/*
 * The conditions by which statements match keys, in forms that a hash join, an index or another server can
 * use.
 */
#include "delta_load.h"

#include "access/transam.h"
#include "catalog/pg_collation.h"
#include "utils/typcache.h"

#include "neighbours/timescale.h"
#include "remote/options.h"
#include "writers/statements.h"

/* Each key column with NULLs doubles the searches of the index for one row. */
#define MAX_NULLABLE_FOR_LOOKUPS 3

/* The keys for another server are held in memory. With more, its table is read whole. */
#define MAX_KEYS_SENT 100000

/*
 * Returns a condition that follows from a match of keys with NULLs and that, unlike it, an index can serve.
 * It has an arm for each choice of the columns that are NULL. Returns NULL if there are none, or too many.
 *
 *     (t.a = rows.a AND t.b = rows.b) OR (rows.a = t.a AND t.b IS NULL)
 *
 * The sides are swapped so that the planner does not take a common part out of the arms, which would leave
 * each of them a part of the key.
 */
static char *
sql_null_patterns(const Write *write, const char *table, const char *rows)
{
	const Load *load = write->load;
	List *arms = NIL;
	int nullable = 0;

	for (int i = 0; i < list_length(load->map.key); i++)
		nullable += write->null_in_key[i];
	if (nullable == 0 || nullable > MAX_NULLABLE_FOR_LOOKUPS)
		return NULL;
	for (int pattern = 0; pattern < 1 << nullable; pattern++)
	{
		List *tests = NIL;
		int bit = 0;

		each (Column, column, columns_at(load->map.stored, load->map.key))
		{
			char *here = psprintf("%s.%s", table, quote_identifier(column->name));
			char *there =
				sql_column(rows, delta_column_name(load, list_nth_int(load->map.key, index_of(column))));

			if (write->null_in_key[index_of(column)] && (pattern & 1 << bit++))
				tests = lappend(tests, psprintf("%s IS NULL", here));
			else
				tests = lappend(
					tests, sql_equal(pattern ? there : here, pattern ? here : there, column->type, false));
		}
		arms = lappend(arms, join_texts(tests, " AND "));
	}
	return join_texts(arms, "\n    OR ");
}

/*
 * Does postgres_fdw pass on a comparison with a list of such values? If it did not, this server would search
 * the list for each row. It takes a built-in type with an equality of its own, and no special collation.
 */
static bool
is_sendable(Oid type, Oid collation)
{
	return type < FirstGenbkiObjectId && OidIsValid(get_array_type(type)) &&
		   lookup_type_cache(type, TYPECACHE_BTREE_OPFAMILY)->btree_opintype == type &&
		   (!OidIsValid(collation) || collation == DEFAULT_COLLATION_OID);
}

/*
 * Returns a condition by which another server sends only rows that may match the delta, or NULL. It is on one
 * column, since an index would be searched for every combination of two lists.
 */
static char *
sql_remote_candidates(const Write *write)
{
	const Load *load = write->load;

	if (!has_work(write, write->rows) || write->rows->count > MAX_KEYS_SENT ||
		!is_postgres_fdw_table(load->def->target))
		return NULL;
	each (Column, column, columns_at(load->map.stored, load->map.key))
	{
		int index = list_nth_int(load->map.key, index_of(column));
		bool is_constant = ((Column *) list_nth(load->map.mapped, index))->reads == NIL;
		Oid type = column->type == VARCHAROID ? TEXTOID : column->type;

		if (!is_constant && !write->null_in_key[index_of(column)] && is_sendable(type, column->collation))
			return psprintf("%s %s ANY (ARRAY(SELECT %s::%s FROM %s))", target_column(load, column->name),
							sql_operator(type, "="), delta_column(load, index), sql_type(type, -1),
							delta_alias(load));
	}
	return NULL;
}

/*
 * Returns the condition that two relations agree in the key. `table` has it under the target's names, and
 * `rows` under the delta's. If `table` is NULL, the delta takes its place.
 */
char *
sql_key_match(const Write *write, const char *table, const char *rows)
{
	const Load *load = write->load;
	char *condition = NULL;

	each (Column, column, columns_at(load->map.stored, load->map.key))
	{
		int index = list_nth_int(load->map.key, index_of(column));

		condition =
			sql_and(condition, sql_equal(table ? psprintf("%s.%s", table, quote_identifier(column->name))
											   : delta_column(load, index),
										 sql_column(rows, delta_column_name(load, index)), column->type,
										 write->null_in_key[index_of(column)]));
	}
	return sql_and(condition, table ? sql_null_patterns(write, table, rows) : NULL);
}

/* Returns the condition that the target's row has the key of the delta's. */
char *
sql_same_key(const Write *write)
{
	return sql_and(sql_key_match(write, write->load->target.alias, delta_alias(write->load)),
				   sql_remote_candidates(write));
}

/*
 * Returns a condition that the target's rows meet if they have the key of a waiting row, and that spares a
 * query the other chunks of a hypertable. Returns NULL for any other target.
 */
char *
sql_near_rows(const Write *write)
{
	const Load *load = write->load;

	return sql_near_times(hypertable_of(load->def->target), load->target.alias, write->rows, load->map.stored,
						  load->map.key);
}
