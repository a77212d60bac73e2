/*
 * Comparing whole rows, where there is no key: each has to be in the target as often as in the source. Rows
 * are matched by their text. The caller acts as the load's owner.
 */
#include "delta_load.h"

#include "utils/guc.h"

#include "monitor/progress.h"
#include "neighbours/timescale.h"
#include "run/buckets.h"
#include "run/sinks.h"
#include "run/surplus.h"
#include "writers/statements.h"

/* The rows that one side has more of, as rows of a delta. */
typedef struct Surplus
{
	Spool *of_source;
	Spool *of_target;
} Surplus;

/* A RowCallback for one number. */
static void
take_count(Row row, void *count)
{
	*(int64 *) count = DatumGetInt64(row.values[0]);
}

/*
 * Deletes the target's rows that meet `among` and are like a row of the change's delta, if there are no more
 * of them than of those. Returns whether it did. That needs no ctid, which a compressed row lacks.
 */
static bool
delete_all_copies(const Change *change, const char *among)
{
	const Load *load = change->write->load;
	char *is_copy = sql_exists(delta_alias(load), psprintf("%s OPERATOR(pg_catalog.=) %s",
														   sql_row_text(load, all_indexes(load), true),
														   sql_row_text(load, all_indexes(load), false)));
	char *condition = sql_and(sql_and(among, sql_current(load)), is_copy);
	int64 count = 0;

	change_select(change,
				  psprintf("SELECT pg_catalog.count(*) FROM %s%s", target_item(load), sql_where(condition)),
				  take_count, &count);
	if (count > change->delta->count)
		return false;
	delete_where(change, NULL, condition);
	return true;
}

/*
 * Deletes as many copies of each row as `extra` has. `among` may be NULL, or a condition that they all meet.
 *
 *     DELETE FROM <target> USING (SELECT relid, place, row_text
 *         FROM (<the target's rows, numbered among those of the same text>) AS numbered
 *         JOIN (<each text in the delta, and its count>) AS extra ON <same text> AND nth <= copies)
 *     WHERE <the row is at that place> AND <same text>
 *
 * The place alone could mean several rows if the target is spread over servers.
 */
void
delete_copies(Write *write, Spool *extra, const char *among)
{
	const Load *load = write->load;
	Change change = {.write = write, .params = make_params(false), .delta = extra};

	if (extra->count == 0)
		return;
	if (get_rel_relkind(load->def->target) == RELKIND_VIEW)
		load_error(load->name, ERRCODE_FEATURE_NOT_SUPPORTED,
				   "Delete the rows that verify calls extra, or reload.",
				   "without a key, single rows cannot be deleted through view %s", load->target.name);

	Hypertable *hypertable = hypertable_of(load->def->target);

	among = sql_and(among, sql_near_times(hypertable, load->target.alias, extra, load->map.stored,
										  repeatable_indexes(load, all_indexes(load))));
	if (hypertable && hypertable->compressed && delete_all_copies(&change, among))
		return;

	const char *surplus = free_alias(load, "surplus");
	const char *relid = free_column(load, "relid");
	const char *place = free_column(load, "place");
	const char *row_text = free_column(load, "row_text");
	char *text = sql_row_text(load, all_indexes(load), true);
	char *is_copy = psprintf("%s OPERATOR(pg_catalog.=) %s", text, sql_column(surplus, row_text));
	char *same_table = sql_equal(target_column(load, "tableoid"), sql_column(surplus, relid), OIDOID, false);
	char *same_place = sql_equal(target_column(load, "ctid"), sql_column(surplus, place), TIDOID, false);
	StringInfo sql = makeStringInfo();

	appendStringInfo(
		sql,
		"(SELECT relid, place, extra.row_text\n    FROM (SELECT tableoid AS relid, ctid AS place, %s AS row_text,",
		text);
	appendStringInfo(sql, "\n      pg_catalog.row_number() OVER (PARTITION BY %s) AS nth", text);
	appendStringInfo(sql, "\n      FROM %s%s) AS numbered", target_item(load),
					 sql_where(sql_and(among, sql_current(load))));
	appendStringInfo(sql, "\n    JOIN (SELECT %s AS row_text,", sql_row_text(load, all_indexes(load), false));
	appendStringInfo(sql, " pg_catalog.count(*) AS copies FROM %s GROUP BY 1) AS extra", delta_alias(load));
	appendStringInfo(sql, "\n      ON numbered.row_text OPERATOR(pg_catalog.=) extra.row_text");
	appendStringInfo(sql, " AND nth OPERATOR(pg_catalog.<=) copies) AS %s (%s, %s, %s)", surplus, relid,
					 place, row_text);
	delete_where(&change, sql->data,
				 sql_owned(load, sql_and(among, sql_and(sql_and(same_table, same_place), is_copy))));
}

/* Passes `rows` to the writer, as deletes if `gone`. */
void
write_rows(Write *write, Spool *rows, bool gone)
{
	MemoryContext row_context =
		AllocSetContextCreate(write->context, "delta_load mended row", ALLOCSET_DEFAULT_SIZES);
	Row row;

	for (spool_rewind(rows); spool_next(rows, &row); MemoryContextReset(row_context))
	{
		MemoryContext caller = MemoryContextSwitchTo(row_context);

		row_set(row, extra_at(write->load, EXTRA_GONE), BoolGetDatum(gone));
		write_row(write, row);
		MemoryContextSwitchTo(caller);
	}
}

/*
 * Compares both sides under the run's snapshots. Another server sends only the rows of buckets that differ.
 */
static Surplus
find_surplus(Reading *reading)
{
	Load *load = reading->load;
	Suspects suspects = suspect_rows(load, reading->scope, repeatable_indexes(load, all_indexes(load)));
	Spool *rows = read_whole_source(load, reading->scope, suspects.in_source);
	Change change = {.write = write_begin_comparing(load, reading->scope->snapshot),
					 .params = make_params(false),
					 .delta = rows};
	Surplus surplus = {spool_create(rows->columns), spool_create(rows->columns)};
	const char *source = delta_alias(load);
	char *target =
		sql_target_as_delta(load, all_indexes(load), sql_and(suspects.in_target, sql_current(load)));
	int guc_level = NewGUCNestLevel();

	if (suspects.in_target)
		set_for_now("TimeZone", "UTC");
	change_select(&change, psprintf("SELECT * FROM %s", sql_surplus(load, source, target)), spool_row,
				  surplus.of_source);
	change_select(&change, psprintf("SELECT * FROM %s", sql_surplus(load, target, source)), spool_row,
				  surplus.of_target);
	AtEOXact_GUC(false, guc_level);
	spool_end(rows);
	return surplus;
}

/* Releases the rows, and returns how many there were. */
static int64
surplus_end(Surplus surplus)
{
	int64 count = surplus.of_source->count + surplus.of_target->count;

	spool_end(surplus.of_source);
	spool_end(surplus.of_target);
	return count;
}

/* Returns how many rows write_differing_rows() would delete or insert. */
int64
count_differing_rows(Reading *reading)
{
	return surplus_end(find_surplus(reading));
}

static void
delete_surplus(Write *write, void *rows)
{
	delete_copies(write, rows, NULL);
}

/* Deletes the rows that the target has too many of, and passes those that it lacks to the writer. */
void
write_differing_rows(Reading *reading, Write *write)
{
	progress_phase("comparing rows", -1);

	Surplus surplus = find_surplus(reading);

	if (surplus.of_target->count > 0)
		write_as_one_statement(write, delete_surplus, surplus.of_target);
	write_rows(write, surplus.of_source, false);
	write->record->rows_read += surplus_end(surplus);
}
