/*
 * Changing a table on other nodes. The statement runs here as a query for the rows that it would write, and
 * these are sent in statements that have no expressions. All runs as the current role.
 */
#include "delta_load.h"

#include "nodes/makefuncs.h"
#include "parser/parsetree.h"
#include "utils/typcache.h"

#include "neighbours/citus.h"
#include "neighbours/edits.h"
#include "neighbours/image.h"

/*
 * The rows that an UPDATE or DELETE would change. Each has the old values of all the columns that the
 * statement has read, by which it is found again, and then the new values. A Column's `plain` is its name in
 * the table.
 */
typedef struct Edits
{
	Oid relid;
	List *old;         /* Column */
	List *new;         /* Column; NIL for a DELETE */
	int new_shard;     /* the index in a row of the distribution column's new value, or -1; the old is at 0 */
	Bitmapset *nulls;  /* the indexes of the columns that have a NULL */
	bool picks_copies; /* it deletes rows by their places, since others may have the same values */
	Spool *in_place;
	Spool *moving; /* the rows whose distribution column changes */
} Edits;

/* Runs a query over images, and passes its rows to a callback. */
static void
select_here(Split *split, Query *query, RowCallback on_row, void *arg)
{
	Statement statement = {.sql = "SELECT", .params = split->whole->params, .on_row = on_row, .arg = arg};

	run_over_images(split, &statement, query, NULL);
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
uint64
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
		edits.picks_copies |= var->varattno < 0;
		if (var->varattno <= 0 || list_member_int(numbers, var->varattno))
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

/* Returns an edit's old values as one text. */
static char *
sql_old_text(const Edits *edits)
{
	return psprintf("ROW(%s)::pg_catalog.text COLLATE pg_catalog.\"C\"",
					sql_names(column_names(edits->old), NULL));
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
	Statement distinct = {
		.sql = psprintf("SELECT pg_catalog.count(DISTINCT %s) FROM edits", sql_old_text(edits)),
		.inputs = {part.inputs[0]}};

	/* A join may have found one row several times. */
	if (count < (uint64) rows->count && count < strtou64(sql_value(distinct), NULL, 10))
		ereport(
			ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			errmsg("rows of %s were changed by someone else during the run", relation_label(edits->relid)),
			errhint("Run the load again. If that fails too, a trigger of the table skips rows."));
	return count;
}

/*
 * Many edits of a DELETE can be alike, since it may have read no key. A join would pair each of those with
 * each of their rows, so it is used only where the new values are needed.
 */
static char *
sql_delete_edited(const Edits *edits)
{
	if (edits->new == NIL)
		return psprintf("DELETE FROM %s AS shards WHERE EXISTS (SELECT FROM edits%s)",
						sql_relation(edits->relid), sql_where(sql_is_edited(edits)));
	return psprintf("DELETE FROM %s AS shards USING edits%s", sql_relation(edits->relid),
					sql_where(sql_is_edited(edits)));
}

/*
 * Deletes the rows that have the old values of one of `rows`, so that they can be inserted again. Returns
 * them with the new values, followed by `more` columns of the table.
 */
static Spool *
take_out(Split *split, const Edits *edits, Spool *rows, const List *more)
{
	List *columns = NIL;
	List *values = NIL;

	if (foreign_keys_refer_to(edits->relid))
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg(
				"rows of Citus table %s would have to be deleted and inserted again, but foreign keys refer to it",
				relation_label(edits->relid)),
			errhint("Give the load key_columns that include the distribution column."));
	each (Column, column, columns_of_relation(edits->relid))
	{
		char *value = sql_column("shards", column->name);

		if (get_attgenerated(edits->relid, get_attnum(edits->relid, column->name)))
			continue;
		each (Column, new, edits->new)
			if (same_text(new->plain, column->name))
				value = sql_column("edits", new->name);
		column->name = psprintf("value%d", index_of(column) + 1);
		columns = lappend(columns, column);
		values = lappend(values, value);
	}
	each (Column, column, more)
		values = lappend(values, sql_column("shards", column->plain));

	Spool *taken = spool_create(list_concat(columns, more));

	send_edits(
		split, edits, rows,
		(Statement){.sql = psprintf("%s RETURNING %s", sql_delete_edited(edits), join_texts(values, ", ")),
					.on_row = spool_row,
					.arg = taken});
	return taken;
}

/*
 * Deletes only as many copies of a row as there are edits for it. Citus cannot tell copies apart by their
 * places, so all are taken out, and the others are put back.
 */
static uint64
delete_some_copies(Split *split, const Edits *edits)
{
	Spool *taken = take_out(split, edits, edits->in_place, edits->old);
	int width = list_length(taken->columns) - list_length(edits->old);
	Spool *kept = spool_create(list_truncate(list_copy(taken->columns), width));

	sql_run((Statement){
		.sql = psprintf(
			"SELECT * FROM (SELECT *, %1$s AS copy, pg_catalog.row_number() OVER (PARTITION BY %1$s) AS nth"
			" FROM taken) AS taken"
			" LEFT JOIN (SELECT %1$s AS copy, pg_catalog.count(*) AS unwanted FROM edits GROUP BY 1) AS edits"
			" ON taken.copy OPERATOR(pg_catalog.=) edits.copy"
			" WHERE unwanted IS NULL OR nth OPERATOR(pg_catalog.>) unwanted",
			sql_old_text(edits)),
		.inputs = {{"taken", taken}, {"edits", edits->in_place}},
		.on_row = spool_row,
		.arg = kept});

	uint64 deleted = taken->count - kept->count;

	spool_end(taken);
	send_inserts(split, edits->relid, kept);
	return deleted;
}

/* Runs an UPDATE or DELETE as a query for its edits, and sends them. */
uint64
split_change(Split *split, Query *query)
{
	Edits edits = select_edits(query);
	List *assignments = NIL;
	uint64 count = 0;

	select_here(split, query, keep_edit, &edits);

	/*
	 * Citus refuses to change the distribution column. Such rows go first, as others may take their values.
	 */
	Spool *moved = edits.moving->count > 0 ? take_out(split, &edits, edits.moving, NIL) : NULL;

	each (Column, column, edits.new)
		if (list_length(edits.old) + index_of(column) != edits.new_shard)
			assignments = lappend(assignments,
								  psprintf("%s = edits.%s", quote_identifier(column->plain), column->name));
	if (edits.picks_copies && edits.in_place->count > 0)
		count = delete_some_copies(split, &edits);
	else if (edits.new == NIL)
		count = send_edits(split, &edits, edits.in_place, (Statement){.sql = sql_delete_edited(&edits)});
	else if (assignments)
		count = send_edits(
			split, &edits, edits.in_place,
			(Statement){.sql = psprintf("UPDATE %s AS shards SET %s FROM edits%s", sql_relation(edits.relid),
										join_texts(assignments, ", "), sql_where(sql_is_edited(&edits)))});
	if (moved)
		count += send_inserts(split, edits.relid, moved);
	spool_end(edits.in_place);
	spool_end(edits.moving);
	return count;
}
