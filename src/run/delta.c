/*
 * The way from reader to writer: rows get the target's types, rows with one key are reduced to the last, and
 * all are put in the order of writing. Where neither sort is needed, rows stream straight through.
 */
#include "delta_load.h"

#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "utils/typcache.h"

#include "load/row.h"
#include "load/writer.h"
#include "run/delta.h"

/* The assignment cast of one column. */
typedef struct Cast
{
	int index;
	bool is_key;
	ExprState *state;
} Cast;

/* The rows of one run on their way to a writer. */
struct Delta
{
	const Load *load;
	MemoryContext context;
	List *columns;
	int extras; /* where the extras of a row begin */
	List *casts;
	ExprContext *cast_context;
	Spool *by_key;   /* NULL unless rows have to be reduced by key */
	Spool *by_order; /* NULL unless rows have to be sorted for writing */
	int64 sequence;
	RowCallback deliver;
	void *deliver_arg;
};

/* Prepares the cast of the column at `index` to the target's type, if it needs one. */
static void
add_cast(Delta *delta, int index, const Column *from)
{
	Column *to = list_nth(delta->columns, index);

	if (from->type == to->type && (to->typmod < 0 || to->typmod == from->typmod))
		return;

	CaseTestExpr *input = makeNode(CaseTestExpr);
	Cast *cast = palloc(sizeof(Cast));

	input->typeId = from->type;
	input->typeMod = from->typmod;
	input->collation = from->collation;

	Node *expression = coerce_to_target_type(NULL, (Node *) input, from->type, to->type, to->typmod,
											 COERCION_ASSIGNMENT, COERCE_IMPLICIT_CAST, -1);

	assign_expr_collations(NULL, expression);
	*cast = (Cast){index, list_member_int(delta->load->map.key, index),
				   ExecInitExpr(expression_planner((Expr *) expression), NULL)};
	delta->casts = lappend(delta->casts, cast);
	if (delta->cast_context == NULL)
		delta->cast_context = CreateStandaloneExprContext();
}

static inline void
apply_cast(Delta *delta, const Cast *cast, Row row)
{
	delta->cast_context->caseValue_datum = row.values[cast->index];
	delta->cast_context->caseValue_isNull = row.nulls[cast->index];
	row.values[cast->index] = ExecEvalExpr(cast->state, delta->cast_context, &row.nulls[cast->index]);
}

/* Gives the row's columns, or just those of its key, the target's types. */
void
delta_cast(Delta *delta, Row row, bool key_only)
{
	each (Cast, cast, delta->casts)
		if (!key_only || cast->is_key)
			apply_cast(delta, cast, row);
}

/* Returns the indexes of the columns that decide the order of writing. */
static List *
order_indexes(const Load *load)
{
	List *indexes = NIL;

	for (int i = list_length(load->map.mapped); i < extra_at(load, 0); i++)
		indexes = lappend_int(indexes, i);
	return indexes;
}

/*
 * Returns a spool that sorts by key and order. A delete sorts before a live row of the same key, so that the
 * row wins.
 */
static Spool *
key_sorter(const Load *load, List *columns)
{
	int gone_at = extra_at(load, EXTRA_GONE);

	((Column *) list_nth(columns, gone_at))->descending = true;
	return spool_create_sorted(
		columns, list_concat(lappend_int(list_copy(load->map.key), gone_at), order_indexes(load)));
}

/* Returns a delta that serves only for delta_cast() of the mapped columns. */
Delta *
delta_begin_casting(const Load *load)
{
	Delta *delta = palloc(sizeof(Delta));

	*delta = (Delta){.load = load,
					 .context = CurrentMemoryContext,
					 .columns = delta_columns(load),
					 .extras = extra_at(load, 0)};
	each (Column, mapped, load->map.mapped)
		add_cast(delta, index_of(mapped), mapped);
	return delta;
}

bool
delta_has_casts(const Delta *delta)
{
	return delta->casts != NIL;
}

/* Returns a delta that passes its rows on to `deliver`. Sets *wants_order if they should be put in order. */
Delta *
delta_begin(const Load *load, RowCallback deliver, void *arg, bool *wants_order)
{
	Delta *delta = delta_begin_casting(load);
	bool order_is_value = load->map.order != NIL && load->def->order_by == NULL;

	delta->deliver = deliver;
	delta->deliver_arg = arg;
	if (load->policy.keeps_periods)
	{
		add_cast(delta, extra_at(load, EXTRA_VALID_FROM), linitial(load->map.value));
		add_cast(delta, extra_at(load, EXTRA_VALID_TO), linitial(load->map.value));
	}
	if (load->map.key != NIL && load->writer->one_row_per_key != KEEP_ALL_ROWS && !load->map.key_is_unique &&
		!load->policy.keeps_periods)
		delta->by_key = key_sorter(load, delta->columns);

	/* One scan in one process can give the order itself, which saves a sort here. */
	*wants_order = order_is_value && delta->by_key == NULL && !load->source.sharded && load->workers == 1;
	if (load->map.order != NIL && !*wants_order)
		delta->by_order = spool_create_sorted(delta->columns, order_indexes(load));
	return delta;
}

/* Would every row come out just as it went in, and in the same order? */
bool
delta_changes_nothing(const Delta *delta)
{
	return delta->load->map.order == NIL && delta->casts == NIL && delta->by_key == NULL;
}

/* Numbers a row, unless it has the number of a bad row, and passes it on. */
static void
deliver_row(Delta *delta, Row row)
{
	if (row.nulls[delta->extras + EXTRA_SEQUENCE])
		row_set(row, delta->extras + EXTRA_SEQUENCE, Int64GetDatum(++delta->sequence));
	delta->deliver(row, delta->deliver_arg);
}

/* Passes a row on, or holds it back if the rows have to be sorted for writing. */
static void
deliver_in_order(Delta *delta, Row row)
{
	if (delta->by_order)
		spool_put(delta->by_order, row);
	else
		deliver_row(delta, row);
}

/* Does a row that was deleted, or has left the filter, count as a delete that has any effect? */
static bool
counts_as_delete(const Reading *reading, Row row)
{
	const Load *load = reading->load;
	const Policy *policy = &load->policy;
	bool left_filter = !row_flag(row, extra_at(load, EXTRA_GONE));

	if (left_filter && (!policy->sees_deletes || !policy->general))
		return false;

	/* A row that came and went since the last run has never reached the target. */
	if (row_flag(row, extra_at(load, EXTRA_UNBORN)) && reading->outline.nets_exactly)
		return false;

	/* A delete that the target is not told of still ends the wait of a rejected row. */
	if (!left_filter && reading->scope->sieve && reading->sink->moves_position)
		return true;
	return policy->deletes_rows || policy->marks_deletes || OidIsValid(load->def->tracking_table) ||
		   reading->sink->wants_all_pending;
}

/* Returns whether a row of a scan belongs to the delta. If it is a delete, only its key is left in it. */
bool
delta_admits(const Reading *reading, Row row)
{
	const Load *load = reading->load;
	int extras = extra_at(load, 0);
	bool outside = row_flag(row, extras + EXTRA_OUTSIDE);
	bool gone = outside || row_flag(row, extras + EXTRA_GONE);

	/* A version outside the filter is simply not copied; the one before it ends by its own period. */
	if (outside && load->policy.keeps_periods)
		return false;
	if (gone)
	{
		if (!counts_as_delete(reading, row))
			return false;
		for (int i = 0; i < list_length(load->map.mapped); i++)
			row.nulls[i] |= !list_member_int(load->map.key, i);
	}
	row_set(row, extras + EXTRA_GONE, BoolGetDatum(gone));
	return true;
}

/* Takes a row that was admitted. Afterwards the caller's row has the target's types. */
void
delta_put(Delta *delta, Row row)
{
	bool gone = row_flag(row, delta->extras + EXTRA_GONE);

	if (!gone || !delta->load->reader->deletes_target_rows || row_flag(row, delta->extras + EXTRA_OUTSIDE))
		delta_cast(delta, row, gone);
	if (delta->by_key)
		spool_put(delta->by_key, row);
	else
		deliver_in_order(delta, row);
}

/* Does the same for what a sieve has left of a bad row. One that lacks its key takes no other row's place. */
void
delta_put_bad(Delta *delta, Row row, bool has_key)
{
	each (Cast, cast, delta->casts)
		if ((has_key && cast->is_key) || cast->index >= delta->extras)
			apply_cast(delta, cast, row);
	if (delta->by_key && has_key)
		spool_put(delta->by_key, row);
	else
		deliver_in_order(delta, row);
}

/* Are two rows equal in those columns? */
static bool
agree_in(const Delta *delta, const List *indexes, Row a, Row b)
{
	ListCell *cell;

	foreach (cell, indexes)
		if (compare_values(list_nth(delta->columns, lfirst_int(cell)), a, b, lfirst_int(cell)) != 0)
			return false;
	return true;
}

/* Are two rows stored alike in all the columns whose change counts? */
static bool
same_contents(const Delta *delta, Row a, Row b)
{
	ListCell *cell;

	foreach (cell, delta->load->map.compared)
		if (!same_image(TupleDescAttr(delta->by_key->desc, lfirst_int(cell)), a, lfirst_int(cell), b,
						lfirst_int(cell)))
			return false;
	return true;
}

/* Raises the error that the key of `row` has different rows, of which none comes last. */
static void
report_tie(const Load *load, Row row)
{
	List *values = NIL;
	ListCell *cell;

	foreach (cell, load->map.key)
	{
		int index = lfirst_int(cell);

		values = lappend(values, row.nulls[index]
									 ? NULL
									 : datum_to_text(row.values[index],
													 ((Column *) list_nth(load->map.stored, index))->type));
	}
	load_error(load->name, ERRCODE_CARDINALITY_VIOLATION,
			   "Set order_by so that it tells the rows apart, or widen key_columns.",
			   "the source has different rows for key (%s)=(%s), and neither comes last",
			   sql_names(column_names(columns_at(load->map.stored, load->map.key)), NULL),
			   join_texts(values, ", "));
}

/*
 * Passes on the last row of each key, or all its versions. Rows come sorted by key and order, and each is
 * held until the next shows whether it was its key's last. Different rows that tie for a place that is kept
 * are an error.
 */
static void
reduce_by_key(Delta *delta, MemoryContext row_context)
{
	const Load *load = delta->load;
	bool keeps_versions = load->writer->one_row_per_key == KEEP_ORDERED_ROWS;
	List *ranking = lappend_int(order_indexes(load), extra_at(load, EXTRA_GONE));
	TupleTableSlot *held = MakeSingleTupleTableSlot(delta->by_key->desc, &TTSOpsMinimalTuple);
	Row previous = {held->tts_values, held->tts_isnull};
	bool conflict = false;

	for (bool has_next = true; has_next;)
	{
		Row row;

		has_next = spool_next(delta->by_key, &row);
		MemoryContextSwitchTo(row_context);
		if (!TupIsNull(held))
		{
			bool same_key = has_next && agree_in(delta, load->map.key, previous, row);
			bool tied = same_key && agree_in(delta, ranking, previous, row);

			if (!tied && (!same_key || (keeps_versions && !row_flag(previous, extra_at(load, EXTRA_GONE)))))
			{
				if (conflict)
					report_tie(load, previous);
				deliver_in_order(delta, previous);
			}
			conflict = tied && (conflict || !same_contents(delta, previous, row));
		}
		if (has_next)
			slot_getallattrs(ExecCopySlot(held, delta->by_key->out));
		MemoryContextSwitchTo(delta->context);
		MemoryContextReset(row_context);
	}
}

/* Passes on the rows that had to wait for a sort. */
void
delta_finish(Delta *delta)
{
	MemoryContext row_context =
		AllocSetContextCreate(delta->context, "delta_load sorted row", ALLOCSET_DEFAULT_SIZES);
	Row row;

	if (delta->by_key)
		reduce_by_key(delta, row_context);
	spool_end(delta->by_key);
	while (delta->by_order && spool_next(delta->by_order, &row))
	{
		MemoryContextSwitchTo(row_context);
		deliver_row(delta, row);
		MemoryContextSwitchTo(delta->context);
		MemoryContextReset(row_context);
	}
	spool_end(delta->by_order);
	MemoryContextDelete(row_context);
}
