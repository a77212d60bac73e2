/*
 * Writes of several loads that count as one statement. Their AFTER triggers fire together, so foreign keys
 * meet the final state, whatever the order of the writes and also in a cycle.
 *
 * That alone is not enough for a key with an action, which finds the referring rows by value. If the value
 * has passed from a deleted row to another, CASCADE would take that row's children along, and RESTRICT would
 * refuse. But the action has happened in the source already. So where a load delivers all that it did there,
 * the key is checked here as if it were NO ACTION. It holds just the same, and changes no row.
 */
#include "delta_load.h"

#include "commands/trigger.h"
#include "executor/executor.h"
#include "utils/fmgroids.h"

#include "writers/joint.h"

/* Says whether that action of a foreign key gives way to a check. `joint` may be NULL. */
bool
joint_only_checks(const Joint *joint, Oid constraint, bool on_update)
{
	return joint &&
		   list_member_oid(on_update ? joint->checked_on_update : joint->checked_on_delete, constraint);
}

/* Returns the function that is to be called for a trigger. */
static Oid
function_for(const Joint *joint, const Trigger *trigger)
{
	switch (trigger->tgfoid)
	{
		case F_RI_FKEY_CASCADE_DEL:
		case F_RI_FKEY_RESTRICT_DEL:
		case F_RI_FKEY_SETNULL_DEL:
		case F_RI_FKEY_SETDEFAULT_DEL:
			return joint_only_checks(joint, trigger->tgconstraint, false) ? F_RI_FKEY_NOACTION_DEL
																		  : trigger->tgfoid;
		case F_RI_FKEY_CASCADE_UPD:
		case F_RI_FKEY_RESTRICT_UPD:
		case F_RI_FKEY_SETNULL_UPD:
		case F_RI_FKEY_SETDEFAULT_UPD:
			return joint_only_checks(joint, trigger->tgconstraint, true) ? F_RI_FKEY_NOACTION_UPD
																		 : trigger->tgfoid;
		default:
			return trigger->tgfoid;
	}
}

/*
 * Has the executor call checks in place of actions. It fires a table's triggers from a copy of their
 * descriptions that is its own, so no other statement is affected. The triggers of actions are never
 * deferred.
 */
static void
replace_actions(const Joint *joint, EState *executor)
{
	foreach_oid (relid, joint->referred_tables)
	{
		/*
		 * A table that this transaction has not locked has no events yet, but an action may still reach it.
		 */
		LockRelationOid(relid, AccessShareLock);
		if (get_rel_relkind(relid) == '\0')
			continue;

		TriggerDesc *own_copy = ExecGetTriggerResultRel(executor, relid, NULL)->ri_TrigDesc;

		for (int i = 0; own_copy && i < own_copy->numtriggers; i++)
			own_copy->triggers[i].tgfoid = function_for(joint, &own_copy->triggers[i]);
	}
}

/* Fires the AFTER triggers that have been held since AfterTriggerBeginQuery(). `joint` may be NULL. */
void
fire_held_triggers(const Joint *joint)
{
	EState *executor = CreateExecutorState();

	if (joint)
		replace_actions(joint, executor);
	PushActiveSnapshot(GetTransactionSnapshot());
	AfterTriggerEndQuery(executor);
	PopActiveSnapshot();
	ExecResetTupleTable(executor->es_tupleTable, false);
	ExecCloseResultRelations(executor);
	FreeExecutorState(executor);
}
