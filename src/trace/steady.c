/*
 * Telling the expressions that depend only on a row from those that may read tables or the clock.
 *
 * An expression is steady if it gives the same value for the same row in every run of a load. That is more
 * than IMMUTABLE allows: each run has the load's own time zone and fixed formats (act_as_owner()), so the
 * built-in functions that are STABLE only because of those settings are steady too.
 */
#include "delta_load.h"

#include "access/sysattr.h"
#include "catalog/pg_proc.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/regproc.h"
#include "utils/ruleutils.h"

#include "trace/steady.h"

/* The STABLE built-in functions that depend on nothing but those settings. */
static const char *const formatting_functions[] = {
	"anytextcat",       "array_to_json",   "array_to_string", "concat",      "concat_ws",  "date",
	"date_add",         "date_part",       "date_subtract",   "date_trunc",  "extract",    "format",
	"make_timestamptz", "generate_series", "overlaps",        "row_to_json", "textanycat", "time",
	"timestamp",        "timestamptz",     "to_char",         "to_date",     "to_json",    "to_jsonb",
	"to_timestamp"};

/* The same for whole families, most of which stand behind operators. */
static const char *const formatting_prefixes[] = {"date_",        "timestamp_", "timestamptz_",
												  "interval_pl_", "json_",      "jsonb_"};

static bool
depends_only_on_formats(Oid function)
{
	char *name = get_func_name(function);
	Oid *types;
	int count;

	/* A time of day becomes a timestamp only with today's date. */
	get_func_signature(function, &types, &count);
	if (count == 1 && (types[0] == TIMEOID || types[0] == TIMETZOID))
		return false;
	for (size_t i = 0; i < lengthof(formatting_functions); i++)
		if (strcmp(name, formatting_functions[i]) == 0)
			return true;
	for (size_t i = 0; i < lengthof(formatting_prefixes); i++)
		if (strncmp(name, formatting_prefixes[i], strlen(formatting_prefixes[i])) == 0)
			return true;
	return false;
}

/* A callback for check_functions_in_node(), which stores the function at `found` if it is not steady. */
static bool
is_unsteady_function(Oid function, void *found)
{
	char volatility = func_volatile(function);

	if (volatility == PROVOLATILE_IMMUTABLE ||
		(volatility == PROVOLATILE_STABLE && function < FirstGenbkiObjectId &&
		 depends_only_on_formats(function)))
		return false;
	*(Oid *) found = function;
	return true;
}

/* Says whether a type's text depends only on the value and on the formats that a load fixes. */
static bool
has_steady_text(Oid type)
{
	char category;
	bool preferred;

	type = getBaseType(type);
	if (type_is_array(type))
		return has_steady_text(get_element_type(type));
	get_type_category_preferred(type, &category, &preferred);
	return category == TYPCATEGORY_DATETIME || category == TYPCATEGORY_TIMESPAN ||
		   category == TYPCATEGORY_ENUM || category == TYPCATEGORY_STRING || category == TYPCATEGORY_RANGE;
}

/* Says whether to_char() is asked for the words or signs of a locale, which a load does not fix. */
static bool
uses_locale(const FuncExpr *call)
{
	if (call->funcid >= FirstGenbkiObjectId || !same_text(get_func_name(call->funcid), "to_char"))
		return false;

	Const *format = lsecond(call->args);

	if (!IsA(format, Const) || format->constisnull)
		return true;

	char *pattern = TextDatumGetCString(format->constvalue);

	if (has_steady_text(exprType(linitial(call->args))))
		return strstr(pattern, "TM") || strstr(pattern, "tm");
	return strpbrk(pattern, "DGLSdgls") != NULL;
}

static Unsteady *
make_unsteady(char *name, Oid function)
{
	Unsteady *part = palloc(sizeof(Unsteady));

	*part = (Unsteady){name, function};
	return part;
}

/* Returns what makes this node unsteady, leaving its arguments aside, or NULL. */
static Unsteady *
unsteady_part(Node *node)
{
	Oid function = InvalidOid;

	if (IsA(node, SQLValueFunction))
		return make_unsteady(deparse_expression(node, NIL, false, false), InvalidOid);
	if (IsA(node, Var) && ((Var *) node)->varattno < 0 && ((Var *) node)->varattno != TableOidAttributeNumber)
		return make_unsteady("a system column", InvalidOid);
	if (IsA(node, CoerceViaIO))
	{
		Node *input = (Node *) ((CoerceViaIO *) node)->arg;

		/* Text that is in the view itself may well be 'now' or 'today'. */
		if (has_steady_text(exprType(input)) && has_steady_text(exprType(node)) &&
			!(IsA(input, Const) && type_is_clock(exprType(node))))
			return NULL;
	}
	if (IsA(node, FuncExpr) && uses_locale((FuncExpr *) node))
		function = ((FuncExpr *) node)->funcid;
	else if (!check_functions_in_node(node, is_unsteady_function, &function))
		return NULL;
	return make_unsteady(psprintf("function %s", format_procedure(function)), function);
}

static bool
find_unsteady(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, Aggref) || IsA(node, GroupingFunc) || IsA(node, WindowFunc) || IsA(node, SubLink) ||
		IsA(node, Param) || (IsA(node, Var) && ((Var *) node)->varattno <= 0))
		return true;
	return unsteady_part(node) != NULL || expression_tree_walker(node, find_unsteady, context);
}

/* Says whether the expression has one value, which follows from the user columns that it names. */
bool
is_steady(Node *expression)
{
	return !find_unsteady(expression, NULL) && !expression_returns_set(expression);
}

static bool
collect_unsteady(Node *node, void *found)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, collect_unsteady, found, 0);

	Unsteady *part = unsteady_part(node);

	each (Unsteady, known, *(List **) found)
		if (part && same_text(known->name, part->name))
			part = NULL;
	if (part)
		*(List **) found = lappend(*(List **) found, part);
	return expression_tree_walker(node, collect_unsteady, found);
}

/* Adds an Unsteady for each such part of a query that the list lacks. */
List *
add_unsteady_parts(List *found, Query *query)
{
	collect_unsteady((Node *) query, &found);
	return found;
}
