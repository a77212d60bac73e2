/* Telling from the shape of a plan, without its estimates, how much of a table it may read. */
#include "delta_load.h"

#include "access/genam.h"
#include "catalog/pg_inherits.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"

#include "writers/plan_check.h"

/* What is asked about a plan. */
typedef struct Question
{
	const PlannedStmt *planned;
	const List *tables; /* OIDs; how other tables are read is left to the planner */
	int key_width;
} Question;

/* Does the expression use a value that a nested loop, or the query round a subquery, passes in? */
static bool
uses_outer_row(Node *node, void *context)
{
	if (node && IsA(node, Param))
		return ((Param *) node)->paramkind == PARAM_EXEC;
	return expression_tree_walker(node, uses_outer_row, context);
}

/* Is one of a scan's conditions an equality with the outer row? */
static bool
matches_outer_row(const List *conditions)
{
	each (OpExpr, condition, conditions)
		if (IsA(condition, OpExpr) && get_mergejoin_opfamilies(condition->opno) &&
			uses_outer_row((Node *) condition, NULL))
			return true;
	return false;
}

/* Does the index allow only one row for each value of its first `columns` columns? */
static bool
is_unique_in(Oid index_id, int columns)
{
	Relation index = index_open(index_id, AccessShareLock);
	bool unique = index->rd_index->indisunique && index->rd_index->indnkeyatts <= columns;

	index_close(index, NoLock);
	return unique;
}

/*
 * Judges an index scan. Its `conditions` come in the order of the index's columns, and narrow the scan only
 * up to the first column that has none. `filter` is applied to the rows that they find.
 */
static Effort
index_effort(const Question *question, Oid index, const List *conditions, const List *filter, Effort if_whole)
{
	int columns = 0;
	bool by_outer_row = false;
	bool has_gap = false;

	each (Node, condition, conditions)
	{
		Node *operand = IsA(condition, NullTest) ? (Node *) ((NullTest *) condition)->arg
						: IsA(condition, OpExpr) ? get_leftop(condition)
												 : NULL;

		if (operand == NULL || !IsA(operand, Var))
			continue;
		if (((Var *) operand)->varattno > columns + 1)
		{
			has_gap = true;
			break;
		}
		columns = ((Var *) operand)->varattno;
		by_outer_row |= matches_outer_row(list_make1(condition));
	}
	if (!by_outer_row)
		return if_whole;
	if (columns >= question->key_width || !(has_gap || matches_outer_row(filter)) ||
		is_unique_in(index, columns))
		return EFFORT_LOOKUPS;
	return EFFORT_PARTIAL_LOOKUPS;
}

/* Judges a scan of a table. `if_whole` is the answer if it does not go by the outer row. */
static Effort
scan_effort(const Question *question, const Scan *scan, Effort if_whole)
{
	/* A join that a foreign server does has no table of its own. */
	if (scan->scanrelid == 0 ||
		!list_member_oid(question->tables, rt_fetch(scan->scanrelid, question->planned->rtable)->relid))
		return EFFORT_LOOKUPS;
	if (IsA(scan, IndexScan))
		return index_effort(question, ((IndexScan *) scan)->indexid, ((IndexScan *) scan)->indexqual,
							scan->plan.qual, if_whole);
	if (IsA(scan, IndexOnlyScan))
		return index_effort(question, ((IndexOnlyScan *) scan)->indexid, ((IndexOnlyScan *) scan)->indexqual,
							scan->plan.qual, if_whole);
	if (IsA(scan, BitmapHeapScan))
	{
		Plan *bitmap = outerPlan(scan);

		/* The arms for NULLs in a key are like the first. */
		if (IsA(bitmap, BitmapOr))
			bitmap = linitial(((BitmapOr *) bitmap)->bitmapplans);
		if (IsA(bitmap, BitmapIndexScan))
			return index_effort(question, ((BitmapIndexScan *) bitmap)->indexid,
								((BitmapIndexScan *) bitmap)->indexqual, scan->plan.qual, if_whole);
	}
	if (IsA(scan, TidScan))
		return EFFORT_LOOKUPS;
	return if_whole;
}

/* Is the scan of one of the question's tables that has no children? */
static bool
reads_leaf(const Question *question, const Scan *scan)
{
	Oid relid = scan->scanrelid ? rt_fetch(scan->scanrelid, question->planned->rtable)->relid : InvalidOid;

	return list_member_oid(question->tables, relid) && !has_subclass(relid);
}

/* Judges a node and those below it. It is `repeated` if it runs again for each row of a nested loop. */
static Effort
node_effort(const Question *question, const Plan *plan, bool repeated)
{
	List *children = NIL;

	if (plan == NULL)
		return EFFORT_LOOKUPS;
	check_stack_depth();
	switch (nodeTag(plan))
	{
		case T_NamedTuplestoreScan:
			return repeated ? EFFORT_QUADRATIC : EFFORT_LOOKUPS;
		case T_SeqScan:
		case T_IndexScan:
		case T_IndexOnlyScan:
		case T_BitmapHeapScan:
		case T_TidScan:
		case T_ForeignScan:
			return scan_effort(question, (Scan *) plan, repeated ? EFFORT_QUADRATIC : EFFORT_ONE_PASS);
		case T_Append:
			children = ((Append *) plan)->appendplans;
			break;
		case T_MergeAppend:
			children = ((MergeAppend *) plan)->mergeplans;
			break;
		case T_CustomScan:
			/* A table without children is read in the extension's own way, such as a compressed chunk. */
			if (reads_leaf(question, (Scan *) plan))
				return repeated ? EFFORT_QUADRATIC : EFFORT_ONE_PASS;
			children = ((CustomScan *) plan)->custom_plans;
			break;
		case T_SubqueryScan:
			children = list_make1(((SubqueryScan *) plan)->subplan);
			break;
		default:
			children = list_make1(outerPlan(plan));
	}

	Effort worst = node_effort(question, innerPlan(plan), repeated || IsA(plan, NestLoop));

	each (Plan, child, children)
	{
		Effort effort = node_effort(question, child, repeated);

		worst = Max(worst, effort);
	}
	return worst;
}

/* Returns the most that a plan may read of the spools and of `tables`, whose key has `key_width` columns. */
Effort
plan_effort(const PlannedStmt *planned, const List *tables, int key_width)
{
	Question question = {planned, tables, key_width};
	Effort worst = EFFORT_LOOKUPS;

	each (Plan, plan, lcons(planned->planTree, list_copy(planned->subplans)))
	{
		Effort effort = node_effort(&question, plan, false);

		worst = Max(worst, effort);
	}
	return worst;
}
