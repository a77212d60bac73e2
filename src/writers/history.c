/*
 * Write mode history: a version for each change. Versions are stamped with the time of the run, a microsecond
 * apart if a key has several in one delta. From a temporal source they keep their own periods, and the start
 * identifies them. With the option valid_from, dated.c writes them.
 */
#include "delta_load.h"

#include "writers/dated.h"
#include "writers/history.h"
#include "writers/statements.h"
#include "writers/versions.h"

/* Could the delta repeat rows of a key that have become versions already? */
static bool
may_have_stale_rows(const Write *write)
{
	const Policy *policy = &write->load->policy;

	return policy->replay_matters && (policy->rereads_keys || write->any_replayed);
}

/*
 * Returns what follows FROM for the delta's live rows, less the replayed ones of keys that have versions. The
 * last replayed row of a key is kept, so that a reload mends the current version, unless later rows are
 * missing from the replay.
 *
 *     (SELECT *, <replayed and not last> AS stale FROM delta WHERE <live>) AS delta
 *     WHERE NOT EXISTS (SELECT FROM <target> WHERE delta.stale AND <same key>)
 */
static char *
fresh_rows(const Write *write)
{
	const Load *load = write->load;
	const char *delta = delta_alias(load);
	const char *stale = free_column(load, "stale");
	char *replayed = load->policy.rereads_keys ? "true" : delta_extra(load, EXTRA_REPLAYED);
	char *sequence = delta_extra(load, EXTRA_SEQUENCE);
	StringInfo sql = makeStringInfo();

	if (!may_have_stale_rows(write))
		return psprintf("%s WHERE %s", delta, sql_live(load));

	appendStringInfo(sql, "(SELECT *, %s", replayed);
	if (!write->outline->partial_replay)
	{
		appendStringInfo(sql, " AND %s OPERATOR(pg_catalog.<>) pg_catalog.max(%s)", sequence, sequence);
		appendStringInfo(sql, " FILTER (WHERE %s) OVER (PARTITION BY %s)", replayed,
						 sql_key_list(load, delta));
	}
	appendStringInfo(sql, " AS %s\n    FROM %s WHERE %s) AS %s", stale, delta, sql_live(load), delta);
	append_clause(
		sql, "WHERE",
		sql_none(target_item(load), sql_owned(load, sql_and(sql_column(delta, stale), sql_same_key(write)))));
	return sql->data;
}

/* A RowCallback that keeps a new version, and makes sure that later runs stamp theirs after it. */
static void
keep_version(Row row, void *arg)
{
	Write *write = arg;

	TimestampTz start = DatumGetTimestampTz(row.values[extra_at(write->load, EXTRA_VALID_FROM)]);

	write->state->last_stamp = Max(write->state->last_stamp, Max(start, write->stamp));
	spool_put(write->own, row);
}

/*
 * Returns the start of a new version, or first_valid_from if that is earlier and the key has no version yet.
 */
static char *
with_first_start(const Change *change, char *start, const char *follows)
{
	const Load *load = change->write->load;

	if (load->def->first_valid_from == NULL)
		return start;
	return psprintf("LEAST(%s,\n    CASE WHEN %s.%s IS NULL AND %s IS NULL AND %s THEN %s END)", start,
					delta_alias(load), follows, target_column(load, VALID_FROM),
					sql_none(target_item(load), sql_owned(load, sql_same_key(change->write))),
					param(change->params, load->def->first_valid_from, TIMESTAMPTZOID));
}

/*
 * Puts the rows that differ from the one before into write->own, with their periods. The first row of a key
 * is compared with the target's open version.
 *
 *     SELECT <the delta's columns, with the period>
 *     FROM (SELECT delta.*, <not its key's first> AS follows, <same as the one before> AS repeats
 *           FROM <fresh rows>) AS delta
 *     LEFT JOIN <target> ON <the key's open version>
 *     WHERE CASE WHEN delta.follows THEN NOT delta.repeats ELSE <there is none, or it differs> END
 */
static void
find_versions(Write *write)
{
	const Load *load = write->load;
	Change change = change_of(write, NULL);
	const char *delta = delta_alias(load);
	const char *follows = free_column(load, "follows");
	const char *repeats = free_column(load, "repeats");
	char *window = psprintf("by_key AS (PARTITION BY %s ORDER BY %s)", sql_key_list(load, delta),
							delta_extra(load, EXTRA_SEQUENCE));
	List *current = NIL;
	List *previous = NIL;
	List *outputs = NIL;
	StringInfo sql = makeStringInfo();

	each (Column, column, columns_at(write->rows->columns, load->map.compared))
	{
		current = lappend(current, sql_column(delta, column->name));
		previous = lappend(previous, psprintf("pg_catalog.lag(%s) OVER by_key", (char *) llast(current)));
	}

	char *valid_from = target_column(load, VALID_FROM);
	char *start = psprintf("GREATEST(%s, %s OPERATOR(pg_catalog.+) " MICROSECOND
						   ") OPERATOR(pg_catalog.+) (" MICROSECOND " OPERATOR(pg_catalog.*) "
						   "(pg_catalog.row_number() OVER by_key OPERATOR(pg_catalog.-) 1))",
						   sql_stamp(&change), valid_from);

	each (Column, column, write->rows->columns)
		outputs = lappend(outputs, sql_column(delta, column->name));
	lfirst(list_nth_cell(outputs, extra_at(load, EXTRA_VALID_FROM))) =
		with_first_start(&change, start, follows);
	lfirst(list_nth_cell(outputs, extra_at(load, EXTRA_VALID_TO))) = psprintf(
		"CASE WHEN pg_catalog.lead(true) OVER by_key THEN %s OPERATOR(pg_catalog.+) " MICROSECOND " END",
		start);

	appendStringInfo(sql, "SELECT %s", join_texts(outputs, ", "));
	appendStringInfo(sql, "\n  FROM (SELECT %s.*, pg_catalog.lag(true) OVER by_key AS %s,", delta, follows);
	appendStringInfo(sql, "\n    %s AS %s", sql_same_image(current, previous), repeats);
	appendStringInfo(sql, "\n    FROM %s\n    WINDOW %s) AS %s", fresh_rows(write), window, delta);
	append_clause(sql, "LEFT JOIN", target_item(load));
	append_clause(sql, "ON", sql_and(sql_and(sql_same_key(write), sql_near_rows(write)), sql_current(load)));
	appendStringInfo(sql, "\n  WHERE CASE WHEN %s.%s THEN NOT %s.%s", delta, follows, delta, repeats);
	appendStringInfo(sql, "\n    ELSE %s IS NULL OR NOT %s END", valid_from,
					 sql_unchanged(load, load->map.compared));
	append_clause(sql, "WINDOW", window);
	write->own = spool_create(write->rows->columns);
	change_select(&change, sql->data, keep_version, write);
}

/*
 * Ends each key's open version where the first of `versions` that meets `which` begins, if that is later.
 *
 *     UPDATE <target> SET _valid_to = delta.valid_from
 *     FROM (SELECT <key>, min(valid_from) AS valid_from FROM delta WHERE <which> GROUP BY <key>) AS delta
 *     WHERE <the key's open version> AND _valid_from < delta.valid_from
 */
static int64
close_replaced(Write *write, Spool *versions, const char *which)
{
	const Load *load = write->load;
	Change change = {.write = write, .params = make_params(false), .delta = versions};
	const char *delta = delta_alias(load);
	char *key = sql_key_list(load, delta);
	char *start = delta_extra(load, EXTRA_VALID_FROM);
	char *earlier = psprintf("%s OPERATOR(pg_catalog.<) %s", target_column(load, VALID_FROM), start);
	StringInfo starts = makeStringInfo();

	appendStringInfo(starts, "(SELECT %s, pg_catalog.min(%s) AS %s", key, start,
					 delta_column_name(load, extra_at(load, EXTRA_VALID_FROM)));
	appendStringInfo(starts, "\n    FROM %s%s GROUP BY %s) AS %s", delta, sql_where(which), key, delta);
	return update_where(&change, psprintf(VALID_TO " = %s", start), starts->data,
						sql_and(sql_and(sql_same_key(write), sql_current(load)), earlier));
}

/* Writes a version, with the stamp as its start, for each row that is a change. */
static void
write_changes(Write *write)
{
	if (may_have_stale_rows(write))
		write_explain_sql(write, "the delta may repeat old rows of a key");
	else if (write->load->def->first_valid_from)
		write_explain_sql(write, "the first version of a key starts at first_valid_from");
	else if (direct_write_versions(write))
		return;
	find_versions(write);
	if (!has_work(write, write->own))
		return;
	write->record->rows_updated += close_replaced(write, write->own, NULL);
	write->record->rows_inserted += insert_versions(write, write->own, NULL);
}

/* Returns those of the columns that the source's history table keeps too. */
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

/*
 * Brings the target's versions that meet `which` into line with the delta's, which are all open or all
 * `ended`.
 */
static int64
update_periods(Write *write, const char *which, bool ended)
{
	const Load *load = write->load;
	Change change = change_of(write, NULL);
	char *to = delta_extra(load, EXTRA_VALID_TO);
	List *compared = ended ? kept_in_history(load, load->map.compared) : load->map.compared;
	List *updated = ended ? kept_in_history(load, load->map.updated) : load->map.updated;
	char *same_end = sql_same_image(list_make1(psprintf("%s::timestamptz", target_column(load, VALID_TO))),
									list_make1(to));
	char *differs = psprintf("NOT %s OR NOT %s", sql_unchanged(load, compared), same_end);

	return update_from_delta(&change, updated, psprintf(VALID_TO " = %s", to), sql_and(which, differs));
}

/*
 * Writes the versions of a temporal source with their own periods. A version that ends with no other
 * beginning there counts as a delete. One that ends before it begins, as when it was stamped in the future,
 * was never valid.
 */
static void
write_periods(Write *write)
{
	const Load *load = write->load;
	char *from = delta_extra(load, EXTRA_VALID_FROM);
	char *to = delta_extra(load, EXTRA_VALID_TO);
	char *live = sql_live(load);
	char *same_version = sql_owned(load, psprintf("%s AND %s OPERATOR(pg_catalog.=) %s", sql_same_key(write),
												  target_column(load, VALID_FROM), from));
	char *ended = psprintf("%s AND %s OPERATOR(pg_catalog.<) %s", same_version, from, to);
	char *reversed = psprintf("%s OPERATOR(pg_catalog.>) %s", from, to);
	Change change = change_of(write, NULL);
	char *next_start = sql_column("next", delta_column_name(load, extra_at(load, EXTRA_VALID_FROM)));
	char *is_next =
		psprintf("%s AND %s OPERATOR(pg_catalog.=) %s", sql_key_match(write, NULL, "next"), next_start, to);
	char *deleted = sql_and(sql_current(load), sql_none(psprintf("%s AS next", delta_alias(load)), is_next));

	write_explain_sql(write, "the versions bring their own periods");
	count_rows_before(write);
	if (write->any_reversed)
		delete_where(&change, delta_alias(load), sql_and(same_version, reversed));
	write->record->rows_deleted += update_periods(write, sql_and(ended, deleted), true);
	write->record->rows_updated += update_periods(write, ended, true);
	write->record->rows_updated +=
		update_periods(write, psprintf("%s AND %s IS NULL", same_version, to), false);
	write->record->rows_updated +=
		close_replaced(write, write->rows, psprintf("%s AND %s IS NULL", live, to));
	write->record->rows_inserted += insert_versions(write, write->rows,
													psprintf("%s AND (%s) IS NOT TRUE AND %s", live, reversed,
															 sql_none(target_item(load), same_version)));
}

/* Takes no row, but notes a reversed period. The owner needs the right to delete only if one turns up. */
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
	if (has_live_rows(write) && write->load->map.date)
		write_dated_versions(write);
	else if (has_live_rows(write) && !write->load->policy.keeps_periods)
		write_changes(write);
	if (write->record->rows_deleted > 0)
		write->state->last_stamp = Max(write->state->last_stamp, write->stamp);
}

const Writer history_writer = {
	.name = "history",
	.options = FOR_COMPARING | FOR_VERSIONS,
	.writes_target = true,
	.finds_by_key = true,
	.keeps_versions = true,
	.one_row_per_key = KEEP_ORDERED_ROWS,
	.take = history_take,
	.finish = history_finish,
};
