/* The shape of a query's joins. */
#include "delta_load.h"

#include "optimizer/clauses.h"

#include "trace/joins.h"
#include "trace/stages.h"

/* Returns the numbers of the range table entries that an item of FROM joins. */
Bitmapset *
entries_of(Node *item)
{
	if (IsA(item, RangeTblRef))
		return bms_make_singleton(((RangeTblRef *) item)->rtindex);
	return bms_join(entries_of(castNode(JoinExpr, item)->larg), entries_of(castNode(JoinExpr, item)->rarg));
}

/*
 * Returns the range table entries for which the condition is not true if an outer join has put NULLs there.
 */
static Bitmapset *
required_by(const Level *level, Node *condition)
{
	return find_nonnullable_rels(in_base_terms(level, condition));
}

/* Simplifies an item of FROM, whose rows count only if the entries `required` are not made up of NULLs. */
static void
simplify_item(const Level *level, Node *item, const Bitmapset *required)
{
	JoinExpr *join = (JoinExpr *) item;

	check_stack_depth();
	if (!IsA(item, JoinExpr))
		return;
	if ((join->jointype == JOIN_LEFT && bms_overlap(required, entries_of(join->rarg))) ||
		(join->jointype == JOIN_RIGHT && bms_overlap(required, entries_of(join->larg))))
		join->jointype = JOIN_INNER;

	Bitmapset *own = required_by(level, join->quals);

	each (Node, side, list_make2(join->larg, join->rarg))
	{
		bool is_preserved = join->jointype == (side == join->larg ? JOIN_LEFT : JOIN_RIGHT);

		if (join->jointype == JOIN_INNER)
			simplify_item(level, side, bms_union(required, own));
		else if (join->jointype == JOIN_FULL)
			simplify_item(level, side, NULL);
		else
			simplify_item(level, side, is_preserved ? required : own);
	}
}

/*
 * Turns a left or right join into an inner one if a later condition drops its rows without a match, as the
 * planner does. Generated queries have many of those. The query has to be a copy.
 */
void
simplify_joins(const Level *level)
{
	const FromExpr *from = level->query->jointree;

	each (Node, item, from->fromlist)
		simplify_item(level, item, required_by(level, from->quals));
}
