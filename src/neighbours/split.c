/*
 * Statements that join spools to tables on other nodes.
 *
 * Citus plans only some forms of statement, and its nodes do not get the load's settings. So a statement is
 * taken apart: the rows that it reads are fetched (image.c), it runs here as a query, and the rows that it
 * would change are sent back in statements of the plainest form. All runs as the current role.
 */
#include "delta_load.h"

#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "tcop/utility.h"
#include "utils/datum.h"
#include "utils/guc.h"
#include "utils/typcache.h"

#include "catalog/query.h"
#include "neighbours/citus.h"
#include "neighbours/image.h"
#include "neighbours/lending.h"
#include "neighbours/split.h"

/* What a statement refers to. */
typedef struct Mentions
{
	int spools;
	int distributed; /* the references to tables that Citus manages */
} Mentions;

/*
 * The rows that an UPDATE or DELETE would change. Each has the old values of all the columns that the
 * statement has read, by which it is found again, and then the new values. A Column's `plain` is its name in
 * the table.
 */
typedef struct Edits
{
	Oid relid;
	List *old;        /* Column */
	List *new;        /* Column; NIL for a DELETE */
	int new_shard;    /* the index in a row of the distribution column's new value, or -1; the old is at 0 */
	Bitmapset *nulls; /* the indexes of the columns that have a NULL */
	Spool *in_place;
	Spool *moving; /* the rows whose distribution column changes */
} Edits;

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

/* Runs a query over images. They have no statistics, so a nested loop would be a guess. */
static uint64
run_here(Split *split, const Statement *statement, Query *query, DestReceiver *receiver)
{
	take_images(split, query);
	if (split->explains)
		return 0;

	int guc_level = NewGUCNestLevel();

	set_for_now("enable_nestloop", "off");

	uint64 processed = sql_run_tree(statement, query, split->inputs, receiver);

	AtEOXact_GUC(false, guc_level);
	return processed;
}

/* Runs a query over images, and passes its rows to a callback. */
static void
select_here(Split *split, Query *query, RowCallback on_row, void *arg)
{
	Statement statement = {.sql = "SELECT", .params = split->whole->params, .on_row = on_row, .arg = arg};

	run_here(split, &statement, query, NULL);
}

/* Makes a column for an expression's values. Its name in the table is `plain`. */
static Column *
column_for(const Expr *value, const char *name, char *plain)
{
	Column *column = make_column(name, exprType((Node *) value));

	column->typmod = exprTypmod((Node *) value);
	column->collation = exprCollation((Node *) value);
	column->plain = plain;
	return column;
}

/* Inserts the rows of a spool, whose columns have `plain` names. */
static uint64
send_inserts(Split *split, Oid relid, Spool *rows)
{
	List *names = NIL;
	uint64 count = 0;

	each (Column, column, rows->columns)
		names = lappend(names, column->plain);
	if (rows->count > 0 || split->explains)
		count = send_part(
			split,
			(Statement){.sql = psprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT * FROM new",
										sql_relation(relid), sql_names(names, NULL)),
						.label = split->whole->label,
						.inputs = {{"new", rows}}});
	spool_end(rows);
	return count;
}

/* Runs an INSERT as a query for its rows, and sends them. */
static uint64
split_insert(Split *split, Query *query)
{
	Oid relid = rt_fetch(query->resultRelation, query->rtable)->relid;
	List *columns = NIL;

	each (TargetEntry, entry, query->targetList)
	{
		columns = lappend(columns, column_for(entry->expr, private_name(index_of(entry)),
											  get_attname(relid, entry->resno, false)));
		entry->resno = (AttrNumber) (index_of(entry) + 1);
	}

	Spool *rows = spool_create(columns);

	/* Nothing refers to the table's entry any more. */
	*rt_fetch(query->resultRelation, query->rtable) =
		(RangeTblEntry){.type = T_RangeTblEntry, .rtekind = RTE_RESULT, .eref = makeAlias("unused", NIL)};
	query->commandType = CMD_SELECT;
	query->resultRelation = 0;
	select_here(split, query, spool_row, rows);
	return send_inserts(split, relid, rows);
}

/* Adds a value to the select list of the edits, and returns its column. */
static Column *
add_output(Query *query, Expr *value, const char *prefix, char *plain)
{
	int number = list_length(query->targetList) + 1;

	query->targetList = lappend(query->targetList, makeTargetEntry(value, (AttrNumber) number, NULL, false));
	return column_for(value, psprintf("%s%d", prefix, number), plain);
}

/* Turns an UPDATE or DELETE into the query for its edits. */
static Edits
select_edits(Query *query)
{
	int index = query->resultRelation;
	Edits edits = {.relid = rt_fetch(index, query->rtable)->relid, .new_shard = -1};
	AttrNumber shard_column = citus_distribution_column(edits.relid);
	List *assignments = query->targetList;
	List *read = vars_of_entry(query, index);
	List *numbers = NIL;

	if (shard_column != InvalidAttrNumber)
	{
		Var *var = makeVar(index, shard_column, InvalidOid, -1, InvalidOid, 0);

		get_atttypetypmodcoll(edits.relid, shard_column, &var->vartype, &var->vartypmod, &var->varcollid);
		read = lcons(var, read);
	}
	query->targetList = NIL;
	each (Var, var, read)
	{
		if (var->varattno < 0 && citus_has_replicas(edits.relid))
			ereport(
				ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg(
					"without a key, single rows cannot be deleted from %s, which Citus keeps on several nodes",
					relation_label(edits.relid)),
				errhint("Reload, or give the load a key."));
		if (var->varattno == InvalidAttrNumber || list_member_int(numbers, var->varattno))
			continue;
		numbers = lappend_int(numbers, var->varattno);
		edits.old = lappend(edits.old, add_output(query,
												  (Expr *) makeVar(index, var->varattno, var->vartype,
																   var->vartypmod, var->varcollid, 0),
												  "old", get_attname(edits.relid, var->varattno, false)));
	}
	each (TargetEntry, entry, assignments)
	{
		if (entry->resno == shard_column)
			edits.new_shard = list_length(query->targetList);
		edits.new = lappend(
			edits.new, add_output(query, entry->expr, "new", get_attname(edits.relid, entry->resno, false)));
	}
	query->commandType = CMD_SELECT;
	query->resultRelation = 0;
	edits.in_place = spool_create(list_concat_copy(edits.old, edits.new));
	edits.moving = spool_create(edits.in_place->columns);
	return edits;
}

static void
keep_edit(Row row, void *arg)
{
	Edits *edits = arg;
	Spool *spool = edits->in_place;

	for (int i = 0; i < list_length(edits->old); i++)
		if (row.nulls[i] && !bms_is_member(i, edits->nulls))
		{
			MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(spool));

			edits->nulls = bms_add_member(edits->nulls, i);
			MemoryContextSwitchTo(caller);
		}
	if (edits->new_shard >= 0 && !same_image(TupleDescAttr(spool->desc, 0), row, 0, row, edits->new_shard))
		spool = edits->moving;
	spool_put(spool, row);
}

/* Returns the condition that a row of the table still has an edit's old values. */
static char *
sql_is_edited(const Edits *edits)
{
	char *condition = NULL;

	each (Column, column, edits->old)
	{
		char *there = sql_column("shards", column->plain);
		char *old = sql_column("edits", column->name);
		bool has_null = bms_is_member(index_of(column), edits->nulls);
		bool can_join = OidIsValid(lookup_type_cache(column->type, TYPECACHE_HASH_PROC)->hash_proc) &&
						(!has_null || OidIsValid(get_array_type(column->type)));

		condition = sql_and(condition, can_join ? sql_equal(there, old, column->type, has_null)
												: sql_same_image(list_make1(there), list_make1(old)));
	}
	return condition;
}

/* Sends a statement over some of the edits. It fails if one of their rows is no longer as it was fetched. */
static uint64
send_edits(Split *split, const Edits *edits, Spool *rows, Statement part)
{
	if (rows->count == 0 && !split->explains)
		return 0;
	part.label = split->whole->label;
	part.inputs[0] = (Input){"edits", rows};

	uint64 count = part.on_row == NULL && citus_distribution_column(edits->relid) != InvalidAttrNumber
					   ? send_by_shard(split, part, edits->relid, 0)
					   : send_part(split, part);

	/* A join may have found one row several times. */
	if (count < (uint64) rows->count &&
		count <
			strtou64(sql_value((Statement){
						 .sql = psprintf("SELECT pg_catalog.count(DISTINCT ROW(%s)::pg_catalog.text COLLATE "
										 "pg_catalog.\"C\") FROM edits",
										 sql_names(column_names(edits->old), NULL)),
						 .inputs = {part.inputs[0]}}),
					 NULL, 10))
		ereport(
			ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			errmsg("rows of %s were changed by someone else during the run", relation_label(edits->relid)),
			errhint("Run the load again. If that fails too, a trigger of the table skips rows."));
	return count;
}

static char *
sql_delete_edited(const Edits *edits)
{
	return psprintf("DELETE FROM %s AS shards USING edits%s", sql_relation(edits->relid),
					sql_where(sql_is_edited(edits)));
}

/* Citus refuses to change the distribution column. So such rows are deleted, and inserted in their new form.
 */
static uint64
move_rows(Split *split, const Edits *edits)
{
	List *columns = NIL;
	List *values = NIL;

	if (edits->moving->count == 0)
		return 0;
	if (catalog_query("SELECT FROM pg_constraint WHERE confrelid = $1::oid", TEXTS(int_text(edits->relid))))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("a row of %s cannot move to another shard, since foreign keys refer to the table",
					   relation_label(edits->relid)),
				errhint("Add its distribution column \"%s\" to key_columns.",
						((Column *) linitial(edits->old))->plain));
	each (Column, column, columns_of_relation(edits->relid))
	{
		char *value = sql_column("shards", column->name);

		if (get_attgenerated(edits->relid, get_attnum(edits->relid, column->name)))
			continue;
		each (Column, new, edits->new)
			if (same_text(new->plain, column->name))
				value = sql_column("edits", new->name);
		columns = lappend(columns, column);
		values = lappend(values, value);
	}

	Spool *moved = spool_create(columns);

	send_edits(
		split, edits, edits->moving,
		(Statement){.sql = psprintf("%s RETURNING %s", sql_delete_edited(edits), join_texts(values, ", ")),
					.on_row = spool_row,
					.arg = moved});
	return send_inserts(split, edits->relid, moved);
}

/* Runs an UPDATE or DELETE as a query for its edits, and sends them. */
static uint64
split_change(Split *split, Query *query)
{
	Edits edits = select_edits(query);
	List *assignments = NIL;
	uint64 count = 0;

	select_here(split, query, keep_edit, &edits);
	each (Column, column, edits.new)
		if (list_length(edits.old) + index_of(column) != edits.new_shard)
			assignments = lappend(assignments,
								  psprintf("%s = edits.%s", quote_identifier(column->plain), column->name));
	if (edits.new == NIL)
		count = send_edits(split, &edits, edits.in_place, (Statement){.sql = sql_delete_edited(&edits)});
	else if (assignments)
		count = send_edits(
			split, &edits, edits.in_place,
			(Statement){.sql = psprintf("UPDATE %s AS shards SET %s FROM edits%s", sql_relation(edits.relid),
										join_texts(assignments, ", "), sql_where(sql_is_edited(&edits)))});
	count += move_rows(split, &edits);
	spool_end(edits.in_place);
	spool_end(edits.moving);
	return count;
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
		processed = run_here(&split, statement, query, receiver);
	else
		processed =
			query->commandType == CMD_INSERT ? split_insert(&split, query) : split_change(&split, query);
	each (Input, image, list_copy_tail(split.inputs, own_inputs))
		spool_end(image->spool);
	if (split.explains)
		send_lines(split.lines, receiver);
	return processed;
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

	int guc_level = NewGUCNestLevel();

	/* Those results are files, like the spools that they are made of. */
	set_for_now("citus.max_intermediate_result_size", "-1");
	citus_limit_connections(only_inserts && !statement->as_written ? statement->inputs[0].spool->count : -1);
	if (statement->as_written || only_inserts || only_deletes)
		*processed = run_with_lent_spools(statement, tree, !only_inserts, receiver);
	else
		*processed = run_in_parts(statement, tree, query, changes_shards, receiver);
	AtEOXact_GUC(false, guc_level);
	return true;
}
