/*
 * The option max_rejects: bad rows wait while the rest load.
 *
 * A run first goes the usual way, in a subtransaction. If a row may be to blame for its failure, or if rows
 * are waiting already, it goes the careful way: it reads through a sieve (scan/sieve.c), holds the whole
 * delta back, writes that in pieces (pieces.c), and then brings the waiting rows up to date (wait_list.c).
 *
 * All runs as the load's owner, who holds the load's lock.
 */
#include "delta_load.h"

#include "run/absent.h"
#include "run/pieces.h"
#include "run/registry.h"
#include "run/reject_rows.h"
#include "run/rejects.h"
#include "writers/fraction.h"
#include "writers/statements.h"
#include "writers/tracking.h"
#include "run/wait_list.h"

static void
try_casts(Row row, bool key_only, void *casts)
{
	delta_cast(casts, row, key_only);
}

/* Returns a sieve for the scans of the load, or NULL if it has no use for one. */
Sieve *
rejects_sieve(const Load *load)
{
	if (load->def->max_rejects == 0 && !has_rejects(load->def->load_id))
		return NULL;

	Sieve *sieve = palloc(sizeof(Sieve));
	Delta *casts = delta_begin_casting(load);

	*sieve = (Sieve){.load = load,
					 .context = CurrentMemoryContext,
					 .set_aside = spool_create(delta_columns(load)),
					 .try_casts = delta_has_casts(casts) ? try_casts : NULL,
					 .casts = casts};
	return sieve;
}

/* Sorts the rows by key, and leaves those of one key in their order. */
static void
group_by_key(const Load *load, Spool *rows)
{
	int width = list_length(rows->columns);
	Spool *sorted = spool_create_sorted(lappend(list_copy(rows->columns), make_column("place", INT8OID)),
										lappend_int(list_copy(load->map.key), width));
	Row numbered = make_row(width + 1);
	Row row;

	for (spool_rewind(rows); spool_next(rows, &row); spool_put(sorted, numbered))
	{
		memcpy(numbered.values, row.values, width * sizeof(Datum));
		memcpy(numbered.nulls, row.nulls, width * sizeof(bool));
		row_set(numbered, width, Int64GetDatum(sorted->count));
	}
	for (spool_clear(rows); spool_next(sorted, &row);)
		spool_put(rows, row);
	spool_end(sorted);
}

/* Puts back the rows that the emptied target had for the refused keys, since those have not been deleted. */
static void
put_back_old_rows(Write *write, const List *refused_rows, Snapshot before)
{
	const Load *load = write->load;
	Write *comparing = write_begin_comparing(load, before);
	Spool *old = spool_create(delta_columns(load));
	Spool *rows = spool_create(delta_columns(load));
	Change change = change_of(comparing, NULL);
	Row row;

	each (Row, refused, refused_rows)
	{
		write_note_nulls(comparing, *refused);
		spool_put(comparing->rows, *refused);
	}

	char *is_refused = sql_exists(delta_alias(load), sql_same_key(comparing));

	if (comparing->rows->count > 0)
		change_select(&change,
					  psprintf("SELECT * FROM %s",
							   sql_target_as_delta(load, all_indexes(load), sql_owned(load, is_refused))),
					  spool_row, old);
	while (spool_next(old, &row))
	{
		row_set(row, extra_at(load, EXTRA_GONE), BoolGetDatum(false));
		spool_put(rows, row);
	}

	/* An old row that the target no longer accepts stays out, and its key waits anyway. */
	if (rows->count > 0)
		(void) write_in_pieces((PieceWork){write, rows, .tries_whole = true, .limit = PG_INT64_MAX});
	spool_end(comparing->rows);
	spool_end(old);
	spool_end(rows);
}

/* Does what write_finish() does, for a write that has held all its rows back. */
void
rejects_finish_write(Reading *reading, Write *write, Spool *keys)
{
	const Load *load = write->load;
	const Sieve *sieve = reading->scope->sieve;
	bool drops_absent = keys && write_deletes_by_key(write);
	Spool *rows = write->held;
	Row row;

	for (spool_rewind(sieve->set_aside); spool_next(sieve->set_aside, &row);)
	{
		Assert(reading->outline.compare_rows);
		spool_put(rows, row);
	}

	/* A delete can be refused too, so each has to be a row of the delta. */
	if (drops_absent)
		write_keys_not_among(write, keys);
	if (load->policy.replay_matters)
		group_by_key(load, rows);
	if (rows->count > 0 || write->writer->empties_target || reading->outline.reloading)
		count_rows_before(write);

	/* No key comes twice in a merge, so its first load need not look for any. */
	if (reading->request->has_failed && write->writer->updates_in_place && !reading->state->started)
		write->lacks_all_keys =
			sql_rows((Statement){.sql = psprintf("SELECT FROM %s LIMIT 1", load->target.name)}) == NIL;

	/* If the usual way has failed and the sieve has found nothing, it was the write that failed. */
	PieceWork work = {write, rows, sieve, .tries_whole = !reading->request->has_failed || sieve->bad_rows,
					  .limit = load->policy.replay_matters ? PG_INT64_MAX : load->def->max_rejects};
	List *refused = write_in_pieces(work);

	if (rows->count > 0 || drops_absent || write->emptied || reading->outline.compare_rows)
	{
		List *keyed_rows = wait_list_update(reading, write, refused, drops_absent ? keys : NULL);

		if (write->emptied && write->writer->empties_target && keyed_rows)
			put_back_old_rows(write, keyed_rows, reading->scope->snapshot);
	}
	check_delete_fraction(write);
	if (OidIsValid(load->def->tracking_table))
		tracking_finish(write, keys);
	spool_end(rows);
	CommandCounterIncrement();
}

static void
keep_waiting(Reject *reject, char *error, RunRecord *record)
{
	record->rows_rejected++;
	if (same_text(reject->error, error))
		return;
	reject->error = error;
	record_save(&reject_type, reject);
}

/* Writes the waiting rows that can be written now, as they were read. It reads nothing from the source. */
void
rejects_retry(const Load *load, RunRecord *record, State *state)
{
	Write *write = write_begin(load, &(Outline){0}, record, state);
	Delta *casts = delta_begin_casting(load);
	Spool *rows = spool_create(delta_columns(load));
	List *tried = NIL;

	each (Reject, reject, rejects_of(load->def->load_id))
	{
		Row row;
		char *error = reject_to_row(load, casts, reject, false, &row);

		record->rows_read++;
		if (error)
		{
			keep_waiting(reject, error, record);
			continue;
		}

		/* As in a run, a row outside the filter is a delete only for a reader that sees deletes. */
		if (row_flag(row, extra_at(load, EXTRA_OUTSIDE)))
		{
			if (!load->map.key || !load->policy.sees_deletes || !load->policy.general ||
				load->policy.keeps_periods)
			{
				record_delete(&reject_type, reject);
				continue;
			}
			row_set(row, extra_at(load, EXTRA_GONE), BoolGetDatum(true));
		}
		row_set(row, extra_at(load, EXTRA_SEQUENCE), Int64GetDatum(record->rows_read));
		spool_put(rows, row);
		tried = lappend(tried, reject);
	}

	/* The rows join those of the last run, and take the place of any that were put back for them. */
	if (write->writer->empties_target && load->map.key)
		write->writer = default_writer(true, false);
	write->emptied = write->writer->empties_target;
	if (tried)
	{
		count_rows_before(write);
		each (Refused, refused, write_in_pieces((PieceWork){write, rows, .limit = PG_INT64_MAX}))
		{
			keep_waiting(list_nth(tried, (int) refused->place), refused->error, record);
			lfirst(list_nth_cell(tried, (int) refused->place)) = NULL;
		}
		check_delete_fraction(write);
	}
	each (Reject, reject, tried)
		if (reject)
			record_delete(&reject_type, reject);
	spool_end(rows);
}

/* Makes the rows that wait, and the bad rows of the source, count as pending for verify and repair. */
void
rejects_add_to_pending(const Sieve *sieve, Spool *pending)
{
	const Load *load = sieve->load;
	bool by_key = load->map.key && (!load->writer->keeps_log || load->map.key_is_unique);
	Delta *casts = delta_begin_casting(load);
	List *rejects = rejects_of(load->def->load_id);
	Row row;

	each (Reject, reject, rejects)
		if (reject_to_row(load, casts, reject, by_key, &row) == NULL &&
			!row_flag(row, extra_at(load, EXTRA_OUTSIDE)))
			spool_put(pending, row);
	for (spool_rewind(sieve->set_aside); spool_next(sieve->set_aside, &row);)
		if (by_key && sieve_bad_row(sieve, row)->has_key)
			spool_put(pending, row);
	if (rejects || sieve->set_aside->count > 0)
		load_report(NOTICE, load->name, ERRCODE_SUCCESSFUL_COMPLETION, "See delta_load.rejects.",
					"rows that wait in rejects, or that cannot be computed, are not compared");
}

/*
 * For a comparison that has found extra rows in the target: raises an error if one of them may belong to a
 * bad row of the source. Only a key could tell, but a row that waits or is pending is known not to be in the
 * target. The first `pending` rows that the sieve has set aside are the pending ones.
 */
void
rejects_check_extras(const Sieve *sieve, int64 pending, bool by_key)
{
	const Load *load = sieve->load;
	List *undelivered = NIL;
	Row row;

	each (Reject, reject, rejects_of(load->def->load_id))
		if (!reject->is_computed)
			undelivered = lappend(undelivered, by_key ? reject->key : reject->data);
	for (spool_rewind(sieve->set_aside); spool_next(sieve->set_aside, &row); pending--)
	{
		const BadRow *bad = sieve_bad_row(sieve, row);

		if (by_key && bad->has_key)
			continue;

		char *text = by_key ? bad_row_key(load, bad) : bad_row_data(bad);

		if (pending > 0)
			undelivered = lappend(undelivered, text);
		else if (has_text(undelivered, text))
			undelivered = list_delete_nth_cell(undelivered, text_position_in(undelivered, text));
		else
			load_error(
				load->name, ERRCODE_DATA_EXCEPTION,
				"Mend the row or the cause, or leave the row out with filter.",
				"a row of the source cannot be computed, so its copy would be taken for an extra one: %s",
				bad->error);
	}
}
