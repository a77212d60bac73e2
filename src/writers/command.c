/* Write mode command: the user's own statements, which read the relation "delta". */
#include "delta_load.h"

#include <ctype.h>

#include "parser/parser.h"

#include "load/expression.h"
#include "writers/command.h"
#include "writers/statements.h"

#define BATCH_IDS "delta_load ids"

/* A command with its placeholders replaced, split into statements. */
typedef struct Expansion
{
	const Load *load;
	Write *write;     /* NULL when the load is being defined */
	Spool *delta;     /* the rows that the command reads */
	Spool *batch_ids; /* NULL unless the reader has batches */
	Params *params;   /* the values of the placeholders */
	List *statements; /* char * */
	List *nodes;      /* their parse trees */
} Expansion;

/* Returns the columns of the relation that the command reads. */
static List *
delta_relation(const Load *load)
{
	return load->policy.sees_deletes
			   ? lappend(list_copy(load->map.stored), make_column(DELETED_AT, TIMESTAMPTZOID))
			   : load->map.stored;
}

static void
require(bool met, const char *placeholder, const char *need)
{
	if (!met)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("placeholder <%s> needs %s", placeholder, need));
}

/*
 * Returns what stands for <loadableRunIds>. Between brackets only a list of values will do; elsewhere it is
 * a subquery, which takes no memory.
 */
static char *
loadable_ids(const Expansion *expansion, bool in_brackets)
{
	Oid type = ((Column *) linitial(expansion->load->map.value))->type;
	List *params = NIL;
	Row row;

	if (!in_brackets)
		return "SELECT value FROM \"" BATCH_IDS "\"";
	for (spool_rewind(expansion->batch_ids); spool_next(expansion->batch_ids, &row);)
		params = lappend(params, param(expansion->params, datum_to_text(row.values[0], type), type));
	return params ? join_texts(params, ", ") : param(expansion->params, NULL, type);
}

/* Returns the SQL for the placeholder `name`, or NULL if there is no such placeholder. */
static const char *
expand(const Expansion *expansion, const char *name, bool in_brackets)
{
	const Definition *def = expansion->load->def;
	bool reads_batches = expansion->load->policy.has_batch_ids;

	if (pg_strcasecmp(name, "targetrunid") == 0)
		return sql_run_id(expansion->write, expansion->params);
	if (pg_strcasecmp(name, "targetrunidattr") == 0)
	{
		require(def->run_id_column != NULL, name, "a run_id_column");
		return quote_identifier(def->run_id_column);
	}
	if (pg_strcasecmp(name, "sourcerunidattr") != 0 && pg_strcasecmp(name, "loadablerunids") != 0)
		return NULL;
	require(reads_batches, name, "delta_type run_id");
	return pg_strcasecmp(name, "loadablerunids") == 0 ? loadable_ids(expansion, in_brackets)
													  : quote_identifier(def->delta_column);
}

/*
 * Returns the command with its placeholders replaced. The scanner finds their names, so literals and
 * comments stay as they are. It may join an angle bracket to an operator, so the brackets are looked for in
 * the text.
 */
static char *
expanded_command(const Expansion *expansion)
{
	const char *text = expansion->load->def->command;
	List *tokens = scan_tokens(text);
	StringInfoData sql;
	int copied = 0;

	initStringInfo(&sql);
	each (Token, token, tokens)
	{
		int length =
			(int) strspn(text + token->start, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ");

		if (text[token->start] == '$' && isdigit((unsigned char) text[token->start + 1]))
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_PARAMETER),
					errmsg("it takes placeholders, but no numbered parameters"));
		if (token->start <= copied || text[token->start - 1] != '<' || text[token->start + length] != '>')
			continue;

		const char *replacement =
			expand(expansion, pnstrdup(text + token->start, length),
				   index_of(token) >= 2 && ((Token *) list_nth(tokens, index_of(token) - 2))->kind == '[');

		if (replacement == NULL)
			continue;
		appendStringInfo(&sql, "%.*s %s ", token->start - 1 - copied, text + copied, replacement);
		copied = token->start + length + 1;
	}
	appendStringInfoString(&sql, text + copied);
	return sql.data;
}

/* Fills in the statements of an Expansion, and refuses those that a run cannot execute. */
static void
split_command(void *arg)
{
	Expansion *expansion = arg;
	char *sql = expanded_command(expansion);

	each (RawStmt, raw, raw_parser(sql, RAW_PARSE_DEFAULT))
	{
		if (IsA(raw->stmt, TransactionStmt))
			ereport(ERROR, errcode(ERRCODE_INVALID_TRANSACTION_TERMINATION),
					errmsg("it commits together with the position, so it cannot control transactions"));
		if (IsA(raw->stmt, CopyStmt) && ((CopyStmt *) raw->stmt)->filename == NULL)
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("it has no client to COPY from or to"));
		expansion->statements = lappend(
			expansion->statements,
			pnstrdup(sql + raw->stmt_location, raw->stmt_len > 0 ? (size_t) raw->stmt_len : strlen(sql)));
		expansion->nodes = lappend(expansion->nodes, raw->stmt);
	}
	if (expansion->statements == NIL)
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR), errmsg("it is empty"));
}

static Expansion
expansion_of(const Load *load, Write *write)
{
	Expansion expansion = {.load = load, .write = write, .params = make_params(false)};

	expansion.delta = write && write->own ? write->own : spool_create(delta_relation(load));
	expansion.batch_ids = write ? write->outline->batch_ids : NULL;
	if (expansion.batch_ids == NULL && load->policy.has_batch_ids)
		expansion.batch_ids =
			spool_create(list_make1(make_column("value", ((Column *) linitial(load->map.value))->type)));
	with_option_errors(load->name, "command", split_command, &expansion);
	return expansion;
}

static Statement
statement_at(const Expansion *expansion, int index)
{
	return (Statement){.sql = list_nth(expansion->statements, index),
					   .params = expansion->params,
					   .as_written = true,
					   .inputs = {{"delta", expansion->delta}, {BATCH_IDS, expansion->batch_ids}}};
}

/*
 * Returns how many statements can be analyzed ahead. Those after a utility statement may use what it
 * creates.
 */
static int
leading_queries(const Expansion *expansion)
{
	each (Node, node, expansion->nodes)
		if (!IsA(node, InsertStmt) && !IsA(node, UpdateStmt) && !IsA(node, DeleteStmt) &&
			!IsA(node, MergeStmt) && !(IsA(node, SelectStmt) && ((SelectStmt *) node)->intoClause == NULL))
			return index_of(node);
	return list_length(expansion->nodes);
}

static void
analyze_command(void *expansion)
{
	for (int i = 0; i < leading_queries(expansion); i++)
		sql_analyze(statement_at(expansion, i));
}

/* Raises the errors that the command can be seen to have without running it. */
static void
command_check(const Load *load)
{
	Expansion expansion = expansion_of(load, NULL);

	if (load->policy.sees_deletes && find_column(load->map.stored, DELETED_AT))
		load_error(load->name, ERRCODE_DUPLICATE_COLUMN,
				   "Use columns to leave it out or to give it another name.",
				   "column \"" DELETED_AT "\" would be filled both from the source and by the load itself");
	with_option_errors(load->name, "command", analyze_command, &expansion);
}

/* Keeps the row in the layout that the command sees. */
static bool
command_take(Write *write, Row row)
{
	const Load *load = write->load;
	int width = list_length(load->map.stored);
	Row shown = make_row(width + 1);

	if (write->own == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(write->context);

		write->own = spool_create(delta_relation(load));
		MemoryContextSwitchTo(caller);
	}
	memcpy(shown.values, row.values, width * sizeof(Datum));
	memcpy(shown.nulls, row.nulls, width * sizeof(bool));
	if (row_flag(row, extra_at(load, EXTRA_GONE)))
		row_set(shown, width, TimestampTzGetDatum(write->stamp));
	spool_put(write->own, shown);
	return true;
}

/* Runs the command, if there are rows or batches for it, and counts what its statements change. */
static void
command_finish(Write *write, Spool *keys)
{
	RunRecord *record = write->record;

	if (write->explanation)
	{
		Expansion expansion = expansion_of(write->load, write);

		for (int i = 0; i < leading_queries(&expansion); i++)
			explain_query(write->explanation, NULL, "Command", statement_at(&expansion, i));
		return;
	}
	if (write->outline->reloading && !write->outline->resumed)
		load_report(NOTICE, write->load->name, ERRCODE_SUCCESSFUL_COMPLETION,
					"If the command adds up, empty its target in the same transaction.",
					"a reload gives the command every row again");
	if (write->own == NULL && (write->outline->batch_ids == NULL || write->outline->batch_ids->count == 0))
		return;

	Expansion expansion = expansion_of(write->load, write);

	each (Node, node, expansion.nodes)
	{
		int64 rows = (int64) sql_run(statement_at(&expansion, index_of(node)));

		record->rows_inserted += IsA(node, InsertStmt) ? rows : 0;
		record->rows_updated += IsA(node, UpdateStmt) || IsA(node, MergeStmt) ? rows : 0;
		record->rows_deleted += IsA(node, DeleteStmt) ? rows : 0;
		record->command_ran = true;
	}
}

const Writer command_writer = {
	.name = "command",
	.options = FOR_COMMAND,
	.doubles_repeats = true,
	.one_row_per_key = KEEP_ALL_ROWS,
	.check = command_check,
	.take = command_take,
	.finish = command_finish,
};
