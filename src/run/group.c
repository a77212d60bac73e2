/*
 * Running the loads of a group as one: they read each server under one snapshot, and share a transaction.
 *
 * All members take each step before the snapshots together, so that their questions to another server travel
 * in one message. Then they read, write and store one after the other, so that only one holds rows back at a
 * time. Each step runs as the owner, under that member's settings.
 */
#include "delta_load.h"

#include "catalog/group.h"
#include "catalog/lock.h"
#include "run/group.h"
#include "run/sinks.h"

/* Makes a member the one that is at work. */
static void
enter(Round *round, Run *run)
{
	CHECK_FOR_INTERRUPTS();
	round->culprit = run->def->load_id;
	run_enter(run);
}

static void
leave(Round *round, Run *run)
{
	run_leave(run);
	round->culprit = 0;
}

/* Takes all members through one step. */
static void
step_all(Round *round, void (*step)(Run *))
{
	each (Run, run, round->runs)
	{
		enter(round, run);
		step(run);
		leave(round, run);
	}
}

/* Locks the members that are to run, and returns their definitions. Sets round->busy if that fails. */
static List *
lock_members(Round *round)
{
	List *members = NIL;

	each (Definition, seen, group_members(round->group))
	{
		if (!seen->active || (round->only && !list_member_int(round->only, seen->load_id)))
			continue;
		round->busy =
			!catalog_lock(LOCK_LOAD, seen->load_id, ExclusiveLock, round->waits) || run_is_under_way(seen);
		if (round->busy)
			return NIL;

		/* It may have been changed or dropped before we had the lock. */
		Definition *def = definition_by_id(seen->load_id);

		if (def && def->active && same_text(def->load_group, round->group))
			members = lappend(members, def);
	}
	group_check_owners(round->group, members);
	if (members && !may_administer(linitial(members)))
		report_missing_group(round->group);
	return members;
}

static void
plan_for_writing(Run *run)
{
	run_plan(run, write_sink(&run->record));
}

/* Lets all members inspect their sources under the snapshots. Returns those that have to start over. */
static List *
inspect_all(Round *round)
{
	List *reloading = NIL;

	step_all(round, run_ask_under_snapshots);
	each (Run, run, round->runs)
	{
		enter(round, run);

		bool goes_on = run_take_snapshots(run);

		leave(round, run);
		if (!goes_on)
			reloading = lappend(reloading, run);
	}
	return reloading;
}

/* A reload has to be prepared before the snapshots, so a gap in one member gives all of them new ones. */
static void
take_snapshots(Round *round, ReadScope *scope)
{
	for (List *reloading; (reloading = inspect_all(round)) != NIL;)
	{
		scope_drop_snapshots(scope);
		each (Run, run, reloading)
		{
			enter(round, run);
			run_prepare_reload(run);
			leave(round, run);
		}
	}
}

static void
deliver(Run *run)
{
	run_read(run);
	run_write(run);
	run_store(run);
	run_end_reading(run);
}

/* Runs the group through all phases before the commit. The runs last as long as the current memory context.
 */
void
group_run(Round *round)
{
	PreventCommandIfReadOnly("run_group()");
	round->runs = NIL;
	round->request.in_group = true;
	round->culprit = 0;
	each (Definition, def, lock_members(round))
		round->runs = lappend(round->runs, run_create(def, round->request));

	ReadScope *scope = scope_create();

	each (Run, run, round->runs)
	{
		enter(round, run);
		run_join(run, scope);
		leave(round, run);
	}
	step_all(round, run_open_load);
	step_all(round, run_resolve);
	step_all(round, plan_for_writing);
	step_all(round, run_prepare);
	take_snapshots(round, scope);
	step_all(round, deliver);
	scope_close(scope);
}
