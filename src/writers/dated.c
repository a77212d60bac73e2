/*
 * Write mode history with the option valid_from: the statements that fetch the versions which the delta's
 * rows can affect, and those that change them. timeline.c works out how. The caller acts as the load's owner.
 */
#include "delta_load.h"

#include "neighbours/timescale.h"
#include "writers/dated.h"
#include "writers/logged.h"
#include "writers/statements.h"
#include "writers/timeline.h"

/* Returns a time as the target's _valid_from would keep it. That column may be of a coarser type. */
static char *
as_stored(const Load *load, const char *time)
{
	Column *column = find_column(load->target.columns, VALID_FROM);

	if (column == NULL)
		return pstrdup(time);
	return psprintf("%s::%s::pg_catalog.timestamptz", time, sql_type(column->type, column->typmod));
}

/* Returns the date of a row of `rows`, which has the delta's columns. */
char *
sql_row_date(const Load *load, const char *rows)
{
	Assert(load->map.date == llast(load->map.order));
	return as_stored(load, sql_column(rows, delta_column_name(load, version_index(load))));
}

/* Returns the condition that a version of the load's is valid at the date of the delta's row. */
char *
sql_covers_date(const Load *load)
{
	char *date = sql_row_date(load, delta_alias(load));

	return sql_owned(load,
					 psprintf("%s OPERATOR(pg_catalog.<=) %s AND (%s OPERATOR(pg_catalog.<=) %s) IS NOT TRUE",
							  target_column(load, VALID_FROM), date, target_column(load, VALID_TO), date));
}

/* The kinds of item that timeline.h describes. */
typedef enum ItemKind
{
	DATED_ROW,
	OLD_VERSION,
	NOTE_OF_EARLIER,
} ItemKind;

/* Returns the select list for items of one kind. */
static char *
item_outputs(const Load *load, ItemKind kind)
{
	bool of_target = kind == OLD_VERSION;
	List *outputs = NIL;

	each (Column, column, load->map.stored)
		outputs = lappend(outputs, of_target ? target_column(load, column->name)
											 : delta_column(load, index_of(column)));

	char *digest = sql_key_hash(join_texts(columns_at(outputs, load->map.key), ", "));
	char *extras[DELTA_EXTRAS] = {
		[EXTRA_GONE] = kind == NOTE_OF_EARLIER ? "true" : "false",
		[EXTRA_VALID_FROM] = of_target
								 ? psprintf("%s::pg_catalog.timestamptz", target_column(load, VALID_FROM))
								 : sql_row_date(load, delta_alias(load)),
		[EXTRA_VALID_TO] =
			of_target ? psprintf("%s::pg_catalog.timestamptz", target_column(load, VALID_TO)) : NULL,
		[EXTRA_SEQUENCE] = kind == DATED_ROW ? NULL : "NULL::pg_catalog.int8",
	};

	for (int i = list_length(outputs); i < extra_at(load, DELTA_EXTRAS); i++)
	{
		char *extra = i >= extra_at(load, 0) ? extras[i - extra_at(load, 0)] : NULL;

		outputs = lappend(outputs, extra ? extra : delta_column(load, i));
	}
	return psprintf("%s,\n    %s, NULL::pg_catalog.timestamptz", join_texts(outputs, ", "), digest);
}

/* Adds the items of `SELECT ... FROM <from> WHERE <condition>` to `items`. */
static void
collect_items(const Change *change, ItemKind kind, const char *from, const char *condition, Spool *items)
{
	StringInfo sql = makeStringInfo();

	appendStringInfo(sql, "SELECT %s", item_outputs(change->write->load, kind));
	append_clause(sql, "FROM", from);
	append_clause(sql, "WHERE", condition);
	change_select(change, sql->data, spool_row, items);
}

/*
 * Returns the delta's rows as items, along with those versions of their keys that do not end before them.
 * Open and closed versions are fetched apart, so that an index on the key and _valid_to skips the older ones.
 */
static Spool *
find_items(Write *write)
{
	const Load *load = write->load;
	const char *delta = delta_alias(load);
	char *key = sql_key_list(load, delta);
	char *date = sql_row_date(load, delta);
	char *end = target_column(load, VALID_TO);
	char *same_key = sql_owned(load, sql_same_key(write));
	char *both = psprintf("%s, %s", delta, target_item(load));
	Spool *items = timeline_items(load);
	Change all = change_of(write, NULL);
	Change earliest = {
		.write = write, .params = make_params(false), .delta = spool_create(write->rows->columns)};

	collect_items(&all, DATED_ROW, delta, sql_live(load), items);
	change_select(&all,
				  psprintf("SELECT DISTINCT ON (%s) * FROM %s WHERE %s\n  ORDER BY %s, %s", key, delta,
						   sql_live(load), key, date),
				  spool_row, earliest.delta);
	collect_items(&earliest, OLD_VERSION, both, sql_and(same_key, psprintf("%s IS NULL", end)), items);
	collect_items(&earliest, OLD_VERSION, both,
				  sql_and(same_key, psprintf("%s OPERATOR(pg_catalog.>=) %s", end, date)), items);
	if (load->def->first_valid_from)
		collect_items(&earliest, NOTE_OF_EARLIER, delta,
					  sql_exists(target_item(load),
								 sql_and(same_key, psprintf("%s OPERATOR(pg_catalog.<) %s", end, date))),
					  items);
	spool_end(earliest.delta);
	return items;
}

/* Returns the condition that the target's row is the version which an edit means. */
static char *
is_meant(const Write *write, const Spool *edits)
{
	const Load *load = write->load;
	Column *former_start = list_nth(edits->columns, ITEM_FORMER_START(load));

	return sql_owned(load, psprintf("%s AND %s OPERATOR(pg_catalog.=) %s", sql_same_key(write),
									target_column(load, VALID_FROM),
									sql_column(delta_alias(load), former_start->name)));
}

/*
 * Applies the assignments in `period` to the versions that meet the condition, and `with_values` the delta's.
 */
static int64
update_chosen(const Change *change, bool with_values, const char *period, const char *condition)
{
	const Load *load = change->write->load;

	return with_values ? update_from_delta(change, load->map.updated, period, condition)
					   : update_where(change, period, delta_alias(load), condition);
}

/* Gives versions their new periods, and `with_values` also their new values. Returns their number. */
static int64
update_versions(Write *write, Spool *edits, bool with_values)
{
	const Load *load = write->load;
	Change change = {.write = write, .params = make_params(false), .delta = edits};
	char *start = delta_extra(load, EXTRA_VALID_FROM);
	char *set_end = psprintf(VALID_TO " = %s", delta_extra(load, EXTRA_VALID_TO));
	char *set_both = psprintf(VALID_FROM " = %s, %s", start, set_end);
	int64 rows = 0;

	if (!has_work(write, edits))
		return 0;

	char *meant = is_meant(write, edits);

	/*
	 * A compressed chunk refuses to have a start set that is part of a unique index, even to the same value.
	 */
	if (write->explanation == NULL && has_compressed_chunks(load->def->target))
	{
		char *stays = psprintf("%s OPERATOR(pg_catalog.=) %s", target_column(load, VALID_FROM), start);

		rows = update_chosen(&change, with_values, set_end, sql_and(meant, stays));
		meant = sql_and(meant, psprintf("NOT (%s)", stays));
	}
	return rows + update_chosen(&change, with_values, set_both, meant);
}

/* Deletes the versions that have merged with a neighbour, and returns their number. */
static int64
remove_versions(Write *write, Spool *edits)
{
	Change change = {.write = write, .params = make_params(false), .delta = edits};
	int64 deleted = write->record->rows_deleted;

	if (!has_work(write, edits))
		return 0;
	delete_where(&change, delta_alias(write->load), is_meant(write, edits));

	/* No key has gone, so these are not deletes for the log or for max_delete_fraction. */
	int64 removed = write->record->rows_deleted - deleted;

	write->record->rows_deleted = deleted;
	return removed;
}

/* Returns where the earliest version of a key starts at the latest. */
static TimestampTz
first_start(const Load *load)
{
	if (load->def->first_valid_from == NULL)
		return DT_NOEND;

	Params *params = make_params(false);
	char *time = as_stored(load, param(params, load->def->first_valid_from, TIMESTAMPTZOID));

	return DatumGetTimestampTz(text_to_datum(
		sql_value((Statement){.sql = psprintf("SELECT %s", time), .params = params}), TIMESTAMPTZOID));
}

/* Puts each of the write's live rows in its place among the versions of its key. */
void
write_dated_versions(Write *write)
{
	write_explain_sql(write, "the versions bring their own dates");

	Spool *items = find_items(write);
	List *columns = items->columns;
	Edits edits = {spool_create(columns), spool_create(columns), spool_create(columns), spool_create(columns),
				   spool_create(columns)};
	RunRecord *record = write->record;

	if (write->explanation == NULL)
		timeline_plan(write, items, first_start(write->load), &edits);
	spool_end(items);
	record->rows_updated += remove_versions(write, edits.removed);
	record->rows_updated += update_versions(write, edits.shortened, false);
	record->rows_updated += update_versions(write, edits.lengthened, false);
	record->rows_updated += update_versions(write, edits.rewritten, true);
	if (has_work(write, edits.added))
		record->rows_inserted += insert_versions(write, edits.added, NULL);
	spool_end(edits.removed);
	spool_end(edits.shortened);
	spool_end(edits.lengthened);
	spool_end(edits.rewritten);
	spool_end(edits.added);
}
