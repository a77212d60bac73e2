/*
 * Which part of a filter may run on the other server. postgres_fdw decides: we have a scan of the foreign
 * table explained, and take the WHERE clause of the statement that it would send. That runs as the load's
 * owner.
 */
#include "delta_load.h"

#include "nodes/makefuncs.h"
#include "rewrite/rewriteManip.h"
#include "utils/ruleutils.h"

#include "catalog/query.h"
#include "source/filter.h"

/* The columns of plan_sql. */
enum
{
	AT_HAS_RESULT,
	AT_SCAN_TYPE,
	AT_REMOTE_SQL,
	AT_FILTERS_HERE
};

/* Picks the scan out of EXPLAIN's JSON. A Result above it checks the conditions that refer to no column. */
static const char *const plan_sql =
	"SELECT has_result, scan ->> 'Node Type', scan ->> 'Remote SQL', scan ? 'Filter'"
	"  FROM jsonb_extract_path($1::jsonb, '0', 'Plan') AS top,"
	"  LATERAL (SELECT top ->> 'Node Type' = 'Result') AS r (has_result),"
	"  LATERAL (SELECT CASE WHEN has_result THEN top -> 'Plans' -> 0 ELSE top END) AS s (scan)";

/*
 * Returns the filter without the conditions that have subqueries, and says whether it had any. Those would
 * become joins or parameters, and keep the rest of the filter from being sent.
 */
static char *
without_subqueries(const char *select, const char *alias, Oid relid, const char *filter, bool *had_any)
{
	Query *query =
		linitial_node(Query, sql_analyze((Statement){.sql = psprintf("%s WHERE %s", select, filter)}));
	List *all = make_ands_implicit((Expr *) query->jointree->quals);
	List *kept = NIL;

	each (Node, condition, all)
		if (!checkExprHasSubLink(condition))
			kept = lappend(kept, condition);
	*had_any = list_length(kept) < list_length(all);
	return deparse_expression((Node *) make_ands_explicit(kept), deparse_context_for(alias, relid), false,
							  false);
}

/*
 * Returns what follows WHERE in a statement of postgres_fdw, or NULL. Only names, which may be quoted,
 * precede it.
 */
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
	char *select =
		psprintf("SELECT FROM ONLY %s AS %s", sql_relation(source->relid), quote_identifier(alias));
	bool had_subqueries;

	source->shipped_filter = NULL;
	source->filter_is_shipped = false;

	/*
	 * EXPLAIN needs a right on the table itself, which the owner may have only through a partitioned parent.
	 */
	if (get_rel_relispartition(source->relid) &&
		pg_class_aclcheck(source->relid, GetUserId(), ACL_SELECT) != ACLCHECK_OK)
		return;

	char *condition = without_subqueries(select, alias, source->relid, filter, &had_subqueries);
	char *plan = sql_value(
		(Statement){.sql = psprintf("EXPLAIN (VERBOSE, FORMAT JSON) %s WHERE %s", select, condition)});
	char **scan = linitial(catalog_query(plan_sql, TEXTS(plan)));

	/* If the conditions can never be true, the plan has no scan. */
	if (scan[AT_SCAN_TYPE] == NULL)
		source->shipped_filter = pstrdup("false");
	if (scan[AT_REMOTE_SQL] == NULL)
		return;
	source->shipped_filter = where_clause_of(scan[AT_REMOTE_SQL]);
	source->filter_is_shipped =
		!had_subqueries && !is_true(scan[AT_HAS_RESULT]) && !is_true(scan[AT_FILTERS_HERE]);
}
