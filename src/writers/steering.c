/*
 * Plans for the statements that join a delta to a table, which hold whatever the table's statistics say.
 *
 * A load makes its target's statistics wrong: it fills a table, or adds a shard, faster than ANALYZE follows.
 * The planner then expects one row, and scans the table again for each row of the delta. No setting forbids
 * that plan, and SQL cannot dictate the join of an UPDATE. So the planner is first shown a huge table in
 * which only the key is selective. That makes it look the keys up if any index can, also behind a view. If
 * none can, it gets the real statistics, and nested loops are ruled out if need be.
 *
 * This takes the planner's hooks, since they alone act between planning and execution: triggers must not see
 * the settings. They are installed at the first use, and pass every other statement on untouched.
 */
#include "delta_load.h"

#include "catalog/pg_statistic.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/plancat.h"
#include "optimizer/planner.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/selfuncs.h"

#include "writers/plan_check.h"
#include "writers/steering.h"

/* What the planner is shown. A column leaves many rows, so that an index on more of the key is preferred. */
#define PRETENDED_TABLE_ROWS 1e10
#define PRETENDED_TABLE_PAGES 1000
#define PRETENDED_DISTINCT_VALUES 1e7
#define PRETENDED_DELTA_ROWS 5e4

/* A pass over one page costs about as much as this many lookups. */
#define LOOKUPS_PER_PAGE 5

/* For so few rows, an index on a part of the key cannot do much harm. */
#define FEW_ROWS 50

/* The statement that is being steered. */
typedef struct Steering
{
	const char *sql;
	List *tables; /* OIDs of the tables whose statistics cannot be trusted */
	int key_width;
	bool pretending;   /* the planner is being shown the made-up statistics */
	double delta_rows; /* of the largest spool that the query reads; -1 if it reads none */
	double pages;      /* the real size of the tables that the planner has looked at */
} Steering;

/* What an attempt lets the planner use. */
typedef enum Method
{
	NESTED_LOOPS = 1,
	MERGE_JOINS = 2,
	BITMAPS = 4,
} Method;

/* The arguments of the planner. */
typedef struct Request
{
	Query *query;
	const char *text;
	int options;
	ParamListInfo params;
} Request;

static Steering *steering;
static planner_hook_type next_planner;
static get_relation_info_hook_type next_relation_info;
static get_relation_stats_hook_type next_relation_stats;

static bool
is_pretended(Oid relid)
{
	return steering && steering->pretending && list_member_oid(steering->tables, relid);
}

/* A get_relation_info_hook that makes the table huge. */
static void
pretend_size(PlannerInfo *root, Oid relid, bool is_parent, RelOptInfo *rel)
{
	if (next_relation_info)
		next_relation_info(root, relid, is_parent, rel);
	if (is_parent || !is_pretended(relid))
		return;
	steering->pages += rel->pages;
	rel->tuples = PRETENDED_TABLE_ROWS;
	rel->pages = PRETENDED_TABLE_PAGES;
	rel->statlist = NIL;
	each (IndexOptInfo, index, rel->indexlist)
	{
		index->tuples = PRETENDED_TABLE_ROWS;
		index->pages = PRETENDED_TABLE_PAGES;
	}
}

/* Does the query say that the column is NULL or equals a constant, as a target_filter often does? */
static bool
is_fixed(const RelOptInfo *rel, AttrNumber column)
{
	Bitmapset *columns = NULL;

	each (RestrictInfo, condition, rel->baserestrictinfo)
		if (IsA(condition->clause, NullTest) || IsA(condition->clause, ScalarArrayOpExpr) ||
			(IsA(condition->clause, OpExpr) && get_oprrest(((OpExpr *) condition->clause)->opno) == F_EQSEL))
			pull_varattnos((Node *) condition->clause, rel->relid, &columns);
	return bms_is_member(column - FirstLowInvalidHeapAttributeNumber, columns);
}

/* A get_relation_stats_hook by which a join is very selective, and a constant or IS NULL is not. */
static bool
pretend_statistics(PlannerInfo *root, RangeTblEntry *table, AttrNumber column, VariableStatData *data)
{
	if (table->rtekind != RTE_RELATION || !is_pretended(table->relid))
		return next_relation_stats && next_relation_stats(root, table, column, data);

	bool is_common = data->rel && is_fixed(data->rel, column);
	Datum values[Natts_pg_statistic] = {0};
	bool nulls[Natts_pg_statistic] = {0};
	Relation catalog = table_open(StatisticRelationId, AccessShareLock);

	for (int i = Anum_pg_statistic_stanumbers1 - 1; i < Natts_pg_statistic; i++)
		nulls[i] = true;
	values[Anum_pg_statistic_stanullfrac - 1] = Float4GetDatum(is_common ? 0.5F : 0);
	values[Anum_pg_statistic_stadistinct - 1] = Float4GetDatum(is_common ? 2 : PRETENDED_DISTINCT_VALUES);
	data->statsTuple = heap_form_tuple(RelationGetDescr(catalog), values, nulls);
	data->freefunc = heap_freetuple;
	table_close(catalog, AccessShareLock);
	return true;
}

/* Notes the size of the spools that a query reads, and replaces it while pretending. */
static bool
visit_spools(Node *node, void *context)
{
	if (node && IsA(node, Query))
		return query_tree_walker((Query *) node, visit_spools, context, QTW_EXAMINE_RTES_BEFORE);
	if (node == NULL || !IsA(node, RangeTblEntry))
		return expression_tree_walker(node, visit_spools, context);

	RangeTblEntry *entry = (RangeTblEntry *) node;

	if (entry->rtekind == RTE_NAMEDTUPLESTORE && steering->pretending)
		entry->enrtuples = PRETENDED_DELTA_ROWS;
	else if (entry->rtekind == RTE_NAMEDTUPLESTORE)
		steering->delta_rows = Max(steering->delta_rows, entry->enrtuples);
	return false;
}

static PlannedStmt *
call_planner(Request request)
{
	return (next_planner ? next_planner : standard_planner)(request.query, request.text, request.options,
															request.params);
}

/* Plans a copy of the query with hash joins and those Methods, and says what the plan may read. */
static Effort
try_plan(Request request, int methods, PlannedStmt **planned)
{
	int guc_level = NewGUCNestLevel();

	request.query = copyObject(request.query);
	set_for_now("enable_hashjoin", "on");
	set_for_now("enable_nestloop", methods & NESTED_LOOPS ? "on" : "off");
	set_for_now("enable_mergejoin", methods & MERGE_JOINS ? "on" : "off");
	set_for_now("enable_bitmapscan", methods & BITMAPS ? "on" : "off");
	if (steering->pretending)
	{
		visit_spools((Node *) request.query, NULL);
		set_for_now("enable_indexscan", "on");
		set_for_now("enable_memoize", "off");

		/* A bitmap for IS NULL is charged a part of this for every row of the table. */
		set_for_now("cpu_operator_cost", methods & BITMAPS ? "0" : "0.0025");
	}
	*planned = call_planner(request);
	AtEOXact_GUC(false, guc_level);
	return plan_effort(*planned, steering->tables, steering->key_width);
}

/*
 * Returns a plan that looks the keys up, unless no index serves or the delta is so large that one pass is
 * cheaper. A merge join comes last, for keys that cannot be hashed, since it may go by a part of the key.
 */
static PlannedStmt *
steer(Request request)
{
	PlannedStmt *planned;

	steering->delta_rows = -1;
	steering->pages = 0;
	visit_spools((Node *) request.query, NULL);
	if (steering->delta_rows < 0)
		return call_planner(request);

	steering->pretending = true;

	Effort effort = try_plan(request, NESTED_LOOPS, &planned);
	bool is_small = steering->delta_rows <= Max(FEW_ROWS, steering->pages * LOOKUPS_PER_PAGE);

	/* Bitmaps are slower, but a key with NULLs needs them. */
	if (is_small && effort != EFFORT_LOOKUPS)
		effort = try_plan(request, NESTED_LOOPS | BITMAPS, &planned);
	steering->pretending = false;
	if (is_small && effort == EFFORT_LOOKUPS)
		return planned;

	Effort allowed = steering->delta_rows <= FEW_ROWS ? EFFORT_PARTIAL_LOOKUPS : EFFORT_ONE_PASS;

	if (try_plan(request, NESTED_LOOPS | BITMAPS, &planned) > allowed &&
		try_plan(request, BITMAPS, &planned) > allowed)
		try_plan(request, MERGE_JOINS | BITMAPS, &planned);
	return planned;
}

/* The planner_hook. The text is also that of an EXPLAIN of the statement, and of the actions of its rules. */
static PlannedStmt *
plan_statement(Query *query, const char *text, int options, ParamListInfo params)
{
	Request request = {query, text, options, params};
	Steering *suspended = steering;
	PlannedStmt *volatile planned = NULL;

	if (steering == NULL)
		return call_planner(request);
	if (!steering->pretending && text && strstr(text, steering->sql))
		return steer(request);

	/* This is a query of a trigger, or of a function that the planner evaluates. */
	steering = NULL;
	PG_TRY();
	{
		planned = call_planner(request);
	}
	PG_FINALLY();
	{
		steering = suspended;
	}
	PG_END_TRY();
	return planned;
}

static void
install_hooks(void)
{
	static bool installed = false;

	if (installed)
		return;
	installed = true;
	next_planner = planner_hook;
	planner_hook = plan_statement;
	next_relation_info = get_relation_info_hook;
	get_relation_info_hook = pretend_size;
	next_relation_stats = get_relation_stats_hook;
	get_relation_stats_hook = pretend_statistics;
}

/*
 * Calls `action`, which runs or explains `sql`. That joins spools to `tables`, a list of OIDs, by a key of
 * `key_width` columns.
 */
void
with_steering(const char *sql, List *tables, int key_width, void (*action)(void *), void *arg)
{
	Steering current = {.sql = sql, .tables = tables, .key_width = key_width};
	Steering *outer = steering;

	install_hooks();
	steering = &current;
	PG_TRY();
	{
		action(arg);
	}
	PG_FINALLY();
	{
		steering = outer;
	}
	PG_END_TRY();
}
