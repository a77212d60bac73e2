/*
 * A batch that ends within the tail cannot move the mark, so the next would read all delivered rows again. To
 * avoid that, the position keeps the place of the batch's last row, provided that the ledger knows no row
 * beyond it. The next batches read on from there, and add to the ledger without reading it. They leave the
 * mark alone, and an ordinary pass follows the last of them, which finds any row that has appeared further
 * back.
 *
 * A place is a delta value and, if the source has one, a key that orders the rows of one value. Both go into
 * a row's digest, so a known row cannot move beyond the place. Without a key, a batch that ends among equal
 * values leaves the chunks that hold their digests, and the next reads those rows again.
 */
#include "delta_load.h"

#include "access/transam.h"

#include "load/values.h"
#include "readers/backlog.h"

#define MAX_TIED_CHUNKS 1000

/* The parts of position->backlog. All but the first are array literals. */
enum
{
	BACKLOG_ORDER,  /* the SQL and types of the place's columns */
	BACKLOG_VALUE,  /* the last row's delta value */
	BACKLOG_KEY,    /* its key, if rows of that value are left and there is a key; otherwise NULL */
	BACKLOG_CHUNKS, /* if rows of that value are left and there is no key; otherwise NULL */
};

struct Backlog
{
	Reading *reading;
	const SweptPosition *position;
	Sweep *sweep;
	List *key;             /* Column */
	List *columns;         /* Column: the delta value and the key */
	char *order;           /* for BACKLOG_ORDER */
	bool resumed_in_value; /* the scan has only rows of the stored value */
	List *earlier_chunks;  /* of the stored value, while the rows still have it */

	TupleTableSlot *last; /* the place of the last row so far */
	List *chunks;         /* of the rows that have its value */
	bool cut;             /* the batch has ended before a further row */
	bool cut_in_tie;      /* that row has the same value */
	bool cut_in_tail;     /* it lies above the settled value */
};

/*
 * Returns the columns that order the rows of one value, or NIL. A key that is only declared, as a view's is,
 * serves where rows are merged by it: the final pass brings any row that shared a place with another.
 */
static List *
tie_breaker(const Load *load, const SourceScan *scan)
{
	List *keys = list_copy(scan->source->unique_keys);

	if (load->source.history || load->def->order_by)
		return NIL;
	if (load->policy.late_rows_overwrite)
		keys = lappend(keys, columns_read_by(columns_at(load->map.mapped, load->map.key)));
	each (List, key, keys)
		if (has_all_texts(scan->identity, key))
			return has_all_texts(column_names(scan->values), key) ? NIL
																  : batch_order(load, scan->source, key);
	return NIL;
}

/*
 * Returns NULL if the sweep keeps no backlog. Otherwise its scan carries the key right after the delta value,
 * so that the two make a row's place.
 */
Backlog *
backlog_begin(Reading *reading, const SweptPosition *position, Sweep *sweep)
{
	/* Where order_by picks among a key's rows, each new one has to meet all the known ones. */
	if (!reading->outline.limited || !reading->sink->moves_position || sweep->once || !catalog_is_updated() ||
		(sweep->guards_late_rows && reading->load->def->order_by))
		return NULL;

	Backlog *backlog = palloc(sizeof(Backlog));
	List *key = tie_breaker(reading->load, &sweep->scan);
	List *order = NIL;

	*backlog = (Backlog){.reading = reading,
						 .position = position,
						 .sweep = sweep,
						 .key = key,
						 .columns = list_concat_copy(sweep->scan.values, key)};
	each (Column, column, backlog->columns)
		order = lappend(order, psprintf("%s %u %u", column->sql, column->type, column->collation));
	backlog->order = join_texts(order, ", ");
	backlog->last = MakeSingleTupleTableSlot(desc_of_columns(backlog->columns), &TTSOpsVirtual);
	Assert(sweep->scan.carried == NIL);
	sweep->scan.carried = sweep->scan.then_by = key;
	return backlog;
}

/* Returns a condition that compares some columns of the scan with texts. */
static char *
compared(const Backlog *backlog, List *columns, const char *symbol, const List *texts)
{
	SourceScan scan = backlog->sweep->scan;

	scan.values = columns;
	return sql_compare(&scan, symbol, texts);
}

/* Returns the condition that a row has this value and a higher key. */
static char *
later_in_value(const Backlog *backlog, const List *value, const List *key)
{
	char *condition = compared(backlog, backlog->key, ">", key);

	each (Column, part, backlog->sweep->scan.values)
	{
		char *text = list_nth(value, index_of(part));

		condition = sql_and(text ? compared(backlog, list_make1(part), "=", list_make1(text))
								 : sql_any_null(list_make1(part)),
							condition);
	}
	return condition;
}

/*
 * Limits the scan to what follows the stored place, if there is one, and sets the chunks that it can match.
 */
bool
backlog_resume(Backlog *backlog, LedgerPart *part)
{
	const List *stored = backlog->position->backlog;
	SourceScan *scan = &backlog->sweep->scan;

	if (stored == NIL || backlog->position->ledger_rows == 0 ||
		!same_text(list_nth(stored, BACKLOG_ORDER), backlog->order))
		return false;

	List *value = literal_to_texts(list_nth(stored, BACKLOG_VALUE));
	List *key = literal_to_texts(list_nth(stored, BACKLOG_KEY));

	each (char, chunk, literal_to_texts(list_nth(stored, BACKLOG_CHUNKS)))
		backlog->earlier_chunks = lappend_int(backlog->earlier_chunks, pg_strtoint32(chunk));
	if (key)
	{
		scan->where = sql_and(scan->where, later_in_value(backlog, value, key));
		scan->ordered = false;
		backlog->resumed_in_value = true;
	}
	else
	{
		char *later = sql_compare(scan, backlog->earlier_chunks ? ">=" : ">", value);

		/* Rows with a NULL in a later part of the value came first, so the ledger may know them. */
		if (scan->has_nulls)
			later = psprintf("%s AND NOT (%s)", later, sql_any_null(scan->values));
		scan->where = sql_and(scan->where, later);
		scan->has_nulls = false;
	}

	/* The mark stays, so every row needs its digest. */
	scan->extras[EXTRA_OPEN] = "true";
	*part = (LedgerPart){false, backlog->earlier_chunks};
	return true;
}

static bool
has_last_value(const Backlog *backlog, Row place)
{
	Row last = {backlog->last->tts_values, backlog->last->tts_isnull};

	if (TupIsNull(backlog->last))
		return false;
	each (Column, part, backlog->sweep->scan.values)
	{
		int at = index_of(part);

		if (last.nulls[at] != place.nulls[at] ||
			(!last.nulls[at] && compare_values(part, last, place, at) != 0))
			return false;
	}
	return true;
}

/* Takes note of a row that is within the batch, and of the chunk that gets its digest. */
void
backlog_note(Backlog *backlog, Row place, int32 chunk)
{
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(backlog));
	TupleTableSlot *last = backlog->last;

	if (backlog->key == NIL)
	{
		if (!TupIsNull(last) && !has_last_value(backlog, place))
		{
			list_free(backlog->chunks);
			backlog->chunks = backlog->earlier_chunks = NIL;
		}
		if (list_length(backlog->chunks) <= MAX_TIED_CHUNKS &&
			(backlog->chunks == NIL || llast_int(backlog->chunks) != chunk))
			backlog->chunks = list_append_unique_int(backlog->chunks, chunk);
	}
	ExecClearTuple(last);
	memcpy(last->tts_values, place.values, list_length(backlog->columns) * sizeof(Datum));
	memcpy(last->tts_isnull, place.nulls, list_length(backlog->columns) * sizeof(bool));
	ExecMaterializeSlot(ExecStoreVirtualTuple(last));
	MemoryContextSwitchTo(caller);
}

/* Takes note of the first row that the batch has no room for. */
void
backlog_cut(Backlog *backlog, Row place, bool in_tail)
{
	backlog->cut = true;
	backlog->cut_in_tie = has_last_value(backlog, place);
	backlog->cut_in_tail = in_tail;
}

/* Returns the last row's place as texts, among which may be NULL. */
static List *
last_place(const Backlog *backlog)
{
	TupleTableSlot *last = backlog->last;
	List *texts = NIL;

	each (Column, column, backlog->columns)
		texts = lappend(texts, last->tts_isnull[index_of(column)]
								   ? NULL
								   : datum_to_text(last->tts_values[index_of(column)], column->type));
	return texts;
}

/*
 * Returns the chunks that hold all digests of the last value, as an array literal, or NULL if that is unsure.
 */
static char *
tied_chunks(const Backlog *backlog)
{
	List *chunks = list_union_int(backlog->chunks, backlog->earlier_chunks);
	List *texts = NIL;

	/* Another server may take values for equal that are not so here. */
	each (Column, part, backlog->sweep->scan.values)
		if (backlog->sweep->scan.source->remote &&
			(OidIsValid(part->collation) || part->type >= FirstGenbkiObjectId))
			return NULL;
	if (list_length(chunks) > MAX_TIED_CHUNKS)
		return NULL;
	list_sort(chunks, list_int_cmp);
	for (int i = 0; i < list_length(chunks); i++)
		texts = lappend(texts, int_text(list_nth_int(chunks, i)));
	return texts_to_literal(texts);
}

/* Is it worth going on above this value? Below the settled one, an ordinary batch moves the mark instead. */
static bool
stays_in_tail(const Backlog *backlog, List *value)
{
	return !has_text(value, NULL) && !mark_is_higher(backlog->reading->load, &backlog->sweep->scan,
													 backlog->sweep->settled, (Mark){value, false});
}

/*
 * Returns the position's next backlog, or NIL. The caller has made sure that no known row which the pass has
 * read lies beyond the last place. `blocks` may be NULL, and otherwise knows about the rest of the tail.
 */
List *
backlog_end(Backlog *backlog, const Blocks *blocks)
{
	const SourceScan *scan = &backlog->sweep->scan;

	if (!backlog->cut && backlog->resumed_in_value)
	{
		char *finished = list_nth(backlog->position->backlog, BACKLOG_VALUE);

		return stays_in_tail(backlog, literal_to_texts(finished))
				   ? list_make4(backlog->order, finished, NULL, NULL)
				   : NIL;
	}
	if (!backlog->cut || TupIsNull(backlog->last) || backlog->position->ledger_rows < LONG_TAIL)
		return NIL;

	List *place = last_place(backlog);
	List *value = list_truncate(list_copy(place), list_length(scan->values));
	List *key = backlog->cut_in_tie ? list_copy_tail(place, list_length(value)) : NIL;
	char *chunks = backlog->cut_in_tie && key == NIL ? tied_chunks(backlog) : NULL;

	if (key ? has_text(key, NULL)
			: !backlog->cut_in_tail || !stays_in_tail(backlog, value) ||
				  (backlog->cut_in_tie && chunks == NULL))
		return NIL;
	if (blocks)
	{
		/* After the rows of a NULL value, the backlog ends. */
		char *beyond = has_text(value, NULL) ? "false" : sql_compare(scan, chunks ? ">=" : ">", value);

		if (blocks_skipped_any(blocks, key ? psprintf("%s OR %s", beyond, later_in_value(backlog, value, key))
										   : beyond))
			return NIL;
	}
	return list_make4(backlog->order, texts_to_literal(value), key ? texts_to_literal(key) : NULL, chunks);
}
