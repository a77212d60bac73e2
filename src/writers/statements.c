/*
 * Building and running the statements that read and change a target, as the load's owner. They call the
 * target by its own name, as target_filter does. If the write has an explanation, they are planned instead of
 * run.
 */
#include "delta_load.h"

#include "catalog/pg_inherits.h"
#include "utils/guc.h"
#include "utils/syscache.h"

#include "neighbours/timescale.h"
#include "remote/options.h"
#include "util/inheritance.h"
#include "writers/cascade.h"
#include "writers/direct.h"
#include "writers/distributed.h"
#include "writers/statements.h"
#include "writers/steering.h"

/* A statement on its way through with_steering(). */
typedef struct Job
{
	Statement statement;
	Explanation *explanation; /* if set, it gets the plan under `title`, and nothing is run */
	const char *title;
	int64 rows; /* how many were changed or selected */
} Job;

/* Returns the parameters and inputs for one statement over the write's rows and `keys`, which may be NULL. */
Change
change_of(Write *write, Spool *keys)
{
	return (Change){.write = write, .params = make_params(false), .delta = write->rows, .keys = keys};
}

/* Is a statement over these rows worth running? An explanation has no rows, but shows every statement. */
bool
has_work(const Write *write, const Spool *rows)
{
	return rows->count > 0 || write->explanation;
}

/* Returns the statement with its inputs. The context of an error shows only its verb and `table`. */
static Statement
change_statement(const Change *change, const char *sql, const char *table)
{
	const Load *load = change->write->load;

	return (Statement){.sql = sql,
					   .label = psprintf("%.*s on %s", (int) strcspn(sql, " "), sql, table),
					   .params = change->params,
					   .as_written = change->as_written,
					   .needs_error_code = change->write->may_reject,
					   .inputs = {{delta_alias(load), change->delta}, {keys_alias(load), change->keys}}};
}

/* Returns the OIDs of a relation and of the tables that hold its rows, or NIL for InvalidOid. */
List *
tables_of(Oid relid)
{
	if (!OidIsValid(relid))
		return NIL;
	if (get_rel_relkind(relid) == RELKIND_VIEW)
		return relations_behind(list_make1_oid(relid), false);
	return has_subclass(relid) ? with_descendants(relid) : list_make1_oid(relid);
}

static void
do_job(void *arg)
{
	Job *job = arg;

	if (job->explanation)
		explain_query(job->explanation, NULL, job->title, job->statement);
	else
		job->rows = (int64) sql_run(job->statement);
}

/* Runs or explains a statement, with a plan that does not depend on the statistics of the load's tables. */
static int64
run_or_explain(const Change *change, Statement statement, const char *title)
{
	const Load *load = change->write->load;
	Job job = {statement, change->write->explanation, title, 0};
	int guc_level = lift_decompression_limit();

	with_steering(statement.sql,
				  list_concat(tables_of(load->def->target), tables_of(load->def->tracking_table)),
				  list_length(load->map.key), do_job, &job);
	if (guc_level > 0)
		AtEOXact_GUC(true, guc_level);
	return job.rows;
}

/* Changes the target and returns the number of rows. AFTER triggers wait for write_as_one_statement(). */
int64
change_run(const Change *change, const char *sql)
{
	Statement statement = change_statement(change, sql, change->write->load->target.name);

	statement.hold_triggers = change->write->explanation == NULL;
	return run_or_explain(change, statement, "Write");
}

/* Changes `table` and returns the number of rows. The AFTER triggers fire at the end of the statement. */
int64
change_run_alone(const Change *change, const char *sql, const char *table)
{
	return run_or_explain(change, change_statement(change, sql, table), "Write");
}

/* Changes the target by a statement with RETURNING, which cannot be taken apart or hold its triggers. */
void
change_returning(const Change *change, const char *sql, RowCallback on_row, void *arg)
{
	Statement statement = change_statement(change, sql, change->write->load->target.name);

	statement.as_written = true;
	if (change->write->explanation == NULL)
	{
		statement.on_row = on_row;
		statement.arg = arg;
	}
	run_or_explain(change, statement, "Write");
}

/* Passes the rows of a query to `on_row`. It sees the target under the write's snapshot, if there is one. */
void
change_select(const Change *change, const char *sql, RowCallback on_row, void *arg)
{
	Statement statement = change_statement(change, sql, change->write->load->target.name);

	if (change->write->explanation == NULL)
	{
		statement.on_row = on_row;
		statement.arg = arg;
		statement.snapshot = change->write->snapshot;
	}
	run_or_explain(change, statement, "Compare");
}

static void
note_found(Row row, void *found)
{
	*(bool *) found = true;
}

/* Does `SELECT FROM <from> WHERE <condition>` find a row? */
bool
change_finds_row(const Change *change, const char *from, const char *condition)
{
	bool found = false;

	change_select(change, psprintf("SELECT FROM %s\n  WHERE %s\n  LIMIT 1", from, condition), note_found,
				  &found);
	return found;
}

/* Appends a clause on a line of its own, unless `text` is NULL. */
void
append_clause(StringInfo sql, const char *keyword, const char *text)
{
	if (text)
		appendStringInfo(sql, "\n  %s %s", keyword, text);
}

/* Returns a reference to the delta's column at `index`. */
char *
delta_column(const Load *load, int index)
{
	return sql_column(delta_alias(load), delta_column_name(load, index));
}

/* Returns a reference to one of the delta's extra columns. */
char *
delta_extra(const Load *load, Extra extra)
{
	return delta_column(load, extra_at(load, extra));
}

/* Returns the condition that a row of the delta is not a delete. */
char *
sql_live(const Load *load)
{
	return psprintf("NOT %s", delta_extra(load, EXTRA_GONE));
}

/* Returns the list of the key's columns in `rows`, which has them under the delta's names. */
char *
sql_key_list(const Load *load, const char *rows)
{
	return sql_names(column_names(columns_at(delta_columns(load), load->map.key)), rows);
}

/* Returns a reference to the target's column. */
char *
target_column(const Load *load, const char *name)
{
	return psprintf("%s.%s", load->target.alias, quote_identifier(name));
}

/* Returns the target as a FROM item. */
char *
target_item(const Load *load)
{
	return psprintf("%s AS %s", load->target.name, load->target.alias);
}

/* Returns the indexes of all the columns that the load writes. */
List *
all_indexes(const Load *load)
{
	List *indexes = NIL;

	each (Column, column, load->map.stored)
		indexes = lappend_int(indexes, index_of(column));
	return indexes;
}

/*
 * Returns `indexes` without the columns, such as now(), that get another value each time they are computed.
 */
List *
repeatable_indexes(const Load *load, const List *indexes)
{
	List *kept = list_copy(indexes);

	each (Column, mapped, load->map.mapped)
		if (mapped->varies)
			kept = list_delete_int(kept, index_of(mapped));
	return kept;
}

/* Returns the condition that a row of `from` meets `condition`. */
char *
sql_exists(const char *from, const char *condition)
{
	return psprintf("EXISTS (SELECT FROM %s\n    WHERE %s)", from, condition);
}

/* Returns the condition that no row of `from` meets `condition`. */
char *
sql_none(const char *from, const char *condition)
{
	return psprintf("NOT %s", sql_exists(from, condition));
}

/* Returns the condition that the key of `table`, as in sql_key_match(), is not among the change's keys. */
char *
sql_absent(const Write *write, const char *table)
{
	return sql_none(keys_alias(write->load), sql_key_match(write, table, keys_alias(write->load)));
}

/* Narrows `condition`, which may be NULL, to the load's part of the target. */
char *
sql_owned(const Load *load, const char *condition)
{
	return sql_and(condition, load->target.filter ? load->target.filter->sql : NULL);
}

/*
 * Returns the condition for the load's rows that are neither marked as deleted nor closed, or NULL for all
 * rows.
 */
char *
sql_current(const Load *load)
{
	const char *end = load->policy.end_column;

	return sql_owned(load, end ? psprintf("%s IS NULL", target_column(load, end)) : NULL);
}

/* Returns references to those columns, of the target or of the delta. */
static List *
references(const Load *load, const List *indexes, bool of_target)
{
	List *items = NIL;

	each (Column, column, columns_at(load->map.stored, indexes))
		items = lappend(items, of_target ? target_column(load, column->name)
										 : delta_column(load, list_nth_int(indexes, index_of(column))));
	return items;
}

/* Returns the condition that the target and the delta store those columns alike. */
char *
sql_unchanged(const Load *load, const List *indexes)
{
	return sql_same_image(references(load, indexes, true), references(load, indexes, false));
}

/*
 * Returns those columns as one text. Rows without a key are matched by it, since every type has a text and
 * it can be hashed.
 */
char *
sql_row_text(const Load *load, const List *indexes, bool of_target)
{
	return psprintf("ROW(%s)::pg_catalog.text COLLATE pg_catalog.\"C\"",
					join_texts(references(load, repeatable_indexes(load, indexes), of_target), ", "));
}

/*
 * Returns a FROM item with the rows of `a`, less as many copies of each as `b` has. All three are called
 * delta.
 *
 *     (SELECT <columns> FROM (SELECT *, <text> AS row_text, row_number() OVER (...) AS nth FROM <a>) AS delta
 *      LEFT JOIN (SELECT <text> AS row_text, count(*) AS copies FROM <b> GROUP BY 1) AS other ON <same text>
 *      WHERE other.copies IS NULL OR delta.nth > other.copies) AS delta
 */
char *
sql_surplus(const Load *load, const char *a, const char *b)
{
	const char *delta = delta_alias(load);
	const char *row_text = free_column(load, "row_text");
	const char *nth = free_column(load, "nth");
	char *text = sql_row_text(load, all_indexes(load), false);
	StringInfo sql = makeStringInfo();

	appendStringInfo(sql, "(SELECT %s", sql_names(column_names(delta_columns(load)), delta));
	appendStringInfo(sql, "\n    FROM (SELECT *, %s AS %s,", text, row_text);
	appendStringInfo(sql, "\n      pg_catalog.row_number() OVER (PARTITION BY %s) AS %s", text, nth);
	appendStringInfo(sql, "\n      FROM %s) AS %s", a, delta);
	appendStringInfo(sql, "\n    LEFT JOIN (SELECT %s AS row_text, pg_catalog.count(*) AS copies", text);
	appendStringInfo(sql, "\n      FROM %s GROUP BY 1) AS other", b);
	appendStringInfo(sql, "\n      ON other.row_text OPERATOR(pg_catalog.=) %s.%s", delta, row_text);
	appendStringInfo(sql, "\n    WHERE other.copies IS NULL OR %s.%s OPERATOR(pg_catalog.>) other.copies",
					 delta, nth);
	appendStringInfo(sql, ") AS %s", delta);
	return sql->data;
}

/* Returns a FROM item that shows the target's rows as a delta, in which all but those columns are NULL. */
char *
sql_target_as_delta(const Load *load, const List *indexes, const char *condition)
{
	List *items = NIL;

	each (Column, column, delta_columns(load))
	{
		char *value =
			list_member_int(indexes, index_of(column))
				? target_column(load, ((Column *) list_nth(load->map.stored, index_of(column)))->name)
				: psprintf("NULL::%s", sql_type(getBaseType(column->type), -1));

		items = lappend(items, psprintf("%s AS %s", value, quote_identifier(column->name)));
	}
	return psprintf("(SELECT %s\n    FROM %s%s) AS %s", join_texts(items, ", "), target_item(load),
					sql_where(condition), delta_alias(load));
}

/* Returns a select list that shows those columns of the delta under the target's names. */
char *
sql_delta_as_target(const Load *load, const List *indexes)
{
	List *items = references(load, indexes, false);

	each (Column, column, columns_at(load->map.stored, indexes))
		lfirst(list_nth_cell(items, index_of(column))) =
			psprintf("%s AS %s", (char *) list_nth(items, index_of(column)), quote_identifier(column->name));
	return join_texts(items, ", ");
}

/* Returns a parameter for the write's stamp. */
char *
sql_stamp(const Change *change)
{
	return param(change->params, datum_to_text(TimestampTzGetDatum(change->write->stamp), TIMESTAMPTZOID),
				 TIMESTAMPTZOID);
}

/* Returns a parameter for the run's id. Only a write that changes something may draw one. */
char *
sql_run_id(const Write *write, Params *params)
{
	return param(params, write && !write->explanation ? int_text(run_id_of(write->record)) : "0", INT8OID);
}

/* Returns a SET list that copies those columns from the delta. */
char *
sql_columns_set(const Load *load, const List *indexes)
{
	List *items = NIL;

	each (Column, column, columns_at(load->map.stored, indexes))
		items = lappend(items, psprintf("%s = %s", quote_identifier(column->name),
										delta_column(load, list_nth_int(indexes, index_of(column)))));
	return join_texts(items, ", ");
}

/* Returns a SET list with `more`, those columns of the delta, and the run's id. */
char *
sql_assignments(const Change *change, const List *indexes, const char *more)
{
	const Load *load = change->write->load;
	List *items = more ? list_make1(pstrdup(more)) : NIL;

	if (indexes)
		items = lappend(items, sql_columns_set(load, indexes));
	if (load->def->run_id_column)
		items = lappend(items, psprintf("%s = %s", quote_identifier(load->def->run_id_column),
										sql_run_id(change->write, change->params)));
	return join_texts(items, ", ");
}

/*
 * Inserts those columns of the delta, more values and the run's id, and returns the number of rows. `rows`
 * is all that follows FROM. The outer query only counts the rows for the progress view.
 */
int64
insert_columns(const Change *change, const List *indexes, const char *rows, const List *more_names,
			   const List *more_values)
{
	const Load *load = change->write->load;
	List *names = list_concat(column_names(columns_at(load->map.stored, indexes)), more_names);
	List *values = list_concat(references(load, indexes, false), more_values);

	if (load->def->run_id_column)
	{
		names = lappend(names, load->def->run_id_column);
		values = lappend(values, sql_run_id(change->write, change->params));
	}

	StringInfo sql = makeStringInfo();

	appendStringInfo(sql, "INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE", load->target.name,
					 sql_names(names, NULL));
	appendStringInfo(sql, "\n  SELECT * FROM (SELECT %s", join_texts(values, ", "));
	appendStringInfo(sql, "\n  FROM %s OFFSET 0) AS new", rows);
	append_clause(sql, "WHERE", "delta_load.count_written_row()");
	return change_run(change, sql->data);
}

/*
 * Does an insert have to name _deleted_at, since its default would mark new rows as deleted? Otherwise it
 * does not, and the owner needs no right to insert into that column.
 */
bool
overrides_deleted_at(const Load *load)
{
	if (!load->policy.marks_deletes || load->writer->keeps_versions)
		return false;

	HeapTuple column = SearchSysCacheAttName(load->def->target, DELETED_AT);

	if (!HeapTupleIsValid(column))
		return false;

	bool has_default = ((Form_pg_attribute) GETSTRUCT(column))->atthasdef;

	ReleaseSysCache(column);
	return has_default;
}

/* Does what insert_columns() does for all the columns that the load writes. */
static int64
insert_whole_rows(const Change *change, const char *rows, const List *more_names, const List *more_values)
{
	const Load *load = change->write->load;

	if (overrides_deleted_at(load))
	{
		more_names = lappend(list_copy(more_names), DELETED_AT);
		more_values = lappend(list_copy(more_values), "NULL::pg_catalog.timestamptz");
	}
	return insert_columns(change, all_indexes(load), rows, more_names, more_values);
}

/* Inserts the rows of `from` that meet `condition`, in the order of writing. `from` is called delta. */
int64
insert_rows(const Change *change, const char *from, const char *condition, const List *more_names,
			const List *more_values)
{
	const Load *load = change->write->load;
	StringInfo rows = makeStringInfo();

	appendStringInfoString(rows, from);
	append_clause(rows, "WHERE", condition);
	if (load->map.order)
		append_clause(rows, "ORDER BY", delta_extra(load, EXTRA_SEQUENCE));
	return insert_whole_rows(change, rows->data, more_names, more_values);
}

/* Inserts all the waiting rows that are not deletes. They are in the order of writing already. */
int64
insert_live_rows(Write *write)
{
	Change change = change_of(write, NULL);

	return insert_whole_rows(
		&change, psprintf("%s\n  WHERE %s", delta_alias(write->load), sql_live(write->load)), NIL, NIL);
}

/* Inserts those of `versions` that meet `condition`, with their periods. */
int64
insert_versions(Write *write, Spool *versions, const char *condition)
{
	Change change = {.write = write, .params = make_params(false), .delta = versions};

	return insert_rows(
		&change, delta_alias(write->load), condition, list_make2(VALID_FROM, VALID_TO),
		list_make2(delta_extra(write->load, EXTRA_VALID_FROM), delta_extra(write->load, EXTRA_VALID_TO)));
}

/*
 * Reports, at `level`, a foreign target whose table on the other server has children. postgres_fdw changes a
 * row by its ctid alone, and so also changes the rows that have that ctid in the other children.
 */
void
report_remote_children(const Load *load, int level)
{
	foreach_oid (relid, tables_of(load->def->target))
	{
		if (!is_postgres_fdw_table(relid))
			continue;

		Connections *connections = connections_create();
		Source *remote = source_describe(relid, connections);

		connections_close(connections);
		if (remote->has_children || remote->in_hypertable)
			load_report(
				level, load->name, ERRCODE_FEATURE_NOT_SUPPORTED,
				"Define the load on that server, or use write_mode replace without target_filter.",
				"it cannot update or delete in remote table %s, which has partitions, chunks or children: "
				"postgres_fdw would change the wrong rows",
				remote->name);
	}
}

/* A Prober whose context is a Change. */
static void
probe_target(const void *change, const char *sql, RowCallback on_row, void *arg)
{
	change_select(change, sql, on_row, arg);
}

/*
 * Runs an UPDATE or a DELETE, of which `start` is all before the WHERE clause, and returns the number of
 * rows. `join` is NULL, or has rows of the change's delta that the condition matches by key. A hypertable
 * with compressed chunks gets one statement for each slice that has such rows.
 */
static int64
change_where(const Change *change, const char *start, const char *join, const char *condition)
{
	const Load *load = change->write->load;

	/* A join that reads the target itself would see what the earlier statements have done. */
	bool is_divisible =
		condition && !(join && strstr(join, target_item(load))) && !change->write->explanation;
	Hypertable *table = is_divisible ? hypertable_of(load->def->target) : NULL;
	List *slices = list_make1(NULL);
	int64 rows = 0;

	if (table)
	{
		char *near =
			join ? sql_near_times(table, load->target.alias, change->delta, load->map.stored, load->map.key)
				 : NULL;
		Aim aim = {.alias = load->target.alias,
				   .rows = psprintf("%s%s%s\n  WHERE %s", target_item(load), join ? ", " : "",
									join ? join : "", sql_and(condition, near)),
				   .input_rows = (join ? change->delta->count : 0) + (change->keys ? change->keys->count : 0),
				   .probe = probe_target,
				   .context = change};

		slices = table->compressed ? chunk_slices(table, &aim) : list_make1(near);
	}
	each (char, slice, slices)
	{
		StringInfo sql = makeStringInfo();

		appendStringInfoString(sql, start);
		append_clause(sql, "WHERE", sql_and(condition, slice));
		rows += change_run(change, sql->data);
	}

	/* The error undoes the statement. A load that only ever inserts is safe, and does not get here. */
	if (rows > 0 && condition)
		report_remote_children(load, ERROR);
	return rows;
}

/* Runs UPDATE <target> SET <assignments> [FROM <join>] WHERE <condition>, and returns the number of rows. */
int64
update_where(const Change *change, const char *assignments, const char *join, const char *condition)
{
	StringInfo sql = makeStringInfo();

	appendStringInfo(sql, "UPDATE %s", target_item(change->write->load));
	append_clause(sql, "SET", assignments);
	append_clause(sql, "FROM", join);
	return change_where(change, sql->data, join, condition);
}

/*
 * Sets `more` and the columns at `indexes` in the rows that the condition joins to the delta, and returns
 * their number. In a compressed chunk, TimescaleDB refuses to set a column of a unique index even to the
 * value that it has. So there the rows that keep those values get a statement without them.
 */
int64
update_from_delta(const Change *change, const List *indexes, const char *more, const char *condition)
{
	const Load *load = change->write->load;
	Hypertable *table = change->write->explanation ? NULL : hypertable_of(load->def->target);
	List *unique = NIL;
	int64 rows = 0;

	if (table && table->compressed)
		each (Column, column, columns_at(load->map.stored, indexes))
			if (has_text(table->unique, column->name))
				unique = lappend_int(unique, list_nth_int(indexes, index_of(column)));
	if (unique != NIL)
	{
		List *others = list_difference_int(indexes, unique);
		char *kept = sql_unchanged(load, unique);

		if (others != NIL || more)
			rows = update_where(change, sql_assignments(change, others, more), delta_alias(load),
								sql_and(condition, kept));
		condition = sql_and(condition, psprintf("NOT %s", kept));
	}
	return rows + update_where(change, sql_assignments(change, indexes, more), delta_alias(load), condition);
}

/* Runs DELETE FROM <target> [USING <join>] [WHERE <condition>], and counts the rows as deleted. */
void
delete_where(const Change *change, const char *join, const char *condition)
{
	StringInfo sql = makeStringInfo();

	count_rows_before(change->write);
	distributed_check_delete(change, join, condition);
	cascade_note_deletes(change, join, condition);
	appendStringInfo(sql, "DELETE FROM %s", target_item(change->write->load));
	append_clause(sql, "USING", join);
	change->write->record->rows_deleted += change_where(change, sql->data, join, condition);
}

/* Deletes the current rows that meet `condition`, marks them as deleted, or closes their versions. */
static void
remove_where(Change *change, const char *join, const char *condition)
{
	const Load *load = change->write->load;
	char *set;

	condition = sql_and(condition, sql_current(load));
	if (load->policy.marks_deletes)
		set = sql_assignments(change, NIL, psprintf(DELETED_AT " = %s", sql_stamp(change)));
	else if (load->writer->keeps_versions)
		set = psprintf(VALID_TO " = GREATEST(%s, %s OPERATOR(pg_catalog.+) " MICROSECOND ")",
					   sql_stamp(change), target_column(load, VALID_FROM));
	else
	{
		if (!distributed_postpone_delete(change, join, condition))
			delete_where(change, join, condition);
		return;
	}
	count_rows_before(change->write);
	change->write->record->rows_deleted += update_where(change, set, join, condition);
}

/*
 * Removes the rows whose key is gone in the delta and, if `keys` are given, those whose key is not among
 * them.
 */
void
remove_rows(Write *write, Spool *keys)
{
	const Load *load = write->load;
	Change gone = change_of(write, NULL);
	Change absent = change_of(write, keys);

	if (has_gone_rows(write) && (write->deletes_rows || load->policy.marks_deletes) && !direct_remove(write))
		remove_where(&gone, delta_alias(load), sql_and(delta_extra(load, EXTRA_GONE), sql_same_key(write)));
	if (keys)
		remove_where(&absent, NULL, sql_absent(write, load->target.alias));
}
