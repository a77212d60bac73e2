/* CALL sync(): choosing the loads, ordering them, and going on after a failure. */
#include "delta_load.h"

#include "executor/spi.h"
#include "tcop/pquery.h"

#include "catalog/binding.h"
#include "catalog/group.h"
#include "catalog/lock.h"
#include "load/links.h"
#include "load/order.h"
#include "mirror/follow.h"
#include "run/sync.h"

PG_FUNCTION_INFO_V1(delta_load_sync);

/* A load, or a group with all its active members. */
typedef struct Step
{
	const char *group; /* NULL for a load */
	List *loads;       /* Definition */
	List *upstream;    /* Step: those that feed it */
	List *parents;     /* Step: those whose targets its own refer to */
	List *relatives;   /* Step: the loads outside groups that foreign keys link it to, and itself */
	bool visited;
	bool placed;
	bool failed;
} Step;

static char *
step_label(const Step *step)
{
	return step->group ? psprintf("group \"%s\"", step->group)
					   : psprintf("load \"%s\"", ((Definition *) linitial(step->loads))->name);
}

/* Adds a step to the list after the steps whose targets its own refer to, as far as cycles allow. */
static void
order_by_parents(Step *step, List **ordered)
{
	check_stack_depth();
	if (step->visited)
		return;
	step->visited = true;
	each (Step, parent, step->parents)
		order_by_parents(parent, ordered);
	*ordered = lappend(*ordered, step);
}

/* Adds a step to the list after all the steps that feed it. */
static void
order_by_feeding(Step *step, List **ordered)
{
	check_stack_depth();
	if (step->placed)
		return;
	step->placed = true;
	each (Step, upstream, step->upstream)
		order_by_feeding(upstream, ordered);
	*ordered = lappend(*ordered, step);
}

/* Notes in each step those that feed it. */
static void
find_upstream(const List *steps)
{
	List *loads_of_step = NIL;

	each (Step, step, steps)
		loads_of_step = lappend(loads_of_step, step->loads);

	Bitmapset **feeders = feeders_of_steps(loads_of_step);

	each (Step, step, steps)
		for (int i = -1; (i = bms_next_member(feeders[index_of(step)], i)) >= 0;)
			step->upstream = lappend(step->upstream, list_nth(steps, i));
}

/* Notes the foreign keys between the targets of the loads, in the step that each load has. */
static void
find_relatives(const List *loads, const List *step_of_load)
{
	Kinship kinship = kinship_of(loads);
	List **families = palloc0(list_length(loads) * sizeof(List *));

	each (Link, link, kinship.links)
	{
		Step *child = list_nth(step_of_load, link->child);

		child->parents = lappend(child->parents, list_nth(step_of_load, link->parent));
	}
	each (Step, step, step_of_load)
		if (step->group == NULL)
			families[kinship.family[index_of(step)]] =
				lappend(families[kinship.family[index_of(step)]], step);
	each (Step, step, step_of_load)
		step->relatives = families[kinship.family[index_of(step)]];
}

/* Returns the step of a group, which it adds to the list if need be. For NULL it always adds one. */
static Step *
step_for(const char *group, List **steps)
{
	if (group)
		each (Step, step, *steps)
			if (same_text(step->group, group))
				return step;

	Step *added = palloc0(sizeof(Step));

	added->group = group;
	*steps = lappend(*steps, added);
	return added;
}

/* Returns the Steps for all the caller's active loads, with the upstream ones first, and else the parents. */
static List *
plan_all_steps(void)
{
	List *definitions = all_definitions();
	List *chosen = NIL;
	List *step_of_chosen = NIL;
	List *steps = NIL;
	List *parents_first = NIL;
	List *ordered = NIL;

	list_sort(definitions, definitions_by_name);
	each (Definition, def, definitions)
	{
		if (!def->active || !may_administer(def))
			continue;

		Step *step = step_for(def->load_group, &steps);

		bindings_peek(def);
		step->loads = lappend(step->loads, def);
		chosen = lappend(chosen, def);
		step_of_chosen = lappend(step_of_chosen, step);
	}
	find_upstream(steps);
	each (Mirror, mirror, all_mirrors())
		if (has_privs_of_role(GetUserId(), mirror->owner) && !mirror_has_loads(mirror))
			step_for(mirror->name, &steps);
	find_relatives(chosen, step_of_chosen);
	each (Step, step, steps)
		order_by_parents(step, &parents_first);
	each (Step, step, parents_first)
		order_by_feeding(step, &ordered);
	return ordered;
}

/* Returns the Step for the load or group of that name, or none if it is not active. */
static List *
plan_named_step(const char *name)
{
	List *steps = NIL;
	Step *step = step_for(group_or_mirror_named(name), &steps);

	step->loads = step->group ? group_members(step->group) : list_make1(definition_by_name(name));

	/* A mirror without tables may find some. */
	if (step->loads == NIL)
		return steps;
	each (Definition, def, step->loads)
		if (def->active)
			return steps;
	ereport(NOTICE, errmsg("%s is not active, skipping", step_label(step)));
	return NIL;
}

/* Runs a group. If it is the caller's mirror, that first follows its schema. */
static ErrorData *
follow_and_sync(const char *group, bool in_routine)
{
	Mirror *mirror = mirror_named(group);

	if (mirror == NULL || !has_privs_of_role(GetUserId(), mirror->owner))
		return sync_group(group, in_routine);

	ErrorData *error;

	return mirror_follow_and_commit(mirror, NULL, in_routine, &error) ? sync_group(group, in_routine) : error;
}

/* Runs a step, and returns its error or NULL. */
static ErrorData *
take_step(const Step *step, bool in_routine)
{
	if (step->group)
		return follow_and_sync(step->group, in_routine);

	const Definition *def = linitial(step->loads);
	List *relatives = NIL;

	each (Step, relative, step->relatives)
	{
		const Definition *other = linitial(relative->loads);

		if (other->owner == def->owner && !relative->failed)
			relatives = lappend_int(relatives, other->load_id);
	}
	return sync_with_relatives(def->load_id, relatives, in_routine);
}

/*
 * Runs the steps. A failure stops what depends on it, and a cancel stops everything. The first error is
 * raised at the end.
 */
static void
take_steps(List *steps, bool in_routine)
{
	ErrorData *first_error = NULL;

	each (Step, step, steps)
	{
		each (Step, upstream, step->upstream)
			step->failed |= upstream->failed;
		if (step->failed)
		{
			ereport(WARNING, errmsg("%s was skipped, because a load that feeds it failed", step_label(step)));
			continue;
		}

		ErrorData *error = take_step(step, in_routine);

		step->failed = error != NULL;
		if (error && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
			ReThrowError(error);
		if (error && first_error)
			ereport(WARNING, errmsg("%s failed: %s", step_label(step), error->message));
		else if (error)
			first_error = error;
	}
	if (first_error)
		ReThrowError(first_error);
}

/* Is the client's statement a CALL of this very procedure? Otherwise another routine has called it. */
static bool
is_clients_call(FunctionCallInfo fcinfo)
{
	if (ActivePortal == NULL || list_length(ActivePortal->stmts) != 1)
		return false;

	Node *statement = linitial_node(PlannedStmt, ActivePortal->stmts)->utilityStmt;

	return statement && IsA(statement, CallStmt) &&
		   ((CallStmt *) statement)->funcexpr->funcid == fcinfo->flinfo->fn_oid;
}

Datum
delta_load_sync(PG_FUNCTION_ARGS)
{
	char *name = PG_ARGISNULL(0) ? NULL : TextDatumGetCString(PG_GETARG_DATUM(0));

	if (fcinfo->context == NULL || !IsA(fcinfo->context, CallContext) ||
		((CallContext *) fcinfo->context)->atomic || IsSubTransaction())
		ereport(ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
				errmsg("sync() commits as it goes, so it cannot run inside a transaction block"),
				errhint("Send the CALL as a statement of its own, or use delta_load.run()."));
	PreventCommandIfReadOnly("sync()");
	SPI_connect_ext(SPI_OPT_NONATOMIC);
	EnsurePortalSnapshotExists();

	List *steps = name ? plan_named_step(name) : plan_all_steps();

	if (restore_is_under_way())
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("loads cannot be synced while the database is being restored"),
				errhint("If the restore is complete, end the session that made it."));

	/* The isolation level can be chosen only in a transaction that has taken no snapshot yet. */
	SPI_commit();
	if (name == NULL || steps == NIL)
		sync_paused();
	take_steps(steps, !is_clients_call(fcinfo));
	SPI_finish();
	PG_RETURN_VOID();
}
