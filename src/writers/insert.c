/*
 * Inserting rows through a handle, with all that an INSERT does: defaults, routing to a partition, triggers,
 * generated columns, constraints and indexes. As in COPY, rows wait in a batch and go into the heap together,
 * unless something could notice that the earlier ones are still missing.
 */
#include "delta_load.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "commands/trigger.h"
#include "executor/execPartition.h"
#include "executor/nodeModifyTable.h"
#include "storage/bufmgr.h"

#include "writers/insert.h"

#define BATCH_ROWS 1000
#define BATCH_BYTES ((size_t) 256 * 1024)
#define MIN_ROWS_TO_REINDEX 20000

typedef struct Inserter
{
	List *defaults;                 /* an ExprState for each of the way's defaults */
	ModifyTableState *statement;    /* routing takes one; NULL unless the table is partitioned */
	PartitionTupleRouting *routing; /* likewise */
	bool was_empty;                 /* there is no free space to look for */
	bool defers_indexes;            /* they get their entries in insert_complete_indexes() */

	BulkInsertState bulk; /* NULL until the insert has become large */
	size_t inserted_bytes;
	int64 inserted;

	TupleDesc desc; /* a copy of the table's, which needs no pin for each slot */
	TupleTableSlot *batch[BATCH_ROWS];
	ResultRelInfo *destinations[BATCH_ROWS];
	int batch_rows;
	size_t batch_bytes;
} Inserter;

static Inserter *
inserter_of(Handle *handle)
{
	if (handle->inserter)
		return handle->inserter;

	MemoryContext caller = MemoryContextSwitchTo(handle->executor->es_query_cxt);
	Inserter *inserter = handle->inserter = palloc0(sizeof(Inserter));

	inserter->desc = CreateTupleDescCopyConstr(RelationGetDescr(handle->table));
	if (handle->purpose.inserts)
		each (TargetEntry, entry, handle->way->defaults)
			inserter->defaults = lappend(inserter->defaults, ExecPrepareExpr(entry->expr, handle->executor));
	if (handle->way->is_partitioned)
	{
		inserter->statement = makeNode(ModifyTableState);
		inserter->statement->ps.state = handle->executor;
		inserter->statement->operation = CMD_INSERT;
		inserter->statement->mt_nrels = 1;
		inserter->statement->resultRelInfo = inserter->statement->rootResultRelInfo = handle->root;
		inserter->routing = ExecSetupPartitionTupleRouting(handle->executor, handle->table);
	}
	else
		ExecOpenIndices(handle->root, false);
	MemoryContextSwitchTo(caller);
	return inserter;
}

/*
 * Says that the table has no free space to reuse. If `defers_indexes`, insert_complete_indexes() has to be
 * called.
 */
void
insert_into_empty_table(Handle *handle, bool defers_indexes)
{
	Assert(!handle->way->is_partitioned && !handle->way->has_triggers);
	inserter_of(handle)->was_empty = true;
	handle->inserter->defers_indexes = defers_indexes && handle->root->ri_NumIndices > 0;
}

/* Gives a row that is in the heap its index entries, and queues its AFTER triggers. */
static void
complete_row(Handle *handle, ResultRelInfo *info, TupleTableSlot *slot)
{
	MemoryContext caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(handle->executor));
	List *to_recheck = info->ri_NumIndices > 0
						   ? insert_index_entries(info, slot, handle->executor, false, ALL_INDEXES)
						   : NIL;

	ExecARInsertTriggers(handle->executor, info, slot, to_recheck, NULL);
	MemoryContextSwitchTo(caller);
}

/* Orders the slots of a batch by partition, and within one as they came. */
static int
compare_places(const void *a, const void *b, void *arg)
{
	Inserter *inserter = arg;
	int first = *(const int *) a;
	int second = *(const int *) b;
	Oid one = inserter->batch[first]->tts_tableOid;
	Oid other = inserter->batch[second]->tts_tableOid;

	return one != other ? (one < other ? -1 : 1) : first - second;
}

/* Puts the rows of the batch into the heaps of their partitions. */
static void
store_by_partition(Handle *handle, Inserter *inserter)
{
	int *order = palloc(inserter->batch_rows * sizeof(int));
	TupleTableSlot **slots = palloc(inserter->batch_rows * sizeof(TupleTableSlot *));
	int count = 0;

	for (int i = 0; i < inserter->batch_rows; i++)
		order[i] = i;
	qsort_arg(order, inserter->batch_rows, sizeof(int), compare_places, inserter);
	for (int i = 0; i < inserter->batch_rows; i++)
	{
		ResultRelInfo *info = inserter->destinations[order[i]];

		slots[count++] = inserter->batch[order[i]];
		if (i + 1 < inserter->batch_rows && inserter->destinations[order[i + 1]] == info)
			continue;
		table_multi_insert(info->ri_RelationDesc, slots, count, handle->executor->es_output_cid, 0, NULL);
		count = 0;
	}
}

/* Writes the rows of the batch. It resets the executor's memory for a row. */
static void
flush(Handle *handle, Inserter *inserter)
{
	if (inserter->batch_rows == 0)
		return;

	MemoryContext caller = MemoryContextSwitchTo(handle->executor->es_query_cxt);

	/*
	 * A bulk insert keeps to a ring of buffers. As for a scan, that pays only if it would displace much of
	 * the cache.
	 */
	inserter->inserted_bytes += inserter->batch_bytes;
	if (inserter->bulk == NULL && inserter->inserted_bytes / BLCKSZ > (size_t) NBuffers / 4)
		inserter->bulk = GetBulkInsertState();
	MemoryContextSwitchTo(GetPerTupleMemoryContext(handle->executor));
	if (inserter->routing)
		store_by_partition(handle, inserter);
	else
		table_multi_insert(handle->table, inserter->batch, inserter->batch_rows,
						   handle->executor->es_output_cid, inserter->was_empty ? TABLE_INSERT_SKIP_FSM : 0,
						   inserter->bulk);
	MemoryContextSwitchTo(caller);
	for (int i = 0; i < inserter->batch_rows; i++)
	{
		if (!inserter->defers_indexes)
			complete_row(handle, inserter->destinations[i], inserter->batch[i]);
		ResetPerTupleExprContext(handle->executor);
		ExecClearTuple(inserter->batch[i]);
	}
	inserter->inserted += inserter->batch_rows;
	inserter->batch_rows = 0;
	inserter->batch_bytes = 0;
}

/* Returns the slot in which the next row of the batch would wait. */
static TupleTableSlot *
next_slot(Handle *handle, Inserter *inserter)
{
	TupleTableSlot **slot = &inserter->batch[inserter->batch_rows];

	if (*slot == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(handle->executor->es_query_cxt);

		*slot = MakeSingleTupleTableSlot(inserter->desc, &TTSOpsHeapTuple);
		MemoryContextSwitchTo(caller);
	}
	return *slot;
}

/* Could the row violate a check or a NOT NULL? Most cannot, and need not be taken apart. */
static bool
needs_checking(TupleDesc desc, TupleTableSlot *slot)
{
	if (desc->constr == NULL)
		return false;
	if (desc->constr->num_check > 0)
		return true;

	HeapTuple tuple = ExecFetchSlotHeapTuple(slot, false, NULL);
	bool has_nulls = HeapTupleHasNulls(tuple) || (int) HeapTupleHeaderGetNatts(tuple->t_data) < desc->natts;

	for (int i = 0; has_nulls && i < desc->natts; i++)
		if (TupleDescAttr(desc, i)->attnotnull && heap_attisnull(tuple, i + 1, NULL))
			return true;
	return false;
}

static bool
has_before_trigger(const ResultRelInfo *info)
{
	return info->ri_TrigDesc && info->ri_TrigDesc->trig_insert_before_row;
}

/* Does all that comes before a row is stored. Returns false if a trigger skips the row. */
static bool
prepare_row(Handle *handle, ResultRelInfo *info, TupleTableSlot *slot)
{
	TupleDesc desc = RelationGetDescr(info->ri_RelationDesc);

	if (has_before_trigger(info) && !ExecBRInsertTriggers(handle->executor, info, slot))
		return false;
	slot->tts_tableOid = RelationGetRelid(info->ri_RelationDesc);
	if (desc->constr && desc->constr->has_generated_stored)
		ExecComputeStoredGenerated(info, handle->executor, slot, CMD_INSERT);
	if (needs_checking(desc, slot))
		ExecConstraints(info, slot, handle->executor);
	if (info->ri_RelationDesc->rd_rel->relispartition && (info == handle->root || has_before_trigger(info)))
		ExecPartitionCheck(info, slot, handle->executor, true);
	return true;
}

/* Returns the table that takes the row: the target, or one of its partitions. */
static ResultRelInfo *
destination_of(Handle *handle, Inserter *inserter, TupleTableSlot *slot)
{
	if (inserter->routing == NULL)
		return handle->root;

	ResultRelInfo *info =
		ExecFindPartition(inserter->statement, handle->root, inserter->routing, slot, handle->executor);

	check_partition(handle, info->ri_RelationDesc);
	return info;
}

/* Inserts a row at once, and leaves the inserted row in *slot. Returns false if a trigger skips it. */
static bool
insert_alone(Handle *handle, ResultRelInfo *info, TupleTableSlot **slot)
{
	TupleConversionMap *map = info == handle->root ? NULL : root_to_child_map(info, handle->executor);

	if (map)
		*slot = execute_attr_map_slot(map->attrMap, *slot, info->ri_PartitionTupleSlot);
	ExecMaterializeSlot(*slot);
	handle_prepare_triggers(handle, info);
	if (!prepare_row(handle, info, *slot))
		return false;
	table_tuple_insert(info->ri_RelationDesc, *slot, handle->executor->es_output_cid, 0, NULL);
	complete_row(handle, info, *slot);
	return true;
}

static int
count_checks(Relation table)
{
	return RelationGetDescr(table)->constr ? RelationGetDescr(table)->constr->num_check : 0;
}

/* May a row for that table wait in the batch? The checks of a partition's own have not been examined. */
static bool
may_wait(Handle *handle, ResultRelInfo *info)
{
	return !handle->way->sees_own_rows && !has_before_trigger(info) &&
		   (info == handle->root || (root_to_child_map(info, handle->executor) == NULL &&
									 count_checks(info->ri_RelationDesc) == count_checks(handle->table)));
}

/* Inserts the row in next_slot(), which has `size` bytes. Returns false if a trigger skips it. */
static bool
insert_slot(Handle *handle, Inserter *inserter, size_t size)
{
	TupleTableSlot *slot = inserter->batch[inserter->batch_rows];
	ResultRelInfo *info = destination_of(handle, inserter, slot);
	bool inserted = true;

	if (may_wait(handle, info))
	{
		prepare_row(handle, info, slot);
		inserter->destinations[inserter->batch_rows++] = info;
		inserter->batch_bytes += size;
		if (inserter->batch_rows == BATCH_ROWS || inserter->batch_bytes >= BATCH_BYTES)
			flush(handle, inserter);
	}
	else
	{
		TupleTableSlot *stored = slot;

		Assert(!inserter->defers_indexes);
		flush(handle, inserter);
		inserted = insert_alone(handle, info, &stored);
		ExecClearTuple(stored);
		ExecClearTuple(slot);
	}
	ResetPerTupleExprContext(handle->executor);
	return inserted;
}

/* Adds the defaults to handle->row, and inserts it. Returns false if a trigger skips it. */
bool
insert_row(Handle *handle)
{
	Inserter *inserter = inserter_of(handle);

	each (ExprState, value, inserter->defaults)
	{
		int place = list_nth_node(TargetEntry, handle->way->defaults, index_of(value))->resno - 1;

		handle->row.values[place] = ExecEvalExprSwitchContext(value, GetPerTupleExprContext(handle->executor),
															  &handle->row.nulls[place]);
	}
	return insert_slot(handle, inserter, handle_store_row(handle, next_slot(handle, inserter))->t_len);
}

/* Inserts a tuple that has the table's layout. The table must have no triggers. */
void
insert_tuple(Handle *handle, TupleTableSlot *from)
{
	Inserter *inserter = inserter_of(handle);
	TupleTableSlot *slot = ExecCopySlot(next_slot(handle, inserter), from);

	insert_slot(handle, inserter, ExecFetchSlotHeapTuple(slot, false, NULL)->t_len);
}

/*
 * Inserts a row that an update has taken out of its partition. *slot has it in the target's layout, and
 * afterwards as it was stored. Returns its new partition, or NULL if a trigger skips it.
 */
ResultRelInfo *
insert_moved_row(Handle *handle, TupleTableSlot **slot)
{
	Inserter *inserter = inserter_of(handle);

	*slot = ExecCopySlot(next_slot(handle, inserter), *slot);

	ResultRelInfo *info = destination_of(handle, inserter, *slot);

	return insert_alone(handle, info, slot) ? info : NULL;
}

/*
 * Rebuilding shuts out the table's readers until the commit, so it is done only if nobody has to be waited
 * for. Nor is it done under SERIALIZABLE, where each new entry has to meet the readers' predicate locks.
 */
static bool
lock_for_rebuild(const Handle *handle)
{
	bool locked = handle->inserter->inserted >= MIN_ROWS_TO_REINDEX && !IsolationIsSerializable() &&
				  ConditionalLockRelation(handle->table, ShareLock);

	for (int i = 0; i < handle->root->ri_NumIndices && locked; i++)
	{
		Relation index = handle->root->ri_IndexRelationDescs[i];

		/* A rebuild evaluates expressions under other settings than an insert does. */
		locked = RelationGetIndexExpressions(index) == NIL && RelationGetIndexPredicate(index) == NIL &&
				 index->rd_refcnt == 1 && index->rd_index->indisvalid &&
				 ConditionalLockRelation(index, AccessExclusiveLock);
	}
	return locked;
}

static void
index_inserted_rows(Handle *handle)
{
	TableScanDesc scan = table_beginscan_strat(handle->table, SnapshotSelf, 0, NULL, true, false);
	TupleTableSlot *slot = table_slot_create(handle->table, NULL);

	while (table_scan_getnextslot(scan, ForwardScanDirection, slot))
	{
		HeapTupleHeader header = ExecFetchSlotHeapTuple(slot, false, NULL)->t_data;

		CHECK_FOR_INTERRUPTS();
		if (TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(header)) &&
			HeapTupleHeaderGetCmin(header) == handle->executor->es_output_cid)
			complete_row(handle, handle->root, slot);
		ResetPerTupleExprContext(handle->executor);
	}
	ExecDropSingleTupleTableSlot(slot);
	table_endscan(scan);
}

/*
 * Brings the indexes up to date after the last row, if that was put off. It may instead lock them and return
 * their OIDs, and then the caller has to rebuild them once the handle is closed.
 */
List *
insert_complete_indexes(Handle *handle)
{
	if (handle->inserter == NULL || !handle->inserter->defers_indexes)
		return NIL;
	flush(handle, handle->inserter);
	if (lock_for_rebuild(handle))
		return RelationGetIndexList(handle->table);
	index_inserted_rows(handle);
	return NIL;
}

/* Writes the rows that wait in the batch. */
void
insert_flush(Handle *handle)
{
	if (handle->inserter)
		flush(handle, handle->inserter);
}

/* Writes the last batch, and closes the partitions that have taken rows. */
void
insert_end(Handle *handle)
{
	Inserter *inserter = handle->inserter;

	if (inserter == NULL)
		return;
	flush(handle, inserter);
	if (inserter->bulk)
		FreeBulkInsertState(inserter->bulk);
	if (inserter->routing)
		ExecCleanupTupleRouting(inserter->statement, inserter->routing);
}
