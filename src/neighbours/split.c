/*
 * Statements that join spools to tables on other nodes.
 *
 * Citus plans only some forms of statement, and its nodes do not get the load's settings. So a statement is
 * taken apart: the rows that it reads are fetched (image.c), it runs here as a query, and the rows that it
 * would change are sent back in statements of the plainest form (edits.c). All runs as the current role.
 */
#include "delta_load.h"

#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "tcop/utility.h"
#include "utils/guc.h"

#include "neighbours/citus.h"
#include "neighbours/edits.h"
#include "neighbours/image.h"
#include "neighbours/lending.h"
#include "neighbours/split.h"

/* What a statement refers to. */
typedef struct Mentions
{
	int spools;
	int distributed; /* the references to tables that Citus manages */
} Mentions;

static bool
count_mentions(Node *node, void *arg)
{
	Mentions *mentions = arg;

	if (node == NULL)
		return false;
	if (IsA(node, Query) && ((Query *) node)->commandType == CMD_UTILITY)
		return count_mentions((Node *) UtilityContainsQuery(((Query *) node)->utilityStmt), arg);
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, count_mentions, arg, QTW_EXAMINE_RTES_BEFORE);
	if (!IsA(node, RangeTblEntry))
		return expression_tree_walker(node, count_mentions, arg);

	RangeTblEntry *entry = (RangeTblEntry *) node;

	mentions->spools += entry->rtekind == RTE_NAMEDTUPLESTORE;

	/* The second entry that ON CONFLICT makes for its table is marked as a composite type. */
	mentions->distributed += entry->rtekind == RTE_RELATION && entry->relkind != RELKIND_COMPOSITE_TYPE &&
							 citus_manages(entry->relid);
	return false;
}

/* Gives the lines of an explanation as EXPLAIN would. */
static void
send_lines(const List *lines, DestReceiver *receiver)
{
	TupOutputState *output = begin_tup_output_tupdesc(
		receiver, desc_of_columns(list_make1(make_column("line", TEXTOID))), &TTSOpsVirtual);

	each (char, line, lines)
		do_text_output_multiline(output, line);
	end_tup_output(output);
}

/* Takes a statement apart, or the one that it explains. */
static uint64
run_in_parts(const Statement *statement, Query *tree, Query *query, bool changes_shards,
			 DestReceiver *receiver)
{
	Split split = {.whole = statement, .explains = query != tree};
	uint64 processed;

	for (size_t i = 0; i < lengthof(statement->inputs) && statement->inputs[i].spool; i++)
		split.inputs = lappend(split.inputs, (Input *) &statement->inputs[i]);

	int own_inputs = list_length(split.inputs);

	if (!changes_shards)
		processed = run_over_images(&split, statement, query, receiver);
	else
		processed =
			query->commandType == CMD_INSERT ? split_insert(&split, query) : split_change(&split, query);
	each (Input, image, list_copy_tail(split.inputs, own_inputs))
		spool_end(image->spool);
	if (split.explains)
		send_lines(split.lines, receiver);
	return processed;
}

/* Leaves a statement to Citus. `only_inserts` says that it reads no table that Citus manages. */
static uint64
run_whole(const Statement *statement, Query *tree, bool only_inserts, DestReceiver *receiver)
{
	Oid relid =
		tree->commandType == CMD_INSERT ? rt_fetch(tree->resultRelation, tree->rtable)->relid : InvalidOid;
	bool needs_note = citus_manages(relid) && tree->onConflict == NULL && tree->returningList == NIL;

	/*
	 * With RETURNING, Citus needs no note and passes error codes on, but opens a connection for each shard.
	 */
	if (needs_note && (statement->needs_error_code || !citus_can_note_inserts(relid)))
	{
		tree->returningList =
			list_make1(makeTargetEntry((Expr *) makeBoolConst(true, false), 1, "done", false));
		needs_note = false;
	}

	uint64 processed = run_with_lent_spools(statement, tree, !only_inserts, receiver);

	if (needs_note && processed > 0)
		citus_note_inserts(relid);
	return processed;
}

/*
 * Returns the statement with a first input that shows base types in place of domains. A node checks the
 * domains of all the rows that it is sent, and the row of a delete has NULLs even where its domains allow
 * none.
 */
static Statement *
without_domains(const Statement *statement)
{
	Statement *plain = palloc(sizeof(Statement));
	Spool *view = palloc(sizeof(Spool)); /* of the same rows; it is only read */

	*plain = *statement;
	*view = *statement->inputs[0].spool;
	view->columns = NIL;
	each (Column, column, statement->inputs[0].spool->columns)
	{
		Column *base = copy_column(column);

		base->type = getBaseTypeAndTypmod(column->type, &base->typmod);
		view->columns = lappend(view->columns, base);
	}
	view->desc = desc_of_columns(view->columns);
	plain->inputs[0].spool = view;
	return plain;
}

/* Runs a statement that has inputs if it involves a table that Citus manages, and returns whether it does. */
bool
run_if_distributed(const Statement *statement, DestReceiver *receiver, uint64 *processed)
{
	if (!citus_is_installed())
		return false;

	Query *tree = sql_parse(statement);
	Query *query = tree->commandType == CMD_UTILITY ? UtilityContainsQuery(tree->utilityStmt) : tree;
	Mentions mentions = {0};

	count_mentions((Node *) query, &mentions);
	if (mentions.distributed == 0)
		return false;

	bool changes_shards =
		query->resultRelation > 0 && citus_manages(rt_fetch(query->resultRelation, query->rtable)->relid);
	bool only_inserts = changes_shards && query->commandType == CMD_INSERT && mentions.distributed == 1 &&
						mentions.spools == 1;
	bool only_deletes = changes_shards && query->commandType == CMD_DELETE && mentions.distributed == 1 &&
						mentions.spools == 0 && !contain_mutable_functions((Node *) query);

	/*
	 * Only the delta has deletes. The parts of a statement compare whole rows, and need the table's own
	 * types.
	 */
	if (statement->as_written && !only_inserts && same_text(statement->inputs[0].name, "delta"))
	{
		statement = without_domains(statement);
		tree = sql_parse(statement);
	}

	int guc_level = NewGUCNestLevel();

	/* Those results are files, like the spools that they are made of. */
	set_for_now("citus.max_intermediate_result_size", "-1");
	citus_limit_connections(only_inserts && !statement->as_written ? statement->inputs[0].spool->count : -1);
	if (statement->as_written || only_inserts || only_deletes)
		*processed = run_whole(statement, tree, only_inserts, receiver);
	else
		*processed = run_in_parts(statement, tree, query, changes_shards, receiver);
	AtEOXact_GUC(false, guc_level);
	return true;
}
