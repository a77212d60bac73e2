/*
 * verify and repair. Under one snapshot, a dry run says which rows are pending, and the other rows of the
 * source are compared with the target. Both hold the load's lock, so no run comes between; writers of the
 * source go on.
 */
#include "delta_load.h"

#include "access/xlog.h"
#include "tcop/utility.h"
#include "utils/guc.h"

#include "api/calls.h"
#include "api/define.h"
#include "catalog/definition.h"
#include "catalog/record.h"
#include "catalog/run_log.h"
#include "catalog/state.h"
#include "load/load.h"
#include "load/policy.h"
#include "load/row.h"
#include "load/writer.h"
#include "run/delta.h"
#include "run/digests.h"
#include "run/registry.h"
#include "run/run.h"
#include "util/column.h"
#include "util/execute.h"
#include "util/settings.h"
#include "util/spool.h"
#include "util/sql.h"
#include "util/strings.h"
#include "writers/probe.h"
#include "writers/statements.h"
#include "writers/write.h"

PG_FUNCTION_INFO_V1(delta_load_verify);
PG_FUNCTION_INFO_V1(delta_load_repair);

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
extras_are_faults(const Run *run)
{
	const Load *load = run->load;

	if (!load->policy.general || same_text(load->def->deletes, "ignore"))
		return load->policy.sees_deletes && load->map.filter == NULL &&
			   (load->policy.deletes_rows || load->policy.marks_deletes) && !run->compare_keys;
	if (load->writer->keeps_log && load->policy.sees_deletes && !load->policy.deletes_rows)
		return false;
	return load->policy.whole_source || !run->compare_keys;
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
	Load *load = change->run->load;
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
	Run *run = change->run;
	Load *load = run->load;
	char *settled = sql_absent(run, NULL);
	char *present = psprintf("SELECT FROM %s WHERE %s", target_item(load),
							 sql_and(sql_key_match(run, load->target.alias, DELTA), sql_current(load)));
	char *rows = DELTA;

	/* Of the versions that the source holds of a key, the last should be open. */
	if (load->policy.replay_matters)
		rows = psprintf("(SELECT * FROM " DELTA " WHERE NOT EXISTS (SELECT FROM " DELTA
						" AS later WHERE %s AND later.\"%s\" OPERATOR(pg_catalog.>) %s)) AS " DELTA,
						sql_key_match(run, NULL, "later"), private_name(extra_at(load, EXTRA_SEQUENCE)),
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
													 sql_absent(run, load->target.alias),
													 sql_key_match(run, load->target.alias, DELTA))))),
			spool_row, faults->extra);
}

static void
compare_whole_rows(Change *change, const char *among, bool extras, Faults *faults)
{
	Load *load = change->run->load;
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
note_nulls(Run *run, Spool *rows)
{
	Row row;

	while (spool_next(rows, &row))
		write_note_nulls(run, row);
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
	run->inspect = spool_row;
	run->inspect_arg = pending;
	if (!load->policy.whole_source && !run->state->position_lost)
		run_read_delta(run);

	bool extras = extras_are_faults(run);
	Suspects suspects = suspect_rows(run, faults.identity);
	Spool *rows = delta_of_whole_source(run, suspects.in_source);

	write_begin(run, columns);
	note_nulls(run, rows);
	note_nulls(run, pending);

	Change change = {run, make_params(false), rows, pending};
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

static void
list_faults(Run *run)
{
	void *result = run->inspect_arg;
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
			.on_row = return_row,
			.arg = result});
	faults_end(&faults);
}

Datum
delta_load_verify(PG_FUNCTION_ARGS)
{
	Definition *def = definition_by_name(required_text_arg(fcinfo, 0, "name"));
	Run run = {.purpose = PURPOSE_VERIFY, .inspect_arg = fcinfo->resultinfo};

	InitMaterializedSRF(fcinfo, 0);
	run_within(&run, RecoveryInProgress() ? def : definition_locked(def, true), list_faults);
	MemoryContextDelete(run.context);
	return (Datum) 0;
}

static int64
delete_matching(Run *run, Spool *rows, const char *from, const char *condition)
{
	if (rows->count == 0)
		return 0;
	count_rows_before(run);

	Change change = change_of(run, NULL);

	change.delta = rows;
	return change_run(&change, psprintf("DELETE FROM %s USING %s WHERE %s", target_item(run->load), from,
										sql_owned(run->load, condition)));
}

/* As many copies of each row as are extra. */
static int64
delete_copies(Run *run, Spool *extra)
{
	Load *load = run->load;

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
		run, extra, copies,
		psprintf(
			"%s.tableoid OPERATOR(pg_catalog.=) \"delta_load table\" AND %s.ctid OPERATOR(pg_catalog.=) \"delta_load row\"",
			load->target.alias, load->target.alias));
}

/* In a log, a row that differs is a wrong copy if it has the same delta value; otherwise it is an older
 * version. */
static int64
delete_wrong_copies(Run *run, Spool *different)
{
	Load *load = run->load;

	return load->map.value == NIL ? 0
								  : delete_matching(run, different, DELTA,
													sql_and(sql_key_match(run, load->target.alias, DELTA),
															sql_unchanged(load, value_indexes(load))));
}

static void
write_rows(Run *run, Spool *rows, bool gone)
{
	MemoryContext row_context =
		AllocSetContextCreate(run->context, "delta_load mended row", ALLOCSET_DEFAULT_SIZES);
	Row row;

	for (spool_rewind(rows); spool_next(rows, &row); MemoryContextReset(row_context))
	{
		MemoryContext caller = MemoryContextSwitchTo(row_context);

		row_set(row, extra_at(run->load, EXTRA_GONE), BoolGetDatum(gone));
		write_row(run, row);
		MemoryContextSwitchTo(caller);
	}
}

/* Deletes the rows that writing the right ones would not remove. */
static void
delete_surplus(Run *run, void *arg)
{
	Faults *faults = arg;

	run->record.rows_deleted += delete_copies(run, faults->by_key ? faults->doubled : faults->extra);
	if (run->load->writer->keeps_log)
		run->record.rows_deleted += delete_wrong_copies(run, faults->different);
}

/* Is one of `rows` without a row in the target that matches it and agrees with it in those columns? */
static bool
any_unmatched(Run *run, Spool *rows, const char *match, const List *indexes)
{
	Load *load = run->load;
	char *sql = psprintf("SELECT FROM " DELTA " WHERE NOT EXISTS (SELECT FROM %s WHERE %s AND %s) LIMIT 1",
						 target_item(load), sql_and(match, sql_current(load)), sql_unchanged(load, indexes));

	return rows->count > 0 && sql_rows((Statement){.sql = sql, .inputs = {DELTA_INPUT(rows)}}) != NIL;
}

/* Warns and returns true if the target did not keep `rows` as they were written, so that no repair can help.
 */
static bool
warn_if_not_kept(Run *run, Spool *rows, bool by_key)
{
	Load *load = run->load;
	List *compared = by_key ? repeatable_indexes(load, load->map.compared) : NIL;
	char *match = by_key
					  ? sql_key_match(run, load->target.alias, DELTA)
					  : psprintf("%s OPERATOR(pg_catalog.=) %s", sql_row_text(load, all_indexes(load), true),
								 sql_row_text(load, all_indexes(load), false));
	List *names = NIL;
	ListCell *cell;

	if (!any_unmatched(run, rows, match, compared))
		return false;
	if (!any_unmatched(run, rows, match, NIL))
		foreach (cell, compared)
			if (any_unmatched(run, rows, match, list_make1_int(lfirst_int(cell))))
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

/* The dry run works on a copy of the state, so the position stays as it is. */
static void
mend_faults(Run *run)
{
	Run looking = {.purpose = PURPOSE_VERIFY,
				   .context = run->context,
				   .load = run->load,
				   .state = record_copy(&state_type, run->state),
				   .state_before = run->state_before};
	Faults faults = find_faults(&looking);
	Load mending = *run->load;
	Load *load = run->load;

	if (mending.writer->empties_target)
		mending.writer = default_writer(faults.by_key, false);
	mending.policy.can_compare_keys = true;
	mending.policy.deletes_rows = !mending.policy.marks_deletes;
	run->load = &mending;
	run->record.kind = "repair";
	run->record.mark_to = run->record.mark_from;
	run->record.rows_read =
		faults.missing->count + faults.different->count + faults.extra->count + faults.doubled->count;
	write_begin(run, faults.missing->columns);
	note_nulls(run, faults.different);
	write_as_one_statement(run, delete_surplus, &faults);
	if (faults.by_key)
		write_rows(run, faults.extra, true);
	write_rows(run, faults.different, false);
	write_rows(run, faults.missing, false);
	write_finish(run, NULL);
	if (!warn_if_not_kept(run, faults.different, faults.by_key))
		warn_if_not_kept(run, faults.missing, faults.by_key);
	faults_end(&faults);
	run->load = load;
	run_drop_snapshots(&looking);
	run->record.status = "idle";
	run->record.duration = elapsed_since(run->record.started_at);
	if (run->record.rows_read > 0 || run->record.rows_updated > 0)
		run_log_and_announce(run);
	if (!record_same(&state_type, run->state, run->state_before))
		record_save(&state_type, run->state);
}

Datum
delta_load_repair(PG_FUNCTION_ARGS)
{
	PreventCommandIfReadOnly("repair()");

	Definition *def = lock_for_change(definition_by_name(required_text_arg(fcinfo, 0, "name")));
	Run run = {0};

	run_within(&run, def, mend_faults);
	return run_result(fcinfo, &run, def->name);
}
