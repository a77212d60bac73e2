/*
 * verify and repair. Under one snapshot, the reader says which rows are pending, and the other rows of the
 * source are compared with the target. Both hold the load's lock, so no run comes between; writers of the
 * source go on.
 */
#include "delta_load.h"

#include "access/xlog.h"
#include "tcop/utility.h"
#include "utils/guc.h"

#include "run/buckets.h"
#include "run/cascades.h"
#include "run/excerpt.h"
#include "run/registry.h"
#include "run/rejects.h"
#include "run/sinks.h"
#include "run/store.h"
#include "run/surplus.h"
#include "run/verify.h"
#include "writers/dated.h"
#include "writers/probe.h"
#include "writers/statements.h"

/* The faults, as rows of a delta; of an extra row only the identity is set. */
typedef struct Faults
{
	List *identity;   /* the key's indexes, or all if rows are compared whole */
	bool by_key;      /* rows are matched by their key */
	Spool *missing;   /* source rows that the target lacks */
	Spool *different; /* source rows whose key has other values in the target */
	Spool *extra;     /* target rows that the source lacks */
	Spool *doubled;   /* whole rows of the target, beyond the first of their key */
	Within within;    /* the range in which they were sought; all NULL if there is none */
} Faults;

/*
 * Are rows that the source has lost a fault? Not where the load keeps them, or will delete them in its next
 * run.
 */
static bool
extras_are_faults(const Load *load, bool next_run_compares_keys)
{
	/* The target is meant to outlive the source's rows, unless every delete is seen and passed on. */
	if (!load->policy.general || same_text(load->def->deletes, "ignore"))
		return load->policy.sees_deletes && load->map.filter == NULL &&
			   (load->policy.deletes_rows || load->policy.marks_deletes) && !next_run_compares_keys;

	/* A log keeps the rows of a deleted key. */
	if (load->writer->keeps_log && load->policy.sees_deletes && !load->policy.deletes_rows &&
		!load->policy.matches_whole_rows)
		return false;

	/* A full load always compares keys, so leaving its extra rows out would hide them all. */
	return load->policy.whole_source || !next_run_compares_keys;
}

/* Returns the indexes of the columns that carry the delta value. */
static List *
value_indexes(const Load *load)
{
	List *indexes = NIL;

	each (Column, mapped, load->map.mapped)
		if (mapped->plain && has_text(columns_read_by(load->map.value), mapped->plain))
			indexes = lappend_int(indexes, index_of(mapped));
	return indexes;
}

/*
 * Returns the columns in which no two rows of the target should agree. NIL if some may, or if an index sees
 * to it.
 */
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

	/* A log repeats a row rightly if the row has no delta value, or if it can be deleted and come back. */
	if (value_indexes(load) == NIL || load->policy.marks_deletes || load->policy.sees_deletes)
		return NIL;
	return all_indexes(load);
}

/* Finds the rows of the target that repeat another in the columns that should tell them apart. */
static void
find_doubled(Change *change, const char *among, Faults *faults)
{
	const Load *load = change->write->load;
	List *indexes = distinguishing_indexes(load);
	List *names = column_names(faults->doubled->columns);

	if (indexes == NIL)
		return;

	const char *nth = free_column(load, "nth");
	char *group = indexes == load->map.key ? sql_key_list(load, NULL) : sql_row_text(load, indexes, false);
	StringInfo sql = makeStringInfo();

	appendStringInfo(sql, "SELECT %s", sql_names(names, NULL));
	appendStringInfo(sql, "\n  FROM (SELECT *, pg_catalog.row_number() OVER (PARTITION BY %s) AS %s", group,
					 nth);
	append_clause(sql, "FROM",
				  sql_target_as_delta(load, all_indexes(load), sql_and(among, sql_current(load))));
	appendStringInfo(sql, ") AS numbered\n  WHERE %s OPERATOR(pg_catalog.>) 1", nth);
	change_select(change, sql->data, spool_row, faults->doubled);
}

/* Puts the result of SELECT * FROM <from> [WHERE <condition>] into `faults`. */
static void
collect(const Change *change, const char *from, const char *condition, Spool *faults)
{
	StringInfo sql = makeStringInfo();

	appendStringInfo(sql, "SELECT * FROM %s", from);
	append_clause(sql, "WHERE", condition);
	change_select(change, sql->data, spool_row, faults);
}

/* Returns the condition for those rows of the target with which a row of the delta should agree. */
static char *
sql_counterpart(const Load *load)
{
	return load->map.date ? sql_covers_date(load) : sql_current(load);
}

/*
 * Finds the faults among the target's rows that meet `among`, key by key. The change's delta holds the
 * source's rows, and its keys the pending ones, which are left out.
 */
static void
compare_by_key(Change *change, const char *among, bool extras, Faults *faults)
{
	Write *write = change->write;
	const Load *load = write->load;
	const char *delta = delta_alias(load);
	char *target = target_item(load);
	char *present = sql_and(sql_same_key(write), sql_counterpart(load));
	char *settled = sql_absent(write, NULL);

	/*
	 * Of the versions that the source holds of a key, the last should be open. If they are dated, the last of
	 * each date counts.
	 */
	if (load->policy.replay_matters)
	{
		char *is_later = psprintf(
			"%s AND later.%s OPERATOR(pg_catalog.>) %s", sql_key_match(write, NULL, "later"),
			delta_column_name(load, extra_at(load, EXTRA_SEQUENCE)), delta_extra(load, EXTRA_SEQUENCE));

		if (load->map.date)
			is_later = sql_and(is_later, sql_equal(sql_row_date(load, "later"), sql_row_date(load, delta),
												   TIMESTAMPTZOID, false));
		settled = sql_and(settled, sql_none(psprintf("%s AS later", delta), is_later));
	}
	collect(change, delta, sql_and(sql_and(settled, faults->within.in_delta), sql_none(target, present)),
			faults->missing);

	/* A log needs one row of the key that is right; elsewhere none may be wrong. */
	char *same = sql_unchanged(load, repeatable_indexes(load, load->map.compared));
	char *differs = load->writer->keeps_log
						? sql_and(sql_exists(target, present), sql_none(target, sql_and(present, same)))
						: sql_exists(target, sql_and(present, psprintf("NOT %s", same)));

	/* A key whose versions are right may have been closed all the same. */
	if (load->map.date)
	{
		char *is_closed = sql_none(target, sql_and(sql_same_key(write), sql_current(load)));

		collect(change, delta,
				sql_and(sql_and(settled, faults->within.in_delta),
						sql_and(is_closed, sql_exists(target, sql_and(present, same)))),
				faults->missing);
	}

	/* A row that has moved into the range or out of it is there on one side only. */
	if (faults->within.in_delta)
	{
		char *outside =
			psprintf("NOT %s AND %s", faults->within.in_delta, sql_exists(target, sql_and(present, among)));

		collect(change, delta, sql_and(sql_and(settled, outside), differs), faults->different);
	}
	collect(change, delta, sql_and(sql_and(settled, faults->within.in_delta), differs), faults->different);
	find_doubled(change, among, faults);
	if (!extras)
		return;

	char *unknown = sql_and(sql_absent(write, load->target.alias), sql_none(delta, sql_same_key(write)));
	char *rows =
		sql_target_as_delta(load, load->map.key, sql_and(sql_and(among, sql_current(load)), unknown));

	change_select(change, psprintf("SELECT DISTINCT ON (%s) * FROM %s", sql_key_list(load, NULL), rows),
				  spool_row, faults->extra);
}

/* Like compare_by_key(), for rows without a key: each must be in the target as often as in the source. */
static void
compare_whole_rows(Change *change, const char *among, bool extras, Faults *faults)
{
	const Load *load = change->write->load;
	const char *delta = delta_alias(load);
	char *settled = sql_surplus(load, delta, psprintf("%s AS %s", keys_alias(load), delta));
	char *target = sql_target_as_delta(load, all_indexes(load), sql_and(among, sql_current(load)));

	collect(change, sql_surplus(load, settled, target), faults->within.in_delta, faults->missing);
	if (extras)
		collect(change, sql_surplus(load, target, delta), NULL, faults->extra);
}

/* Compares the source with the target, leaving out what the next run would deliver. */
static Faults
find_faults(Run *run, TypedCondition range)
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
	if (range.text)
		faults.within = within_resolve(load, range);
	if (!run->state->started || run->state->unfinished)
	{
		load_report(NOTICE, load->name, ERRCODE_SUCCESSFUL_COMPLETION, "Run it first.",
					"nothing is compared before its first load or reload is complete");
		return faults;
	}

	/*
	 * A full load cannot tell a change from a fault. A load that needs a reload may have no position from
	 * which to tell what is pending.
	 */
	if (!load->policy.whole_source && !run->state->position_lost)
		run_deliver(run, spool_sink(pending, false));

	/* The next run will mend whatever differs. */
	if (run->reading && run->reading->outline.compare_rows)
		return faults;

	const Sieve *sieve = run->scope->sieve;
	int64 pending_bad_rows = sieve ? sieve->set_aside->count : 0;
	bool extras = extras_are_faults(load, run->reading && run->reading->outline.compare_keys);
	Suspects suspects = range.text ? (Suspects){0} : suspect_rows(load, run->scope, faults.identity);
	Spool *rows = range.text ? read_excerpt(load, run->scope, &faults.within, faults.by_key)
							 : read_whole_source(load, run->scope, suspects.in_source);
	char *among = sql_and(suspects.in_target, faults.within.in_target);
	Write *write = write_begin_comparing(load, run->scope->snapshot);

	if (sieve)
		rejects_add_to_pending(sieve, pending);
	write_note_all_nulls(write, rows);
	write_note_all_nulls(write, pending);

	Change change = {.write = write, .params = make_params(false), .delta = rows, .keys = pending};
	int guc_level = within_enter_zone(&faults.within);

	if (suspects.in_target)
		set_for_now("TimeZone", "UTC");
	if (faults.by_key)
		compare_by_key(&change, among, extras, &faults);
	else
		compare_whole_rows(&change, among, extras, &faults);
	AtEOXact_GUC(false, guc_level);
	if (sieve && faults.extra->count > 0)
		rejects_check_extras(sieve, pending_bad_rows, faults.by_key);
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
verify_list_faults(Run *run, TypedCondition range, RowCallback on_row, void *arg)
{
	Faults faults = find_faults(run, range);
	Spool *spools[] = {faults.missing, faults.different, faults.extra, faults.doubled};
	const char *problems[] = {"missing", "different", "extra", "extra"};
	const char *delta = delta_alias(run->load);
	char *keys = psprintf("SELECT %s FROM %s", sql_delta_as_target(run->load, faults.identity), delta);

	for (size_t i = 0; i < lengthof(spools); i++)
		sql_run((Statement){
			.sql =
				psprintf("SELECT pg_catalog.to_jsonb(fault.*), '%s'::pg_catalog.text\n  FROM (%s) AS fault",
						 problems[i], keys),
			.inputs = {{delta, spools[i]}},
			.on_row = on_row,
			.arg = arg});
	faults_end(&faults);
}

/* Deletes the rows that writing the right ones would not remove. */
static void
delete_surplus(Write *write, void *arg)
{
	const Load *load = write->load;
	Faults *faults = arg;
	Change wrong = {.write = write, .params = make_params(false), .delta = faults->different};

	delete_copies(write, faults->by_key ? faults->doubled : faults->extra, faults->within.near_target);

	/*
	 * In a log, a row that differs is a wrong copy if it has the same delta value, and else an older
	 * version.
	 */
	if (write->writer->keeps_log && load->map.value && faults->different->count > 0)
		delete_where(&wrong, delta_alias(load),
					 sql_owned(load, sql_and(sql_same_key(write), sql_unchanged(load, value_indexes(load)))));
}

/* Is one of `rows` without a row in the target that matches it and agrees with it in those columns? */
static bool
any_unmatched(Write *write, Spool *rows, const char *match, const List *indexes)
{
	const Load *load = write->load;
	Change change = {.write = write, .params = make_params(false), .delta = rows};
	char *agrees = sql_and(sql_and(match, sql_counterpart(load)), sql_unchanged(load, indexes));

	return rows->count > 0 &&
		   change_finds_row(&change, delta_alias(load), sql_none(target_item(load), agrees));
}

/*
 * Warns and returns true if the target did not keep `rows` as they were written, so that no repair can help.
 */
static bool
warn_if_not_kept(Write *write, Spool *rows, const Faults *faults)
{
	const Load *load = write->load;
	bool by_key = faults->by_key;
	List *compared = by_key ? repeatable_indexes(load, load->map.compared) : NIL;
	char *match = by_key
					  ? sql_same_key(write)
					  : psprintf("%s OPERATOR(pg_catalog.=) %s", sql_row_text(load, all_indexes(load), true),
								 sql_row_text(load, all_indexes(load), false));
	List *names = NIL;
	ListCell *cell;

	if (!by_key)
		match = sql_and(match, faults->within.near_target);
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
verify_mend_faults(Run *run, TypedCondition range)
{
	Load *load = run->load;
	RunRecord *record = &run->record;
	Faults faults = find_faults(run, range);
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

	write_note_all_nulls(write, faults.different);
	write_as_one_statement(write, delete_surplus, &faults);
	if (faults.by_key)
		write_rows(write, faults.extra, true);
	write_rows(write, faults.different, false);
	write_rows(write, faults.missing, false);
	write_finish(write, NULL);
	report_cascades(write);
	if (!warn_if_not_kept(write, faults.different, &faults))
		warn_if_not_kept(write, faults.missing, &faults);
	faults_end(&faults);

	record->status = "idle";
	record->duration = elapsed_since(record->started_at);
	if (record->rows_read > 0 || record->rows_updated > 0)
		run_log_and_announce(run);
	if (!record_same(&state_type, run->state, run->state_before))
		record_save(&state_type, run->state);
}
