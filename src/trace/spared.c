/*
 * The columns whose combinations of values stay the same although rows change.
 *
 * In customer LEFT JOIN region, each customer has a row whatever happens to the regions. So if sales are
 * outer-joined to that by a column of the customer, a change of a region gives no sale its first match and
 * takes away no last one. The sales' rows then change only where they show that region.
 */
#include "delta_load.h"

#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"

#include "trace/spared.h"
#include "trace/stages.h"
#include "trace/steady.h"

static bool
is_spared_column(const Impact *impact, const Var *column)
{
	each (Var, spared, impact->spared)
		if (spared->varno == column->varno &&
			(spared->varattno == InvalidAttrNumber || spared->varattno == column->varattno))
			return true;
	return false;
}

/*
 * Says whether an expression, which may be NULL, depends only on spared columns and on the range table
 * entries `others`.
 */
bool
is_spared(const Level *level, const Impact *impact, Node *expression, const Bitmapset *others)
{
	if (impact->spared == NIL || !is_steady(expression))
		return false;

	/* The rows of a LATERAL item may come and go with any column. */
	each (RangeTblEntry, entry, level->query->rtable)
		if (entry->lateral)
			return false;
	each (Var, column, pull_vars_of_level(in_base_terms(level, expression), 0))
		if (!bms_is_member(column->varno, others) && !is_spared_column(impact, column))
			return false;
	return true;
}

/* Adds all columns of these range table entries to the spared ones. */
void
spare_entries(Impact *impact, const Bitmapset *entries)
{
	for (int entry = -1; (entry = bms_next_member(entries, entry)) >= 0;)
		impact->spared =
			lappend(impact->spared, makeVar(entry, InvalidAttrNumber, RECORDOID, -1, InvalidOid, 0));
}

/*
 * Given an impact on the rows of FROM, returns the spared columns of the result, as range table entry
 * `entry`.
 */
List *
spared_outputs(const Level *level, const Impact *impact, int entry)
{
	const Query *query = level->query;
	List *spared = NIL;

	if (query->setOperations || is_aggregated(query) || query->distinctClause || query->hasTargetSRFs ||
		query->limitCount || query->limitOffset || !is_spared(level, impact, query->jointree->quals, NULL))
		return NIL;
	each (TargetEntry, item, query->targetList)
		if (!item->resjunk && is_spared(level, impact, (Node *) item->expr, NULL))
			spared = lappend(spared, makeVarFromTargetEntry(entry, item));
	return spared;
}
