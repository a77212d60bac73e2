/* The tracking table: when each key was first and last seen, and when it was deleted. */
#include "delta_load.h"

#include "writers/statements.h"
#include "writers/tracking.h"

static Spool *
seen_spool(const Write *write)
{
	Spool *rows = write->rows;

	return spool_create(columns_at(
		rows->columns, lappend_int(list_copy(write->load->map.key), extra_at(write->load, EXTRA_GONE))));
}

/* The versions of a temporal source that have ended count as deletes; a live row of the key outweighs them.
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
		sql_run((Statement){.sql = sql,
							.label = write_label(sql, sql_relation(change->write->load->def->tracking_table)),
							.params = change->params,
							.inputs = {DELTA_INPUT(change->delta), KEYS_INPUT(change->keys)}}) > 0;
}

void
tracking_finish(Write *write, Spool *keys)
{
	const Load *load = write->load;
	Change change = change_of(write, keys);
	List *key = NIL;
	ListCell *cell;

	if (write->seen == NULL && keys == NULL)
		return;
	change.delta = write->seen ? write->seen : seen_spool(write);
	foreach (cell, load->map.key)
		key = lappend(key, delta_column(lfirst_int(cell)));

	char *table = sql_relation(load->def->tracking_table);
	char *now = sql_stamp(&change);
	char *match = sql_key_match(write, "seen", DELTA);
	char *gone = psprintf("pg_catalog.bool_and(%s)", delta_extra(load, EXTRA_GONE));

	/* The end of a version may come a batch after the start of the next. */
	if (load->policy.keeps_periods)
		gone = psprintf("%s AND NOT EXISTS (SELECT FROM %s WHERE %s)", gone, target_item(load),
						sql_and(sql_key_match(write, load->target.alias, DELTA), sql_current(load)));

	char *keys_now = psprintf("(SELECT %s, %s AS \"delta_load gone\" FROM " DELTA " GROUP BY %s) AS " DELTA,
							  join_texts(key, ", "), gone, join_texts(key, ", "));

	track(
		&change,
		psprintf(
			"UPDATE %s AS seen SET _last_seen = CASE WHEN \"delta_load gone\" THEN _last_seen ELSE %s END, " DELETED_AT
			" = CASE WHEN \"delta_load gone\" THEN %s END "
			"FROM %s WHERE %s AND (NOT \"delta_load gone\" OR " DELETED_AT " IS NULL)",
			table, now, now, keys_now, match));
	track(
		&change,
		psprintf(
			"INSERT INTO %s (%s, _first_seen, _last_seen) SELECT %s, %s, %s FROM %s WHERE NOT \"delta_load gone\" AND NOT EXISTS (SELECT FROM %s AS seen WHERE %s)",
			table, sql_names(column_names(columns_at(load->map.stored, load->map.key)), NULL),
			join_texts(key, ", "), now, now, keys_now, table, match));
	if (keys)
		track(&change,
			  psprintf("UPDATE %s AS seen SET " DELETED_AT " = %s WHERE " DELETED_AT " IS NULL AND %s", table,
					   now, sql_absent(write, "seen")));
	if (write->record->tracked_keys)
		write->state->last_stamp = Max(write->state->last_stamp, write->stamp);
	spool_end(change.delta);
}
