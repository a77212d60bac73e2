/*
 * verify and repair. Under one snapshot, a dry run says which rows are pending, and the other rows of the
 * source are compared with the target. Both hold the load's lock, so no run comes between; writers of the
 * source go on.
 */
#include "delta_load.h"

#include "access/xlog.h"
#include "tcop/utility.h"
#include "utils/guc.h"

#include "run/buckets.h"
#include "run/registry.h"
#include "run/sinks.h"
#include "run/verify.h"
#include "writers/probe.h"
#include "writers/statements.h"

/* The faults, as rows of a delta; of an extra row only the identity is set. */
typedef struct Faults
{
	List *identity; /* the key's indexes, or all if rows are compared whole */
	bool by_key;
	Spool *missing;
	Spool *different;
	Spool *extra;
	Spool *doubled; /* whole rows of the target, beyond the first of their key */
} Faults;

/* Rows that the source has lost are no fault where the load keeps them, or will delete them in its next run.
 */
static bool
extras_are_faults(const Load *load, bool next_run_compares_keys)
{

	if (!load->policy.general || same_text(load->def->deletes, "ignore"))
		return load->policy.sees_deletes && load->map.filter == NULL &&
			   (load->policy.deletes_rows || load->policy.marks_deletes) && !next_run_compares_keys;
	if (load->writer->keeps_log && load->policy.sees_deletes && !load->policy.deletes_rows)
		return false;
	return load->policy.whole_source || !next_run_compares_keys;
}

/* The columns that carry the delta value. */
static List *
value_indexes(const Load *load)
{
	List *indexes = NIL;

	each (Column, mapped, load->map.mapped)
		if (mapped->plain && has_text(columns_read_by(load->map.value), mapped->plain))
			indexes = lappend_int(indexes, index_of(mapped));
	return indexes;
}

/* The columns in which no two rows of the target should agree; NIL if some may, or if an index sees to it. */
static List *
distinguishing_indexes(const Load *load)
{
	Relation target = table_open(load->def->target, AccessShareLock);
	bool unchecked = target->rd_rel->relkind != RELKIND_VIEW && !OidIsValid(unique_key_index(load, target));

	table_close(target, NoLock);
	if (!unchecked || load->writer->keeps_versions)
		return NIL;
	if (!load->writer->keeps_log)
		return load->map.key;
	return value_indexes(load) && !load->policy.marks_deletes && !load->policy.sees_deletes
			   ? all_indexes(load)
			   : NIL;
}

static void
find_doubled(Change *change, const char *among, Faults *faults)
{
	const Load *load = change->write->load;
	List *indexes = distinguishing_indexes(load);
	List *names = column_names(faults->doubled->columns);

	if (indexes == NIL)
		return;
	change_select(
		change,
		psprintf(
			"SELECT %s FROM (SELECT *, pg_catalog.row_number() OVER (PARTITION BY %s) AS copy FROM %s) AS " DELTA
			" WHERE copy OPERATOR(pg_catalog.>) 1",
			sql_names(names, NULL),
			indexes == load->map.key ? sql_names(columns_at(names, indexes), NULL)
									 : sql_row_text(load, indexes, false),
			sql_target_as_delta(load, all_indexes(load), sql_and(among, sql_current(load)))),
		spool_row, faults->doubled);
}

static void
compare_by_key(Change *change, const char *among, bool extras, Faults *faults)
{
	Write *write = change->write;
	const Load *load = write->load;
	char *settled = sql_absent(write, NULL);
	char *present = psprintf("SELECT FROM %s WHERE %s", target_item(load),
							 sql_and(sql_key_match(write, load->target.alias, DELTA), sql_current(load)));
	char *rows = DELTA;

	/* Of the versions that the source holds of a key, the last should be open. */
	if (load->policy.replay_matters)
		rows = psprintf("(SELECT * FROM " DELTA " WHERE NOT EXISTS (SELECT FROM " DELTA
						" AS later WHERE %s AND later.\"%s\" OPERATOR(pg_catalog.>) %s)) AS " DELTA,
						sql_key_match(write, NULL, "later"), private_name(extra_at(load, EXTRA_SEQUENCE)),
						delta_extra(load, EXTRA_SEQUENCE));
	change_select(change, psprintf("SELECT * FROM %s WHERE %s AND NOT EXISTS (%s)", rows, settled, present),
				  spool_row, faults->missing);

	/* A log needs one row of the key that is right; elsewhere none may be wrong. */
	char *same = sql_unchanged(load, repeatable_indexes(load, load->map.compared));
	char *differs = load->writer->keeps_log
						? psprintf("EXISTS (%s) AND NOT EXISTS (%s AND %s)", present, present, same)
						: psprintf("EXISTS (%s AND NOT %s)", present, same);

	change_select(change, psprintf("SELECT * FROM %s WHERE %s AND %s", rows, settled, differs), spool_row,
				  faults->different);
	find_doubled(change, among, faults);
	if (extras)
		change_select(
			change,
			psprintf(
				"SELECT DISTINCT ON (%s) * FROM %s",
				sql_names(column_names(columns_at(faults->extra->columns, load->map.key)), NULL),
				sql_target_as_delta(load, load->map.key,
									sql_and(sql_and(among, sql_current(load)),
											psprintf("%s AND NOT EXISTS (SELECT FROM " DELTA " WHERE %s)",
													 sql_absent(write, load->target.alias),
													 sql_key_match(write, load->target.alias, DELTA))))),
			spool_row, faults->extra);
}

static void
compare_whole_rows(Change *change, const char *among, bool extras, Faults *faults)
{
	const Load *load = change->write->load;
	char *target = sql_target_as_delta(load, all_indexes(load), sql_and(among, sql_current(load)));

	change_select(
		change,
		psprintf("SELECT * FROM %s", sql_surplus(load, sql_surplus(load, DELTA, KEYS " AS " DELTA), target)),
		spool_row, faults->missing);
	if (extras)
		change_select(change, psprintf("SELECT * FROM %s", sql_surplus(load, target, DELTA)), spool_row,
					  faults->extra);
}

static void
note_nulls(Write *write, Spool *rows)
{
	Row row;

	while (spool_next(rows, &row))
		write_note_nulls(write, row);
}

static Faults
find_faults(Run *run)
{
	Load *load = run->load;
	List *columns = delta_columns(load);
	Spool *pending = spool_create(columns);
	Faults faults = {.by_key = load->map.key && (!load->writer->keeps_log || load->map.key_is_unique),
					 .missing = spool_create(columns),
					 .different = spool_create(columns),
					 .extra = spool_create(columns),
					 .doubled = spool_create(columns)};

	if (policy_unverifiable(load))
		load_error(load->name, ERRCODE_FEATURE_NOT_SUPPORTED,
				   "Compare source and target with a query of your own.", "it cannot be verified, because %s",
				   policy_unverifiable(load));
	faults.identity = faults.by_key ? load->map.key : repeatable_indexes(load, all_indexes(load));
	if (!run->state->started || run->state->unfinished)
	{
		load_report(NOTICE, load->name, ERRCODE_SUCCESSFUL_COMPLETION, "Run it first.",
					"nothing is compared before its first load or reload is complete");
		return faults;
	}

	/* A full load cannot tell a change from a fault, and one that needs a reload may have no position to go
	 * by. */

	if (!load->policy.whole_source && !run->state->position_lost)
		run_deliver(run, spool_sink(pending, false));

	bool extras = extras_are_faults(load, run->reading && run->reading->outline.compare_keys);
	Suspects suspects = suspect_rows(load, run->scope, faults.identity);
	Spool *rows = read_whole_source(load, run->scope, suspects.in_source);
	Write *write = write_begin_comparing(load, run->scope->snapshot);

	note_nulls(write, rows);
	note_nulls(write, pending);

	Change change = {write, make_params(false), rows, pending};
	int guc_level = NewGUCNestLevel();

	if (suspects.in_target)
		set_for_now("TimeZone", "UTC");
	(faults.by_key ? compare_by_key : compare_whole_rows)(&change, suspects.in_target, extras, &faults);
	AtEOXact_GUC(false, guc_level);
	spool_end(rows);
	spool_end(pending);
	return faults;
}

static void
faults_end(const Faults *faults)
{
	spool_end(faults->missing);
	spool_end(faults->different);
	spool_end(faults->extra);
	spool_end(faults->doubled);
}

/* Passes a row with the key and the problem to `on_row` for each fault. */
void
verify_list_faults(Run *run, RowCallback on_row, void *arg)
{
	Faults faults = find_faults(run);
	Spool *spools[] = {faults.missing, faults.different, faults.extra, faults.doubled};
	const char *problems[] = {"missing", "different", "extra", "extra"};
	List *items = NIL;

	each (Column, column, columns_at(run->load->map.stored, faults.identity))
		items =
			lappend(items, psprintf("%s AS %s", delta_column(list_nth_int(faults.identity, index_of(column))),
									quote_identifier(column->name)));
	for (size_t i = 0; i < lengthof(spools); i++)
		sql_run((Statement){
			.sql = psprintf(
				"SELECT pg_catalog.to_jsonb(\"delta_load key\"), '%s'::pg_catalog.text FROM (SELECT %s FROM " DELTA
				") AS \"delta_load key\"",
				problems[i], join_texts(items, ", ")),
			.inputs = {DELTA_INPUT(spools[i])},
			.on_row = on_row,
			.arg = arg});
	faults_end(&faults);
}

static int64
delete_matching(Write *write, Spool *rows, const char *from, const char *condition)
{
	if (rows->count == 0)
		return 0;
	count_rows_before(write);

	Change change = change_of(write, NULL);

	change.delta = rows;
	return change_run(&change, psprintf("DELETE FROM %s USING %s WHERE %s", target_item(write->load), from,
										sql_owned(write->load, condition)));
}

/* As many copies of each row as are extra. */
static int64
delete_copies(Write *write, Spool *extra)
{
	const Load *load = write->load;

	if (extra->count > 0 && get_rel_relkind(load->def->target) == RELKIND_VIEW)
		load_error(load->name, ERRCODE_FEATURE_NOT_SUPPORTED,
				   "Delete the rows that verify calls extra, or reload.",
				   "without a key, single rows cannot be deleted through view %s", load->target.name);

	char *content = sql_row_text(load, all_indexes(load), true);
	char *copies = psprintf(
		"(SELECT relation AS \"delta_load table\", place AS \"delta_load row\" FROM (SELECT tableoid AS relation, ctid AS place, %s AS content, "
		"pg_catalog.row_number() OVER (PARTITION BY %s) AS copy FROM %s%s) AS numbered JOIN (SELECT %s AS content, pg_catalog.count(*) AS copies FROM " DELTA
		" GROUP BY 1) AS extra "
		"ON numbered.content OPERATOR(pg_catalog.=) extra.content AND copy OPERATOR(pg_catalog.<=) copies) AS \"delta_load extra\"",
		content, content, target_item(load), sql_where(sql_current(load)),
		sql_row_text(load, all_indexes(load), false));

	return delete_matching(
		write, extra, copies,
		psprintf(
			"%s.tableoid OPERATOR(pg_catalog.=) \"delta_load table\" AND %s.ctid OPERATOR(pg_catalog.=) \"delta_load row\"",
			load->target.alias, load->target.alias));
}

/* In a log, a row that differs is a wrong copy if it has the same delta value; otherwise it is an older
 * version. */
static int64
delete_wrong_copies(Write *write, Spool *different)
{
	const Load *load = write->load;

	return load->map.value == NIL ? 0
								  : delete_matching(write, different, DELTA,
													sql_and(sql_key_match(write, load->target.alias, DELTA),
															sql_unchanged(load, value_indexes(load))));
}

static void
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

/* Deletes the rows that writing the right ones would not remove. */
static void
delete_surplus(Write *write, void *arg)
{
	Faults *faults = arg;

	write->record->rows_deleted += delete_copies(write, faults->by_key ? faults->doubled : faults->extra);
	if (write->writer->keeps_log)
		write->record->rows_deleted += delete_wrong_copies(write, faults->different);
}

/* Is one of `rows` without a row in the target that matches it and agrees with it in those columns? */
static bool
any_unmatched(Write *write, Spool *rows, const char *match, const List *indexes)
{
	const Load *load = write->load;
	char *sql = psprintf("SELECT FROM " DELTA " WHERE NOT EXISTS (SELECT FROM %s WHERE %s AND %s) LIMIT 1",
						 target_item(load), sql_and(match, sql_current(load)), sql_unchanged(load, indexes));

	return rows->count > 0 && sql_rows((Statement){.sql = sql, .inputs = {DELTA_INPUT(rows)}}) != NIL;
}

/* Warns and returns true if the target did not keep `rows` as they were written, so that no repair can help.
 */
static bool
warn_if_not_kept(Write *write, Spool *rows, bool by_key)
{
	const Load *load = write->load;
	List *compared = by_key ? repeatable_indexes(load, load->map.compared) : NIL;
	char *match = by_key
					  ? sql_key_match(write, load->target.alias, DELTA)
					  : psprintf("%s OPERATOR(pg_catalog.=) %s", sql_row_text(load, all_indexes(load), true),
								 sql_row_text(load, all_indexes(load), false));
	List *names = NIL;
	ListCell *cell;

	if (!any_unmatched(write, rows, match, compared))
		return false;
	if (!any_unmatched(write, rows, match, NIL))
		foreach (cell, compared)
			if (any_unmatched(write, rows, match, list_make1_int(lfirst_int(cell))))
				names = lappend(names, ((Column *) list_nth(load->map.stored, lfirst_int(cell)))->name);
	if (names)
		load_report(WARNING, load->name, ERRCODE_WARNING,
					load->writer->keeps_log
						? "Compute the same value in columns, or leave the column out there."
						: "List the column in ignore_changes, or compute the same value in columns.",
					"repaired rows still differ, because a trigger or rule of target %s rewrites column %s",
					load->target.name, sql_names(names, NULL));
	else
		load_report(
			WARNING, load->name, ERRCODE_WARNING, "Make filter and columns give what the target keeps.",
			"repaired rows are still missing, because a trigger, rule or view skips or rewrites them in target %s",
			load->target.name);
	return true;
}

/* Mends the faults, as a logged run. The position stays as it is. */
void
verify_mend_faults(Run *run)
{
	Load *load = run->load;
	RunRecord *record = &run->record;
	Faults faults = find_faults(run);
	Outline outline = {0};
	Write *write = write_begin(load, &outline, record, run->state);

	/* Only the faulty rows are written, and an extra row goes even where the load ignores deletes. */
	if (write->writer->empties_target)
		write->writer = default_writer(faults.by_key, false);
	write->deletes_rows = !load->policy.marks_deletes;
	record->kind = "repair";
	record->mark_to = record->mark_from;
	record->rows_read =
		faults.missing->count + faults.different->count + faults.extra->count + faults.doubled->count;

	note_nulls(write, faults.different);
	write_as_one_statement(write, delete_surplus, &faults);
	if (faults.by_key)
		write_rows(write, faults.extra, true);
	write_rows(write, faults.different, false);
	write_rows(write, faults.missing, false);
	write_finish(write, NULL);
	if (!warn_if_not_kept(write, faults.different, faults.by_key))
		warn_if_not_kept(write, faults.missing, faults.by_key);
	faults_end(&faults);

	record->status = "idle";
	record->duration = elapsed_since(record->started_at);
	if (record->rows_read > 0 || record->rows_updated > 0)
		run_log_and_announce(run);
	if (!record_same(&state_type, run->state, run->state_before))
		record_save(&state_type, run->state);
}
