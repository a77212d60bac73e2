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

#include "load/load.h"
#include "load/row.h"
#include "load/values.h"
#include "load/writer.h"
#include "monitor/progress.h"
#include "run/delta.h"
#include "run/run.h"
#include "scan/scan.h"
#include "source/source.h"
#include "util/column.h"
#include "util/execute.h"
#include "util/spool.h"
#include "util/sql.h"
#include "util/strings.h"
#include "writers/cascade.h"
#include "writers/direct.h"
#include "writers/write.h"

/* The assignment cast of one column. */
typedef struct Cast
{
	int index;
	bool is_key;
	ExprState *state;
} Cast;

struct Delta
{
	List *columns;
	List *casts;
	ExprContext *cast_context;
	Spool *by_key;
	Spool *by_order;
	Spool *keys;
	Row key;
	int64 sequence;
	int extras;
};

List *
delta_columns(const Load *load)
{
	static const Oid extra_types[DELTA_EXTRAS] = {BOOLOID,        BOOLOID, TIMESTAMPTZOID,
												  TIMESTAMPTZOID, INT8OID, BOOLOID};
	List *columns = NIL;

	each (Column, column, list_concat_copy(load->map.stored, load->map.order))
	{
		columns = lappend(columns, copy_column(column));
		((Column *) llast(columns))->name = private_name(index_of(column));
	}
	for (int i = 0; i < DELTA_EXTRAS; i++)
		columns = lappend(columns, make_column(private_name(list_length(columns)), extra_types[i]));
	return columns;
}

static void
add_cast(Run *run, int index, const Column *from)
{
	Delta *delta = run->delta;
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
	*cast = (Cast){index, list_member_int(run->load->map.key, index),
				   ExecInitExpr(expression_planner((Expr *) expression), NULL)};
	delta->casts = lappend(delta->casts, cast);
	if (delta->cast_context == NULL)
		delta->cast_context = CreateStandaloneExprContext();
}

static void
apply_casts(Delta *delta, Row row, bool key_only)
{
	each (Cast, cast, delta->casts)
	{
		if (key_only && !cast->is_key)
			continue;
		delta->cast_context->caseValue_datum = row.values[cast->index];
		delta->cast_context->caseValue_isNull = row.nulls[cast->index];
		row.values[cast->index] = ExecEvalExpr(cast->state, delta->cast_context, &row.nulls[cast->index]);
	}
}

static List *
order_indexes(const Load *load)
{
	List *indexes = NIL;

	for (int i = list_length(load->map.mapped); i < extra_at(load, 0); i++)
		indexes = lappend_int(indexes, i);
	return indexes;
}

/* A delete sorts before a live row of the same key, so that the row wins. */
static Spool *
key_sorter(const Load *load, List *columns)
{
	int gone_at = extra_at(load, EXTRA_GONE);

	((Column *) list_nth(columns, gone_at))->descending = true;
	return spool_create_sorted(
		columns, list_concat(lappend_int(list_copy(load->map.key), gone_at), order_indexes(load)));
}

static Spool *
key_spool(const Run *run)
{
	return spool_create(columns_at(run->delta->columns, run->load->map.key));
}

static bool
wants_keys(const Run *run)
{
	return run->load->map.key != NIL && !is_dry(run) && run->compare_keys && write_wants_keys(run);
}

void
delta_begin(Run *run)
{
	Load *load = run->load;
	Delta *delta = run->delta = palloc0(sizeof(Delta));
	bool order_is_value = load->map.order != NIL && load->def->order_by == NULL;

	if (run->limited && self_reference(load))
		run->limited = false;
	delta->columns = delta_columns(load);
	delta->extras = extra_at(load, 0);
	delta->key = make_row(list_length(load->map.key));
	each (Column, mapped, load->map.mapped)
		add_cast(run, index_of(mapped), mapped);
	for (int extra = EXTRA_VALID_FROM; load->policy.keeps_periods && extra <= EXTRA_VALID_TO; extra++)
		add_cast(run, extra_at(load, extra), linitial(load->map.value));
	if (!is_dry(run))
		write_begin(run, delta->columns);
	if (run->keys_from_delta && wants_keys(run))
		delta->keys = key_spool(run);
	if (run->purpose == PURPOSE_COUNT || run->purpose == PURPOSE_EXPLAIN)
		return;

	if (load->map.key != NIL && load->writer->one_row_per_key != KEEP_ALL_ROWS && !load->map.key_is_unique &&
		!load->policy.keeps_periods)
		delta->by_key = key_sorter(load, delta->columns);
	run->presorted = order_is_value && delta->by_key == NULL && !load->source.sharded && load->workers == 1;
	if (load->map.order != NIL && !run->presorted)
		delta->by_order = spool_create_sorted(delta->columns, order_indexes(load));
}

static void
keep_key(Run *run, Row row)
{
	Delta *delta = run->delta;

	for (int i = 0; i < list_length(run->load->map.key); i++)
	{
		delta->key.values[i] = row.values[list_nth_int(run->load->map.key, i)];
		delta->key.nulls[i] = row.nulls[list_nth_int(run->load->map.key, i)];
	}
	write_note_nulls(run, row);
	spool_put(delta->keys, delta->key);
}

static void
deliver(Run *run, Row row)
{
	Delta *delta = run->delta;

	row_set(row, delta->extras + EXTRA_SEQUENCE, Int64GetDatum(++delta->sequence));
	if (!is_dry(run))
		write_row(run, row);
	else if (run->inspect)
		run->inspect(row, run->inspect_arg);
}

static void
deliver_in_order(Run *run, Row row)
{
	if (run->delta->by_order)
		spool_put(run->delta->by_order, row);
	else
		deliver(run, row);
}

/* Is the row a delete that anyone cares about? */
static bool
accept_delete(const Run *run, Row row)
{
	const Load *load = run->load;
	int extras = run->delta->extras;

	if (!row_flag(row, extras + EXTRA_GONE) &&
		(!load->policy.sees_deletes || !load->policy.general || load->policy.keeps_periods))
		return false;
	if (row_flag(row, extras + EXTRA_UNBORN) && run->nets_exactly)
		return false;
	return load->policy.deletes_rows || load->policy.marks_deletes || OidIsValid(load->def->tracking_table) ||
		   run->purpose == PURPOSE_VERIFY;
}

/* Takes a row from a scan. A RowCallback. */
void
delta_put(Row row, void *arg)
{
	Run *run = arg;
	Delta *delta = run->delta;
	bool gone = row_flag(row, delta->extras + EXTRA_GONE) || row_flag(row, delta->extras + EXTRA_OUTSIDE);

	if (run->load->policy.keeps_periods && row_flag(row, delta->extras + EXTRA_OUTSIDE))
		return;
	if (gone && !accept_delete(run, row))
		return;
	for (int i = 0; gone && i < list_length(run->load->map.mapped); i++)
		row.nulls[i] |= !list_member_int(run->load->map.key, i);
	row_set(row, delta->extras + EXTRA_GONE, BoolGetDatum(gone));
	if (run->purpose != PURPOSE_COUNT)
		apply_casts(delta, row, gone);
	run->record.rows_read++;
	progress_count_row();
	if (delta->keys)
		keep_key(run, row);
	if (delta->by_key)
		spool_put(delta->by_key, row);
	else
		deliver_in_order(run, row);
}

static void
put_tuple(TupleTableSlot *slot, void *arg)
{
	Run *run = arg;

	run->record.rows_read++;
	progress_count_row();
	direct_insert_tuple(run, slot);
}

/* A short cut for the bulk of a whole source, where nothing between reader and table looks into a row. False
 * if not taken. */
bool
delta_put_tuples(Run *run, const SourceScan *scan)
{
	Load *load = run->load;
	Delta *delta = run->delta;
	bool whole = load->policy.whole_source || !same_text(run->record.kind, "delta");

	if (is_dry(run) || !whole || run->limited || scan->source->remote || scan->from || load->workers > 1 ||
		load->map.order || delta->casts || delta->by_key)
		return false;

	/* The snapshot comes first, because a direct write for replace begins by emptying the target. */
	(void) run_snapshot(run, scan->source);
	if (!direct_takes_tuples(run) || (delta->keys && wants_keys(run)))
		return false;
	spool_end(delta->keys);
	delta->keys = NULL;
	scan_tuples(run, scan, put_tuple);
	return true;
}

/* Takes every row of a scan that has no extras. */
void
delta_put_all(Run *run, const SourceScan *scan)
{
	if (!delta_put_tuples(run, scan))
		scan_run(run, scan, delta_put, run);
}

static bool
agree_in(const Delta *delta, const List *indexes, Row a, Row b)
{
	ListCell *cell;

	foreach (cell, indexes)
		if (compare_values(list_nth(delta->columns, lfirst_int(cell)), a, b, lfirst_int(cell)) != 0)
			return false;
	return true;
}

static bool
same_contents(const Run *run, Row a, Row b)
{
	ListCell *cell;

	foreach (cell, run->load->map.compared)
		if (!same_image(TupleDescAttr(run->delta->by_key->desc, lfirst_int(cell)), a, lfirst_int(cell), b,
						lfirst_int(cell)))
			return false;
	return true;
}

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

/* Rows come sorted by key and order. Each is held until the next shows whether it was its key's last. */
static void
reduce_by_key(Run *run, MemoryContext row_context)
{
	Load *load = run->load;
	Delta *delta = run->delta;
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
				deliver_in_order(run, previous);
			}
			conflict = tied && (conflict || !same_contents(run, previous, row));
		}
		if (has_next)
			slot_getallattrs(ExecCopySlot(held, delta->by_key->out));
		MemoryContextSwitchTo(run->context);
		MemoryContextReset(row_context);
	}
}

static void
keep_live_key(Row row, void *arg)
{
	Run *run = arg;

	if (row_flag(row, run->delta->extras + EXTRA_OUTSIDE))
		return;
	apply_casts(run->delta, row, true);
	keep_key(run, row);
}

/* Every key that the source has, under the run's snapshot. */
static void
read_keys(Run *run)
{
	progress_phase("comparing keys", -1);
	run->delta->keys = key_spool(run);
	each (Source, source, run->load->source.shards)
	{
		SourceScan scan = scan_of(source);

		scan.keys_only = true;
		scan.unfiltered = run->compare_all;
		scan_run(run, &scan, keep_live_key, run);
	}
}

void
delta_finish(Run *run)
{
	Delta *delta = run->delta;
	MemoryContext row_context =
		AllocSetContextCreate(run->context, "delta_load sorted row", ALLOCSET_DEFAULT_SIZES);
	Row row;

	if (delta->by_key)
		reduce_by_key(run, row_context);
	spool_end(delta->by_key);
	while (delta->by_order && spool_next(delta->by_order, &row))
	{
		MemoryContextSwitchTo(row_context);
		deliver(run, row);
		MemoryContextSwitchTo(run->context);
		MemoryContextReset(row_context);
	}
	spool_end(delta->by_order);
	if (run->purpose == PURPOSE_EXPLAIN)
		write_explain(run, delta->columns);
	if (is_dry(run))
		return;
	if (delta->keys == NULL && wants_keys(run))
		read_keys(run);
	write_finish(run, delta->keys);
	spool_end(delta->keys);
}

static void
put_unless_outside(Row row, void *arg)
{
	if (!row_flag(row, ((Run *) arg)->delta->extras + EXTRA_OUTSIDE))
		delta_put(row, arg);
}

/* Every row of the source that meets `condition`, as the writer would get it. The run is dry, and is used up.
 */
Spool *
delta_of_whole_source(Run *run, const char *condition)
{
	Load *load = run->load;
	Spool *rows = spool_create(delta_columns(load));

	run->inspect = spool_row;
	run->inspect_arg = rows;
	run->limited = run->keys_from_delta = run->compare_keys = false;
	delta_begin(run);
	each (Source, source, load->source.shards)
	{
		SourceScan scan = scan_of(source);

		scan.where = condition ? pstrdup(condition) : NULL;
		scan.values = delta_values(load, source);
		scan.extras[EXTRA_VALID_FROM] =
			load->policy.keeps_periods ? ((Column *) linitial(scan.values))->sql : NULL;
		scan_run(run, &scan, put_unless_outside, run);
	}
	delta_finish(run);
	return rows;
}
