/*
 * Opening a target for direct writes: what the executor does at the start and the end of a statement, but for
 * the AFTER triggers. Those are only queued, so a handle on a table with triggers has to be used within
 * write_as_one_statement(). Everything runs as the load's owner.
 */
#include "delta_load.h"

#include "access/tableam.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "parser/parse_relation.h"
#include "partitioning/partdesc.h"

#include "writers/handle.h"
#include "writers/insert.h"
#include "writers/lookup.h"

/* Returns places of columns in the form that a range table has them in. */
static Bitmapset *
as_column_set(const Bitmapset *places)
{
	Bitmapset *set = NULL;

	for (int place = -1; (place = bms_next_member(places, place)) >= 0;)
		set = bms_add_member(set, place + 1 - FirstLowInvalidHeapAttributeNumber);
	return set;
}

/* Checks the owner's rights. The range table also tells UPDATE OF triggers which columns are set. */
static void
enter_in_range_table(Handle *handle)
{
	const Purpose *purpose = &handle->purpose;
	RangeTblEntry *entry = makeNode(RangeTblEntry);
	List *all_rights = NIL;

	entry->rtekind = RTE_RELATION;
	entry->relid = RelationGetRelid(handle->table);
	entry->relkind = handle->table->rd_rel->relkind;
	entry->rellockmode = RowExclusiveLock;

	RelationRights *rights = add_relation_rights(&all_rights, entry);

	rights->requiredPerms = (purpose->reads ? ACL_SELECT : 0) | (purpose->inserts ? ACL_INSERT : 0) |
							(purpose->updates ? ACL_UPDATE : 0) | (purpose->deletes ? ACL_DELETE : 0);
	rights->selectedCols = as_column_set(purpose->reads);
	rights->insertedCols = as_column_set(purpose->inserts);
	rights->updatedCols = as_column_set(purpose->updates);
	check_relation_rights(list_make1(entry), all_rights);
	init_range_table(handle->executor, list_make1(entry), all_rights);
}

/* Returns a new ResultRelInfo for the table. One cannot serve both inserts and updates in version 15. */
ResultRelInfo *
handle_result_relation(Handle *handle)
{
	ResultRelInfo *info = makeNode(ResultRelInfo);

	ExecInitResultRelation(handle->executor, info, 1);
	return info;
}

/*
 * Sets up what the server needs to fire the table's row triggers. It would do that at the first row, in the
 * current memory context, and use it again for later rows. But here that context is reset after each row.
 */
void
handle_prepare_triggers(const Handle *handle, ResultRelInfo *info)
{
	if (info->ri_TrigDesc == NULL && handle->root->ri_TrigDesc == NULL)
		return;

	MemoryContext caller = MemoryContextSwitchTo(handle->executor->es_query_cxt);

	(void) ExecGetChildToRootMap(info);
	for (int i = 0; info->ri_TrigDesc && i < info->ri_TrigDesc->numtriggers; i++)
	{
		const Trigger *trigger = &info->ri_TrigDesc->triggers[i];

		if (TRIGGER_FOR_ROW(trigger->tgtype) && TRIGGER_FOR_BEFORE(trigger->tgtype) &&
			trigger->tgenabled != TRIGGER_DISABLED && !OidIsValid(info->ri_TrigFunctions[i].fn_oid))
			fmgr_info(trigger->tgfoid, &info->ri_TrigFunctions[i]);
	}
	MemoryContextSwitchTo(caller);
}

/* Opens the target, which find_way() has locked. The handle sees all that has been written so far. */
Handle *
handle_open(const Load *load, const Way *way, Purpose purpose)
{
	EState *executor = CreateExecutorState();
	MemoryContext caller = MemoryContextSwitchTo(executor->es_query_cxt);
	Handle *handle = palloc(sizeof(Handle));

	Assert(way->obstacle == NULL);
	*handle = (Handle){.load = load,
					   .way = way,
					   .purpose = purpose,
					   .table = table_open(load->def->target, NoLock),
					   .executor = executor};
	enter_in_range_table(handle);
	handle->root = handle_result_relation(handle);
	handle->row = make_row(RelationGetDescr(handle->table)->natts);

	/* The transaction's own snapshot would move on with each command that a trigger runs. */
	CommandCounterIncrement();
	PushCopiedSnapshot(GetTransactionSnapshot());
	UpdateActiveSnapshotCommandId();
	executor->es_snapshot = RegisterSnapshot(GetActiveSnapshot());
	PopActiveSnapshot();
	executor->es_output_cid = GetCurrentCommandId(true);
	if (way->is_partitioned)
		executor->es_partition_directory =
			CreatePartitionDirectory(executor->es_query_cxt, !IsolationUsesXactSnapshot());
	MemoryContextSwitchTo(caller);
	return handle;
}

/* Makes a tuple of handle->row, and gives it to `slot`, which holds heap tuples. */
HeapTuple
handle_store_row(const Handle *handle, TupleTableSlot *slot)
{
	MemoryContext caller = MemoryContextSwitchTo(slot->tts_mcxt);
	HeapTuple tuple = heap_form_tuple(RelationGetDescr(handle->table), handle->row.values, handle->row.nulls);

	MemoryContextSwitchTo(caller);
	ExecStoreHeapTuple(tuple, slot, true);
	return tuple;
}

/* Raises an error if a partition is not as find_way() saw them all, which was before it was locked. */
void
check_partition(const Handle *handle, Relation partition)
{
	if (partition->rd_tableam != GetHeapamTableAmRoutine() ||
		(partition->trigdesc && !handle->way->has_triggers))
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("partition \"%s\" was attached or altered while its table was being written",
					   RelationGetRelationName(partition)),
				errhint("Run the load again."));
}

/* Writes the rows that still wait, and frees the handle. The locks are kept. */
void
handle_close(Handle *handle)
{
	EState *executor = handle->executor;

	insert_end(handle);
	lookup_end(handle);
	ExecResetTupleTable(executor->es_tupleTable, false);
	ExecCloseResultRelations(executor);
	ExecCloseRangeTableRelations(executor);
	UnregisterSnapshot(executor->es_snapshot);
	table_close(handle->table, NoLock);
	FreeExecutorState(executor);
	CommandCounterIncrement();
}
