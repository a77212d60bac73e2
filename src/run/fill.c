/* Giving the rows that were loaded earlier their values of a column that is new to the load. */
#include "delta_load.h"

#include "catalog/lock.h"
#include "catalog/query.h"
#include "load/graph.h"
#include "monitor/progress.h"
#include "run/fill.h"
#include "run/registry.h"
#include "run/sinks.h"
#include "writers/statements.h"

/* The loads that read this one's target and would not notice a row that is updated in place. */
static List *
loads_downstream(const Load *load)
{
	List *downstream = NIL;

	each (Definition, other, all_definitions())
		if (other->load_id != load->def->load_id && !reader_named(other->delta_type)->rereads_keys &&
			get_rel_name(other->source) && upstream_of(other, list_make1(load->def)))
			downstream = lappend(downstream, other);
	return downstream;
}

/*
 * A new run id sends the filled rows down the chain as updates. The rows of a log or a history keep their
 * ids, and a load that appends what it reads would get each row twice.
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

static bool
has_loaded_any(const State *state, const List *names)
{
	each (char, name, names)
		if (has_text(state->shape_loaded, name))
			return true;
	return false;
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
 * Tells a load downstream that the columns `names` have new values in rows that it has read. It forgets
 * having loaded them, so that its next run fills them in too. A command cannot do that, and a view may show
 * the columns under any name, so those loads are marked for a reload instead.
 */
static void
pass_on(const Load *load, const Definition *other, const List *names)
{
	bool same_names = get_rel_relkind(other->source) != RELKIND_VIEW;

	/* A load that has yet to see the columns fills them anyway, and may be waiting for our ALTER TABLE. */
	if (same_names ? !has_loaded_any(state_of(other), names) : !used_by_a_view(load, names))
		return;
	catalog_lock(LOCK_LOAD, other->load_id, ExclusiveLock, true);
	if (definition_by_id(other->load_id) == NULL)
		return;

	State *state = state_of(other);

	if (!state->started || state->need_reload)
		return;
	if (same_names && writer_named(other->write_mode)->writes_target)
	{
		each (char, name, names)
			if (has_text(state->shape_loaded, name))
				state->shape_loaded =
					list_delete_nth_cell(state->shape_loaded, text_position_in(state->shape_loaded, name));
	}
	else
	{
		state->need_reload = true;
		state->reload_reason = "a column was filled in rows of the source that it had read";
	}
	record_save(&state_type, state);
}

static bool
reads_any(const Column *column, const List *names)
{
	each (char, name, column->reads)
		if (has_text(names, name))
			return true;
	return false;
}

/* One UPDATE of the target from the whole source. */
typedef struct Fill
{
	Change change;
	char *sql;
	int64 rows;
} Fill;

static void
run_fill(Write *write, void *arg)
{
	Fill *fill = arg;

	fill->rows = change_run(&fill->change, fill->sql);
}

/* Rows are found by a unique key, else by all their other columns. History is not rewritten: only open
 * versions change. */
void
fill_columns(Load *load, ReadScope *scope, State *state, RunRecord *record, const List *source_names)
{
	List *new_indexes = NIL;
	List *old_indexes = NIL;

	if (!load->writer->writes_target || (load->policy.whole_source && load->writer->empties_target))
		return;
	each (Column, mapped, load->map.mapped)
	{
		if (reads_any(mapped, source_names) && list_member_int(load->map.updated, index_of(mapped)))
			new_indexes = lappend_int(new_indexes, index_of(mapped));
		else
			old_indexes = lappend_int(old_indexes, index_of(mapped));
	}
	if (new_indexes == NIL)
		return;

	progress_phase("filling new columns", estimated_rows(load->def->source));

	Spool *rows = read_whole_source(load, scope, NULL);
	Write *write = write_begin(load, &(Outline){0}, record, state);
	Row row;

	scope_drop_snapshots(scope);
	while (spool_next(rows, &row))
		write_note_nulls(write, row);

	bool by_key =
		load->map.key && (load->map.key_is_unique || load->writer->one_row_per_key == KEEP_LAST_ROW);
	char *match = by_key ? sql_key_match(write, load->target.alias, DELTA)
						 : psprintf("%s OPERATOR(pg_catalog.=) %s", sql_row_text(load, old_indexes, true),
									sql_row_text(load, old_indexes, false));
	List *downstream = loads_downstream(load);
	bool new_run_id = gives_new_run_id(load, downstream);
	Fill fill = {.change = change_of(write, NULL)};

	fill.change.delta = rows;
	fill.sql = psprintf("UPDATE %s SET %s FROM " DELTA " WHERE %s AND NOT %s", target_item(load),
						new_run_id ? sql_assignments(&fill.change, new_indexes, NULL)
								   : sql_columns_set(load, new_indexes),
						sql_and(match, sql_current(load)), sql_unchanged(load, new_indexes));
	write_as_one_statement(write, run_fill, &fill);
	spool_end(rows);
	if (fill.rows == 0)
		return;

	/* The count has the run logged and its id announced, even if its delta is empty. */
	if (new_run_id)
		record->rows_updated += fill.rows;
	each (Definition, other, downstream)
		if (!new_run_id || !same_text(other->delta_column, load->def->run_id_column))
			pass_on(load, other, column_names(columns_at(load->map.stored, new_indexes)));
}
