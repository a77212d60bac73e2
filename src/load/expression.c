/*
 * Users' SQL fragments. Each is parsed on its own first, which proves that it is one whole expression; only
 * then is its text put between parentheses in a larger statement. The caller acts as the load's owner.
 */
#include "delta_load.h"

#include "common/keywords.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/analyze.h"
#include "parser/parser.h"
#include "parser/scanner.h"
#include "parser/scansup.h"

#include "load/expression.h"

typedef struct Parsing
{
	const Load *load;
	const char *text;
	Oid relid;
	Column *column;
	Node *tree;
	List *relations;
	List *order;
	int depth;
} Parsing;

/* Names the load and the option in any error that `action` raises. */
void
with_option_errors(const char *load_name, const char *option, void (*action)(void *), void *arg)
{
	MemoryContext caller = CurrentMemoryContext;

	PG_TRY();
	{
		action(arg);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);

		ErrorData *error = CopyErrorData();

		FlushErrorState();
		if (strstr(error->message, psprintf("load \"%s\": ", load_name)) != error->message)
			error->message = psprintf("load \"%s\": invalid %s: %s", load_name, option, error->message);
		error->cursorpos = error->internalpos = 0;
		error->internalquery = NULL;
		if (error->hint == NULL)
			error->hint = psprintf(error->sqlerrcode == ERRCODE_INSUFFICIENT_PRIVILEGE
									   ? "Give the load's owner the right, or change %s."
									   : "Correct %s.",
								   option);
		ReThrowError(error);
	}
	PG_END_TRY();
}

static void
convert_value(void *arg)
{
	Column *value = arg;

	value->sql = datum_to_text(text_to_datum(value->sql, value->type), value->type);
}

/*
 * Returns a value that the user typed in the form in which it is stored, or raises an error that names the
 * option.
 */
char *
canonical_value(const char *load_name, const char *option, const char *text, Oid type)
{
	Column value = {.type = getBaseType(type), .sql = pstrdup(text)};

	if (!type_is_collatable(value.type) && trimmed(text))
		value.sql = trimmed(text);
	with_option_errors(load_name, option, convert_value, &value);
	return value.sql;
}

/*
 * Splits SQL into Tokens with the server's scanner. Comments yield none, and a literal or a quoted name
 * yields one.
 */
List *
scan_tokens(const char *text)
{
	core_yy_extra_type extra;
	core_yyscan_t scanner = scanner_init(text, &extra, &ScanKeywords, ScanKeywordTokens);
	core_YYSTYPE value;
	List *tokens = NIL;
	Token token;

	while ((token.kind = core_yylex(&value, &token.start, scanner)) != 0)
		tokens = lappend(tokens, memcpy(palloc(sizeof(Token)), &token, sizeof(Token)));
	scanner_finish(scanner);
	return tokens;
}

static bool
is_keyword(const Token *token, const char *keyword)
{
	return token->kind == ScanKeywordTokens[ScanKeywordLookup(keyword, &ScanKeywords)];
}

/* Drops closing semicolons and the given leading keywords, as people paste them. */
static char *
bare_text(const char *text, const char *first, const char *second)
{
	List *tokens = scan_tokens(text);
	int end = (int) strlen(text);

	for (; tokens && ((Token *) llast(tokens))->kind == ';'; tokens = list_delete_last(tokens))
		end = ((Token *) llast(tokens))->start;
	if (first && list_length(tokens) > 1 && is_keyword(linitial(tokens), first))
		tokens = list_delete_first(tokens);
	if (second && list_length(tokens) > 1 && is_keyword(linitial(tokens), second))
		tokens = list_delete_first(tokens);
	if (tokens == NIL)
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR), errmsg("it is empty"));

	int start = ((Token *) linitial(tokens))->start;

	return pnstrdup(text + start, end - start);
}

static void
refuse(const char *problem)
{
	ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR), errmsg("%s", problem));
}

/* Says whether the text starts like a query, so that it needs parentheses to be an expression. */
static bool
is_query(const char *text)
{
	Token *first = linitial(scan_tokens(text));

	return is_keyword(first, "select") || is_keyword(first, "with") || is_keyword(first, "values");
}

/* Parses a statement that was built round a user's text, and refuses it unless it is still one SELECT. */
static RawStmt *
parse_select(const char *sql)
{
	List *statements = raw_parser(sql, RAW_PARSE_DEFAULT);

	if (list_length(statements) != 1 || !IsA(linitial_node(RawStmt, statements)->stmt, SelectStmt))
		refuse("it must be exactly one expression");
	return linitial(statements);
}

/* A tree walker that adds the source columns to which an expression refers to parsing->column->reads. */
static bool
collect_columns(Node *node, void *arg)
{
	Parsing *parsing = arg;

	if (node == NULL)
		return false;
	if (IsA(node, Query))
	{
		parsing->depth++;
		query_tree_walker((Query *) node, collect_columns, parsing, 0);
		parsing->depth--;
		return false;
	}
	if (!IsA(node, Var) || (int) ((Var *) node)->varlevelsup != parsing->depth)
		return expression_tree_walker(node, collect_columns, parsing);

	AttrNumber number = ((Var *) node)->varattno;

	if (number < 0)
		refuse("system columns cannot be used");
	each (char, name,
		  number > 0 ? list_make1(get_attname(parsing->relid, number, false))
					 : column_names(columns_of_relation(parsing->relid)))
		parsing->column->reads = add_text_once(parsing->column->reads, name);
	return false;
}

/* Checks parsing->text as an expression on one row of the relation, and describes it in parsing->column. */
static void
analyze_expression(void *arg)
{
	Parsing *parsing = arg;
	char *text = bare_text(parsing->text, NULL, NULL);

	if (is_query(text) && list_length(scan_tokens(text)) > 1)
	{
		parse_select(text);
		text = psprintf("(%s\n)", text);
	}

	/* Alone, it cannot close a parenthesis that it did not open; in parentheses, it cannot add a clause. */
	SelectStmt *alone = (SelectStmt *) parse_select(psprintf("SELECT %s", text))->stmt;

	if (list_length(alone->targetList) != 1 || linitial_node(ResTarget, alone->targetList)->name)
		refuse("it must be exactly one expression");

	char *wrapped = psprintf("(%s\n)", text);
	char *sql = psprintf("SELECT %s FROM %s AS %s", wrapped, sql_relation(parsing->relid),
						 quote_identifier(get_rel_name(parsing->relid)));
	Query *query = parse_analyze_fixedparams(parse_select(sql), sql, NULL, 0, NULL);

	if (list_length(query->targetList) != 1)
		refuse("it must be exactly one expression");
	if (query->hasAggs || query->hasWindowFuncs || query->hasTargetSRFs)
		refuse(
			"it must give one value for each row, so aggregate, window and set-returning functions cannot be used");

	Node *expression = (Node *) linitial_node(TargetEntry, query->targetList)->expr;
	List *invalidation_items;
	bool has_row_security;

	if (exprType(expression) == RECORDOID || exprType(expression) == VOIDOID)
		refuse(psprintf("no column can be of type %s", format_type_be(exprType(expression))));
	parsing->tree = expression;
	parsing->column = make_column("", exprType(expression));
	parsing->column->typmod = exprTypmod(expression);
	parsing->column->collation = exprCollation(expression);
	/* A subquery's table is not locked until the statement runs, so its type might change before that. */
	parsing->column->sql =
		query->hasSubLinks
			? psprintf("(%s::%s)", wrapped, sql_type(parsing->column->type, parsing->column->typmod))
			: wrapped;
	collect_columns(expression, parsing);
	parsing->column->varies = parsing->column->reads ? contain_volatile_functions(expression)
													 : contain_mutable_functions(expression);
	parsing->column->unsteady = query->hasSubLinks || contain_mutable_functions(expression);
	if (IsA(expression, Var) && ((Var *) expression)->varattno > 0)
		parsing->column = find_column(columns_of_relation(parsing->relid), linitial(parsing->column->reads));
	else if (IsA(linitial_node(ResTarget, alone->targetList)->val, A_Const) &&
			 parsing->column->type == TEXTOID)
		parsing->column->type = UNKNOWNOID;
	extract_query_dependencies((Node *) query, &parsing->relations, &invalidation_items, &has_row_security);
}

/*
 * Parses an expression on a row of the relation. A quoted literal or NULL gets the type UNKNOWNOID, so that
 * the target can decide. The tables that it reads are added to `relations`, if that is given.
 */
Column *
parse_expression(const Load *load, const char *option, const char *text, Oid relid, List **relations)
{
	Parsing parsing = {.load = load, .text = text, .relid = relid};

	with_option_errors(load->name, option, analyze_expression, &parsing);
	if (relations)
		*relations = list_concat_unique_oid(*relations, parsing.relations);
	return parsing.column;
}

/* Does the same, but returns the parsed expression, in which the relation is range table entry 1. */
Node *
parse_expression_tree(const char *load_name, const char *option, const char *text, Oid relid)
{
	Parsing parsing = {.text = text, .relid = relid};

	with_option_errors(load_name, option, analyze_expression, &parsing);
	return parsing.tree;
}

/* Adds the names of the relation's columns that such an expression reads to a list. */
List *
add_columns_read(List *names, Node *expression, Oid relid)
{
	Parsing parsing = {.relid = relid, .column = &(Column){.reads = names}};

	collect_columns(expression, &parsing);
	return parsing.column->reads;
}

static void
analyze_condition(void *arg)
{
	Parsing *parsing = arg;

	parsing->text = bare_text(parsing->text, "where", NULL);
	analyze_expression(parsing);
	if (getBaseType(parsing->column->type) != BOOLOID)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("it must be a condition, but is of type %s", format_type_be(parsing->column->type)));
}

/* Parses a boolean expression on a row of the relation. It may start with WHERE. */
Column *
parse_condition(const Load *load, const char *option, const char *text, Oid relid)
{
	Parsing parsing = {.load = load, .text = text, .relid = relid};

	with_option_errors(load->name, option, analyze_condition, &parsing);
	return parsing.column;
}

/* Adds one item of an ORDER BY list to parsing->order. Its last token is the comma that ends it. */
static void
analyze_sort_item(Parsing *parsing, const char *text, List *tokens, const SortBy *sort)
{
	int modifiers = (sort->sortby_dir != SORTBY_DEFAULT) + 2 * (sort->sortby_nulls != SORTBY_NULLS_DEFAULT);
	int start = ((Token *) linitial(tokens))->start;
	int end = ((Token *) list_nth(tokens, list_length(tokens) - 1 - modifiers))->start;

	if (sort->sortby_dir == SORTBY_USING || IsA(sort->node, A_Const))
		refuse("it takes columns or expressions with ASC or DESC, not positions or USING");
	parsing->text = pnstrdup(text + start, end - start);

	Column *named =
		match_column(parsing->load->source.columns, parsing->text, parsing->load->name, "order_by");

	if (named)
		parsing->column = copy_column(named);
	else
		analyze_expression(parsing);
	if (!type_is_sortable(parsing->column->type))
		refuse(psprintf("type %s has no order", format_type_be(parsing->column->type)));
	parsing->column->descending = sort->sortby_dir == SORTBY_DESC;
	parsing->column->nulls_first = sort->sortby_nulls == SORTBY_NULLS_DEFAULT
									   ? parsing->column->descending
									   : sort->sortby_nulls == SORTBY_NULLS_FIRST;
	parsing->order = lappend(parsing->order, parsing->column);
}

/* Splits an ORDER BY list at its outer commas, since the parse tree does not say where an item ends. */
static void
analyze_order(void *arg)
{
	Parsing *parsing = arg;
	char *text = bare_text(parsing->text, "order", "by");
	SelectStmt *select = (SelectStmt *) parse_select(psprintf("SELECT ORDER BY %s", text))->stmt;
	List *item = NIL;
	int nesting = 0;

	if (select->limitCount || select->limitOffset || select->lockingClause)
		refuse("it must be a list of expressions only");
	if (list_length(select->sortClause) > MAX_ROW_COLUMNS)
		ereport(ERROR, errcode(ERRCODE_TOO_MANY_COLUMNS),
				errmsg("it has more than %d items", MAX_ROW_COLUMNS));
	text = psprintf("%s\n,", text);
	each (Token, token, scan_tokens(text))
	{
		item = lappend(item, token);
		nesting += (token->kind == '(' || token->kind == '[') - (token->kind == ')' || token->kind == ']');
		if (token->kind != ',' || nesting > 0)
			continue;
		analyze_sort_item(parsing, text, item, list_nth(select->sortClause, list_length(parsing->order)));
		item = NIL;
	}
}

/* Returns a Column for each item of the option order_by. */
List *
parse_order_by(const Load *load)
{
	Parsing parsing = {.load = load, .text = load->def->order_by, .relid = load->def->source};

	with_option_errors(load->name, "order_by", analyze_order, &parsing);
	return parsing.order;
}

static void
analyze_single_value(void *arg)
{
	Parsing *parsing = arg;
	char *text = bare_text(parsing->text, NULL, NULL);

	parse_select(is_query(text) ? text : psprintf("SELECT %s", text));
	parsing->text = psprintf("(%s\n)", text);

	char *sql = psprintf("SELECT %s", parsing->text);
	Query *query = parse_analyze_fixedparams(parse_select(sql), sql, NULL, 0, NULL);

	parsing->column = make_column("", exprType((Node *) linitial_node(TargetEntry, query->targetList)->expr));
}

/* Parses a query for one value, or an expression that reads no row, and returns it as an expression. */
char *
parse_single_value(const Load *load, const char *option, const char *text, Oid *type)
{
	Parsing parsing = {.load = load, .text = text};

	with_option_errors(load->name, option, analyze_single_value, &parsing);
	*type = parsing.column->type;
	return pstrdup(parsing.text);
}

static void
start_query(void *sql)
{
	sql_run((Statement){.sql = psprintf("%s LIMIT 0", (char *) sql)});
}

/* Starts the executor on a query without reading a row, which checks the rights that it needs. */
void
check_query_rights(const Load *load, const char *option, char *sql)
{
	with_option_errors(load->name, option, start_query, sql);
}
