/*
 * Bringing the stored list of a load's waiting rows up to date after a write. The list is held in memory
 * meanwhile.
 *
 * Any row or delete that the delta has for a key takes the place of what waited for that key. So a waiting
 * row is always the latest that the load has read of its key, and a retry can simply write it.
 */
#include "delta_load.h"

#include "run/pieces.h"
#include "run/reject_rows.h"
#include "run/wait_list.h"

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

	/*
	 * Where the source keeps versions with their dates, they can be written in any order, and each waits
	 * alone.
	 */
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
		put_key(load, key, row);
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

/*
 * Stores the rows that a write has refused, and removes those that wait no longer. `keys` has all keys of the
 * source if the write has deleted the others, and is NULL otherwise. Returns the refused Rows that have a
 * key, sorted by it.
 */
List *
wait_list_update(const Reading *reading, const Write *write, const List *refused, Spool *keys)
{
	const Sieve *sieve = reading->scope->sieve;
	WaitList list = read_list(write->load);
	List *keyed_rows = NIL;

	/* A run that empties the target or compares all rows has tried every waiting row again. */
	each (Waiting, waiting, list.all)
		waiting->is_over = write->emptied || reading->outline.compare_rows;
	add_refused(&list, sieve, refused);
	sort_by_key(&list);
	if (write->load->map.key && list.all)
		supersede(&list, sieve, write->held);
	if (keys && list.all)
		drop_absent(&list, sieve, keys);
	store_list(&list, write->record);
	each (Waiting, waiting, list.keyed)
		if (waiting->is_new)
			keyed_rows = lappend(keyed_rows, &waiting->row);
	return keyed_rows;
}
