/*
 * The option max_rejects: bad rows wait while the rest load.
 *
 * A run first goes the usual way, in a subtransaction. If a row may be to blame for its failure, or if rows
 * are waiting already, it goes the careful way: it reads through a sieve (scan/sieve.c), holds the whole
 * delta back, writes that in pieces (pieces.c), and then brings the waiting rows up to date here.
 *
 * Any row or delete that the delta has for a key takes the place of what waited for that key. So a waiting
 * row is always the latest that the load has read of its key, and a retry can simply write it.
 *
 * All runs as the load's owner, who holds the load's lock. The waiting rows are held in memory.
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

/* A row that has waited, or that this run has refused. */
typedef struct Waiting
{
	Reject *reject;
	Row row;      /* as a row of the delta; at least its key is set, if it has one */
	bool has_key; /* the load has a key, and this row's can be computed */
	bool is_new;  /* this run has refused it */
	bool is_over; /* it waits no longer */
	bool is_seen; /* the source has its key */
} Waiting;

/* The waiting rows of a load. */
typedef struct WaitList
{
	const Load *load;
	List *columns; /* of the delta */
	List *all;     /* Waiting, in the order of their arrival */
	List *keyed;   /* those that have a key, sorted by it */
} WaitList;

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

/* Returns the stored rows of the load, with their keys as the load computes them now. */
static WaitList
read_list(const Load *load)
{
	WaitList list = {.load = load, .columns = delta_columns(load)};
	Delta *casts = delta_begin_casting(load);

	each (Reject, reject, rejects_of(load->def->load_id))
	{
		Waiting *waiting = palloc0(sizeof(Waiting));

		waiting->reject = reject;
		waiting->has_key = load->map.key && reject_to_row(load, casts, reject, true, &waiting->row) == NULL;
		list.all = lappend(list.all, waiting);
	}
	return list;
}

static int
compare_waiting(const void *a, const void *b, void *arg)
{
	const WaitList *list = arg;

	return compare_keys_of(list->load, list->columns, ((Waiting *) lfirst((const ListCell *) a))->row,
						   ((Waiting *) lfirst((const ListCell *) b))->row);
}

static void
sort_by_key(WaitList *list)
{
	each (Waiting, waiting, list->all)
		if (waiting->has_key)
			list->keyed = lappend(list->keyed, waiting);
	if (list->keyed)
		qsort_arg(list->keyed->elements, list_length(list->keyed), sizeof(ListCell), compare_waiting, list);
}

/* Returns the waiting rows that have the key of a row of the delta. */
static List *
waiting_for_key(const WaitList *list, Row row)
{
	int low = 0;
	List *found = NIL;

	for (int high = list_length(list->keyed); low < high;)
	{
		int middle = low + (high - low) / 2;

		if (compare_keys_of(list->load, list->columns, ((Waiting *) list_nth(list->keyed, middle))->row,
							row) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	for (; low < list_length(list->keyed); low++)
	{
		Waiting *waiting = list_nth(list->keyed, low);

		if (compare_keys_of(list->load, list->columns, waiting->row, row) != 0)
			break;
		found = lappend(found, waiting);
	}
	return found;
}

/* Does the row of the delta at `place` take the place of a waiting row of its key? */
static bool
supersedes(const WaitList *list, Row row, int64 place, const Waiting *waiting)
{
	const Load *load = list->load;
	int version = version_index(load);

	/* Where the source keeps versions with their dates, they can be written in any order, and each waits
	 * alone. */
	if (version >= 0 && (load->policy.keeps_periods || !load->map.key_is_unique) &&
		!row_flag(row, extra_at(load, EXTRA_GONE)) && !waiting->reject->is_delete &&
		(waiting->row.nulls[version]
			 ? waiting->is_new
			 : compare_values(list_nth(list->columns, version), waiting->row, row, version) != 0))
		return false;

	/* The rows that a log gets together are all in the source, so none is a later version of another. */
	return !waiting->is_new || (load->writer->keeps_versions && place > waiting->reject->place);
}

/* Ends the wait of the rows whose key cannot be computed, and was made from the same values as this. */
static void
supersede_uncomputed(const WaitList *list, const BadRow *bad)
{
	char *key = bad_row_key(list->load, bad);

	each (Waiting, waiting, list->all)
		waiting->is_over |= !waiting->is_new && !waiting->has_key && same_text(waiting->reject->key, key);
}

/* Ends the wait of the rows for whose key the delta has something later. */
static void
supersede(const WaitList *list, const Sieve *sieve, Spool *rows)
{
	MemoryContext row_context =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load superseding row", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(row_context);
	Row row;

	spool_rewind(rows);
	for (int64 place = 0; spool_next(rows, &row); place++, MemoryContextReset(row_context))
	{
		const BadRow *bad = sieve_bad_row(sieve, row);

		if (bad && !bad->has_key)
			supersede_uncomputed(list, bad);
		else
			each (Waiting, waiting, waiting_for_key(list, row))
				waiting->is_over |= supersedes(list, row, place, waiting);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(row_context);
}

/* Ends the wait of the rows whose key is not among `keys`, which are all that the source has. */
static void
drop_absent(const WaitList *list, const Sieve *sieve, Spool *keys)
{
	const Load *load = list->load;
	Row row = make_row(list_length(list->columns));
	List *uncomputed = NIL;
	Row key;

	for (spool_rewind(keys); spool_next(keys, &key);)
	{
		for (int i = 0; i < list_length(load->map.key); i++)
		{
			row.values[list_nth_int(load->map.key, i)] = key.values[i];
			row.nulls[list_nth_int(load->map.key, i)] = key.nulls[i];
		}
		each (Waiting, waiting, waiting_for_key(list, row))
			waiting->is_seen = true;
	}
	each (BadRow, bad, sieve->bad_rows)
		if (!bad->has_key)
			uncomputed = lappend(uncomputed, bad_row_key(load, bad));

	/* A delete that is still due has been tried anew. Any other is of a key that the source has again. */
	each (Waiting, waiting, list->all)
		if (!waiting->is_new && !load->policy.keeps_periods)
			waiting->is_over |=
				waiting->reject->is_delete ||
				(waiting->has_key ? !waiting->is_seen : !has_text(uncomputed, waiting->reject->key));
}

static int
compare_texts(const char *a, const char *b)
{
	return strcmp(a ? a : "", b ? b : "");
}

static int
compare_contents(const ListCell *a, const ListCell *b)
{
	const Reject *first = lfirst(a);
	const Reject *second = lfirst(b);
	int order = compare_texts(first->key, second->key);

	if (order == 0)
		order = compare_texts(first->data, second->data);
	if (order == 0)
		order = compare_texts(first->error, second->error);
	return order != 0 ? order
					  : compare_texts(texts_to_literal(first->ranks), texts_to_literal(second->ranks));
}

/*
 * Stores what has changed, and enforces max_rejects. A row that has failed again just as before is left as it
 * is, so that a load which reads all rows every time can still be idle.
 */
static void
store_list(const WaitList *list, RunRecord *record)
{
	List *ended = NIL;
	List *added = NIL;
	int64 count = 0;
	int next = 0;

	each (Waiting, waiting, list->all)
	{
		count += !waiting->is_over;
		if (waiting->is_new && !waiting->is_over)
			added = lappend(added, waiting->reject);
		else if (!waiting->is_new && waiting->is_over)
			ended = lappend(ended, waiting->reject);
	}
	if (added && count > list->load->def->max_rejects)
		report_too_many_rejects(list->load, ((Reject *) llast(added))->error);
	record->rows_rejected = list_length(added);
	list_sort(ended, compare_contents);
	list_sort(added, compare_contents);
	for (int old = 0; old < list_length(ended) || next < list_length(added);)
	{
		int order = old < list_length(ended) ? -1 : 1;

		if (old < list_length(ended) && next < list_length(added))
			order = compare_contents(list_nth_cell(ended, old), list_nth_cell(added, next));
		if (order < 0)
			record_delete(&reject_type, list_nth(ended, old));
		else if (order > 0)
		{
			((Reject *) list_nth(added, next))->run_id = run_id_of(record);
			record_save(&reject_type, list_nth(added, next));
		}
		record->changed_rejects |= order != 0;
		old += order <= 0;
		next += order >= 0;
	}
}

/* Adds the rows that this run has refused to the list. */
static void
add_refused(WaitList *list, const Sieve *sieve, const List *refused_rows)
{
	each (Refused, refused, refused_rows)
	{
		const BadRow *bad = sieve_bad_row(sieve, refused->row);

		/* A key that cannot be computed has never reached the target, so there is nothing to delete. */
		if (bad && row_flag(refused->row, extra_at(list->load, EXTRA_GONE)))
			continue;

		Waiting *waiting = palloc(sizeof(Waiting));

		*waiting = (Waiting){.reject = reject_of_row(list->load, refused->row, bad, refused->error),
							 .row = refused->row,
							 .has_key = bad ? bad->has_key : list->load->map.key != NIL,
							 .is_new = true};
		waiting->reject->place = refused->place;
		list->all = lappend(list->all, waiting);
	}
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
put_back_old_rows(const WaitList *list, Write *write, Snapshot before)
{
	const Load *load = list->load;
	Write *comparing = write_begin_comparing(load, before);
	Spool *old = spool_create(list->columns);
	Spool *rows = spool_create(list->columns);
	Change change = change_of(comparing, NULL);
	Row row;

	each (Waiting, waiting, list->keyed)
		if (waiting->is_new)
		{
			write_note_nulls(comparing, waiting->row);
			spool_put(comparing->rows, waiting->row);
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
		WaitList list = read_list(load);

		/* Such a run has found anew all that the target lacks. */
		each (Waiting, waiting, list.all)
			waiting->is_over = write->emptied || reading->outline.compare_rows;
		add_refused(&list, sieve, refused);
		sort_by_key(&list);
		if (load->map.key && list.all)
			supersede(&list, sieve, rows);
		if (drops_absent && list.all)
			drop_absent(&list, sieve, keys);
		store_list(&list, write->record);
		if (write->emptied && write->writer->empties_target && list.keyed)
			put_back_old_rows(&list, write, reading->scope->snapshot);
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
