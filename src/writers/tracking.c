/* The tracking table: when each key was first and last seen, and when it was deleted. */
#include "delta_load.h"

#include "writers/statements.h"
#include "writers/tracking.h"

/* Returns an empty spool for the key's columns and the flag that says that the key is gone. */
static Spool *
seen_spool(const Write *write)
{
	Spool *rows = write->rows;

	return spool_create(columns_at(
		rows->columns, lappend_int(list_copy(write->load->map.key), extra_at(write->load, EXTRA_GONE))));
}

/*
 * Keeps a row's key for tracking_finish(). An ended version of a temporal source counts as a delete, which a
 * live row of its key outweighs.
 */
void
tracking_note(Write *write, Row row)
{
	const Load *load = write->load;
	int width = list_length(load->map.key);
	Row seen = make_row(width + 1);

	if (write->seen == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(write->context);

		write->seen = seen_spool(write);
		MemoryContextSwitchTo(caller);
	}
	for (int i = 0; i < width; i++)
		if (!row.nulls[list_nth_int(load->map.key, i)])
			row_set(seen, i, row.values[list_nth_int(load->map.key, i)]);
	row_set(seen, width,
			BoolGetDatum(row_flag(row, extra_at(load, EXTRA_GONE)) ||
						 !row.nulls[extra_at(load, EXTRA_VALID_TO)]));
	spool_put(write->seen, seen);
}

static void
track(Change *change, const char *sql)
{
	change->write->record->tracked_keys |=
		change_run_alone(change, sql, sql_relation(change->write->load->def->tracking_table)) > 0;
}

/*
 * Updates the keys that the tracking table has and inserts the others, from the delta reduced to a row for
 * each key. If `keys` are given, it marks all that are not among them as deleted.
 */
void
tracking_finish(Write *write, Spool *keys)
{
	const Load *load = write->load;
	Change change = change_of(write, keys);

	if (write->seen == NULL && keys == NULL)
		return;
	change.delta = write->seen ? write->seen : seen_spool(write);

	const char *delta = delta_alias(load);
	char *table = sql_relation(load->def->tracking_table);
	char *key = sql_key_list(load, delta);
	char *now = sql_stamp(&change);
	char *gone = delta_extra(load, EXTRA_GONE);
	char *match = sql_key_match(write, "seen", delta);
	StringInfo by_key = makeStringInfo();
	StringInfo sql = makeStringInfo();

	appendStringInfo(by_key, "(SELECT %s, pg_catalog.bool_and(%s)", key, gone);

	/* The end of a version may come a batch after the start of the next, which is then open in the target. */
	if (load->policy.keeps_periods)
		appendStringInfo(by_key, " AND pg_catalog.every(%s IS NULL)", target_column(load, VALID_FROM));
	appendStringInfo(by_key, " AS %s\n    FROM %s", delta_column_name(load, extra_at(load, EXTRA_GONE)),
					 delta);
	if (load->policy.keeps_periods)
		appendStringInfo(by_key, " LEFT JOIN %s\n      ON %s", target_item(load),
						 sql_and(sql_same_key(write), sql_current(load)));
	appendStringInfo(by_key, "\n    GROUP BY %s) AS %s", key, delta);

	appendStringInfo(sql, "UPDATE %s AS seen", table);
	appendStringInfo(sql, "\n  SET _last_seen = CASE WHEN %s THEN seen._last_seen ELSE %s END,", gone, now);
	appendStringInfo(sql, "\n    " DELETED_AT " = CASE WHEN %s THEN %s END", gone, now);
	append_clause(sql, "FROM", by_key->data);
	appendStringInfo(sql, "\n  WHERE %s AND (NOT %s OR seen." DELETED_AT " IS NULL)", match, gone);
	track(&change, sql->data);

	resetStringInfo(sql);
	appendStringInfo(sql, "INSERT INTO %s (%s, _first_seen, _last_seen)", table,
					 sql_names(column_names(columns_at(load->map.stored, load->map.key)), NULL));
	appendStringInfo(sql, "\n  SELECT %s, %s, %s", key, now, now);
	append_clause(sql, "FROM", by_key->data);
	append_clause(sql, "WHERE", sql_and(sql_live(load), sql_none(psprintf("%s AS seen", table), match)));
	track(&change, sql->data);
	if (keys)
		track(&change, psprintf("UPDATE %s AS seen SET " DELETED_AT " = %s\n  WHERE seen." DELETED_AT
								" IS NULL AND %s",
								table, now, sql_absent(write, "seen")));
	if (write->record->tracked_keys)
		write->state->last_stamp = Max(write->state->last_stamp, write->stamp);
	spool_end(change.delta);
}
