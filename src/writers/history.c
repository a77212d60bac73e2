/*
 * Write mode history: a version for each change. Versions are stamped with the time of the run, a microsecond
 * apart if a key has several in one delta. From a temporal source they keep their own periods, and the start
 * identifies them.
 */
#include "delta_load.h"

#include "writers/history.h"
#include "writers/statements.h"

#define MICROSECOND "interval '1 us'"

static char *
key_of_delta(const Load *load)
{
	List *items = NIL;
	ListCell *cell;

	foreach (cell, load->map.key)
		items = lappend(items, delta_column(lfirst_int(cell)));
	return join_texts(items, ", ");
}

/*
 * The live rows of the delta, less the replayed ones of keys that have versions. The last replayed row of a
 * key is kept, so that a reload mends the current version, unless later rows are missing from the replay.
 */
static char *
fresh_rows(const Write *write)
{
	const Load *load = write->load;
	bool rereads_keys = load->policy.rereads_keys;
	char *replayed = rereads_keys ? "true" : delta_extra(load, EXTRA_REPLAYED);
	char *sequence = delta_extra(load, EXTRA_SEQUENCE);
	char *live = psprintf(DELTA " WHERE NOT %s", delta_extra(load, EXTRA_GONE));

	if (!load->policy.replay_matters || !(rereads_keys || write->any_replayed))
		return live;

	char *is_last =
		write->outline->partial_replay
			? "false"
			: psprintf(
				  "%s OPERATOR(pg_catalog.=) pg_catalog.max(%s) FILTER (WHERE %s) OVER (PARTITION BY %s)",
				  sequence, sequence, replayed, key_of_delta(load));

	return psprintf(
		"(SELECT *, %s AND NOT %s AS \"delta_load stale\" FROM %s) AS " DELTA
		" WHERE NOT EXISTS (SELECT FROM %s WHERE %s)",
		replayed, is_last, live, target_item(load),
		sql_owned(load, sql_and("\"delta_load stale\"", sql_key_match(write, load->target.alias, DELTA))));
}

static void
keep_version(Row row, void *arg)
{
	Write *write = arg;

	write->state->last_stamp = Max(write->state->last_stamp,
								   DatumGetTimestampTz(row.values[extra_at(write->load, EXTRA_VALID_FROM)]));
	spool_put(write->own, row);
}

/*
 * Puts the rows that differ from the one before into write->own, with their periods. The first row of a key
 * is compared with the target's open version.
 */
static void
find_versions(Write *write)
{
	const Load *load = write->load;
	Change change = change_of(write, NULL);
	char *window = psprintf("WINDOW by_key AS (PARTITION BY %s ORDER BY %s)", key_of_delta(load),
							delta_extra(load, EXTRA_SEQUENCE));
	List *current = NIL;
	List *previous = NIL;
	List *outputs = NIL;
	ListCell *cell;

	foreach (cell, load->map.compared)
	{
		current = lappend(current, delta_column(lfirst_int(cell)));
		previous = lappend(previous, psprintf("pg_catalog.lag(%s) OVER by_key", (char *) llast(current)));
	}

	char *valid_from = target_column(load, VALID_FROM);
	char *start = psprintf("GREATEST(%s, %s OPERATOR(pg_catalog.+) " MICROSECOND
						   ") OPERATOR(pg_catalog.+) (" MICROSECOND " OPERATOR(pg_catalog.*) "
						   "(pg_catalog.row_number() OVER by_key OPERATOR(pg_catalog.-) 1))",
						   sql_stamp(&change), valid_from);

	for (int i = 0; i < extra_at(load, DELTA_EXTRAS); i++)
		outputs = lappend(outputs, delta_column(i));
	lfirst(list_nth_cell(outputs, extra_at(load, EXTRA_VALID_FROM))) = start;
	lfirst(list_nth_cell(outputs, extra_at(load, EXTRA_VALID_TO))) = psprintf(
		"CASE WHEN pg_catalog.lead(true) OVER by_key THEN %s OPERATOR(pg_catalog.+) " MICROSECOND " END",
		start);

	char *rows = psprintf(
		"SELECT " DELTA
		".*, pg_catalog.lag(true) OVER by_key AS \"delta_load follows\", %s AS \"delta_load repeats\" FROM %s %s",
		sql_same_image(current, previous), fresh_rows(write), window);

	write->own = spool_create(write->rows->columns);
	change_select(
		&change,
		psprintf(
			"SELECT %s FROM (%s) AS " DELTA " LEFT JOIN %s ON %s "
			"WHERE CASE WHEN \"delta_load follows\" THEN NOT \"delta_load repeats\" ELSE %s IS NULL OR NOT %s END %s",
			join_texts(outputs, ", "), rows, target_item(load),
			sql_and(sql_key_match(write, load->target.alias, DELTA), sql_current(load)), valid_from,
			sql_unchanged(load, load->map.compared), window),
		keep_version, write);
}

/* Ends the open version of each key where the first of `versions` that begins after it does. */
static int64
close_replaced(Write *write, Spool *versions, const char *which)
{
	const Load *load = write->load;
	Change change = change_of(write, NULL);

	change.delta = versions;
	return change_run(
		&change,
		psprintf(
			"UPDATE %s SET " VALID_TO
			" = \"delta_load start\" FROM (SELECT %s, pg_catalog.min(%s) AS \"delta_load start\" FROM " DELTA
			"%s GROUP BY %s) AS " DELTA " WHERE %s AND %s OPERATOR(pg_catalog.<) \"delta_load start\"",
			target_item(load), key_of_delta(load), delta_extra(load, EXTRA_VALID_FROM), sql_where(which),
			key_of_delta(load), sql_and(sql_key_match(write, load->target.alias, DELTA), sql_current(load)),
			target_column(load, VALID_FROM)));
}

static int64
insert_versions(Write *write, Spool *versions, const char *condition)
{
	Change change = change_of(write, NULL);

	change.delta = versions;
	return insert_rows(
		&change, DELTA, condition, list_make2(VALID_FROM, VALID_TO),
		list_make2(delta_extra(write->load, EXTRA_VALID_FROM), delta_extra(write->load, EXTRA_VALID_TO)));
}

static void
write_changes(Write *write)
{
	find_versions(write);
	if (write->own->count == 0 && !write->explanation)
		return;
	write->record->rows_updated += close_replaced(write, write->own, NULL);
	write->record->rows_inserted += insert_versions(write, write->own, NULL);
}

/* Of those columns, the ones that the source's history table keeps too. */
static List *
kept_in_history(const Load *load, const List *indexes)
{
	List *kept = list_copy(indexes);

	each (Column, mapped, load->map.mapped)
		each (char, name, mapped->reads)
			if (source_facts(load->source.history, name) == NULL)
				kept = list_delete_int(kept, index_of(mapped));
	return kept;
}

/* Brings the target's versions that meet `which` into line with the delta's, which are all open or all
 * `ended`. */
static int64
update_periods(Write *write, const char *which, bool ended)
{
	const Load *load = write->load;
	Change change = change_of(write, NULL);
	char *to = delta_extra(load, EXTRA_VALID_TO);
	char *differs =
		psprintf("NOT %s OR NOT %s",
				 sql_unchanged(load, ended ? kept_in_history(load, load->map.compared) : load->map.compared),
				 sql_same_image(list_make1(psprintf("%s::timestamptz", target_column(load, VALID_TO))),
								list_make1(to)));

	return change_run(&change, psprintf("UPDATE %s SET %s FROM " DELTA " WHERE %s", target_item(load),
										sql_assignments(&change,
														ended ? kept_in_history(load, load->map.updated)
															  : load->map.updated,
														psprintf(VALID_TO " = %s", to)),
										sql_and(which, differs)));
}

/*
 * A version that ends with no other beginning there counts as a delete. One that ends before it begins, as
 * when it was stamped in the future, was never valid.
 */
static void
write_periods(Write *write)
{
	const Load *load = write->load;
	char *from = delta_extra(load, EXTRA_VALID_FROM);
	char *to = delta_extra(load, EXTRA_VALID_TO);
	char *live = psprintf("NOT %s", delta_extra(load, EXTRA_GONE));
	char *same_version = sql_owned(load, psprintf("%s AND %s OPERATOR(pg_catalog.=) %s",
												  sql_key_match(write, load->target.alias, DELTA),
												  target_column(load, VALID_FROM), from));
	char *ended = psprintf("%s AND %s OPERATOR(pg_catalog.<) %s", same_version, from, to);
	char *reversed = psprintf("%s OPERATOR(pg_catalog.>) %s", from, to);
	Change change = change_of(write, NULL);
	char *deleted = psprintf("%s AND NOT EXISTS (SELECT FROM " DELTA
							 " AS next WHERE %s AND next.\"%s\" OPERATOR(pg_catalog.=) %s)",
							 sql_current(load), sql_key_match(write, NULL, "next"),
							 private_name(extra_at(load, EXTRA_VALID_FROM)), to);

	count_rows_before(write);
	if (write->any_reversed)
		write->record->rows_deleted +=
			change_run(&change, psprintf("DELETE FROM %s USING " DELTA " WHERE %s", target_item(load),
										 sql_and(same_version, reversed)));
	write->record->rows_deleted += update_periods(write, sql_and(ended, deleted), true);
	write->record->rows_updated += update_periods(write, ended, true);
	write->record->rows_updated +=
		update_periods(write, psprintf("%s AND %s IS NULL", same_version, to), false);
	write->record->rows_updated +=
		close_replaced(write, write->rows, psprintf("%s AND %s IS NULL", live, to));
	write->record->rows_inserted +=
		insert_versions(write, write->rows,
						psprintf("%s AND (%s) IS NOT TRUE AND NOT EXISTS (SELECT FROM %s WHERE %s)", live,
								 reversed, target_item(load), same_version));
}

/* The owner needs the right to delete only if a reversed period turns up. */
static bool
history_take(Write *write, Row row)
{
	int from = extra_at(write->load, EXTRA_VALID_FROM);
	int to = extra_at(write->load, EXTRA_VALID_TO);

	write->any_reversed |= !row.nulls[from] && !row.nulls[to] &&
						   DatumGetTimestampTz(row.values[from]) > DatumGetTimestampTz(row.values[to]);
	return false;
}

/* A temporal source says itself when a key went, so its periods are written before absent keys are closed. */
static void
history_finish(Write *write, Spool *keys)
{
	if (has_live_rows(write) && write->load->policy.keeps_periods)
		write_periods(write);
	remove_rows(write, keys);
	if (has_live_rows(write) && !write->load->policy.keeps_periods)
		write_changes(write);
	if (write->record->rows_deleted > 0)
		write->state->last_stamp = Max(write->state->last_stamp, write->stamp);
}

const Writer history_writer = {
	.name = "history",
	.options = FOR_COMPARING,
	.writes_target = true,
	.finds_by_key = true,
	.keeps_versions = true,
	.one_row_per_key = KEEP_ORDERED_ROWS,
	.take = history_take,
	.finish = history_finish,
};
