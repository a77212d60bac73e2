/* Write mode append: a log. A reload starts it afresh, unless its options say that it keeps what the source
 * has lost. */
#include "delta_load.h"

#include "load/load.h"
#include "load/row.h"
#include "load/writer.h"
#include "run/run.h"
#include "util/column.h"
#include "util/spool.h"
#include "util/sql.h"
#include "writers/append.h"
#include "writers/direct.h"
#include "writers/logged.h"
#include "writers/replace.h"
#include "writers/statements.h"
#include "writers/write.h"

static bool
starts_afresh(const Run *run)
{
	return run->reloading && !run->resumed && !run->load->policy.reload_needs_one_batch;
}

static bool
append_take(Run *run, Row row)
{
	if (run->load->policy.deletes_rows || run->load->policy.marks_deletes ||
		(run->reloading && !run->resumed))
		return false;
	return direct_insert(run, row);
}

/* `rows` is all that follows FROM, and has at least the key's columns of DELTA. */
static void
insert_deletes(const Change *change, const char *rows)
{
	Run *run = change->run;

	count_rows_before(run);

	int64 count = insert_columns(change, run->load->map.key, rows, list_make1(DELETED_AT),
								 list_make1(sql_stamp(change)));

	if (count == 0)
		return;
	run->record.rows_deleted += count;
	run->state->last_stamp = Max(run->state->last_stamp, run->write->stamp);
	logged_note_deletes(change, rows);
}

/* Logs a delete for each of the delta's rows that meets `condition` and whose key is live in the log. */
static void
mark_if_live(Run *run, const char *condition)
{
	Change change = change_of(run, NULL);

	change.keys = logged_live_keys(&change, condition, NULL);
	if (change.keys->count > 0 || is_dry(run))
		insert_deletes(&change, psprintf(DELTA " WHERE %s AND EXISTS (SELECT FROM " KEYS " WHERE %s)",
										 condition, sql_key_match(run, NULL, KEYS)));
	spool_end(change.keys);
}

/*
 * A row that fails the filter, or whose key is all that is known, may never have been in the log. Then its
 * delete is written only if the key is live there.
 */
static void
mark_gone_rows(Run *run)
{
	Load *load = run->load;
	Change change = change_of(run, NULL);
	char *gone = delta_extra(load, EXTRA_GONE);
	char *outside = delta_extra(load, EXTRA_OUTSIDE);
	bool certain =
		(load->map.filter == NULL && !run->resumed && run->nets_exactly) || load->def->skip_initial_load;

	if (!certain)
	{
		mark_if_live(run, gone);
		return;
	}

	/* A dry run always plans the look at the log, which checks that the owner may read it. */
	if (load->map.filter || is_dry(run))
		mark_if_live(run, sql_and(gone, outside));
	insert_deletes(&change, psprintf(DELTA " WHERE %s AND %s IS NOT TRUE", gone, outside));
}

/* Logs a delete for each live key that is not among `keys`. */
static void
mark_absent_keys(Run *run, Spool *keys)
{
	Change change = change_of(run, keys);

	change.delta = logged_live_keys(&change, NULL, sql_absent(run, run->load->target.alias));
	if (change.delta->count > 0 || is_dry(run))
		insert_deletes(&change, DELTA);
	spool_end(change.delta);
}

/* Inserts the delta's live rows, less those that the log has and that no later delete has ended. */
static int64
top_up(Run *run, const char *live)
{
	Load *load = run->load;
	Change change = change_of(run, NULL);
	char *valid = sql_current(load);

	if (load->policy.marks_deletes)
	{
		change.keys = logged_live_keys(&change, NULL, NULL);
		valid = sql_and(valid, psprintf("EXISTS (SELECT FROM " KEYS " WHERE %s)",
										sql_key_match(run, load->target.alias, KEYS)));
	}

	int64 count =
		insert_rows(&change, sql_surplus(load, DELTA, sql_target_as_delta(load, all_indexes(load), valid)),
					live, NIL, NIL);

	spool_end(change.keys);
	return count;
}

static void
append_finish(Run *run, Spool *keys)
{
	Load *load = run->load;
	Change change = change_of(run, NULL);
	char *live = psprintf("NOT %s", delta_extra(load, EXTRA_GONE));
	bool tops_up = run->reloading && !run->resumed && !starts_afresh(run);

	if (starts_afresh(run))
		empty_target(run);
	else if (load->policy.marks_deletes)
	{
		logged_adopt(run);
		if (has_gone_rows(run))
			mark_gone_rows(run);
		if (keys)
			mark_absent_keys(run, keys);
	}
	else
		remove_rows(run, keys);
	if (!has_live_rows(run))
		return;
	run->record.rows_inserted += tops_up ? top_up(run, live) : insert_rows(&change, DELTA, live, NIL, NIL);
	if (load->policy.marks_deletes)
		logged_note_rows(run);
}

const Writer append_writer = {
	.name = "append",
	.writes_target = true,
	.keeps_log = true,
	.doubles_repeats = true,
	.one_row_per_key = KEEP_ALL_ROWS,
	.take = append_take,
	.finish = append_finish,
};
