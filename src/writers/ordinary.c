/*
 * Whether rows may be written to a target directly, as they arrive. That must give what the writer's
 * statements give, and those go through the planner and start only after the whole delta has been read.
 * Everything here runs as the load's owner.
 */
#include "delta_load.h"

#include "access/transam.h"
#include "catalog/pg_proc.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/paths.h"
#include "optimizer/plancat.h"
#include "optimizer/planner.h"
#include "parser/analyze.h"
#include "parser/parse_coerce.h"
#include "parser/parsetree.h"
#include "tcop/tcopprot.h"
#include "utils/typcache.h"

#include "writers/ordinary.h"

/*
 * Does an INSERT into the target go nowhere but to its own heap? An extension can keep a table's rows
 * elsewhere and leave no mark on the table, as TimescaleDB does, but it has to change the plan for that.
 */
static bool
insert_is_plain(const Load *load)
{
	List *nulls = NIL;

	if (!planner_hook && !post_parse_analyze_hook && !create_upper_paths_hook && !set_rel_pathlist_hook &&
		!get_relation_info_hook)
		return true;
	for (int i = 0; i < list_length(load->map.stored); i++)
		nulls = lappend(nulls, "NULL");

	char *sql = psprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE VALUES (%s)", load->target.name,
						 sql_names(column_names(load->map.stored), NULL), join_texts(nulls, ", "));
	List *queries = sql_analyze((Statement){.sql = sql});

	if (list_length(queries) != 1 || linitial_node(Query, queries)->commandType != CMD_INSERT)
		return false;

	PlannedStmt *planned = pg_plan_query(linitial(queries), sql, 0, NULL);
	Plan *plan = planned->planTree;

	return plan != NULL && IsA(plan, ModifyTable) && IsA(outerPlan(plan), Result) &&
		   outerPlan(outerPlan(plan)) == NULL && planned->subplans == NIL &&
		   list_length(planned->resultRelations) == 1 &&
		   rt_fetch(linitial_int(planned->resultRelations), planned->rtable)->relid == load->def->target;
}

/*
 * A volatile function takes a new snapshot for each query, and a stable one may call a volatile one. The
 * built-in functions that run queries, such as query_to_xml, are all volatile and parallel unsafe.
 */
static bool
function_may_see_writes(Oid function, void *context)
{
	if (function >= FirstNormalObjectId)
		return func_volatile(function) != PROVOLATILE_IMMUTABLE;
	return func_volatile(function) == PROVOLATILE_VOLATILE && func_parallel(function) == PROPARALLEL_UNSAFE;
}

/* Could the query or expression see rows that are written while it is evaluated? A subquery cannot. */
static bool
may_see_writes(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, may_see_writes, context, 0);
	if (IsA(node, CoerceToDomain))
	{
		DomainConstraintRef *domain = palloc(sizeof(DomainConstraintRef));

		InitDomainConstraintRef(((CoerceToDomain *) node)->resulttype, domain, CurrentMemoryContext, false);
		each (DomainConstraintState, constraint, domain->constraints)
			if (may_see_writes((Node *) constraint->check_expr, context))
				return true;
	}
	return check_functions_in_node(node, function_may_see_writes, context) ||
		   expression_tree_walker(node, may_see_writes, context);
}

/*
 * Could selecting the expressions from the relation see the writes? Rewriting the query brings in the
 * definitions of views.
 */
static bool
query_may_see_writes(Oid relid, const List *expressions)
{
	if (expressions == NIL && get_rel_relkind(relid) != RELKIND_VIEW)
		return false;

	char *sql = psprintf("SELECT %s FROM %s", join_texts(expressions, ", "), sql_relation(relid));

	return may_see_writes((Node *) sql_analyze((Statement){.sql = sql}), NULL);
}

static bool
reading_may_see_writes(const Load *load)
{
	const Definition *def = load->def;
	List *columns = list_concat_copy(load->map.mapped, load->map.order);
	List *expressions = NIL;

	if (def->delta_expression)
		columns = list_concat(columns, load->map.value);
	if (load->map.filter)
		columns = lappend(columns, load->map.filter);
	each (Column, column, columns)
		if (column->sql && !column->plain)
			expressions = lappend(expressions, column->sql);
	return query_may_see_writes(def->source, expressions) ||
		   (OidIsValid(def->history_table) && query_may_see_writes(def->history_table, NIL));
}

static bool
casts_may_see_writes(const Load *load)
{
	each (Column, from, load->map.mapped)
	{
		Column *to = list_nth(load->map.stored, index_of(from));

		if (from->type == to->type)
			continue;

		Node *input = (Node *) makeVar(1, 1, from->type, from->typmod, from->collation, 0);

		if (may_see_writes(coerce_to_target_type(NULL, input, from->type, to->type, to->typmod,
												 COERCION_ASSIGNMENT, COERCE_IMPLICIT_CAST, -1),
						   NULL))
			return true;
	}
	return false;
}

/* Under an INSERT a check sees all earlier rows, but direct writes hold rows back for a multi-row insert. */
static bool
checks_may_see_writes(Relation target)
{
	TupleConstr *constraints = RelationGetDescr(target)->constr;

	for (int i = 0; constraints && i < constraints->num_check; i++)
		if (may_see_writes(stringToNode(constraints->check[i].ccbin), NULL))
			return true;
	return false;
}

/*
 * Would writing rows directly give what the statements give? The caller has locked the target, and found no
 * triggers, rules, partitions or defaults to apply.
 */
bool
direct_write_is_equivalent(const Load *load, Relation target)
{
	return insert_is_plain(load) && !reading_may_see_writes(load) && !casts_may_see_writes(load) &&
		   !checks_may_see_writes(target);
}
