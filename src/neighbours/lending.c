/*
 * Statements that another extension has to plan, and that read spools. Citus writes a statement out again as
 * text, which it cannot do for a named tuplestore. So for the length of the statement each spool is lent to
 * the function lent_rows(), and a call of that takes its place. All runs as the current role.
 */
#include "delta_load.h"

#include "catalog/pg_am.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "tcop/utility.h"

#include "catalog/record.h"
#include "neighbours/lending.h"

PG_FUNCTION_INFO_V1(delta_load_lent_rows);

/* A statement whose spools are lent. */
typedef struct Loan
{
	const Statement *statement;
	bool reads_shards; /* other nodes would get the call itself, if nothing kept it here */
	Oid role;          /* no other may read the rows */
} Loan;

static const Loan *current_loan;

/*
 * Returns a query for the rows of the input at `index`. The join with one row of a catalog ties it to this
 * server, so that other nodes are sent its result.
 */
static Query *
query_for_input(const Loan *loan, int index)
{
	List *definitions = NIL;

	each (Column, column, loan->statement->inputs[index].spool->columns)
		definitions =
			lappend(definitions, psprintf("%s %s", quote_identifier(column->name), sql_column_type(column)));

	char *sql = psprintf("SELECT lent.* FROM delta_load.lent_rows(%d) AS lent (%s)", index,
						 join_texts(definitions, ", "));

	if (loan->reads_shards)
		sql = psprintf("%s, pg_catalog.pg_am WHERE pg_am.oid OPERATOR(pg_catalog.=) %u", sql,
					   HEAP_TABLE_AM_OID);
	return sql_parse(&(Statement){.sql = sql});
}

/* Puts such a query in the place of each reference to an input. */
static bool
replace_inputs(Node *node, void *arg)
{
	const Loan *loan = arg;

	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return replace_inputs((Node *) (((Query *) node)->utilityStmt
											? UtilityContainsQuery(((Query *) node)->utilityStmt)
											: NULL),
							  arg) ||
			   query_tree_walker((Query *) node, replace_inputs, arg, QTW_EXAMINE_RTES_AFTER);
	if (!IsA(node, RangeTblEntry))
		return expression_tree_walker(node, replace_inputs, arg);

	RangeTblEntry *entry = (RangeTblEntry *) node;

	if (entry->rtekind == RTE_NAMEDTUPLESTORE)
		*entry =
			(RangeTblEntry){.type = T_RangeTblEntry,
							.rtekind = RTE_SUBQUERY,
							.subquery = query_for_input(
								loan, same_text(entry->enrname, loan->statement->inputs[0].name) ? 0 : 1),
							.alias = entry->alias ? entry->alias : makeAlias(entry->eref->aliasname, NIL),
							.eref = entry->eref,
							.inFromCl = entry->inFromCl};
	return false;
}

/*
 * Runs the statement, of which `tree` is the parsed form, and returns the number of rows. Without
 * `reads_shards` it must read nothing but spools and local tables.
 */
uint64
run_with_lent_spools(const Statement *statement, Query *tree, bool reads_shards, DestReceiver *receiver)
{
	Loan loan = {statement, reads_shards, GetUserId()};
	const Loan *outer = current_loan;
	volatile uint64 processed = 0;

	if (!catalog_is_updated())
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("Citus tables need a newer version of the extension's SQL objects"),
				errhint("Run ALTER EXTENSION delta_load UPDATE."));
	replace_inputs((Node *) tree, &loan);
	current_loan = &loan;
	PG_TRY();
	{
		processed = sql_run_tree(statement, tree, NIL, receiver);
	}
	PG_FINALLY();
	{
		current_loan = outer;
	}
	PG_END_TRY();
	return processed;
}

/* Anyone can call the function with any columns, and a wrong type would be a wild pointer. */
static bool
has_types_of(TupleDesc desc, const Spool *spool)
{
	if (desc == NULL || desc->natts != spool->desc->natts)
		return false;
	each (Column, column, spool->columns)
		if (TupleDescAttr(desc, index_of(column))->atttypid != column->type)
			return false;
	return true;
}

/* lent_rows(input): the rows of one input of the statement that is running. */
Datum
delta_load_lent_rows(PG_FUNCTION_ARGS)
{
	int32 index = PG_GETARG_INT32(0);
	bool is_lent = current_loan && current_loan->role == GetUserId() && (index == 0 || index == 1);
	Spool *spool = is_lent ? current_loan->statement->inputs[index].spool : NULL;
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;

	if (spool == NULL || result == NULL || !has_types_of(result->expectedDesc, spool))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("lent_rows() is only for the statements of a running load"));
	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	spool_copy_to(spool, result->setResult);
	return (Datum) 0;
}
