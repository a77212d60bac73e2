/*
 * Updating or deleting the row that lookup_next() has found, with all that the statement does: triggers,
 * generated columns, constraints, indexes, and moving the row to another partition.
 *
 * If another transaction has changed the row, its latest version is locked and handed back to the lookup. The
 * caller then gets it again if it still matches, and decides anew, as a statement does under READ COMMITTED.
 */
#include "delta_load.h"

#include "access/tableam.h"
#include "commands/trigger.h"
#include "executor/nodeModifyTable.h"

#include "writers/insert.h"
#include "writers/lookup.h"
#include "writers/modify.h"

/* Deals with a row that cannot be changed since it is gone or outdated: raises an error, or lets it be. */
static void
give_up_row(Handle *handle, TM_Result result, const TM_FailureData *failure, const char *verb)
{
	if (result == TM_SelfModified)
	{
		if (failure->cmax != handle->executor->es_output_cid)
			ereport(
				ERROR, errcode(ERRCODE_TRIGGERED_DATA_CHANGE_VIOLATION),
				errmsg("tuple to be %s was already modified by an operation triggered by the current command",
					   verb),
				errhint(
					"Consider using an AFTER trigger instead of a BEFORE trigger to propagate changes to other rows."));
		return;
	}
	if (result != TM_Updated && result != TM_Deleted)
		elog(ERROR, "unexpected status %d of a row that is to be %s", (int) result, verb);
	if (IsolationUsesXactSnapshot())
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("could not serialize access due to concurrent %s",
					   result == TM_Updated ? "update" : "delete"));
	handle->lookup->is_disturbed = true;
}

/* Locks the latest version of the found row. Returns whether that is the version that was found. */
static bool
lock_row(Handle *handle, LockTupleMode mode, const char *verb)
{
	Part *part = handle->lookup->current;
	ItemPointerData place = part->found->tts_tid;
	TM_FailureData failure;
	TM_Result result = table_tuple_lock(
		part->table, &place, handle->executor->es_snapshot, part->found, handle->executor->es_output_cid,
		mode, LockWaitBlock, IsolationUsesXactSnapshot() ? 0 : TUPLE_LOCK_FLAG_FIND_LAST_VERSION, &failure);

	if (result != TM_Ok)
		give_up_row(handle, result, &failure, verb);
	else if (failure.traversed)
		handle->lookup->is_renewed = handle->lookup->is_disturbed = true;
	return result == TM_Ok && !failure.traversed;
}

/*
 * Returns whether an update or delete has succeeded. If not, the lookup may get a later version of the row.
 */
static bool
succeeded(Handle *handle, TM_Result result, const TM_FailureData *failure, LockTupleMode mode,
		  const char *verb)
{
	if (result == TM_Ok)
		return true;
	if (result != TM_Updated || IsolationUsesXactSnapshot())
		give_up_row(handle, result, failure, verb);
	else if (lock_row(handle, mode, verb))
		handle->lookup->is_renewed = true;
	return false;
}

static bool
delete_row(Handle *handle, bool is_moving)
{
	EState *executor = handle->executor;
	Part *part = handle->lookup->current;
	ItemPointerData place = part->found->tts_tid;
	TM_FailureData failure;

	/* Since the row is locked first, the triggers have no later version to evaluate a plan for. */
	if (part->info->ri_TrigDesc && part->info->ri_TrigDesc->trig_delete_before_row &&
		(!lock_row(handle, LockTupleExclusive, "updated") ||
		 !before_delete_triggers(executor, &(EPQState){0}, part->info, &place)))
		return false;

	TM_Result result = table_tuple_delete(part->table, &place, executor->es_output_cid, executor->es_snapshot,
										  InvalidSnapshot, true, &failure, is_moving);

	if (!succeeded(handle, result, &failure, LockTupleExclusive, "deleted"))
		return false;
	ExecARDeleteTriggers(executor, part->info, &place, NULL, NULL, is_moving);
	return true;
}

/* Deletes the found row. Returns false if a trigger or another transaction has kept it from that. */
bool
modify_delete(Handle *handle)
{
	bool deleted = delete_row(handle, false);

	ResetPerTupleExprContext(handle->executor);
	return deleted;
}

/* Deletes the found row, and inserts `slot` where it belongs. For foreign keys, that counts as an update. */
static bool
move_row(Handle *handle, TupleTableSlot *slot)
{
	Part *part = handle->lookup->current;
	ItemPointerData place = part->found->tts_tid;

	if (part->info->ri_RootResultRelInfo == NULL)
		ExecPartitionCheckEmitError(part->info, slot, handle->executor);
	handle->lookup->is_disturbed |= handle->way->has_triggers;
	if (!delete_row(handle, true))
		return false;
	if (part->to_root)
		slot = execute_attr_map_slot(part->to_root->attrMap, slot, handle->lookup->as_root);

	ResultRelInfo *destination = insert_moved_row(handle, &slot);

	if (destination && part->info->ri_TrigDesc && part->info->ri_TrigDesc->trig_update_after_row)
		ExecARUpdateTriggers(handle->executor, handle->root, part->info, destination, &place, NULL, slot, NIL,
							 NULL, true);
	return destination != NULL;
}

static bool
update_row(Handle *handle, TupleTableSlot *slot)
{
	EState *executor = handle->executor;
	Part *part = handle->lookup->current;
	ResultRelInfo *info = part->info;
	TupleConstr *constraints = RelationGetDescr(part->table)->constr;
	ItemPointerData place = part->found->tts_tid;
	bool has_before_trigger = info->ri_TrigDesc && info->ri_TrigDesc->trig_update_before_row;

	handle->lookup->is_disturbed |= has_before_trigger;
	if (has_before_trigger && (!lock_row(handle, ExecUpdateLockMode(executor, info), "updated") ||
							   !before_update_triggers(executor, &(EPQState){0}, info, &place, slot)))
		return false;
	slot->tts_tableOid = RelationGetRelid(part->table);
	if (constraints && constraints->has_generated_stored)
		ExecComputeStoredGenerated(info, executor, slot, CMD_UPDATE);

	bool may_move = handle->table->rd_rel->relispartition ||
					(handle->way->is_partitioned && (has_before_trigger || !handle->way->routes_by_key));

	if (may_move && !ExecPartitionCheck(info, slot, executor, false))
		return move_row(handle, slot);
	if (constraints)
		ExecConstraints(info, slot, executor);

	TM_FailureData failure;
	LockTupleMode mode;
	UpdatedIndexes which;
	TM_Result result =
		table_tuple_update(part->table, &place, slot, executor->es_output_cid, executor->es_snapshot,
						   InvalidSnapshot, true, &failure, &mode, &which);

	if (!succeeded(handle, result, &failure, mode, "updated"))
		return false;

	List *to_recheck = info->ri_NumIndices > 0 && needs_index_entries(which)
						   ? insert_index_entries(info, slot, executor, true, which)
						   : NIL;

	ExecARUpdateTriggers(executor, info, NULL, NULL, &place, NULL, slot, to_recheck, NULL, false);
	return true;
}

/* Fills handle->row with the values of a found row, for the caller to change some. */
void
modify_start_from(Handle *handle, Row old)
{
	TupleDesc desc = RelationGetDescr(handle->table);

	for (int i = 0; i < desc->natts; i++)
	{
		handle->row.values[i] = old.values[i];
		handle->row.nulls[i] = old.nulls[i] || TupleDescAttr(desc, i)->attisdropped;
	}
}

/*
 * Replaces the found row by handle->row. Returns false if a trigger or another transaction has kept it from
 * that. It is called in a memory context that is reset after each row of the delta.
 */
bool
modify_update(Handle *handle)
{
	Part *part = handle->lookup->current;
	TupleTableSlot *slot = handle->lookup->changed;

	handle_store_row(handle, slot);
	if (part->from_root)
	{
		slot = execute_attr_map_slot(part->from_root->attrMap, slot, part->converted);
		ExecMaterializeSlot(slot);
	}

	bool updated = update_row(handle, slot);

	ExecClearTuple(slot);
	ResetPerTupleExprContext(handle->executor);
	return updated;
}
