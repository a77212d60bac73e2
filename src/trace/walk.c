/*
 * Following the change of a table's row through a view's query.
 *
 * Any set of writes is a series of steps that each add or remove one row at one place where the query names a
 * table. For each such place, the walk starts with the fact that the columns have that row's values, and
 * takes it up through joins and subqueries to the view's columns. A fact depends on that row alone, never on
 * what the other tables hold. So the facts of all steps together cover every row that differs in the end,
 * however the writers' transactions interleave.
 *
 * Each function here returns a list of Impact, with at least one for every table below it.
 */
#include "delta_load.h"

#include "access/relation.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteHandler.h"

#include "trace/equality.h"
#include "trace/joins.h"
#include "trace/spared.h"
#include "trace/stages.h"
#include "trace/steady.h"
#include "trace/walk.h"

/* Each full join triples the impacts on an input, unless they are more than this. */
#define MAX_SPLIT_IMPACTS 30

/* The search of an expression for subqueries. */
typedef struct SubqueryWalk
{
	const Level *level;
	bool null_is_false; /* the current node's place makes no difference between the two */
	List *impacts;
} SubqueryWalk;

/* The equalities between the columns of a view or subquery in FROM. Each join above it asks for them. */
typedef struct KnownOutput
{
	const RangeTblEntry *entry;
	List *equalities;
} KnownOutput;

static Query *query_of_view(Oid relid, Findings *findings);
static List *walk_query(Level level, int entry);
static List *walk_from(const Level *level, Node *item);

static List *
walk_subquery(const Level *level, Node *query, int entry)
{
	return walk_query((Level){castNode(Query, query), level, level->view, level->findings}, entry);
}

static List *equalities_of(const Level *level, Node *item);

/* Returns the WITH query that an entry refers to, and moves *level out to the query that has it. */
static const CommonTableExpr *
find_cte(const Level **level, const RangeTblEntry *entry)
{
	for (Index up = 0; up < entry->ctelevelsup; up++)
		*level = (*level)->outer;
	each (CommonTableExpr, cte, (*level)->query->cteList)
		if (same_text(cte->ctename, entry->ctename))
			return cte;
	elog(ERROR, "could not find WITH query \"%s\"", entry->ctename);
}

/* Returns an Equality for each that holds between the columns of a view or subquery in FROM. */
static List *
equalities_of_entry(const Level *level, int number)
{
	const RangeTblEntry *entry = rt_fetch(number, level->query->rtable);
	Level inner = {NULL, level, level->view, level->findings};

	each (KnownOutput, known, level->findings->known_outputs)
		if (known->entry == entry)
			return list_copy(known->equalities);
	if (entry->rtekind == RTE_SUBQUERY)
		inner.query = entry->subquery;
	else if (entry->rtekind == RTE_CTE && !entry->self_reference)
		inner.query = castNode(Query, find_cte(&inner.outer, entry)->ctequery);
	else if (entry->rtekind == RTE_RELATION && get_rel_relkind(entry->relid) == RELKIND_VIEW)
		inner = (Level){query_of_view(entry->relid, level->findings), NULL, entry->relid, level->findings};
	else
		return NIL;
	spell_out_grouping(inner.query);
	simplify_joins(&inner);

	KnownOutput *known = palloc(sizeof(KnownOutput));

	*known = (KnownOutput){
		entry, equalities_of_result(&inner, equalities_of(&inner, (Node *) inner.query->jointree), number)};
	level->findings->known_outputs = lappend(level->findings->known_outputs, known);
	return list_copy(known->equalities);
}

/* Returns an Equality for each that holds where a join has found a match. */
static List *
equalities_of_match(const Level *level, const JoinExpr *join)
{
	return list_concat(equalities_in(in_base_terms(level, join->quals)),
					   list_concat(equalities_of(level, join->larg), equalities_of(level, join->rarg)));
}

/* Returns an Equality for each that holds in all rows of an item of FROM, or of FROM and WHERE as a whole. */
static List *
equalities_of(const Level *level, Node *item)
{
	const JoinExpr *join = (JoinExpr *) item;
	List *found = NIL;

	check_stack_depth();
	if (IsA(item, FromExpr))
	{
		found = equalities_in(in_base_terms(level, ((FromExpr *) item)->quals));
		each (Node, member, ((FromExpr *) item)->fromlist)
			found = list_concat(found, equalities_of(level, member));
	}
	else if (IsA(item, RangeTblRef))
		found = equalities_of_entry(level, ((RangeTblRef *) item)->rtindex);
	else if (join->jointype == JOIN_INNER)
		found = equalities_of_match(level, join);
	else if (join->jointype != JOIN_FULL)
		found = equalities_of(level, join->jointype == JOIN_LEFT ? join->larg : join->rarg);
	return found;
}

/* A mutator that makes the test of IN refer to the subquery's columns as range table entry *entry. */
static Node *
refer_to_entry(Node *node, void *entry)
{
	const Param *column = (Param *) node;

	if (node == NULL || IsA(node, SubLink))
		return node;
	if (IsA(node, Param) && column->paramkind == PARAM_SUBLINK)
		return (Node *) makeVar(*(int *) entry, (AttrNumber) column->paramid, column->paramtype,
								column->paramtypmod, column->paramcollid, 0);
	return expression_tree_mutator(node, refer_to_entry, entry);
}

/* Returns the impacts on the rows for which a subquery in an expression gives another value. */
static List *
walk_sublink(const Level *level, const SubLink *link, bool null_is_false)
{
	int entry = list_length(level->query->rtable) + 1;
	List *impacts = walk_subquery(level, link->subselect, entry);
	List *equalities = NIL;

	/* IN becomes or stops being true only by a row that matches. One NULL can turn any false into NULL. */
	if (link->subLinkType == ANY_SUBLINK && null_is_false)
		equalities = equalities_in(refer_to_entry(in_base_terms(level, link->testexpr), &entry));
	each (Impact, impact, impacts)
	{
		impact_deduce(impact, equalities);
		impact_forget(impact, bms_make_singleton(entry));
		impact->spared = NIL;
		note_obstacle(impact,
					  psprintf("A subquery of view %s reads it without an equality to the outer row.",
							   relation_label(level->view)),
					  link->subLinkType == ANY_SUBLINK ? "Write the subquery with EXISTS or NOT EXISTS"
													   : NULL);
	}
	return impacts;
}

static bool
find_sublinks(Node *node, void *arg)
{
	SubqueryWalk *walk = arg;
	bool null_is_false = walk->null_is_false;

	if (node == NULL || IsA(node, Query))
		return false;
	if (IsA(node, SubLink))
		walk->impacts =
			list_concat(walk->impacts, walk_sublink(walk->level, (SubLink *) node, null_is_false));
	walk->null_is_false &= is_andclause(node) || is_orclause(node);
	expression_tree_walker(node, find_sublinks, walk);
	walk->null_is_false = null_is_false;
	return false;
}

/* Returns the impacts of the subqueries in an expression, or in a list of them. */
static List *
walk_expression(const Level *level, void *expression, bool is_condition)
{
	SubqueryWalk walk = {.level = level, .null_is_false = is_condition};

	find_sublinks(expression, &walk);
	return walk.impacts;
}

/* Says whether a query has at most one row, whatever its tables hold. */
static bool
has_one_row(const Query *query)
{
	if (query->hasTargetSRFs || query->setOperations || query->groupingSets)
		return false;
	if (is_aggregated(query) && query->groupClause == NIL)
		return true;
	each (RangeTblRef, item, query->jointree->fromlist)
	{
		RangeTblEntry *entry = IsA(item, RangeTblRef) ? rt_fetch(item->rtindex, query->rtable) : NULL;

		if (entry == NULL || entry->rtekind != RTE_SUBQUERY || !has_one_row(entry->subquery))
			return false;
	}
	return true;
}

/* Returns a copy of a view's query, and locks what that names, as the rewriter does. */
static Query *
query_of_view(Oid relid, Findings *findings)
{
	Relation view = relation_open(relid, AccessShareLock);
	Query *query = copyObjectImpl(get_view_query(view));

	relation_close(view, NoLock);
	AcquireRewriteLocks(query, false, false);
	findings->unsteady = add_unsteady_parts(findings->unsteady, query);
	return query;
}

/* Returns the impact of a table's row on that table, which is range table entry `number`. */
static Impact *
first_impact(const RangeTblEntry *entry, int number)
{
	Relation table = relation_open(entry->relid, AccessShareLock);
	Impact *impact = palloc(sizeof(Impact));

	*impact = (Impact){.table = entry->relid};
	for (int i = 0; i < RelationGetNumberOfAttributes(table); i++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(table), i);

		if (column->attisdropped)
			continue;

		Var *value = makeVar(CHANGED_ROW, column->attnum, column->atttypid, column->atttypmod,
							 column->attcollation, 0);
		Var *expression = copyObjectImpl(value);

		/* A trigger does not see the value of a virtual generated column. */
		Fact fact = {.value = expand_virtual_columns((Node *) value, table), .identical = true};

		expression->varno = number;
		impact->facts = lappend(impact->facts, restate(&fact, (Node *) expression));
	}
	relation_close(table, NoLock);
	return impact;
}

/* Returns the impacts on a reference to a WITH query. */
static List *
walk_cte(const Level *level, const RangeTblEntry *entry, int number)
{
	const Level *owner = level;

	if (entry->self_reference)
		return NIL;

	const CommonTableExpr *cte = find_cte(&owner, entry);
	List *impacts = walk_subquery(owner, cte->ctequery, number);

	each (Impact, impact, impacts)
	{
		/* These count their levels from the query that has the WITH. */
		impact->facts = list_difference_ptr(impact->facts, outer_facts(impact));
		if (cte->cterecursive)
			impact_block(impact, level, "WITH RECURSIVE");
	}
	return impacts;
}

/* Returns the impacts on the rows of a table, view, subquery or function in FROM. */
static List *
walk_entry(const Level *level, int number)
{
	RangeTblEntry *entry = rt_fetch(number, level->query->rtable);
	SubqueryWalk arguments = {.level = level};

	if (entry->rtekind == RTE_SUBQUERY)
		return walk_subquery(level, (Node *) entry->subquery, number);
	if (entry->rtekind == RTE_CTE)
		return walk_cte(level, entry, number);
	if (entry->rtekind == RTE_RELATION && get_rel_relkind(entry->relid) == RELKIND_VIEW)
		return walk_query(
			(Level){query_of_view(entry->relid, level->findings), NULL, entry->relid, level->findings},
			number);
	range_table_entry_walker(entry, find_sublinks, &arguments, 0);
	if (entry->rtekind != RTE_RELATION)
		return arguments.impacts;

	Impact *impact = first_impact(entry, number);

	if (entry->tablesample)
		impact_block(impact, level, "TABLESAMPLE");
	return lappend(arguments.impacts, impact);
}

/* Returns the impact on the rows that a full join makes up for want of a match on one side. */
static Impact *
without_match(const Impact *impact, Node *side)
{
	Impact *unmatched = copy_impact(impact);

	impact_forget(unmatched, entries_of(side));
	unmatched->nulled = bms_join(unmatched->nulled, entries_of(side));
	return unmatched;
}

/*
 * Returns what an impact becomes in a join. It is one on the input `side`, or on the condition if that is
 * NULL. Besides the pairs that match, an outer join changes the rows that get their first match or lose their
 * last. Those have NULLs in place of the changed row, so only the facts about its partners hold for them.
 * There are no such rows if the condition reads only spared columns of that input.
 */
static List *
through_join(const Level *level, const JoinExpr *join, const List *equalities, Impact *impact, Node *side)
{
	Node *nullable = join->jointype == JOIN_LEFT ? join->rarg : join->larg;
	Node *preserved = join->jointype == JOIN_LEFT ? join->larg : join->rarg;
	Bitmapset *partners = entries_of(side == join->larg ? join->rarg : join->larg);
	bool keeps_matches = join->jointype != JOIN_FULL && is_spared(level, impact, join->quals, partners);

	if (keeps_matches)
		spare_entries(impact, partners);
	else if (join->jointype == JOIN_INNER || join->jointype == JOIN_FULL || side != preserved)
		impact->spared = NIL;

	Impact *matched = copy_impact(impact);
	List *impacts = list_make1(matched);

	impact_deduce(matched, equalities);
	if (join->jointype == JOIN_FULL)
	{
		impacts = lappend(impacts, without_match(side == join->larg ? impact : matched, join->rarg));
		impacts = lappend(impacts, without_match(side == join->rarg ? impact : matched, join->larg));
	}
	else if (join->jointype != JOIN_INNER && side == preserved)
		return list_make1(impact);
	else if (join->jointype != JOIN_INNER && !keeps_matches)
	{
		impact_forget(matched, entries_of(nullable));
		spare_entries(matched, entries_of(preserved));
	}
	return impacts;
}

static List *
walk_join(const Level *level, const JoinExpr *join)
{
	List *equalities = equalities_of_match(level, join);
	List *impacts = NIL;

	each (Node, side, list_make3(join->larg, join->rarg, NULL))
	{
		List *inputs = side ? walk_from(level, side) : walk_expression(level, join->quals, true);

		each (Impact, impact, inputs)
		{
			List *kinds = through_join(level, join, equalities, impact, side);

			if (list_length(kinds) > 1 && list_length(inputs) > MAX_SPLIT_IMPACTS)
				kinds = list_make1(impacts_merged(kinds, equalities_in(in_base_terms(level, join->quals))));
			impacts = list_concat(impacts, kinds);
		}
	}

	char *obstacle =
		psprintf("An outer join in view %s has no equality that leads from its row to the other side.",
				 relation_label(level->view));

	each (Impact, impact, impacts)
		note_obstacle(impact, obstacle, NULL);
	return impacts;
}

/* Returns the impacts on the rows of an item of FROM. */
static List *
walk_from(const Level *level, Node *item)
{
	check_stack_depth();
	if (IsA(item, RangeTblRef))
		return walk_entry(level, ((RangeTblRef *) item)->rtindex);
	return walk_join(level, castNode(JoinExpr, item));
}

/* Returns the impacts on a tree of set operations, whose result goes by the range table entry `result`. */
static List *
walk_set_operation(const Level *level, Node *item, int result)
{
	check_stack_depth();
	if (IsA(item, RangeTblRef))
		return walk_subquery(
			level, (Node *) rt_fetch(((RangeTblRef *) item)->rtindex, level->query->rtable)->subquery,
			result);

	SetOperationStmt *operation = castNode(SetOperationStmt, item);
	List *impacts = list_concat(walk_set_operation(level, operation->larg, result),
								walk_set_operation(level, operation->rarg, result));

	each (Impact, impact, impacts)
		through_set_operation(impact, operation);
	return impacts;
}

/* Returns the impacts on the rows that a query has after FROM and WHERE, or after its set operations. */
static List *
walk_input(const Level *level)
{
	const Query *query = level->query;
	Node *leftmost = query->setOperations;
	List *impacts = NIL;

	if (leftmost)
	{
		while (IsA(leftmost, SetOperationStmt))
			leftmost = ((SetOperationStmt *) leftmost)->larg;
		return walk_set_operation(level, query->setOperations, castNode(RangeTblRef, leftmost)->rtindex);
	}
	each (Node, item, query->jointree->fromlist)
		impacts = list_concat(impacts, walk_from(level, item));
	return list_concat(impacts, walk_expression(level, query->jointree->quals, true));
}

/*
 * Returns the impacts of the subqueries in the clauses after WHERE. They count as impacts on the rows of
 * FROM, which is true even for one that is computed for a group, since it gets its values from one of its
 * rows.
 */
static List *
walk_later_clauses(const Level *level)
{
	Query *query = level->query;
	List *others = list_make3(query->targetList, query->limitCount, query->limitOffset);

	each (WindowClause, window, query->windowClause)
		others = lappend(lappend(others, window->startOffset), window->endOffset);

	List *impacts =
		list_concat(walk_expression(level, others, false), walk_expression(level, query->havingQual, true));

	/* A grouping set puts NULLs in place of some of those values. */
	if (query->groupingSets)
		each (Impact, impact, impacts)
			impact_block(impact, level, "ROLLUP, CUBE or GROUPING SETS");
	return impacts;
}

/* Returns the impacts on a query's result, which is range table entry `entry` of the query that reads it. */
static List *
walk_query(Level level, int entry)
{
	Query *query = level.query;
	List *results = NIL;

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	spell_out_grouping(query);
	simplify_joins(&level);

	List *equalities = equalities_of(&level, (Node *) query->jointree);
	List *impacts = walk_input(&level);

	each (Impact, impact, impacts)
		impact_deduce(impact, equalities);
	if (has_total(query))
		equalities = NIL;
	each (Impact, impact, walk_later_clauses(&level))
	{
		impact_deduce(impact, equalities);
		impacts = lappend(impacts, impact);
	}
	each (Impact, impact, impacts)
		results = list_concat(results, through_stages(&level, impact, equalities));
	each (Impact, impact, results)
	{
		through_select_list(&level, impact, entry);
		impact->spared = spared_outputs(&level, impact, entry);
	}
	return results;
}

/* Returns the impacts on a view's rows, of all relations that it names, apart from other views. */
List *
walk_view(Oid view, Findings *findings)
{
	Query *query = query_of_view(view, findings);

	findings->view = view;
	findings->one_row = has_one_row(query);
	return walk_query((Level){query, NULL, view, findings}, VIEW_ROW);
}
