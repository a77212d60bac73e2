/* Write mode append: a log. A reload starts it afresh, unless its options say that it keeps what the source
 * has lost. */
#include "delta_load.h"

#include "writers/append.h"
#include "writers/direct.h"
#include "writers/logged.h"
#include "writers/replace.h"

static bool
starts_afresh(const Write *write)
{
	return write->outline->reloading && !write->outline->resumed &&
		   !write->load->policy.reload_needs_one_batch;
}

static bool
append_take(Write *write, Row row)
{
	if (write->deletes_rows || write->load->policy.marks_deletes ||
		(write->outline->reloading && !write->outline->resumed))
		return false;
	return direct_insert(write, row);
}

/* `rows` is all that follows FROM, and has at least the key's columns of DELTA. */
static void
insert_deletes(const Change *change, const char *rows)
{
	Write *write = change->write;

	count_rows_before(write);

	int64 count = insert_columns(change, write->load->map.key, rows, list_make1(DELETED_AT),
								 list_make1(sql_stamp(change)));

	if (count == 0)
		return;
	write->record->rows_deleted += count;
	write->state->last_stamp = Max(write->state->last_stamp, write->stamp);
	logged_note_deletes(change, rows);
}

/* Logs a delete for each of the delta's rows that meets `condition` and whose key is live in the log. */
static void
mark_if_live(Write *write, const char *condition)
{
	Change change = change_of(write, NULL);

	change.keys = logged_live_keys(&change, condition, NULL);
	if (change.keys->count > 0 || write->explanation)
		insert_deletes(&change, psprintf(DELTA " WHERE %s AND EXISTS (SELECT FROM " KEYS " WHERE %s)",
										 condition, sql_key_match(write, NULL, KEYS)));
	spool_end(change.keys);
}

/*
 * A row that fails the filter, or whose key is all that is known, may never have been in the log. Then its
 * delete is written only if the key is live there.
 */
static void
mark_gone_rows(Write *write)
{
	const Load *load = write->load;
	Change change = change_of(write, NULL);
	char *gone = delta_extra(load, EXTRA_GONE);
	char *outside = delta_extra(load, EXTRA_OUTSIDE);
	bool certain = (load->map.filter == NULL && !write->outline->resumed && write->outline->nets_exactly) ||
				   load->def->skip_initial_load;

	if (!certain)
	{
		mark_if_live(write, gone);
		return;
	}

	/* A dry run always plans the look at the log, which checks that the owner may read it. */
	if (load->map.filter || write->explanation)
		mark_if_live(write, sql_and(gone, outside));
	insert_deletes(&change, psprintf(DELTA " WHERE %s AND %s IS NOT TRUE", gone, outside));
}

/* Logs a delete for each live key that is not among `keys`. */
static void
mark_absent_keys(Write *write, Spool *keys)
{
	Change change = change_of(write, keys);

	change.delta = logged_live_keys(&change, NULL, sql_absent(write, write->load->target.alias));
	if (change.delta->count > 0 || write->explanation)
		insert_deletes(&change, DELTA);
	spool_end(change.delta);
}

/* Inserts the delta's live rows, less those that the log has and that no later delete has ended. */
static int64
top_up(Write *write, const char *live)
{
	const Load *load = write->load;
	Change change = change_of(write, NULL);
	char *valid = sql_current(load);

	if (load->policy.marks_deletes)
	{
		change.keys = logged_live_keys(&change, NULL, NULL);
		valid = sql_and(valid, psprintf("EXISTS (SELECT FROM " KEYS " WHERE %s)",
										sql_key_match(write, load->target.alias, KEYS)));
	}

	int64 count =
		insert_rows(&change, sql_surplus(load, DELTA, sql_target_as_delta(load, all_indexes(load), valid)),
					live, NIL, NIL);

	spool_end(change.keys);
	return count;
}

static void
append_finish(Write *write, Spool *keys)
{
	const Load *load = write->load;
	Change change = change_of(write, NULL);
	char *live = psprintf("NOT %s", delta_extra(load, EXTRA_GONE));
	bool tops_up = write->outline->reloading && !write->outline->resumed && !starts_afresh(write);

	if (starts_afresh(write))
		empty_target(write);
	else if (load->policy.marks_deletes)
	{
		logged_adopt(write);
		if (has_gone_rows(write))
			mark_gone_rows(write);
		if (keys)
			mark_absent_keys(write, keys);
	}
	else
		remove_rows(write, keys);
	if (!has_live_rows(write))
		return;
	write->record->rows_inserted +=
		tops_up ? top_up(write, live) : insert_rows(&change, DELTA, live, NIL, NIL);
	if (load->policy.marks_deletes)
		logged_note_rows(write);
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
