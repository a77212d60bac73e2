/*
 * Following an impact through what a query does after FROM and WHERE. Most of these stages put rows into
 * groups, and compute each group's result from its own rows. A row that changes can then change any result of
 * its group, and all that is known about those is what the group's rows have in common.
 */
#include "delta_load.h"

#include "access/sysattr.h"
#include "catalog/pg_constraint.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteManip.h"

#include "trace/equality.h"
#include "trace/lookup.h"
#include "trace/stages.h"
#include "trace/steady.h"

/* Turns COALESCE(a, b, c) into COALESCE(COALESCE(a, b), c), whose first part a full join may be joined on. */
static Node *
in_pairs(const CoalesceExpr *all)
{
	CoalesceExpr *leading = copyObjectImpl(all);
	CoalesceExpr *pair = copyObjectImpl(all);

	leading->args = list_delete_last(leading->args);
	pair->args = list_make2(leading, llast(pair->args));
	return (Node *) pair;
}

static Node *
to_base_terms(Node *node, void *level)
{
	if (node == NULL || IsA(node, Query))
		return node;
	if (IsA(node, CoalesceExpr) && list_length(((CoalesceExpr *) node)->args) > 2)
		node = in_pairs((CoalesceExpr *) node);
	if (!IsA(node, Var))
		return expression_tree_mutator(node, to_base_terms, level);

	const Var *column = (Var *) node;

	if (column->varlevelsup == 0 && column->varattno > 0)
	{
		RangeTblEntry *entry = rt_fetch(column->varno, ((Level *) level)->query->rtable);

		if (entry->rtekind == RTE_JOIN)
			return to_base_terms(list_nth(entry->joinaliasvars, column->varattno - 1), level);
	}
	return (Node *) makeVar(column->varno, column->varattno, column->vartype, column->vartypmod,
							column->varcollid, column->varlevelsup);
}

/*
 * Returns an expression in the form that facts have. It names the columns of a join's inputs instead of the
 * join's own, and a column looks the same below and above an outer join. Subqueries stay as they are.
 */
Node *
in_base_terms(const Level *level, Node *expression)
{
	return to_base_terms(expression, unconstify(Level *, level));
}

/* Records why the trace ends here, if it does, and has not ended before. The remedy may be NULL. */
void
note_obstacle(Impact *impact, const char *obstacle, const char *remedy)
{
	if (impact->obstacle || impact_is_traced(impact))
		return;
	impact->obstacle = pstrdup(obstacle);
	impact->remedy = remedy ? pstrdup(remedy) : NULL;
}

/* Passes a construct in which any row can affect any other. */
void
impact_block(Impact *impact, const Level *level, const char *construct)
{
	impact->facts = outer_facts(impact);
	impact->nulled = NULL;
	note_obstacle(impact,
				  psprintf("Because of %s in view %s, one row can affect any other.", construct,
						   relation_label(level->view)),
				  NULL);
}

/* Returns how well a column would serve to trace the impact: best one that is joined on, then a key. */
static int
merit_of(const Impact *impact, const Fact *fact)
{
	Oid constraint;
	Bitmapset *key = get_primary_key_attnos(impact->table, true, &constraint);
	bool in_key = IsA(fact->value, Var) &&
				  bms_is_member(((Var *) fact->value)->varattno - FirstLowInvalidHeapAttributeNumber, key);

	return 1 + 2 * list_member(impact->not_null, fact->value) + in_key;
}

/* Returns the name of a column that the impact could be traced through, for a hint, or NULL. */
static char *
column_to_suggest(const Level *level, const Impact *impact)
{
	char *best = NULL;
	int best_merit = 0;

	if (!impact_is_traced(impact))
		return NULL;
	each (Fact, fact, impact->facts)
	{
		const Var *column = (Var *) fact->expression;

		if (!IsA(column, Var) || column->varlevelsup > 0 || !contain_var_clause(fact->value) ||
			merit_of(impact, fact) <= best_merit)
			continue;

		RangeTblEntry *entry = rt_fetch(column->varno, level->query->rtable);

		best = sql_column(level->query->setOperations ? NULL : entry->eref->aliasname,
						  get_rte_attribute_name(entry, column->varattno));
		best_merit = merit_of(impact, fact);
	}
	return best;
}

/* Returns the expression that a clause of GROUP BY, PARTITION BY or DISTINCT refers to. */
static Node *
grouped_expression(const Level *level, SortGroupClause *clause)
{
	return in_base_terms(level, get_sortgroupclause_expr(clause, level->query->targetList));
}

/* Returns the facts about the columns of the tables whose primary key is among the grouped expressions. */
static List *
dependent_facts(const Level *level, const Impact *impact)
{
	List *grouped = NIL;
	List *found = NIL;

	/*
	 * The view depends on the keys that allow it to show such a column. Others may come and go, and do not
	 * matter, since no column that they determine is shown.
	 */
	if (level->query->constraintDeps == NIL)
		return NIL;
	each (SortGroupClause, clause, level->query->groupClause)
		grouped = lappend(grouped, grouped_expression(level, clause));
	each (RangeTblEntry, entry, level->query->rtable)
	{
		int number = index_of(entry) + 1;
		List *constraints = NIL;

		if (entry->rtekind != RTE_RELATION ||
			!check_functional_grouping(entry->relid, number, 0, grouped, &constraints))
			continue;
		each (Fact, fact, impact->facts)
			if (IsA(fact->expression, Var) && ((Var *) fact->expression)->varno == number &&
				((Var *) fact->expression)->varlevelsup == 0)
				found = lappend(found, fact);
	}
	return found;
}

/* Keeps what holds for all rows that agree with a changed one in the clauses, and the facts in `kept`. */
static void
through_groups(const Level *level, Impact *impact, const List *clauses, List *kept, const char *construct)
{
	char *column = column_to_suggest(level, impact);
	char *view = relation_label(level->view);

	each (SortGroupClause, clause, clauses)
	{
		Node *expression = grouped_expression(level, clause);
		Fact *fact = contain_var_clause(expression) ? fact_for(impact, expression) : NULL;

		if (fact && is_default_equality(clause->eqop, exprType(expression)) &&
			(fact = merely_equal(fact, exprCollation(expression))) != NULL)
			kept = lappend(kept, fact);
	}
	impact->facts = list_concat(kept, outer_facts(impact));
	impact->nulled = NULL;
	note_obstacle(
		impact, psprintf("Nothing in the %s of view %s follows from a row of that table.", construct, view),
		column ? psprintf("Add %s to the %s and the columns of view %s", column, construct, view) : NULL);
}

/* Says whether the query returns groups instead of rows. */
bool
is_aggregated(const Query *query)
{
	return query->hasAggs || query->groupClause || query->groupingSets || query->havingQual;
}

/* Says whether the query may return a total over all rows, which it does even if none satisfies WHERE. */
bool
has_total(const Query *query)
{
	return is_aggregated(query) && (query->groupClause == NIL || query->groupingSets);
}

static void
through_aggregation(const Level *level, Impact *impact)
{
	const Query *query = level->query;

	if (query->groupingSets)
		impact_block(impact, level, "ROLLUP, CUBE or GROUPING SETS");
	else if (query->groupClause == NIL)
		impact_block(impact, level, "an aggregate without GROUP BY");
	else
	{
		Impact *before = copy_impact(impact);

		through_groups(level, impact, query->groupClause, dependent_facts(level, impact), "GROUP BY");
		if (impact->obstacle && before->obstacle == NULL)
			impact->lookup = lookup_to_suggest(level, before);
	}
}

/*
 * Returns what an impact on the rows of FROM becomes by grouping, windows, DISTINCT and LIMIT. Each Equality
 * holds for all rows that those stages return.
 */
List *
through_stages(const Level *level, Impact *impact, const List *equalities)
{
	const Query *query = level->query;
	List *impacts = NIL;

	if (is_aggregated(query))
		through_aggregation(level, impact);

	/* The windows are computed apart, so a result changes only if one of its partitions does. */
	each (WindowClause, window, query->hasWindowFuncs ? query->windowClause : NIL)
	{
		Impact *partition = copy_impact(impact);

		if (window->partitionClause == NIL)
			impact_block(partition, level, "a window without PARTITION BY");
		else
			through_groups(level, partition, window->partitionClause, NIL, "PARTITION BY");
		impact_deduce(partition, equalities);
		impacts = lappend(impacts, partition);
	}
	if (impacts == NIL)
		impacts = list_make1(impact);
	each (Impact, result, impacts)
	{
		if (query->distinctClause)
		{
			through_groups(level, result, query->distinctClause, NIL,
						   query->hasDistinctOn ? "DISTINCT ON" : "DISTINCT");
			impact_deduce(result, equalities);
		}
		if (query->limitCount || query->limitOffset)
			impact_block(result, level, query->limitCount ? "LIMIT" : "OFFSET");
	}
	return impacts;
}

/*
 * Turns the facts about the columns of one input of UNION, INTERSECT or EXCEPT into those about its result.
 */
void
through_set_operation(Impact *impact, const SetOperationStmt *operation)
{
	List *facts = outer_facts(impact);

	each (Fact, input, impact->facts)
	{
		if (!contain_var_clause(input->expression))
			continue;

		const Var *column = castNode(Var, input->expression);
		Oid type = list_nth_oid(operation->colTypes, column->varattno - 1);
		Oid collation = list_nth_oid(operation->colCollations, column->varattno - 1);
		Fact *fact =
			restate(input, (Node *) makeVar(column->varno, column->varattno, type, -1, collation, 0));

		if (!compare_alike(exprType(fact->value), type))
			fact->value = fact->identical ? cast_to(fact->value, type, COERCION_IMPLICIT) : NULL;

		/* All but UNION ALL let a row stand for those that equal it. */
		if (fact->value && (operation->groupClauses == NIL || (fact = merely_equal(fact, collation)) != NULL))
			facts = lappend(facts, fact);
	}
	impact->facts = facts;
}

/* Returns an Equality between a column of a query's result and each other one that has to equal it. */
static List *
equalities_with(const Level *level, const List *equalities, TargetEntry *item, int entry)
{
	Node *expression = in_base_terms(level, (Node *) item->expr);
	Node *column = (Node *) makeVarFromTargetEntry(entry, item);
	Impact known = {.facts = list_make1(restate(&(Fact){.value = column}, expression))};
	List *found = NIL;

	if (!is_steady(expression) || !contain_var_clause(expression))
		return NIL;
	impact_deduce(&known, equalities);

	/* The first fact is the one that was given, so without another this column is equated with nothing. */
	each (TargetEntry, other, list_length(known.facts) > 1 ? level->query->targetList : NIL)
	{
		Fact *fact = other->resjunk || other == item
						 ? NULL
						 : fact_for(&known, in_base_terms(level, (Node *) other->expr));

		if (fact == NULL || OidIsValid(fact->collation) || !equal(without_widening(fact->value), column))
			continue;

		Equality *equality = palloc(sizeof(Equality));

		*equality = (Equality){.sides = {column, (Node *) makeVarFromTargetEntry(entry, other)},
							   .strict = list_member(known.not_null, column)};
		found = lappend(found, equality);
	}
	return found;
}

/*
 * Given each Equality that holds after FROM and WHERE, returns those between the columns of the query's
 * result, which is range table entry `entry` of the query that reads it.
 */
List *
equalities_of_result(const Level *level, const List *equalities, int entry)
{
	const Query *query = level->query;
	List *found = NIL;

	if (equalities == NIL || has_total(query))
		return NIL;
	each (TargetEntry, item, query->targetList)
		if (!item->resjunk)
			found = list_concat(found, equalities_with(level, equalities, item, entry));
	return found;
}

/* Restates an impact for the query around this one, where this one's result is range table entry `entry`. */
void
through_select_list(const Level *level, Impact *impact, int entry)
{
	char *column = column_to_suggest(level, impact);
	char *view = relation_label(level->view);
	char *place = psprintf(level->outer ? "a subquery of view %s" : "view %s", view);
	List *facts = NIL;

	/* A grouping set may put NULL in place of any column, even of a constant. */
	each (TargetEntry, item, level->query->groupingSets ? NIL : level->query->targetList)
	{
		Fact *fact = item->resjunk ? NULL : fact_for(impact, in_base_terms(level, (Node *) item->expr));

		if (fact)
			facts = lappend(facts, restate(fact, (Node *) makeVarFromTargetEntry(entry, item)));
	}
	each (Fact, fact, outer_facts(impact))
	{
		Node *expression = copyObjectImpl(fact->expression);

		IncrementVarSublevelsUp(expression, -1, 1);
		facts = lappend(facts, restate(fact, in_base_terms(level->outer, expression)));
	}
	impact->facts = facts;
	impact->nulled = NULL;
	note_obstacle(impact, psprintf("No column of %s follows from a row of that table.", place),
				  psprintf("Add %s to the columns of %s%s", column ? column : "what it groups or joins by",
						   place, level->outer ? " and of the view" : ""));
}
