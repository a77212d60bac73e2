/*
 * The indexes by which the affected rows of a view are found: creating those of the target, and telling the
 * user of missing ones. All of this runs as the load's owner.
 */
#include "delta_load.h"

#include "access/genam.h"
#include "access/relation.h"
#include "catalog/pg_am.h"
#include "utils/guc.h"

#include "readers/affected.h"
#include "readers/view_indexes.h"

/*
 * Returns the names of the target's columns with which an index should begin, in any order, to find rows by
 * those mapped columns.
 */
static List *
wanted_names(const Load *load, const List *indexes)
{
	bool has_key = list_difference_int(load->map.key, indexes) == NIL;

	return list_truncate(column_names(columns_at(load->map.stored, has_key ? load->map.key : indexes)),
						 INDEX_MAX_KEYS - 1);
}

/*
 * Says whether an index begins with all those columns, or is unique by some of them. Columns that
 * target_filter reads may come among them, since it mostly compares them with constants.
 */
static bool
index_serves(const Load *load, Relation index, const List *names)
{
	Form_pg_index form = index->rd_index;
	int found = 0;

	if (index->rd_rel->relam != BTREE_AM_OID || !form->indisvalid)
		return false;
	for (int i = 0; i < form->indnkeyatts && found < list_length(names); i++)
	{
		char *name = get_attname(form->indrelid, form->indkey.values[i], true);

		if (has_text(names, name))
			found++;
		else if (load->target.filter == NULL || !has_text(load->target.filter->reads, name))
			return false;
	}
	return found == list_length(names) || (form->indisunique && found > 0);
}

/*
 * Says whether an index finds the target's rows by those mapped columns. A partial one may cover the
 * current rows.
 */
bool
target_has_index_for(const Load *load, const List *indexes)
{
	Relation target = relation_open(load->def->target, AccessShareLock);
	List *names = wanted_names(load, indexes);
	bool reads_part = load->policy.end_column || load->target.filter;
	bool found = false;

	foreach_oid (index_id, RelationGetIndexList(target))
	{
		Relation index = index_open(index_id, AccessShareLock);

		found |= index_serves(load, index, names) && (reads_part || RelationGetIndexPredicate(index) == NIL);
		index_close(index, AccessShareLock);
	}
	relation_close(target, NoLock);
	return found;
}

/*
 * Returns the statement that creates the index for a facet, or NULL if the target needs none or can have
 * none.
 */
static char *
missing_target_index(const Load *load, const Facet *facet)
{
	char kind = get_rel_relkind(load->def->target);

	if (facet->indexes == NIL || (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE) ||
		target_has_index_for(load, facet->indexes))
		return NULL;

	List *names = wanted_names(load, facet->indexes);

	if (load->policy.end_column)
		names = lappend(names, pstrdup(load->policy.end_column));
	return psprintf("CREATE INDEX ON %s (%s)", load->target.name, sql_names(names, NULL));
}

/* Gives a target that the load has created an index for each facet. */
void
provide_target_indexes(const Load *load)
{
	if (!load->def->made_target || !owns_relation(load->def->target, GetUserId()))
		return;
	each (Facet, facet, traced_view(load)->facets)
	{
		char *sql = missing_target_index(load, facet);

		if (sql)
			sql_run((Statement){.sql = sql});
	}
}

/* Returns a row for each table that a query reads whole even if the planner avoids that at any cost. */
static List *
tables_read_whole(Statement query)
{
	int guc_level = NewGUCNestLevel();
	Params *params = make_params(false);

	set_for_now("enable_seqscan", "off");
	set_for_now("enable_hashjoin", "off");
	set_for_now("enable_mergejoin", "off");
	query.sql = psprintf("EXPLAIN (FORMAT JSON) %s", query.sql);
	query.snapshot = NULL;
	(void) param(params, sql_value(query), JSONBOID);
	set_for_now("search_path", "pg_catalog, pg_temp");

	List *rows = sql_rows((Statement){
		.sql =
			"SELECT node ->> 'Relation Name' "
			"FROM jsonb_path_query($1, 'strict $.** ? (@.type() == \"object\")') AS node "
			"WHERE node ->> 'Node Type' IN ('Seq Scan', 'Index Scan', 'Index Only Scan') AND NOT node ? 'Index Cond' "
			"GROUP BY 1 ORDER BY 1",
		.params = params});

	AtEOXact_GUC(false, guc_level);
	return rows;
}

/* Describes how the rows of one facet are found, and warns of the indexes that this lacks. */
static void
explain_facet(Reading *reading, const Facet *facet)
{
	const Load *load = reading->load;
	Search in_view = search_in_view(reading, facet->indexes);
	Search in_target = search_in_target(reading, facet->indexes);
	char *names = sql_names(columns_read_by(columns_at(load->map.mapped, facet->indexes)), NULL);
	char *creation = missing_target_index(load, facet);

	explain_query(reading->sink->explanation, NULL, psprintf("Read by (%s)", names), search_sample(&in_view));
	explain_query(reading->sink->explanation, NULL, psprintf("Compare by (%s)", names),
				  search_sample(&in_target));
	each (char *, table, tables_read_whole(search_sample(&in_view)))
		explain_warning(
			reading->sink->explanation, load->name,
			psprintf(
				"no index of %s finds the view's rows by (%s), so a run that looks for them reads the whole table",
				quote_identifier(table[0]), names),
			"Index the columns or the expression by which the view joins or groups that table.");
	if (creation)
		explain_warning(
			reading->sink->explanation, load->name,
			psprintf(
				"no index of %s starts with (%s), so a run that looks rows up by that reads the whole target",
				load->target.name, sql_names(wanted_names(load, facet->indexes), NULL)),
			creation);
}

/* Adds to the sink's explanation how the view was traced, and how its affected rows are found. */
void
explain_searches(Reading *reading)
{
	const TracedView *view = traced_view(reading->load);

	each (char, line, view->tracing->lines)
		explain_line(reading->sink->explanation, pstrdup(line));
	each (TraceWarning, warning, trace_warnings(reading->load->def, view->tracing))
		explain_warning(reading->sink->explanation, reading->load->name, warning->message, warning->hint);
	each (Facet, facet, view->facets)
		if (facet->indexes)
			explain_facet(reading, facet);
}
