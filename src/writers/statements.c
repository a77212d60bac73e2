/* The pieces of the statements that change a target. */
#include "delta_load.h"

#include "writers/cascade.h"
#include "writers/statements.h"

/* One statement's parameters and inputs. */
Change
change_of(Write *write, Spool *keys)
{
	return (Change){write, make_params(false), write->rows, keys};
}

/* What an error's context says in place of a generated statement, which starts with its verb. */
char *
write_label(const char *sql, const char *table)
{
	return psprintf("%.*s on %s", (int) strcspn(sql, " "), sql, table);
}

static Statement
statement_of(const Change *change, const char *sql)
{
	return (Statement){.sql = sql,
					   .label = write_label(sql, change->write->load->target.name),
					   .params = change->params,
					   .inputs = {DELTA_INPUT(change->delta), KEYS_INPUT(change->keys)}};
}

/* Returns the number of rows. AFTER triggers wait for the end of the write. */
int64
change_run(const Change *change, const char *sql)
{
	Statement statement = statement_of(change, sql);

	if (change->write->explanation)
	{
		explain_query(change->write->explanation, NULL, "Write", statement);
		return 0;
	}
	statement.hold_triggers = true;
	return (int64) sql_run(statement);
}

/* In a dry run it sees the target under the run's snapshot. */
void
change_select(const Change *change, const char *sql, RowCallback on_row, void *arg)
{
	Statement statement = statement_of(change, sql);

	statement.on_row = on_row;
	statement.arg = arg;
	statement.snapshot = change->write->snapshot;
	if (change->write->explanation)
		explain_query(change->write->explanation, NULL, "Compare", statement);
	else
		sql_run(statement);
}

char *
delta_column(int index)
{
	return psprintf(DELTA ".\"%s\"", private_name(index));
}

char *
delta_extra(const Load *load, Extra extra)
{
	return delta_column(extra_at(load, extra));
}

char *
target_column(const Load *load, const char *name)
{
	return psprintf("%s.%s", load->target.alias, quote_identifier(name));
}

char *
target_item(const Load *load)
{
	return psprintf("%s AS %s", load->target.name, load->target.alias);
}

List *
all_indexes(const Load *load)
{
	List *indexes = NIL;

	each (Column, column, load->map.stored)
		indexes = lappend_int(indexes, index_of(column));
	return indexes;
}

/* Without those, such as now(), by which a row that was written earlier cannot be recognized. */
List *
repeatable_indexes(const Load *load, const List *indexes)
{
	List *kept = list_copy(indexes);

	each (Column, mapped, load->map.mapped)
		if (mapped->varies)
			kept = list_delete_int(kept, index_of(mapped));
	return kept;
}

/* `table` has the key under the target's names, `rows` under the delta's. With no `table`, it is the delta.
 */
char *
sql_key_match(const Write *write, const char *table, const char *rows)
{
	const Load *load = write->load;
	char *condition = NULL;

	each (Column, column, columns_at(load->map.stored, load->map.key))
	{
		int index = list_nth_int(load->map.key, index_of(column));

		condition =
			sql_and(condition, sql_equal(table ? psprintf("%s.%s", table, quote_identifier(column->name))
											   : delta_column(index),
										 psprintf("%s.\"%s\"", rows, private_name(index)), column->type,
										 write->null_in_key[index_of(column)]));
	}
	return condition;
}

char *
sql_absent(const Write *write, const char *table)
{
	return psprintf("NOT EXISTS (SELECT FROM " KEYS " WHERE %s)", sql_key_match(write, table, KEYS));
}

/* The condition, within the load's part of the target. */
char *
sql_owned(const Load *load, const char *condition)
{
	return sql_and(condition, load->target.filter ? load->target.filter->sql : NULL);
}

/* The load's rows that are neither marked as deleted nor closed. NULL if that is all rows. */
char *
sql_current(const Load *load)
{
	if (load->writer->keeps_versions)
		return sql_owned(load, psprintf("%s IS NULL", target_column(load, VALID_TO)));
	return sql_owned(
		load, load->policy.marks_deletes ? psprintf("%s IS NULL", target_column(load, DELETED_AT)) : NULL);
}

static List *
references(const Load *load, const List *indexes, bool of_target)
{
	List *items = NIL;

	each (Column, column, columns_at(load->map.stored, indexes))
		items = lappend(items, of_target ? target_column(load, column->name)
										 : delta_column(list_nth_int(indexes, index_of(column))));
	return items;
}

char *
sql_unchanged(const Load *load, const List *indexes)
{
	return sql_same_image(references(load, indexes, true), references(load, indexes, false));
}

/* Rows without a key are matched by their text, which every type has and which can be hashed. */
char *
sql_row_text(const Load *load, const List *indexes, bool of_target)
{
	return psprintf("ROW(%s)::pg_catalog.text COLLATE pg_catalog.\"C\"",
					join_texts(references(load, repeatable_indexes(load, indexes), of_target), ", "));
}

/* The rows of `a`, less as many of each as `b` has. Both are called DELTA. */
char *
sql_surplus(const Load *load, const char *a, const char *b)
{
	char *content = sql_row_text(load, all_indexes(load), false);

	return psprintf(
		"(SELECT %s FROM (SELECT *, %s AS content, pg_catalog.row_number() OVER (PARTITION BY %s) AS copy FROM %s) AS " DELTA
		" LEFT JOIN (SELECT %s AS content, pg_catalog.count(*) AS copies FROM %s GROUP BY 1) AS other "
		"ON other.content OPERATOR(pg_catalog.=) " DELTA
		".content WHERE copies IS NULL OR copy OPERATOR(pg_catalog.>) copies) AS " DELTA,
		sql_names(column_names(delta_columns(load)), NULL), content, content, a, content, b);
}

/* The target's rows under the delta's column names. */
char *
sql_target_as_delta(const Load *load, const List *indexes, const char *condition)
{
	List *items = NIL;

	each (Column, column, delta_columns(load))
		items = lappend(
			items, psprintf("%s AS \"%s\"",
							list_member_int(indexes, index_of(column))
								? target_column(
									  load, ((Column *) list_nth(load->map.stored, index_of(column)))->name)
								: psprintf("NULL::%s", sql_type(getBaseType(column->type), -1)),
							column->name));
	return psprintf("(SELECT %s FROM %s%s) AS " DELTA, join_texts(items, ", "), target_item(load),
					sql_where(condition));
}

char *
sql_stamp(const Change *change)
{
	return param(change->params, datum_to_text(TimestampTzGetDatum(change->write->stamp), TIMESTAMPTZOID),
				 TIMESTAMPTZOID);
}

static char *
run_id_param(const Change *change)
{
	return param(change->params,
				 change->write->explanation ? "0" : int_text(run_id_of(change->write->record)), INT8OID);
}

char *
sql_columns_set(const Load *load, const List *indexes)
{
	List *items = NIL;

	each (Column, column, columns_at(load->map.stored, indexes))
		items = lappend(items, psprintf("%s = %s", quote_identifier(column->name),
										delta_column(list_nth_int(indexes, index_of(column)))));
	return join_texts(items, ", ");
}

/* The SET list for those columns of the delta, `more` and the run's id. */
char *
sql_assignments(const Change *change, const List *indexes, const char *more)
{
	const Load *load = change->write->load;
	List *items = more ? list_make1(pstrdup(more)) : NIL;

	if (indexes)
		items = lappend(items, sql_columns_set(load, indexes));
	if (load->def->run_id_column)
		items = lappend(
			items, psprintf("%s = %s", quote_identifier(load->def->run_id_column), run_id_param(change)));
	return join_texts(items, ", ");
}

/* `rows` is all that follows FROM, and has those columns of DELTA. */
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
		values = lappend(values, run_id_param(change));
	}
	return change_run(
		change,
		psprintf(
			"INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT * FROM (SELECT %s FROM %s OFFSET 0) AS new WHERE delta_load.count_written_row()",
			load->target.name, sql_names(names, NULL), join_texts(values, ", "), rows));
}

/* Inserts the rows of `from`, which is called DELTA and has its columns, in the order of writing. */
int64
insert_rows(const Change *change, const char *from, const char *condition, const List *more_names,
			const List *more_values)
{
	const Load *load = change->write->load;
	char *order = load->map.order ? psprintf(" ORDER BY %s", delta_extra(load, EXTRA_SEQUENCE)) : "";

	return insert_columns(change, all_indexes(load), psprintf("%s%s%s", from, sql_where(condition), order),
						  more_names, more_values);
}

/* DELETE, or the UPDATE that marks a row as deleted or closes a version. */
static int64
remove_where(Change *change, const char *join, const char *condition)
{
	const Load *load = change->write->load;
	char *where = sql_where(sql_and(condition, sql_current(load)));

	count_rows_before(change->write);
	if (!load->writer->keeps_versions && !load->policy.marks_deletes)
	{
		cascade_note_deletes(change, join, where);
		return change_run(change, psprintf("DELETE FROM %s%s%s", target_item(load),
										   join ? psprintf(" USING %s", join) : "", where));
	}

	char *set =
		load->policy.marks_deletes
			? sql_assignments(change, NIL, psprintf(DELETED_AT " = %s", sql_stamp(change)))
			: psprintf(VALID_TO " = GREATEST(%s, " VALID_FROM " OPERATOR(pg_catalog.+) interval '1 us')",
					   sql_stamp(change));

	return change_run(change, psprintf("UPDATE %s SET %s%s%s", target_item(load), set,
									   join ? psprintf(" FROM %s", join) : "", where));
}

/* The rows whose key is gone in the delta, or is not among `keys`. */
void
remove_rows(Write *write, Spool *keys)
{
	const Load *load = write->load;
	Change gone = change_of(write, NULL);
	Change absent = change_of(write, keys);

	if (has_gone_rows(write) && (write->deletes_rows || load->policy.marks_deletes))
		write->record->rows_deleted += remove_where(
			&gone, DELTA,
			sql_and(delta_extra(load, EXTRA_GONE), sql_key_match(write, load->target.alias, DELTA)));
	if (keys)
		write->record->rows_deleted += remove_where(&absent, NULL, sql_absent(write, load->target.alias));
}
