/*
 * Running the loads of a group as one: they read each server under one snapshot, and share a transaction.
 *
 * All members take each step before the snapshots together, so that their questions to another server travel
 * in one message. Then they read, write and store one after the other, so that only one holds rows back at a
 * time. Each step runs as the owner, under that member's settings.
 */
#include "delta_load.h"

#include "catalog/pg_inherits.h"
#include "commands/trigger.h"

#include "catalog/group.h"
#include "catalog/lock.h"
#include "catalog/reject.h"
#include "load/order.h"
#include "load/graph.h"
#include "run/cascades.h"
#include "run/family.h"
#include "run/group.h"
#include "run/sinks.h"
#include "run/store.h"
#include "writers/cascade.h"

/* How many loads an error names at most, if it is not known which of them has failed. */
#define MAX_SUSPECTS 5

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

/* Takes some members through one step. */
static void
step_each(Round *round, const List *runs, void (*step)(Run *))
{
	each (Run, run, runs)
	{
		enter(round, run);
		step(run);
		leave(round, run);
	}
}

/* Returns the loads that the round is about, as they are before they are locked. */
static List *
candidates_of(const Round *round)
{
	List *candidates = NIL;
	ListCell *cell;

	if (round->only == NIL)
		return group_members(round->group);
	foreach (cell, round->only)
	{
		Definition *def = definition_by_id(lfirst_int(cell));

		if (def)
			candidates = lappend(candidates, def);
	}
	return candidates;
}

/* Locks the members that are to run, and returns their definitions. Sets round->busy if that fails. */
static List *
lock_members(Round *round)
{
	List *members = NIL;

	each (Definition, seen, candidates_of(round))
	{
		if (!seen->active)
			continue;
		round->busy =
			!catalog_lock(LOCK_LOAD, seen->load_id, ExclusiveLock, round->waits) || run_is_under_way(seen);
		if (round->busy)
			return NIL;

		/* It may have been changed or dropped before we had the lock. */
		Definition *def = definition_by_id(seen->load_id);

		if (def == NULL || !def->active || !same_text(def->load_group, round->group))
			continue;

		/* The loads share connections, and a round would not clear a reject whose key has a later version. */
		if (round->group == NULL && (has_rejects(def->load_id) ||
									 (members && def->owner != ((Definition *) linitial(members))->owner)))
			continue;
		if (!may_administer(def))
			report_missing_load(def->name);
		members = lappend(members, def);
	}
	if (round->group)
		group_check_owners(round->group, members);
	return members;
}

/* Puts each member after those whose targets it uses. Only a command sees what they have just written. */
static List *
in_running_order(List *members)
{
	each (Definition, def, members)
		if (def->command)
			return feeders_first(members);
	return members;
}

/* Lets the first members that may be loaded in batches keep their backlogs from one round to the next. */
static void
hand_out_carries(const Round *round)
{
	int count = 0;

	each (Run, run, round->runs)
	{
		const State *state = run->state;

		if (!run->request.batched || run->def->batch_size == NULL ||
			!(!state->started || state->unfinished || state->need_reload))
			continue;
		if (++count > MAX_CARRIES)
			return;
		run->request.carry = carry_of(run->def->load_id);
		carry_check(run->request.carry, run->def, run->state_before);
	}
}

/*
 * Finds the members that others feed. No such load can be defined, but a view may have been replaced or a
 * partition attached since.
 */
static void
find_fed_members(const Round *round)
{
	List *all = NIL;

	each (Run, run, round->runs)
	{
		if (get_rel_relkind(run->def->source) != RELKIND_VIEW && !has_subclass(run->def->source))
			continue;
		if (all == NIL)
			all = all_definitions();
		each (Definition, earlier, chain_from(run->def, all, upstream_of))
			run->is_fed |=
				earlier->load_id != run->def->load_id && same_text(earlier->load_group, round->group);
	}
}

/* Lets the readers mend what has to be committed apart from the rows. Returns whether there was anything. */
static bool
mend_all(Round *round)
{
	bool mended = false;

	each (Run, run, round->runs)
	{
		if (!run->request.batched || run->load->reader->mend == NULL)
			continue;
		enter(round, run);
		mended |= run_mend(run);
		leave(round, run);
	}
	if (mended)
		each (Run, run, round->runs)
			run->record.status = "idle";
	return mended;
}

static void
plan_family(Round *round, const Family *family)
{
	each (Run, run, family->runs)
	{
		enter(round, run);
		run->is_linked = family->joint != NULL;
		run_plan(run, write_sink(&run->record, family->joint));
		leave(round, run);
	}
}

/* Lets all members inspect their sources under the snapshots. Returns those that have to start over. */
static List *
inspect_all(Round *round)
{
	List *reloading = NIL;

	step_each(round, round->runs, run_ask_under_snapshots);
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
		step_each(round, reloading, run_prepare_reload);
	}
}

static void
deliver(Run *run)
{
	/* The key may have been added after the load was defined, as is usual with a mirror's tables. */
	if (run->is_linked && run->request.batched && run->def->batch_size &&
		!same_text(run->record.kind, "delta"))
		load_report(NOTICE, run->def->name, ERRCODE_SUCCESSFUL_COMPLETION,
					"To load in batches, add the foreign keys afterwards.",
					"batch_size has no effect, because foreign keys link the target within its group");
	run_read(run);
	run_write(run);
	run_store(run);
	run_end_reading(run);
	if (run->request.carry)
		carry_seal(run->request.carry, run->def, run->state);
}

static void
before_triggers(Run *run)
{
	write_before_triggers(write_of_sink(run->reading->sink));
}

static void
after_triggers(Run *run)
{
	Write *write = write_of_sink(run->reading->sink);

	write_after_triggers(write);
	report_cascades(write);
}

/* Reads and writes the members of a family. Their AFTER triggers fire under the settings of the first. */
static void
deliver_family(Round *round, const Family *family)
{
	if (family->joint == NULL)
	{
		step_each(round, family->runs, deliver);
		return;
	}
	AfterTriggerBeginQuery();
	step_each(round, family->runs, deliver);

	List *children_first = NIL;

	each (Run, run, family->runs)
		children_first = lcons(run, children_first);
	step_each(round, children_first, before_triggers);

	Acting caller = act_as_owner(((Run *) linitial(family->runs))->def);

	round->suspects = family->runs;
	fire_held_triggers(family->joint);
	round->suspects = NIL;
	act_end(caller);
	step_each(round, family->runs, after_triggers);
}

static void
run_members(Round *round)
{
	ReadScope *scope = scope_create();

	each (Definition, def, in_running_order(lock_members(round)))
	{
		/* A command or trigger of one member must not run or change another, whose state we hold. */
		catalog_lock(LOCK_RUNNING, def->load_id, AccessShareLock, true);
		round->runs = lappend(round->runs, run_create(def, round->request));
	}
	hand_out_carries(round);
	each (Run, run, round->runs)
	{
		enter(round, run);
		run_join(run, scope);
		leave(round, run);
	}
	step_each(round, round->runs, run_open_load);
	step_each(round, round->runs, run_resolve);
	if (round->group)
		find_fed_members(round);
	if (!mend_all(round))
	{
		List *families = families_of(round->runs);

		each (Family, family, families)
			plan_family(round, family);
		step_each(round, round->runs, run_prepare);
		take_snapshots(round, scope);
		each (Family, family, families)
		{
			each (Run, run, family->runs)
				run_begin_delivery(run);
			deliver_family(round, family);
			each (Run, run, family->runs)
				run_free_delivery(run);
		}
	}
	scope_close(scope);
	each (Run, run, round->runs)
		catalog_unlock(LOCK_RUNNING, run->def->load_id, AccessShareLock);
}

/*
 * Returns the members that may have caused an error, and sets round->culprit if that is one. An error of a
 * foreign key names the referring table.
 */
static List *
blame(Round *round, const ErrorData *error)
{
	char *table = error->schema_name && error->table_name
					  ? quote_qualified_identifier(error->schema_name, error->table_name)
					  : NULL;

	each (Run, run, round->suspects)
		if (list_length(round->suspects) == 1 || (table && same_text(table, run->load->target.name)))
			round->culprit = run->def->load_id;
	each (Run, run, round->runs)
		if (run->def->load_id == round->culprit)
			return list_make1(run);
	return round->suspects;
}

/* Makes an error name the member that has failed. It is being handled, so this reads no catalog. */
static void
explain_failure(Round *round, ErrorData *error)
{
	List *suspects = blame(round, error);
	List *names = NIL;

	each (Run, run, suspects)
		if (index_of(run) <= MAX_SUSPECTS)
			names =
				lappend(names, index_of(run) < MAX_SUSPECTS ? psprintf("\"%s\"", run->def->name) : "another");

	char *label = psprintf("load %s", join_texts(names, " or "));

	if (names && error->sqlerrcode != ERRCODE_QUERY_CANCELED &&
		strncmp(error->message, label, strlen(label)) != 0)
		error->message = psprintf("%s: %s", label, error->message);

	/* The hint of this server or another names the setting in any language. */
	if (error->sqlerrcode == ERRCODE_OUT_OF_MEMORY && error->hint &&
		strstr(error->hint, "max_locks_per_transaction"))
		error->hint = "A group locks the tables and indexes of all its members in one transaction. Raise "
					  "max_locks_per_transaction on the server that has run out, or split the group.";
}

/*
 * Runs the group through all phases before the commit. The runs last as long as the current memory context.
 */
void
group_run(Round *round)
{
	MemoryContext caller = CurrentMemoryContext;

	PreventCommandIfReadOnly("run_group()");
	round->request.in_group = true;
	round->busy = false;
	round->runs = round->suspects = NIL;
	round->culprit = 0;
	PG_TRY();
	{
		run_members(round);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);

		ErrorData *error = CopyErrorData();

		FlushErrorState();
		explain_failure(round, error);
		ReThrowError(error);
	}
	PG_END_TRY();
}
