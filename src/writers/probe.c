/*
 * Finding the target's row for a key, through its unique index. Whole numbers that come in close, rising
 * order are found by walking along the index, which saves a descent for each.
 */
#include "delta_load.h"

#include "access/genam.h"
#include "access/itup.h"
#include "access/relscan.h"
#include "catalog/pg_am.h"
#include "utils/typcache.h"

#include "writers/probe.h"

/* Starting a walk reads a whole index page, so it takes more than one close pair. */
#define MAX_STEP 32
#define STEPS_BEFORE_WALKING 3

struct Probe
{
	MemoryContext context;
	Relation index;
	IndexScanDesc lookup;
	int width;
	ScanKeyData keys[MAX_KEY_COLUMNS];
	int columns[MAX_KEY_COLUMNS];

	IndexScanDesc walk; /* NULL unless the key is one whole number */
	ScanKeyData start;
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
	int at = number > 0 ? column_index(load->map.stored, get_attname(load->def->target, number, false)) : -1;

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

static void
init_key(ScanKey key, Relation index, int place, StrategyNumber strategy)
{
	Oid type = index->rd_opcintype[place];

	ScanKeyEntryInitialize(
		key, 0, (AttrNumber) (place + 1), strategy, InvalidOid, index->rd_indcollation[place],
		get_opcode(get_opfamily_member(index->rd_opfamily[place], type, type, strategy)), 0);
}

/* Prepares to find rows through `key_index`, which comes from unique_key_index(). */
Probe *
probe_begin(const Load *load, Relation table, Oid key_index, Snapshot snapshot)
{
	Probe *probe = palloc0(sizeof(Probe));

	probe->context = CurrentMemoryContext;
	probe->index = index_open(key_index, RowExclusiveLock);
	probe->width = list_length(load->map.key);
	probe->lookup = begin_index_scan(table, probe->index, snapshot, probe->width);
	for (int i = 0; i < probe->width; i++)
	{
		probe->columns[i] = key_column_at(load, probe->index, i);
		init_key(&probe->keys[i], probe->index, i, BTEqualStrategyNumber);
	}
	if (probe->width == 1 && type_is_integer(probe->index->rd_opcintype[0]) &&
		!(probe->index->rd_indoption[0] & INDOPTION_DESC))
	{
		probe->walk = begin_index_scan(table, probe->index, snapshot, 1);
		probe->walk->xs_want_itup = true;
		init_key(&probe->start, probe->index, 0, BTGreaterEqualStrategyNumber);
	}
	return probe;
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

/* Finds the row for `value` by walking on, after a descent if the walk is only starting. */
static bool
walk_to(Probe *probe, Datum value, TupleTableSlot *slot)
{
	if (probe->close_keys == STEPS_BEFORE_WALKING)
	{
		probe->start.sk_argument = value;
		index_rescan(probe->walk, &probe->start, 1, NULL, 0);
		step(probe);
	}
	for (; probe->has_entry && probe->entry <= probe->last_key; step(probe))
		if (probe->entry == probe->last_key && index_fetch_heap(probe->walk, slot))
			return true;
	return false;
}

static bool
look_up(Probe *probe, Row row, TupleTableSlot *slot)
{
	for (int i = 0; i < probe->width; i++)
		probe->keys[i].sk_argument = row.values[probe->columns[i]];
	index_rescan(probe->lookup, probe->keys, probe->width, NULL, 0);
	return index_getnext_slot(probe->lookup, ForwardScanDirection, slot);
}

/*
 * Puts the target's row for the key of `row`, which has no NULL, into `slot`. Returns false if there is
 * none.
 */
bool
probe_find(Probe *probe, Row row, TupleTableSlot *slot)
{
	Datum first = row.values[probe->columns[0]];

	if (probe->walk)
	{
		int64 key = whole_number(probe, first);
		bool is_close = key > probe->last_key && (uint64) key - (uint64) probe->last_key <= MAX_STEP;

		probe->close_keys = is_close ? probe->close_keys + 1 : 0;
		probe->last_key = key;
	}

	/* An index keeps what it allocates for a scan until the scan ends. */
	MemoryContext caller = MemoryContextSwitchTo(probe->context);
	bool found = probe->walk && probe->close_keys >= STEPS_BEFORE_WALKING ? walk_to(probe, first, slot)
																		  : look_up(probe, row, slot);

	MemoryContextSwitchTo(caller);
	return found;
}

/* Ends the scans. The lock on the index is kept. */
void
probe_end(Probe *probe)
{
	if (probe->walk)
		index_endscan(probe->walk);
	index_endscan(probe->lookup);
	index_close(probe->index, NoLock);
}
