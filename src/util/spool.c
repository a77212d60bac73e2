/* Rows that are held back, in a tuplestore or a tuplesort behind one interface. */
#include "delta_load.h"

#include "executor/executor.h"
#include "utils/typcache.h"

/* The lowest work_mem that the server allows. */
#define LEAST_KILOBYTES 64

/* A row that lies in the memory of a spool, and the number by which it is ordered. */
typedef struct SpoolEntry
{
	int64 number;
	MinimalTuple tuple;
} SpoolEntry;

#define ST_SORT sort_entries
#define ST_ELEMENT_TYPE SpoolEntry
#define ST_COMPARE(a, b) (((a)->number > (b)->number) - ((a)->number < (b)->number))
#define ST_CHECK_FOR_INTERRUPTS
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

static Spool *
allocate(List *columns)
{
	Spool *spool = palloc0(sizeof(Spool));

	spool->columns = columns;
	spool->desc = desc_of_columns(columns);
	spool->in = MakeSingleTupleTableSlot(spool->desc, &TTSOpsVirtual);
	spool->out = MakeSingleTupleTableSlot(spool->desc, &TTSOpsMinimalTuple);
	return spool;
}

/* The rows get a memory context of their own, so that spool_end() gives their memory back for other uses. */
static Spool *
create_unsorted(List *columns, bool lasting, int kilobytes)
{
	Spool *spool = allocate(columns);

	spool->context = AllocSetContextCreate(CurrentMemoryContext, "delta_load spool", ALLOCSET_DEFAULT_SIZES);

	MemoryContext caller = MemoryContextSwitchTo(spool->context);

	spool->store = tuplestore_begin_heap(false, lasting, kilobytes);
	MemoryContextSwitchTo(caller);
	return spool;
}

/* Makes a spool that gives its rows back in the order in which they came. Statements can read it too. */
Spool *
spool_create(List *columns)
{
	return create_unsorted(columns, false, work_mem);
}

/* Makes such a spool as one of `sharers` that are filled at the same time, and that share work_mem. */
Spool *
spool_create_shared(List *columns, int sharers)
{
	return create_unsorted(columns, false, Max(work_mem / sharers, LEAST_KILOBYTES));
}

/* Makes such a spool whose file outlasts the transaction. It has to be ended, even after an error. */
Spool *
spool_create_lasting(List *columns)
{
	return create_unsorted(columns, true, work_mem);
}

/*
 * Makes a spool that sorts its rows, and can be read once. `keys` is an integer list of indexes into
 * `columns`.
 */
Spool *
spool_create_sorted(List *columns, const List *keys)
{
	Spool *spool = allocate(columns);
	int count = list_length(keys);
	AttrNumber *numbers = palloc(count * sizeof(AttrNumber));
	Oid *operators = palloc(count * sizeof(Oid));
	Oid *collations = palloc(count * sizeof(Oid));
	bool *nulls_first = palloc(count * sizeof(bool));

	for (int i = 0; i < count; i++)
	{
		Column *column = list_nth(columns, list_nth_int(keys, i));
		TypeCacheEntry *type = lookup_type_cache(column->type, TYPECACHE_LT_OPR | TYPECACHE_GT_OPR);

		numbers[i] = (AttrNumber) (list_nth_int(keys, i) + 1);
		operators[i] = column->descending ? type->gt_opr : type->lt_opr;
		collations[i] = column->collation;
		nulls_first[i] = column->nulls_first;
	}
	spool->sort = tuplesort_begin_heap(spool->desc, count, numbers, operators, collations, nulls_first,
									   work_mem, NULL, TUPLESORT_NONE);
	return spool;
}

/* Adds a copy of as many of the row's leading values as the spool has columns. */
void
spool_put(Spool *spool, Row row)
{
	Assert(spool->store || !spool->reading);
	spool->count++;
	if (spool->store)
	{
		tuplestore_putvalues(spool->store, spool->desc, row.values, row.nulls);
		return;
	}
	ExecClearTuple(spool->in);
	memcpy(spool->in->tts_values, row.values, spool->desc->natts * sizeof(Datum));
	memcpy(spool->in->tts_isnull, row.nulls, spool->desc->natts * sizeof(bool));
	tuplesort_puttupleslot(spool->sort, ExecStoreVirtualTuple(spool->in));
}

/* Fetches the next row, which is valid until the next call. Returns false after the last. */
bool
spool_next(Spool *spool, Row *row)
{
	CHECK_FOR_INTERRUPTS();
	if (spool->sort && !spool->reading)
		tuplesort_performsort(spool->sort);
	spool->reading = true;

	/* A row that comes from disk is allocated here, and freed by the slot. */
	MemoryContext caller = MemoryContextSwitchTo(spool->out->tts_mcxt);

	if (spool->order && spool->fetched < spool->count)
		ExecStoreMinimalTuple(spool->order[spool->fetched++].tuple, spool->out, false);
	else if (spool->order)
		ExecClearTuple(spool->out);
	else if (spool->store)
	{
		/* Queries read the store through pointers of their own. */
		tuplestore_select_read_pointer(spool->store, 0);
		tuplestore_gettupleslot(spool->store, true, false, spool->out);
	}
	else
		tuplesort_gettupleslot(spool->sort, true, false, spool->out, NULL);
	MemoryContextSwitchTo(caller);

	if (TupIsNull(spool->out))
		return false;
	slot_getallattrs(spool->out);
	*row = (Row){spool->out->tts_values, spool->out->tts_isnull};
	return true;
}

/*
 * Has spool_next() give the rows of an unsorted spool in the order of a column that is passed by value, taken
 * as a whole number. That copies no row, but is possible only while all are in memory; else it returns false.
 * No row may be added or removed until spool_forget_order().
 */
bool
spool_order_in_memory(Spool *spool, int index)
{
	Assert(spool->order == NULL && TupleDescAttr(spool->desc, index)->attbyval);
	if (!tuplestore_in_memory(spool->store))
		return false;
	spool_rewind(spool);
	spool->order = MemoryContextAllocHuge(spool->out->tts_mcxt, spool->count * sizeof(SpoolEntry));
	for (int64 i = 0; i < spool->count; i++)
	{
		bool flag;

		CHECK_FOR_INTERRUPTS();
		if (!tuplestore_gettupleslot(spool->store, true, false, spool->out))
			elog(ERROR, "a spool has fewer rows than it has counted");
		spool->order[i].number = (int64) slot_getattr(spool->out, index + 1, &flag);
		spool->order[i].tuple = ExecFetchSlotMinimalTuple(spool->out, &flag);
	}
	sort_entries(spool->order, spool->count);
	return true;
}

/* Undoes spool_order_in_memory(), if that was called. */
void
spool_forget_order(Spool *spool)
{
	if (spool->order)
		pfree(spool->order);
	spool->order = NULL;
}

/* Starts reading an unsorted spool from its first row again. */
void
spool_rewind(Spool *spool)
{
	spool->fetched = 0;
	Assert(spool->store != NULL);
	tuplestore_select_read_pointer(spool->store, 0);
	tuplestore_rescan(spool->store);
}

/* Copies all rows of an unsorted spool, and leaves spool_next() where it is. */
void
spool_copy_to(Spool *spool, Tuplestorestate *store)
{
	TupleTableSlot *slot = MakeSingleTupleTableSlot(spool->desc, &TTSOpsMinimalTuple);

	tuplestore_select_read_pointer(spool->store,
								   tuplestore_alloc_read_pointer(spool->store, EXEC_FLAG_REWIND));
	tuplestore_rescan(spool->store);
	while (tuplestore_gettupleslot(spool->store, true, false, slot))
	{
		CHECK_FOR_INTERRUPTS();
		tuplestore_puttupleslot(store, slot);
	}
	ExecDropSingleTupleTableSlot(slot);
}

/* Removes all rows from an unsorted spool. */
void
spool_clear(Spool *spool)
{
	Assert(spool->store != NULL);
	ExecClearTuple(spool->out);
	tuplestore_clear(spool->store);
	spool->count = 0;
}

/* Frees the rows and files of a spool, which may be NULL. */
void
spool_end(Spool *spool)
{
	if (spool == NULL)
		return;
	ExecClearTuple(spool->out);
	if (spool->store)
	{
		tuplestore_end(spool->store);
		MemoryContextDelete(spool->context);
	}
	else
		tuplesort_end(spool->sort);
}
