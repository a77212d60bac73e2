/*
 * Suggesting a subquery for the option `follow`, where a view groups by a column of a joined table.
 *
 * A run evaluates the subquery on the joined table as it is then, and not as it was at the write. That is
 * exact if the joined table is traced itself, because the writes may be thought of in any order, and so with
 * those to the joined table first.
 */
#include "delta_load.h"

#include "access/sysattr.h"
#include "catalog/pg_constraint.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "utils/rls.h"
#include "utils/ruleutils.h"

#include "trace/lookup.h"
#include "trace/stages.h"

/* Returns the condition that finds the one row of a joined table by its primary key, or NULL. */
static char *
key_condition(const Impact *impact, Oid joined, int entry)
{
	Oid constraint;
	Bitmapset *key = get_primary_key_attnos(joined, true, &constraint);
	List *context = deparse_context_for(get_rel_name(impact->table), impact->table);
	List *conditions = NIL;

	each (Fact, fact, impact->facts)
	{
		const Var *column = (Var *) fact->expression;

		if (IsA(column, Var) && column->varlevelsup == 0 && column->varno == entry &&
			!OidIsValid(fact->collation) &&
			bms_is_member(column->varattno - FirstLowInvalidHeapAttributeNumber, key))
			conditions =
				lappend(conditions,
						psprintf("%s = %s", quote_identifier(get_attname(joined, column->varattno, false)),
								 deparse_expression(fact->value, context, true, false)));
	}
	return conditions && list_length(conditions) == bms_num_members(key) ? join_texts(conditions, " AND ")
																		 : NULL;
}

/*
 * Returns an object for `follow` that looks up a grouped column of the view, or NULL. The impact is one on
 * the rows before GROUP BY.
 */
char *
lookup_to_suggest(const Level *level, const Impact *impact)
{
	const Query *query = level->query;

	if (level->outer || level->view != level->findings->view || query->hasWindowFuncs ||
		query->distinctClause || query->limitCount || query->limitOffset)
		return NULL;
	each (SortGroupClause, clause, query->groupClause)
	{
		TargetEntry *item = get_sortgroupclause_tle(clause, query->targetList);
		const Var *column = (Var *) in_base_terms(level, (Node *) item->expr);

		if (item->resjunk || !IsA(column, Var) || column->varattno <= 0)
			continue;

		RangeTblEntry *joined = rt_fetch(column->varno, query->rtable);

		/*
		 * The subquery has to see the rows that the view sees, and must not hide the name of the changed row.
		 */
		if (joined->rtekind != RTE_RELATION ||
			check_enable_rls(joined->relid, InvalidOid, true) != RLS_NONE ||
			same_text(get_rel_name(joined->relid), get_rel_name(impact->table)))
			continue;

		char *condition = key_condition(impact, joined->relid, column->varno);

		if (condition)
			return psprintf(
				"{%s: %s}", json_string(get_attname(level->view, item->resno, false)),
				json_string(psprintf("SELECT %s FROM %s WHERE %s",
									 quote_identifier(get_attname(joined->relid, column->varattno, false)),
									 relation_label(joined->relid), condition)));
	}
	return NULL;
}
