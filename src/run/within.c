/*
 * The argument "within" of verify and repair, as a condition on each side of the comparison.
 *
 * The condition is parsed against the target, in the caller's time zone. What does not depend on the row,
 * such as now(), is computed once, so that both sides have the same range and another server can be told of
 * it. The source is then asked for the rows that meet those parts of the condition which can be put in its
 * terms. That only saves work: the whole condition is applied to the rows that come back.
 *
 * The caller acts as the load's owner.
 */
#include "delta_load.h"

#include "access/transam.h"
#include "catalog/pg_proc.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/analyze.h"
#include "parser/parser.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteManip.h"
#include "utils/guc.h"
#include "utils/ruleutils.h"

#include "load/expression.h"
#include "run/within.h"
#include "writers/statements.h"

/* Keeps the text together with the session's settings. Call it before becoming the load's owner. */
TypedCondition
condition_as_typed(char *text)
{
	const char *order = DateOrder == DATEORDER_DMY ? "DMY" : (DateOrder == DATEORDER_YMD ? "YMD" : "MDY");

	return (TypedCondition){text, pstrdup(GetConfigOption("TimeZone", false, false)),
							psprintf("ISO, %s", order)};
}

/* Returns the tree of an expression on a row of the relation. The text is known to be one expression. */
static Node *
tree_of(const char *expression, Oid relid)
{
	char *sql = psprintf("SELECT %s FROM %s AS %s", expression, sql_relation(relid),
						 quote_identifier(get_rel_name(relid)));
	Query *query =
		parse_analyze_fixedparams(linitial(raw_parser(sql, RAW_PARSE_DEFAULT)), sql, NULL, 0, NULL);

	return (Node *) linitial_node(TargetEntry, query->targetList)->expr;
}

/* Does the reverse. All names are qualified, so that nothing in a larger statement can capture them. */
static char *
text_of(Node *tree, Oid relid)
{
	int guc_level = NewGUCNestLevel();

	set_for_now("search_path", "pg_catalog");

	char *text = deparse_expression(tree, deparse_context_for(get_rel_name(relid), relid), true, true);

	AtEOXact_GUC(false, guc_level);
	return psprintf("(%s)", text);
}

static bool
is_volatile_builtin(Oid function, void *arg)
{
	return function < FirstNormalObjectId && func_volatile(function) == PROVOLATILE_VOLATILE;
}

/* A tree walker that looks for the likes of random(). Users' functions are often volatile only by default. */
static bool
calls_volatile_builtin(Node *node, void *arg)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, calls_volatile_builtin, arg, 0);
	return check_functions_in_node(node, is_volatile_builtin, arg) ||
		   expression_tree_walker(node, calls_volatile_builtin, arg);
}

/* Does the condition use the target's column of that number, in a subquery or not? The whole row is 0. */
static bool
uses_column(Node *condition, AttrNumber number)
{
	each (Var, column, pull_vars_of_level(condition, 0))
		if (column->varattno == number)
			return true;
	return false;
}

/* Refuses a condition for which the source cannot say what the target's row would give. */
static void
check_condition(const Load *load, const Column *condition, Node *tree)
{
	List *names = column_names(columns_at(load->map.stored, repeatable_indexes(load, all_indexes(load))));

	if (uses_column(tree, 0))
		option_error(load->name, "Name single columns.", "within refers to the whole row");
	each (char, name, condition->reads)
		if (!has_text(names, name))
			option_error(load->name, psprintf("Use only these columns: %s.", sql_names(names, NULL)),
						 "within uses column \"%s\", whose value does not come from the source", name);
	if (calls_volatile_builtin(tree, NULL))
		option_error(load->name, "Use a condition that gives the same answer each time, as now() does.",
					 "within calls a volatile function");
}

/* A tree walker that looks for what has no meaning, or another one, outside its place in an expression. */
static bool
needs_its_place(Node *node, void *arg)
{
	return node && (IsA(node, CaseTestExpr) || IsA(node, CollateExpr) ||
					expression_tree_walker(node, needs_its_place, arg));
}

/* Computes an expression that reads no row. */
static Node *
constant_of(const char *sql, Oid type, Oid collation)
{
	char *text = sql_value((Statement){.sql = psprintf("SELECT %s", sql)});

	return (Node *) makeConst(type, -1, collation, get_typlen(type),
							  text ? text_to_datum(text, type) : (Datum) 0, text == NULL, get_typbyval(type));
}

/* A tree mutator that puts constants in place of the calls and subqueries that do not depend on the row. */
static Node *
fold_constants(Node *node, void *target)
{
	if (node == NULL)
		return NULL;

	bool is_call = IsA(node, FuncExpr) || IsA(node, OpExpr) || IsA(node, SQLValueFunction) ||
				   IsA(node, CoerceViaIO) || IsA(node, SubLink);

	if (is_call && get_typtype(exprType(node)) != TYPTYPE_PSEUDO && !contain_vars_of_level(node, 0) &&
		!needs_its_place(node, NULL))
		return constant_of(text_of(node, *(Oid *) target), exprType(node), exprCollation(node));

	/* The left side of IN (SELECT ...) stands in a comparison that cannot be computed alone. */
	if (IsA(node, SubLink))
		return node;
	return expression_tree_mutator(node, fold_constants, target);
}

/* Returns what a cast from one type of time to another is applied to, or else the node itself. */
static Node *
without_clock_cast(Node *node)
{
	FuncExpr *call = (FuncExpr *) node;

	if (IsA(node, FuncExpr) && call->funcid < FirstGenbkiObjectId && list_length(call->args) == 1 &&
		type_is_clock(exprType(linitial(call->args))) &&
		(call->funcformat == COERCE_EXPLICIT_CAST || call->funcformat == COERCE_IMPLICIT_CAST ||
		 same_text(get_func_name(call->funcid), "date")))
		return linitial(call->args);
	return node;
}

/* Returns the condition `column <symbol> limit + margin`, with a constant of the column's own type. */
static Node *
clock_bound(Oid target, Node *column, const char *symbol, Node *limit, const char *margin)
{
	Oid type = exprType(column);
	char *sum = psprintf("(%s::pg_catalog.timestamptz OPERATOR(pg_catalog.+) interval '%s')::%s",
						 text_of(limit, target), margin, sql_type(type, -1));

	return tree_of(psprintf("%s OPERATOR(pg_catalog.%s) %s", text_of(column, target), symbol,
							text_of(constant_of(sum, type, InvalidOid), target)),
				   target);
}

/*
 * A comparison between different types of time, as in "at::date >= current_date", depends on the time zone,
 * so postgres_fdw does not send it, and an index may not serve it. Returns slightly wider bounds of which
 * neither is true, or NIL for any other condition. The margins cover a change of the clocks, and the hours
 * that a cast to date cuts off.
 */
static List *
clock_bounds(Oid target, Node *condition)
{
	OpExpr *comparison = (OpExpr *) condition;
	List *bounds = NIL;

	if (!IsA(condition, OpExpr) || comparison->opno >= FirstGenbkiObjectId ||
		list_length(comparison->args) != 2)
		return NIL;

	bool reversed = IsA(linitial(comparison->args), Const);
	Node *operand = list_nth(comparison->args, reversed);
	Node *limit = list_nth(comparison->args, !reversed);
	Node *column = without_clock_cast(operand);
	char *symbol = get_opname(comparison->opno);

	if (!IsA(limit, Const) || !IsA(column, Var) || !type_is_clock(exprType(limit)) ||
		!type_is_clock(exprType(operand)) || exprType(column) == exprType(limit) || same_text(symbol, "<>"))
		return NIL;
	if (symbol[0] != (reversed ? '>' : '<'))
		bounds = lappend(bounds, clock_bound(target, column, ">=", limit, "-3 hours"));
	if (symbol[0] != (reversed ? '<' : '>'))
		bounds = lappend(bounds, clock_bound(target, column, "<=", limit, "27 hours"));
	return bounds;
}

/* Returns the conditions that all have to hold. BETWEEN is an AND within an AND. */
static List *
parts_of(Node *condition)
{
	List *parts = NIL;

	if (!is_andclause(condition))
		return list_make1(condition);
	each (Node, part, ((BoolExpr *) condition)->args)
		parts = list_concat(parts, parts_of(part));
	return parts;
}

/* Does the condition compare a bare integer column with constants? Its width then makes no difference. */
static bool
compares_integer(Node *condition)
{
	List *operands = IsA(condition, OpExpr) ? ((OpExpr *) condition)->args : NIL;

	if (IsA(condition, ScalarArrayOpExpr))
		operands = ((ScalarArrayOpExpr *) condition)->args;
	return list_length(operands) == 2 && IsA(linitial(operands), Var) &&
		   type_is_integer(exprType(linitial(operands))) && !contain_var_clause(lsecond(operands));
}

/* A replace_rte_variables() callback, whose argument has a TargetEntry for each column that is used. */
static Node *
value_for_column(Var *column, replace_rte_variables_context *context)
{
	Node *value = (Node *) copyObject(get_tle_by_resno(context->callback_arg, column->varattno)->expr);

	IncrementVarSublevelsUp(value, (int) column->varlevelsup, 0);
	return value;
}

/*
 * Returns a condition on the target's columns in terms of the source's. If it has to compute a value, it does
 * so only for rows within the load's filter, since that may be what keeps the computation from failing.
 * Where the load expects bad rows it computes nothing, and NULL is returned.
 */
static char *
on_source(const Load *load, Node *condition)
{
	const Definition *def = load->def;
	List *values = NIL;
	bool computes = false;

	each (Column, stored, load->map.stored)
	{
		Column *mapped = list_nth(load->map.mapped, index_of(stored));
		AttrNumber number = get_attnum(def->target, stored->name);
		bool widens = type_widens(mapped, stored);
		char *sql = mapped->sql;

		if (!uses_column(condition, number))
			continue;
		if (!widens || (mapped->type != stored->type && !compares_integer(condition)))
			sql = psprintf("%s::%s", sql, sql_type(stored->type, widens ? -1 : stored->typmod));
		if (OidIsValid(stored->collation) && stored->collation != mapped->collation)
			sql = psprintf("%s COLLATE %s", sql, generate_collation_name(stored->collation));
		computes |= !widens || mapped->plain == NULL;
		values = lappend(values, makeTargetEntry((Expr *) tree_of(sql, def->source), number, NULL, false));
	}

	if (computes && def->max_rejects > 0)
		return NULL;

	char *text = text_of(replace_rte_variables(condition, 1, 0, value_for_column, values, &(bool){false}),
						 def->source);

	return computes && load->map.filter ? psprintf("CASE WHEN %s THEN %s END", load->map.filter->sql, text)
										: text;
}

/* A tree walker that looks for a comparison of texts by their order, which may differ on another server. */
static bool
orders_texts(Node *node, void *arg)
{
	if (node == NULL)
		return false;
	if (IsA(node, OpExpr) && OidIsValid(((OpExpr *) node)->inputcollid) &&
		has_text(list_make4("<", "<=", ">", ">="), get_opname(((OpExpr *) node)->opno)))
		return true;
	return expression_tree_walker(node, orders_texts, arg);
}

/* Does the condition depend on a column whose values change on their way through a foreign table's type? */
static bool
reads_converted_column(const Load *load, Node *condition)
{
	List *used = NIL;

	each (Column, stored, load->map.stored)
		if (uses_column(condition, get_attnum(load->def->target, stored->name)))
			used = lappend(used, list_nth(load->map.mapped, index_of(stored)));

	List *names = columns_read_by(used);

	each (Source, source, load->source.shards)
		each (Column, column, load->source.columns)
			if (has_text(names, column->name) && !source_holds_as_shown(source, column))
				return true;
	return false;
}

/* Does target_filter read a time? It may then mean something else in another time zone. */
static bool
filter_reads_time(const Load *load)
{
	each (char, name, load->target.filter ? load->target.filter->reads : NIL)
		if (type_is_clock(getBaseType(find_column(load->target.columns, name)->type)))
			return true;
	return false;
}

/* Parses the condition, and works out what each side is asked. */
Within
within_resolve(const Load *load, TypedCondition typed)
{
	Oid target = load->def->target;
	bool same_zone = same_text(typed.time_zone, GetConfigOption("TimeZone", false, false));
	int guc_level = NewGUCNestLevel();

	set_for_now("TimeZone", typed.time_zone);
	set_for_now("DateStyle", typed.date_style);

	Column *condition = parse_condition(load, "within", typed.text, target);
	Node *tree = tree_of(condition->sql, target);
	List *parts = NIL;

	check_condition(load, condition, tree);
	tree = fold_constants(tree, &target);
	each (Node, part, parts_of(tree))
		parts = list_concat(lappend(parts, part), clock_bounds(target, part));
	AtEOXact_GUC(false, guc_level);

	Within within = {.time_zone = !same_zone && contain_mutable_functions(tree) ? typed.time_zone : NULL};

	if (within.time_zone && filter_reads_time(load))
		option_error(load->name,
					 psprintf("SET TimeZone = %s first, or compare columns with values of their own type.",
							  quote_literal_cstr(load->def->time_zone)),
					 "within depends on the session's time zone, and target_filter on the load's");
	each (Node, part, parts)
	{
		char *text = text_of(part, target);

		within.in_target = sql_and(within.in_target, text);
		if (within.time_zone ? contain_mutable_functions(part) : contain_volatile_functions(part))
			continue;

		char *for_source = on_source(load, part);

		/* A subquery might read the target, and so give another answer once a repair has begun. */
		if (!checkExprHasSubLink(part))
			within.near_target = sql_and(within.near_target, text);
		within.near_source = sql_and(within.near_source, for_source);
		if (!orders_texts(part, NULL) && !reads_converted_column(load, part))
			within.near_remote = sql_and(within.near_remote, for_source);
	}
	within.in_delta = sql_exists(
		psprintf("(SELECT %s) AS %s", sql_delta_as_target(load, all_indexes(load)), load->target.alias),
		within.in_target);
	return within;
}

/* Sets the time zone for the exact conditions. Returns the level of settings that the caller has to close. */
int
within_enter_zone(const Within *within)
{
	int guc_level = NewGUCNestLevel();

	if (within->time_zone)
		set_for_now("TimeZone", within->time_zone);
	return guc_level;
}
