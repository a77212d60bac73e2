/* Comparing some columns of the loaded rows with the whole source, and setting them, as the load's owner. */
#include "delta_load.h"

#include "catalog/note.h"
#include "catalog/query.h"
#include "load/graph.h"
#include "monitor/progress.h"
#include "run/fill.h"
#include "run/registry.h"
#include "run/rejects.h"
#include "run/sinks.h"
#include "writers/statements.h"

/* Returns the loads that read this one's target and would not notice a row that is updated in place. */
static List *
loads_downstream(const Load *load)
{
	List *downstream = NIL;

	each (Definition, other, all_definitions())
		if (other->load_id != load->def->load_id && !reader_of(other)->rereads_keys &&
			get_rel_name(other->source) && upstream_of(other, list_make1(load->def)))
			downstream = lappend(downstream, other);
	return downstream;
}

/*
 * Should the filled rows get a new run id? That sends them down the chain as updates. The rows of
 * a log or a history keep their ids, and a load that appends what it reads would get each row twice.
 */
static bool
gives_new_run_id(const Load *load, const List *downstream)
{
	if (load->def->run_id_column == NULL || load->writer->one_row_per_key != KEEP_LAST_ROW)
		return false;
	each (Definition, other, downstream)
		if (writer_named(other->write_mode)->doubles_repeats)
			return false;
	return true;
}

/* Does any view read one of these columns of the target? */
static bool
used_by_a_view(const Load *load, const List *names)
{
	return catalog_query(
			   "SELECT FROM pg_depend JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid) "
			   "WHERE classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass "
			   "AND refobjid = $1::oid AND attname = ANY ($2::name[]) LIMIT 1",
			   TEXTS(int_text(load->def->target), texts_to_literal(names))) != NIL;
}

/*
 * Tells a load downstream that the columns `names` have new values in rows that it may have read. That load
 * may be running and waiting for our lock on the target, so it gets a note. A view may show the columns under
 * any name.
 */
static void
pass_on(const Load *load, const Definition *other, List *names)
{
	bool through_view = get_rel_relkind(other->source) == RELKIND_VIEW;

	if (through_view && !used_by_a_view(load, names))
		return;
	if (!note_leave(other->load_id, false, through_view ? NIL : names))
		load_report(WARNING, load->name, ERRCODE_WARNING,
					"Reload that load, and run ALTER EXTENSION delta_load UPDATE.",
					"%s does not learn of the values that were filled in", load_label(other));
}

/* Returns the indexes of the mapped columns that are made from any of these source columns. */
List *
columns_reading(const Load *load, const List *source_names)
{
	List *indexes = NIL;

	each (Column, mapped, load->map.mapped)
		each (char, name, mapped->reads)
			if (has_text(source_names, name))
				indexes = list_append_unique_int(indexes, index_of(mapped));
	return indexes;
}

/* Reads the whole source, and returns a statement's inputs with those rows as the delta. */
static Change
change_from_source(Drift *drift, const char *phase)
{
	progress_phase(phase, estimated_rows(drift->load->def->source));

	/* Bad rows are left out. The run that follows deals with those that are new. */
	drift->scope->sieve = rejects_sieve(drift->load);

	Spool *rows = read_whole_source(drift->load, drift->scope, NULL);
	Change change =
		change_of(write_begin(drift->load, palloc0(sizeof(Outline)), drift->record, drift->state), NULL);

	if (drift->scope->sieve)
		spool_end(drift->scope->sieve->set_aside);
	drift->scope->sieve = NULL;
	scope_drop_snapshots(drift->scope);
	change.delta = rows;
	return change;
}

static void
note_any_row(Row row, void *found)
{
	*(bool *) found = true;
}

/*
 * Does any loaded row have other values than the source has now? `indexes` are the mapped columns under
 * suspicion. The rows that only one side has are paired by their key and delta value, so that pending changes
 * do not count. If there is no key, or those columns are suspects themselves, all other columns pair them.
 */
bool
loaded_values_differ(Drift *drift, const List *indexes)
{
	Load *load = drift->load;
	List *all = all_indexes(load);
	List *identity = list_union_int(load->map.key, columns_reading(load, columns_read_by(load->map.value)));

	if (load->map.key == NIL || list_intersection_int(identity, indexes))
		identity = list_difference_int(all, indexes);

	/* The target may keep an old value of a column whose changes are ignored. */
	List *compared = list_union_int(list_union_int(load->map.key, load->map.compared), identity);
	Change change = change_from_source(drift, "comparing values");
	char *there = psprintf("SELECT %s AS id, %s FROM " DELTA, sql_row_text(load, identity, false),
						   sql_row_text(load, compared, false));
	char *here =
		psprintf("SELECT %s AS id, %s FROM %s%s", sql_row_text(load, identity, true),
				 sql_row_text(load, compared, true), target_item(load), sql_where(sql_current(load)));
	bool found = false;

	change_select(
		&change,
		psprintf(
			"SELECT id FROM (%s EXCEPT %s) AS new INTERSECT SELECT id FROM (%s EXCEPT %s) AS old LIMIT 1",
			there, here, here, there),
		note_any_row, &found);
	spool_end(change.delta);
	return found;
}

/* One UPDATE of the target from the whole source. */
typedef struct Fill
{
	Change change; /* its parameters and the source's rows */
	char *sql;     /* its text */
	int64 rows;    /* how many it has updated */
} Fill;

static void
run_fill(Write *write, void *arg)
{
	Fill *fill = arg;

	fill->rows = change_run(&fill->change, fill->sql);
}

/*
 * Gives the loaded rows the source's values of these mapped columns. Rows are found by a unique key, else by
 * all their other columns. History is not rewritten: only open versions change.
 */
void
fill_columns(Drift *drift, const List *indexes)
{
	Load *load = drift->load;
	List *filled = list_intersection_int(load->map.updated, indexes);
	List *others = list_difference_int(all_indexes(load), filled);

	if (filled == NIL || !load->writer->writes_target ||
		(load->policy.whole_source && load->writer->empties_target))
		return;

	Fill fill = {.change = change_from_source(drift, "filling new columns")};
	Write *write = fill.change.write;
	Row row;

	while (spool_next(fill.change.delta, &row))
		write_note_nulls(write, row);

	bool by_key =
		load->map.key && (load->map.key_is_unique || load->writer->one_row_per_key == KEEP_LAST_ROW);
	char *match = by_key ? sql_key_match(write, load->target.alias, DELTA)
						 : psprintf("%s OPERATOR(pg_catalog.=) %s", sql_row_text(load, others, true),
									sql_row_text(load, others, false));
	List *downstream = loads_downstream(load);
	bool new_run_id = gives_new_run_id(load, downstream);

	fill.sql =
		psprintf("UPDATE %s SET %s FROM " DELTA " WHERE %s AND NOT %s", target_item(load),
				 new_run_id ? sql_assignments(&fill.change, filled, NULL) : sql_columns_set(load, filled),
				 sql_and(match, sql_current(load)), sql_unchanged(load, filled));
	write_as_one_statement(write, run_fill, &fill);
	spool_end(fill.change.delta);
	if (fill.rows == 0)
		return;

	/* The count has the run logged and its id announced, even if its delta is empty. */
	if (new_run_id)
		drift->record->rows_updated += fill.rows;
	each (Definition, other, downstream)
		if (!new_run_id || !same_text(other->delta_column, load->def->run_id_column))
			pass_on(load, other, column_names(columns_at(load->map.stored, filled)));
}
