/*
 * Finding the rows of one table that have a key, through a b-tree index. Whole numbers that come in close,
 * rising order are found by walking along the index, which saves a descent for each.
 */
#include "delta_load.h"

#include "access/genam.h"
#include "access/itup.h"
#include "access/relscan.h"
#include "access/transam.h"
#include "catalog/pg_am.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/typcache.h"

#include "writers/probe.h"

/* Starting a walk reads a whole index page, so it takes more than one close pair. */
#define MAX_STEP 32
#define STEPS_BEFORE_WALKING 3

struct Probe
{
	MemoryContext context;
	Relation table;
	Relation index;
	int width; /* how many of the index's leading columns are searched */
	ScanKeyData *keys;
	int *columns;         /* for each, its column of the delta, or -1 if a condition gives the value */
	bool is_unique;       /* a search without a NULL finds one row at most */
	IndexScanDesc search; /* NULL while the probe rests */
	bool finds_one;       /* the current search ends at its first row */
	bool is_done;         /* it has ended */

	bool can_walk; /* the index is unique, and on one whole number */
	bool walks;    /* the current search uses `walk` */
	IndexScanDesc walk;
	int64 last_key;
	int64 close_keys; /* in a row */
	bool has_entry;
	int64 entry; /* the key at which the walk stands */
};

/*
 * Returns which column of the delta the index has at that place, or -1 unless it is a key column that is
 * compared as the load does.
 */
static int
key_column_at(const Load *load, Relation index, int place)
{
	AttrNumber number = index->rd_index->indkey.values[place];
	int at = number > 0
				 ? column_index(load->map.stored, get_attname(index->rd_index->indrelid, number, false))
				 : -1;

	if (!list_member_int(load->map.key, at))
		return -1;

	Column *column = list_nth(load->map.stored, at);

	if (index->rd_indcollation[place] != column->collation ||
		index->rd_opfamily[place] != lookup_type_cache(column->type, TYPECACHE_BTREE_OPFAMILY)->btree_opf)
		return -1;
	return at;
}

/* Returns a valid, unique b-tree index on just the key, or InvalidOid. */
Oid
unique_key_index(const Load *load, Relation target)
{
	Oid found = InvalidOid;
	ListCell *cell;

	foreach (cell, RelationGetIndexList(target))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);
		List *columns = NIL;

		for (int i = 0;
			 index->rd_rel->relam == BTREE_AM_OID && i < IndexRelationGetNumberOfKeyAttributes(index); i++)
			columns = list_append_unique_int(columns, key_column_at(load, index, i));
		if (index->rd_index->indisunique && index->rd_index->indisvalid && !index->rd_index->indcheckxmin &&
			RelationGetIndexPredicate(index) == NIL && list_length(columns) == list_length(load->map.key) &&
			IndexRelationGetNumberOfKeyAttributes(index) == list_length(columns) &&
			!list_member_int(columns, -1))
			found = lfirst_oid(cell);
		index_close(index, NoLock);
	}
	return found;
}

/*
 * Could rows with different keys violate one of the table's unique or exclusion constraints? Then the order
 * of deletes, updates and inserts matters.
 */
bool
keys_can_collide(const Load *load, Relation target)
{
	bool can = false;

	foreach_oid (relid, RelationGetIndexList(target))
	{
		Relation index = index_open(relid, AccessShareLock);
		List *missing = list_copy(load->map.key);

		for (int i = 0; index->rd_index->indisunique && i < IndexRelationGetNumberOfKeyAttributes(index); i++)
			missing = list_delete_int(missing, key_column_at(load, index, i));
		can |= index->rd_index->indisexclusion || (index->rd_index->indisunique && missing != NIL);
		index_close(index, NoLock);
	}
	return can;
}

static void
init_key(ScanKey key, Relation index, int place, StrategyNumber strategy)
{
	Oid type = index->rd_opcintype[place];

	ScanKeyEntryInitialize(
		key, 0, (AttrNumber) (place + 1), strategy, InvalidOid, index->rd_indcollation[place],
		get_opcode(get_opfamily_member(index->rd_opfamily[place], type, type, strategy)), 0);
}

static bool
is_column(Node *node, AttrNumber number)
{
	if (IsA(node, RelabelType))
		node = (Node *) ((RelabelType *) node)->arg;
	return number > 0 && IsA(node, Var) && ((Var *) node)->varattno == number;
}

/*
 * Makes `key` of a condition, if that says that the index's column at `place` is NULL or equals a constant.
 */
static bool
key_from_condition(ScanKey key, Relation index, int place, Node *condition)
{
	AttrNumber number = index->rd_index->indkey.values[place];

	if (IsA(condition, NullTest))
	{
		NullTest *test = (NullTest *) condition;

		if (test->nulltesttype != IS_NULL || test->argisrow || !is_column((Node *) test->arg, number))
			return false;
		ScanKeyEntryInitialize(key, SK_ISNULL | SK_SEARCHNULL, (AttrNumber) (place + 1), InvalidStrategy,
							   InvalidOid, InvalidOid, InvalidOid, 0);
		return true;
	}

	OpExpr *comparison = (OpExpr *) condition;

	if (!IsA(condition, OpExpr) || list_length(comparison->args) != 2 ||
		!is_column(linitial(comparison->args), number) || !IsA(lsecond(comparison->args), Const) ||
		lsecond_node(Const, comparison->args)->constisnull ||
		comparison->inputcollid != index->rd_indcollation[place] ||
		get_op_opfamily_strategy(comparison->opno, index->rd_opfamily[place]) != BTEqualStrategyNumber)
		return false;

	Oid left;
	Oid right;

	op_input_types(comparison->opno, &left, &right);
	ScanKeyEntryInitialize(key, 0, (AttrNumber) (place + 1), BTEqualStrategyNumber, right,
						   comparison->inputcollid, get_opcode(comparison->opno),
						   lsecond_node(Const, comparison->args)->constvalue);
	return true;
}

/*
 * Does the index lead to all the rows that meet the conditions? A new index may miss old versions of rows,
 * but only a snapshot from before the table was locked can see those.
 */
static bool
is_complete(Relation index, List *conditions)
{
	return index->rd_rel->relam == BTREE_AM_OID && index->rd_index->indisvalid &&
		   (!index->rd_index->indcheckxmin || !IsolationUsesXactSnapshot() ||
			TransactionIdPrecedes(HeapTupleHeaderGetXmin(index->rd_indextuple->t_data), TransactionXmin)) &&
		   predicate_implied_by(RelationGetIndexPredicate(index), conditions, false);
}

/* Returns a probe on the index, or NULL unless the columns whose values are known include the whole key. */
static Probe *
probe_on(const Load *load, Relation index, List *conditions)
{
	int count = IndexRelationGetNumberOfKeyAttributes(index);
	Probe *probe = palloc0(sizeof(Probe));
	List *missing = list_copy(load->map.key);

	probe->index = index;
	probe->keys = palloc(count * sizeof(ScanKeyData));
	probe->columns = palloc(count * sizeof(int));
	probe->is_unique = index->rd_index->indisunique && index->rd_index->indimmediate;
	for (int i = 0; i < count; i++)
	{
		bool is_known = (probe->columns[i] = key_column_at(load, index, i)) >= 0;

		if (is_known)
			init_key(&probe->keys[i], index, i, BTEqualStrategyNumber);
		each (Node, condition, conditions)
			is_known = is_known || key_from_condition(&probe->keys[i], index, i, condition);
		probe->is_unique &= is_known && !(probe->keys[i].sk_flags & SK_ISNULL);
		if (!is_known)
			break;
		missing = list_delete_int(missing, probe->columns[i]);
		probe->width++;
	}
	probe->can_walk = probe->is_unique && count == 1 && type_is_integer(index->rd_opcintype[0]) &&
					  !(index->rd_indoption[0] & INDOPTION_DESC);
	return missing == NIL ? probe : NULL;
}

static int
merit(const Probe *probe)
{
	return probe ? probe->width + (probe->is_unique ? INDEX_MAX_KEYS : 0) : 0;
}

/*
 * Returns a probe on the table's best index for the load's key, or NULL if there is none. It may leave out
 * rows that fail `conditions`. With `inherited`, only the indexes that a partition has from its parent count.
 */
Probe *
probe_create(const Load *load, Relation table, List *conditions, bool inherited)
{
	Probe *best = NULL;

	foreach_oid (relid, RelationGetIndexList(table))
	{
		Relation index = index_open(relid, RowExclusiveLock);
		Probe *probe = (!inherited || index->rd_rel->relispartition) && is_complete(index, conditions)
						   ? probe_on(load, index, conditions)
						   : NULL;

		if (merit(probe) <= merit(best))
		{
			index_close(index, NoLock);
			continue;
		}
		if (best)
			index_close(best->index, NoLock);
		best = probe;
		best->table = table;
		best->context = CurrentMemoryContext;
	}
	return best;
}

/* Returns the index that the probe searches. */
Relation
probe_index(const Probe *probe)
{
	return probe->index;
}

/* Does the index refuse a second row with a key that has no NULL? */
bool
probe_is_unique(const Probe *probe)
{
	return probe->is_unique;
}

static int64
whole_number(const Probe *probe, Datum value)
{
	Oid type = probe->index->rd_opcintype[0];

	if (type == INT8OID)
		return DatumGetInt64(value);
	return type == INT4OID ? DatumGetInt32(value) : DatumGetInt16(value);
}

/* Moves the walk to the next entry of the index. */
static void
step(Probe *probe)
{
	bool null;

	probe->has_entry = index_getnext_tid(probe->walk, ForwardScanDirection) != NULL;
	if (probe->has_entry)
		probe->entry =
			whole_number(probe, index_getattr(probe->walk->xs_itup, 1, probe->walk->xs_itupdesc, &null));
}

/* Notes the next key, and returns whether to find it by walking on. A walk starts with a descent. */
static bool
start_walk(Probe *probe, Datum value, Snapshot snapshot)
{
	int64 key = whole_number(probe, value);
	bool is_close = key > probe->last_key && (uint64) key - (uint64) probe->last_key <= MAX_STEP;

	probe->close_keys = is_close ? probe->close_keys + 1 : 0;
	probe->last_key = key;
	if (probe->close_keys == STEPS_BEFORE_WALKING)
	{
		ScanKeyData start;

		if (probe->walk == NULL)
		{
			probe->walk = begin_index_scan(probe->table, probe->index, snapshot, 1);
			probe->walk->xs_want_itup = true;
		}
		init_key(&start, probe->index, 0, BTGreaterEqualStrategyNumber);
		start.sk_argument = value;
		index_rescan(probe->walk, &start, 1, NULL, 0);
		step(probe);
	}
	return probe->close_keys >= STEPS_BEFORE_WALKING;
}

static bool
walk_to_key(Probe *probe, TupleTableSlot *slot)
{
	for (; probe->has_entry && probe->entry <= probe->last_key; step(probe))
		if (probe->entry == probe->last_key && index_fetch_heap(probe->walk, slot))
			return true;
	return false;
}

static void
start_search(Probe *probe, Row row, Snapshot snapshot)
{
	for (int i = 0; i < probe->width; i++)
	{
		if (probe->columns[i] < 0)
			continue;
		probe->keys[i].sk_argument = row.values[probe->columns[i]];
		probe->keys[i].sk_flags = row.nulls[probe->columns[i]] ? SK_ISNULL | SK_SEARCHNULL : 0;
		probe->finds_one &= !row.nulls[probe->columns[i]];
	}
	if (probe->search == NULL)
		probe->search = begin_index_scan(probe->table, probe->index, snapshot, probe->width);
	index_rescan(probe->search, probe->keys, probe->width, NULL, 0);
}

/* Begins to look for the key of a row of the delta, in which NULL matches NULL. */
void
probe_start(Probe *probe, Row row, Snapshot snapshot)
{
	/* An index keeps what it allocates for a scan until the scan ends. */
	MemoryContext caller = MemoryContextSwitchTo(probe->context);

	probe->is_done = false;
	probe->finds_one = probe->is_unique;
	probe->walks = probe->can_walk && !row.nulls[probe->columns[0]] &&
				   start_walk(probe, row.values[probe->columns[0]], snapshot);
	if (!probe->walks)
		start_search(probe, row, snapshot);
	MemoryContextSwitchTo(caller);
}

/* Puts the next row that has the key into `slot`. Returns false if there is none. */
bool
probe_next(Probe *probe, TupleTableSlot *slot)
{
	if (probe->is_done)
		return false;

	MemoryContext caller = MemoryContextSwitchTo(probe->context);
	bool found = probe->walks ? walk_to_key(probe, slot)
							  : index_getnext_slot(probe->search, ForwardScanDirection, slot);

	MemoryContextSwitchTo(caller);
	probe->is_done = !found || probe->finds_one;
	return found;
}

/* Gives up the memory and the buffers of the scans, until the next probe_start(). */
void
probe_rest(Probe *probe)
{
	if (probe->walk)
		index_endscan(probe->walk);
	if (probe->search)
		index_endscan(probe->search);
	probe->walk = probe->search = NULL;
	probe->close_keys = 0;
}

/* Closes the index. Its lock is kept. */
void
probe_end(Probe *probe)
{
	probe_rest(probe);
	index_close(probe->index, NoLock);
}
