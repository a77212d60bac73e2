/*
 * Write mode append: a log. A reload starts it afresh, unless its options say that it keeps what the source
 * has lost.
 */
#include "delta_load.h"

#include "writers/append.h"
#include "writers/direct.h"
#include "writers/logged.h"
#include "writers/replace.h"
#include "writers/stream.h"

/* Is the delta the first batch of a reload? */
static bool
starts_reload(const Write *write)
{
	return write->outline->reloading && !write->outline->resumed;
}

/* Inserts a row at once, unless deletes or the start of a reload have to come before it. */
static bool
append_take(Write *write, Row row)
{
	if (write->deletes_rows || write->load->policy.marks_deletes || starts_reload(write))
		return false;
	return stream_insert(write, row);
}

/* Logs a delete for each of the delta's rows that meets `condition`, which may be NULL. */
static void
insert_deletes(const Change *change, const char *condition)
{
	Write *write = change->write;
	char *rows = psprintf("%s%s", delta_alias(write->load), sql_where(condition));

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
	const char *keys = keys_alias(write->load);

	change.keys = logged_live_keys(&change, condition, NULL);
	if (has_work(write, change.keys))
		insert_deletes(&change, sql_and(condition, sql_exists(keys, sql_key_match(write, NULL, keys))));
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
	char *outside = load->map.filter ? delta_extra(load, EXTRA_OUTSIDE) : "false";
	bool certain = (load->map.filter == NULL && !write->outline->resumed && write->outline->nets_exactly) ||
				   load->def->skip_initial_load;

	if (!certain)
	{
		mark_if_live(write, gone);
		return;
	}

	/* An explanation always plans the look at the log, which checks that the owner may read it. */
	if (load->map.filter || write->explanation)
		mark_if_live(write, sql_and(gone, outside));
	insert_deletes(&change, psprintf("%s AND %s IS NOT TRUE", gone, outside));
}

/* Logs a delete for each live key that is not among `keys`. */
static void
mark_absent_keys(Write *write, Spool *keys)
{
	Change change = change_of(write, keys);

	change.delta = logged_live_keys(&change, NULL, sql_absent(write, write->load->target.alias));
	if (has_work(write, change.delta))
		insert_deletes(&change, NULL);
	spool_end(change.delta);
}

/* Is the delta a reload that keeps the log, and adds only what that lacks? */
bool
append_tops_up(const Write *write)
{
	return write->writer->keeps_log && starts_reload(write) && write->load->policy.reload_needs_one_batch;
}

/*
 * Returns a FROM item with the change's rows, less those that the log has and that no later delete has ended.
 * The caller ends change->keys.
 */
static char *
lacking_rows(Change *change)
{
	const Load *load = change->write->load;
	char *valid = sql_current(load);

	if (load->policy.marks_deletes)
	{
		change->keys = logged_live_keys(change, NULL, NULL);
		valid = sql_and(valid, sql_exists(keys_alias(load), sql_key_match(change->write, load->target.alias,
																		  keys_alias(load))));
	}
	return sql_surplus(load, delta_alias(load), sql_target_as_delta(load, all_indexes(load), valid));
}

/* Inserts the delta's live rows that the log lacks. */
static int64
top_up(Write *write)
{
	Change change = change_of(write, NULL);
	char *rows = lacking_rows(&change);
	int64 count = insert_rows(&change, rows, sql_live(write->load), NIL, NIL);

	spool_end(change.keys);
	return count;
}

/* Adds those of the live `rows` that the log lacks to `lacking`, in the order of writing. */
void
append_find_lacking(Write *write, Spool *rows, Spool *lacking)
{
	Change change = {.write = write, .params = make_params(false), .delta = rows};
	char *from = lacking_rows(&change);

	change_select(&change,
				  psprintf("SELECT * FROM %s\n  ORDER BY %s", from, delta_extra(write->load, EXTRA_SEQUENCE)),
				  spool_row, lacking);
	spool_end(change.keys);
}

/* Deals with the deletes, or with the old rows in a reload, and then adds the live rows. */
static void
append_finish(Write *write, Spool *keys)
{
	const Load *load = write->load;
	bool tops_up = append_tops_up(write);

	if (starts_reload(write) && !tops_up)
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
	if (tops_up)
		write->record->rows_inserted += top_up(write);
	else if (!direct_insert(write, write->rows))
		write->record->rows_inserted += insert_live_rows(write);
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
