/* What is known about the rows that change when one row of a table does, and what follows from that. */
#include "delta_load.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"

#include "trace/equality.h"
#include "trace/impact.h"
#include "trace/steady.h"

typedef struct Substitution
{
	const Impact *impact;
	bool failed;
} Substitution;

/* Returns a copy whose lists can be changed. Facts and expressions never are, so they are shared. */
Impact *
copy_impact(const Impact *impact)
{
	Impact *copy = palloc(sizeof(Impact));

	*copy = *impact;
	copy->facts = list_copy(impact->facts);
	copy->nulled = bms_copy(impact->nulled);
	copy->not_null = list_copy(impact->not_null);
	copy->spared = list_copy(impact->spared);
	return copy;
}

/* Returns the same fact about another expression, which has the same value. */
Fact *
restate(const Fact *fact, Node *expression)
{
	Fact *copy = palloc(sizeof(Fact));

	*copy = *fact;
	copy->expression = without_labels(expression);
	return copy;
}

/*
 * Returns what a fact says about the values that equal its expression under a collation. That is NULL if it
 * would take two nondeterministic collations to say it.
 */
Fact *
merely_equal(const Fact *fact, Oid collation)
{
	Fact *weaker = restate(fact, fact->expression);

	if (OidIsValid(collation) && !get_collation_isdeterministic(collation))
	{
		if (OidIsValid(fact->collation) && fact->collation != collation)
			return NULL;
		weaker->collation = collation;
	}
	weaker->identical = !OidIsValid(weaker->collation) && equality_means_identity(exprType(fact->value));
	return weaker;
}

/* A column may be named with another modifier or collation than its subquery gives it. */
static bool
same_expression(const Node *a, const Node *b)
{
	const Var *x = (const Var *) a;
	const Var *y = (const Var *) b;

	if (!IsA(a, Var) || !IsA(b, Var))
		return equal(a, b);
	return x->varno == y->varno && x->varattno == y->varattno && x->varlevelsup == y->varlevelsup;
}

static bool
is_null(const Node *value)
{
	return IsA(value, Const) && ((const Const *) value)->constisnull;
}

/* Returns the fact about the argument that COALESCE is known to choose, or NULL. */
static Fact *
fact_for_coalesce(const Impact *impact, const CoalesceExpr *coalesce)
{
	Fact *chosen = NULL;
	Fact *fact = NULL;

	each (Node, argument, coalesce->args)
	{
		if ((fact = fact_for(impact, argument)) == NULL)
			return NULL;
		if (is_null(fact->value))
			continue;
		if (chosen)
			return NULL;
		if (list_member(impact->not_null, fact->value))
			return fact;
		chosen = fact;
	}
	return chosen ? chosen : fact;
}

/* Returns what is known about this very node, without computing it from its arguments, or NULL. */
static Fact *
known_fact(const Impact *impact, Node *node)
{
	const Var *column = (Var *) node;

	if (IsA(node, Var) && column->varlevelsup == 0 && bms_is_member(column->varno, impact->nulled))
		return restate(&(Fact){.value = (Node *) makeNullConst(column->vartype, -1, column->varcollid),
							   .identical = true},
					   node);
	each (Fact, fact, impact->facts)
		if (same_expression(fact->expression, node))
			return fact;
	return IsA(node, CoalesceExpr) ? fact_for_coalesce(impact, (CoalesceExpr *) node) : NULL;
}

/* A mutator that puts the known values in place of their expressions, and fails if a column is left. */
static Node *
substitute(Node *node, void *arg)
{
	Substitution *substitution = arg;

	if (node == NULL || substitution->failed)
		return node;

	Fact *fact = known_fact(substitution->impact, node);
	Node *value = fact && fact->identical ? cast_to(fact->value, exprType(node), COERCION_EXPLICIT) : NULL;

	if (value)
		return with_collation(value, exprCollation(node));
	if (IsA(node, Var))
		substitution->failed = true;
	return expression_tree_mutator(node, substitute, substitution);
}

/* Returns the fact that follows for an expression, or NULL. Its value is a constant if the expression is. */
Fact *
fact_for(const Impact *impact, Node *expression)
{
	Node *bare = without_labels(expression);
	Fact *known = known_fact(impact, bare);
	Substitution substitution = {.impact = impact};

	if (known)
		return restate(known, bare);
	if (IsA(bare, Var) || !is_steady(bare))
		return NULL;

	Node *value = substitute(bare, &substitution);

	return substitution.failed ? NULL : restate(&(Fact){.value = value, .identical = true}, bare);
}

/* Carries what is known about one side of an equality over to the other. Says whether a fact was added. */
static bool
carry_over(Impact *impact, const Equality *equality, Node *from, Node *to)
{
	Fact *known = fact_for(impact, without_widening(from));

	if (known == NULL || !contain_var_clause(known->value))
		return false;
	if (equality->strict)
		impact->not_null = list_append_unique(impact->not_null, known->value);
	to = without_widening(to);
	if (!is_steady(to) || fact_for(impact, to))
		return false;

	Fact *fact = restate(known, to);

	fact->value = equal_value_of_type(known->value, exprType(to), equality->strict);
	if (fact->value == NULL || (fact = merely_equal(fact, equality->collation)) == NULL)
		return false;
	impact->facts = lappend(impact->facts, fact);
	return true;
}

/* Adds all facts that follow if the rows that change satisfy each Equality. */
void
impact_deduce(Impact *impact, const List *equalities)
{
	for (bool added = true; added;)
	{
		CHECK_FOR_INTERRUPTS();
		added = false;
		each (Equality, equality, equalities)
			for (int side = 0; side < 2; side++)
				added |= carry_over(impact, equality, equality->sides[side], equality->sides[1 - side]);
	}
}

/* Drops all that is known about the columns of these range table entries. */
void
impact_forget(Impact *impact, const Bitmapset *entries)
{
	List *kept = NIL;

	each (Fact, fact, impact->facts)
		if (!bms_overlap(pull_varnos(NULL, fact->expression), entries))
			kept = lappend(kept, fact);
	impact->facts = kept;
	impact->nulled = bms_del_members(impact->nulled, entries);
}

static Node *
make_coalesce(Node *first, Node *second)
{
	CoalesceExpr *coalesce = makeNode(CoalesceExpr);

	coalesce->coalescetype = exprType(first);
	coalesce->coalescecollid = exprCollation(first);
	coalesce->args = list_make2(first, second);
	coalesce->location = -1;
	return (Node *) coalesce;
}

/* Returns the fact about an expression if it is the same for all the impacts, or NULL. */
static Fact *
common_fact(const List *impacts, Node *expression)
{
	Fact *common = fact_for(linitial(impacts), expression);

	each (Impact, impact, impacts)
	{
		Fact *own = common ? fact_for(impact, expression) : NULL;

		if (own == NULL || !equal(own->value, common->value) || own->collation != common->collation)
			return NULL;
		common->identical &= own->identical;
	}
	return common;
}

/*
 * Returns one impact for the kinds of rows of a full join on these equalities. It has what holds for them
 * all, which is chiefly the COALESCE of the joined columns.
 */
Impact *
impacts_merged(const List *impacts, const List *equalities)
{
	const Impact *first = linitial(impacts);
	Impact *merged = copy_impact(first);
	List *expressions = NIL;

	each (Fact, fact, first->facts)
		expressions = lappend(expressions, fact->expression);
	each (Equality, equality, equalities)
		for (int side = 0; side < 2; side++)
			if (exprType(equality->sides[0]) == exprType(equality->sides[1]) &&
				contain_var_clause(equality->sides[side]))
				expressions =
					lappend(expressions, make_coalesce(equality->sides[side], equality->sides[1 - side]));
	merged->facts = merged->not_null = NIL;
	merged->nulled = NULL;
	each (Node, expression, expressions)
	{
		Fact *fact = common_fact(impacts, expression);

		if (fact)
			merged->facts = lappend(merged->facts, fact);
	}
	return merged;
}

/*
 * Returns the facts that are only about the queries around this one. They say for which outer rows a
 * correlated subquery changes at all, so nothing that it goes on to do with its rows can undo them.
 */
List *
outer_facts(const Impact *impact)
{
	List *found = NIL;

	each (Fact, fact, impact->facts)
		if (!contain_var_clause(fact->expression))
			found = lappend(found, fact);
	return found;
}

/* Says whether any fact depends on the table's row. */
bool
impact_is_traced(const Impact *impact)
{
	each (Fact, fact, impact->facts)
		if (contain_var_clause(fact->value))
			return true;
	return false;
}
