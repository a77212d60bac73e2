/*
 * Which part of a filter may run on the other server. postgres_fdw decides: we plan a scan of the foreign
 * table, and take the WHERE clause of the statement that it would send. Planning runs as the load's owner.
 */
#include "delta_load.h"

#include "nodes/makefuncs.h"
#include "nodes/plannodes.h"
#include "rewrite/rewriteManip.h"
#include "tcop/tcopprot.h"

#include "source/filter.h"

/* Subqueries would become joins or parameters, and take the rest of the filter with them. Returns whether any
 * went. */
static bool
drop_subqueries(Query *query)
{
	List *all = make_ands_implicit((Expr *) query->jointree->quals);
	List *kept = NIL;

	each (Node, condition, all)
		if (!checkExprHasSubLink(condition))
			kept = lappend(kept, condition);
	query->jointree->quals = (Node *) make_ands_explicit(kept);
	return list_length(kept) < list_length(all);
}

/* Only names come before the clause, and a quote inside a name is doubled. */
static char *
where_clause_of(const char *sql)
{
	static const char keyword[] = " WHERE ";
	bool quoted = false;

	for (; *sql; sql++)
	{
		quoted ^= *sql == '"';
		if (!quoted && strncmp(sql, keyword, strlen(keyword)) == 0)
			return pstrdup(sql + strlen(keyword));
	}
	return NULL;
}

/* Sets source->shipped_filter, under the remote column names, and source->filter_is_shipped. */
void
remote_ship_filter(Source *source, const char *alias, const char *filter)
{
	char *sql = psprintf("SELECT FROM ONLY %s AS %s WHERE %s", sql_relation(source->relid),
						 quote_identifier(alias), filter);
	Query *query = linitial_node(Query, sql_analyze((Statement){.sql = sql}));
	bool partly = drop_subqueries(query);
	Plan *plan = pg_plan_query(query, sql, 0, NULL)->planTree;

	source->shipped_filter = NULL;
	source->filter_is_shipped = false;

	/* A Result checks the conditions that refer to no column. If they are never true, there is no scan under
	 * it. */
	if (IsA(plan, Result))
	{
		plan = outerPlan(plan);
		partly = true;
	}
	if (plan == NULL)
		source->shipped_filter = pstrdup("false");
	if (plan == NULL || !IsA(plan, ForeignScan))
		return;

	ForeignScan *scan = (ForeignScan *) plan;

	/* The statement has been the first private item in every version of postgres_fdw. */
	if (scan->fdw_exprs != NIL || scan->fdw_private == NIL || !IsA(linitial(scan->fdw_private), String))
		return;
	source->shipped_filter = where_clause_of(strVal(linitial(scan->fdw_private)));
	source->filter_is_shipped = !partly && plan->qual == NIL;
}
