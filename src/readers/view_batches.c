/*
 * Delivering the affected rows of a view in batches. Computing a part of a view can cost as much as all of
 * it, so the first batch computes all the rows, and the others find them in the carry.
 *
 * The deletes go first, and then the rows in the order of the key. If the carry is lost, both are worked out
 * again under a later snapshot. The deletes that have been written are no longer found then, and a mark says
 * which rows to leave out.
 */
#include "delta_load.h"

#include "readers/view_batches.h"

/* A carry has room for one list for each relation. The deletes are rows of the target. */
static Carried *
carried_list(Reading *reading, Oid relid, const List *columns)
{
	List *parts = NIL;

	each (Column, column, columns)
		parts = lappend(parts, psprintf("%s %s", quote_identifier(column->name), sql_column_type(column)));
	return carried_for(reading->request->carry, relid, join_texts(parts, ", "));
}

static Carried *
carried_rows(Reading *reading)
{
	return carried_list(reading, reading->load->def->source, view_row_columns(reading->load));
}

static Carried *
carried_deletes(Reading *reading)
{
	return carried_list(reading, reading->load->def->target,
						columns_in_target(reading->load, reading->load->map.key));
}

/* Says whether the last batch has left what this one needs. */
bool
batches_are_carried(Reading *reading)
{
	return reading->outline.limited && carried_rows(reading)->waiting && carried_deletes(reading)->waiting;
}

static List *
row_to_texts(const List *columns, Row row)
{
	List *texts = NIL;

	each (Column, column, columns)
		texts = lappend(texts, row.nulls[index_of(column)]
								   ? NULL
								   : datum_to_text(row.values[index_of(column)], column->type));
	return texts;
}

/*
 * Reads a row from as many leading texts as there are columns. The values have passed their domains before.
 */
static Row
texts_to_row(const List *columns, const List *texts)
{
	Row row = make_row(list_length(columns));

	each (Column, column, columns)
		if (list_nth(texts, index_of(column)))
			row_set(row, index_of(column),
					text_to_datum(list_nth(texts, index_of(column)), getBaseType(column->type)));
	return row;
}

/*
 * Puts the rows above the mark into a list. Each gets a last text, which is not NULL if the next row agrees
 * with it in the first `key_width` columns. Such rows have to meet in one batch.
 */
static void
carry_rows(Carried *carried, Spool *rows, int key_width, const List *mark)
{
	List *order = list_truncate(list_copy(rows->columns), key_width);
	Row marked = mark ? texts_to_row(order, mark) : (Row){0};
	TupleTableSlot *held = MakeSingleTupleTableSlot(rows->desc, &TTSOpsMinimalTuple);
	Row previous = {held->tts_values, held->tts_isnull};
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load carried row", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);

	for (bool has_next = true; has_next; MemoryContextReset(context))
	{
		Row row;

		has_next = spool_next(rows, &row);
		if (!TupIsNull(held))
		{
			bool is_tied = has_next && order && compare_leading(order, previous, row) == 0;

			carried_put(carried, lappend(row_to_texts(rows->columns, previous), is_tied ? "" : NULL));
		}
		if (has_next && (mark == NIL || compare_leading(order, row, marked) > 0))
			slot_getallattrs(ExecCopySlot(held, rows->out));
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	ExecDropSingleTupleTableSlot(held);
}

/* Puts the affected rows above the mark, which may be NIL, and the deletes into the carry. */
void
batches_begin(Reading *reading, Affected *affected, const List *mark)
{
	const Load *load = reading->load;

	carry_clear(reading->request->carry);

	Carried *rows = carried_rows(reading);
	Carried *deletes = carried_deletes(reading);

	carried_start_list(rows, list_length(affected->rows->columns) + 1);
	carried_start_list(deletes, list_length(load->map.key) + 1);
	carry_rows(rows, affected->rows, list_length(traced_view(load)->order), mark);

	/* Deletes that leave the target as it is would be found again and again. */
	if (affected->gone && (load->policy.deletes_rows || load->policy.marks_deletes))
		carry_rows(deletes, affected->gone, 0, NIL);
	else
		deliver_deletes(reading, affected->gone);
}

/*
 * Takes as many rows off a list as the batch has room for. Unless `mark` is NULL, it gets the last one's
 * key.
 */
static Spool *
take_rows(Reading *reading, Carried *carried, List *columns, List **mark)
{
	Spool *rows = spool_create(columns);
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load carried row", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	List *texts = NIL;

	while (carried->left > 0 && (!reading->outline.limited || reading->budget > 0 || (texts && llast(texts))))
	{
		MemoryContextReset(context);
		texts = carried_take(carried);
		spool_put(rows, texts_to_row(columns, texts));
		reading->budget -= reading->budget > 0;
	}
	MemoryContextSwitchTo(caller);
	if (mark && texts)
		*mark = copy_texts(list_truncate(texts, list_length(traced_view(reading->load)->order)));
	MemoryContextDelete(context);
	return rows;
}

/* Passes the next batch from the carry to the sink, and moves the mark. Returns whether that was the last. */
bool
batches_deliver(Reading *reading, List **mark)
{
	const Load *load = reading->load;
	Carried *rows = carried_rows(reading);
	Carried *deletes = carried_deletes(reading);
	Spool *gone = take_rows(reading, deletes, columns_in_target(load, load->map.key), NULL);
	Spool *live = take_rows(reading, rows, view_row_columns(load), mark);
	bool is_last = rows->left == 0 && deletes->left == 0;

	deliver_deletes(reading, gone);
	deliver_rows(reading, live);
	spool_end(gone);
	spool_end(live);
	if (is_last)
		carry_clear(reading->request->carry);
	return is_last;
}
