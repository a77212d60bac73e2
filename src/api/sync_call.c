/* CALL sync(): choosing the loads, ordering them, and going on after a failure. */
#include "delta_load.h"

#include "executor/spi.h"
#include "tcop/pquery.h"

#include "catalog/lock.h"
#include "load/graph.h"
#include "run/sync.h"

PG_FUNCTION_INFO_V1(delta_load_sync);

typedef struct Step
{
	Definition *def;
	List *upstream; /* Step */
	bool visited;
	bool failed;
} Step;

/* Adds a step to the list after all the steps that feed it. */
static void
order_steps(Step *step, List **ordered)
{
	check_stack_depth();
	if (step->visited)
		return;
	step->visited = true;
	each (Step, upstream, step->upstream)
		order_steps(upstream, ordered);
	*ordered = lappend(*ordered, step);
}

static int
by_name(const ListCell *a, const ListCell *b)
{
	return strcmp(((Definition *) lfirst(a))->name, ((Definition *) lfirst(b))->name);
}

/* Returns the Steps for one load, or for all the caller's active loads with the upstream ones first. */
static List *
plan_steps(const char *name)
{
	List *definitions = name ? list_make1(definition_by_name(name)) : all_definitions();
	List *chosen = NIL;
	List *steps = NIL;
	List *ordered = NIL;

	list_sort(definitions, by_name);
	each (Definition, def, definitions)
	{
		if (name && !def->active)
			ereport(NOTICE, errmsg("load \"%s\" is not active, skipping", def->name));
		if (!def->active || !may_administer(def))
			continue;
		chosen = lappend(chosen, def);
		steps = lappend(steps, palloc0(sizeof(Step)));
		((Step *) llast(steps))->def = def;
	}
	each (Step, step, steps)
	{
		/* A load that has lost its source has nothing upstream, and fails when its turn comes. */
		if (name || get_rel_name(step->def->source) == NULL)
			continue;

		List *upstream = upstream_of(step->def, chosen);

		each (Step, other, steps)
			if (list_member_ptr(upstream, other->def))
				step->upstream = lappend(step->upstream, other);
	}
	each (Step, step, steps)
		order_steps(step, &ordered);
	return ordered;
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
			ereport(WARNING,
					errmsg("load \"%s\" was skipped, because a load that feeds it failed", step->def->name));
			continue;
		}

		ErrorData *error = sync_batches(step->def->load_id, NULL, in_routine);

		step->failed = error != NULL;
		if (error && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
			ReThrowError(error);
		if (error && first_error)
			ereport(WARNING, errmsg("load \"%s\" failed: %s", step->def->name, error->message));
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

	List *steps = plan_steps(name);

	if (restore_is_under_way())
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("loads cannot be synced while the database is being restored"),
				errhint("If the restore is complete, end the session that made it."));

	/* The isolation level can be chosen only in a transaction that has taken no snapshot yet. */
	SPI_commit();
	take_steps(steps, !is_clients_call(fcinfo));
	SPI_finish();
	PG_RETURN_VOID();
}
