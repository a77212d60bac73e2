/*
 * Changes that make loaded rows or a position wrong without a write to the source. A reload can empty a
 * target and a lost position stops a load, so rows are mended in place where that is possible, and a mere
 * suspicion is first checked against the rows. All of this runs as the load's owner.
 */
#include "delta_load.h"

#include "load/mapping.h"
#include "load/writer.h"
#include "readers/ledger.h"
#include "run/doubt.h"
#include "run/fill.h"
#include "run/shape.h"
#include "source/premises.h"

/* Are there loaded rows that the next run will not read again anyway? */
static bool
keeps_loaded_rows(const Drift *drift)
{
	return drift->state->started && !drift->load->policy.whole_source;
}

/* Is the delta value made from this source column? */
static bool
is_in_delta_value(const Load *load, const char *name)
{
	return has_text(columns_read_by(load->map.value), name);
}

/* Forgets a position whose text no longer means what it did, and asks for a reload. */
static void
void_position(Drift *drift, const char *reason)
{
	State *state = drift->state;

	load_lose_position(drift->load, state, reason);
	state->mark = state->held_by = NULL;
	if (drift->request->changes_nothing)
		state->position_lost = true;
	else
		forget_positions(state->load_id);
}

/*
 * Asks for a reload, because all values of a source column may be others now. If they are `unrelated` to the
 * old ones, a position that was made from those is void.
 */
void
doubt_values(Drift *drift, const char *name, bool unrelated, const char *reason)
{
	bool in_value = is_in_delta_value(drift->load, name);

	if (!keeps_loaded_rows(drift))
		return;
	if (in_value && unrelated)
		void_position(drift, reason);
	else if (in_value || ledger_uses_column(drift->state->load_id, name))
		load_lose_position(drift->load, drift->state, reason);
	else
		state_doubt(drift->state, reason);
}

/* Can these mapped columns be set anew in place? The target has to hold just the latest row of each key. */
static bool
can_mend(const Load *load, const List *indexes)
{
	return load->writer->updates_in_place && list_difference_int(indexes, load->map.updated) == NIL &&
		   list_intersection_int(indexes, load->map.key) == NIL;
}

/* Does the source column decide which rows are loaded, or which row of a key wins? */
static bool
selects_rows(const Load *load, const char *name)
{
	return is_in_delta_value(load, name) || has_text(columns_read_by(load->map.order), name) ||
		   (load->map.filter && has_text(load->map.filter->reads, name));
}

/* Returns the indexes of the mapped columns that are not computed like now(). */
static List *
steady_columns(const Load *load)
{
	List *indexes = NIL;

	each (Column, mapped, load->map.mapped)
		if (!mapped->varies)
			indexes = lappend_int(indexes, index_of(mapped));
	return indexes;
}

/* Is it worth reading the whole source? Not for a reload, nor for a run whose findings are not stored. */
static bool
may_examine_rows(const Drift *drift)
{
	return !drift->request->changes_nothing && !drift->request->reload;
}

/* Deals with source columns whose values ALTER TABLE has computed anew, or may have if not `certain`. */
static void
follow_rewrite(Drift *drift, const List *names, bool certain, const char *reason)
{
	Load *load = drift->load;
	List *indexes = columns_reading(load, names);
	bool mendable = can_mend(load, indexes);
	bool comparable = load->writer->writes_target;

	/* Capture sees the command itself, and reports a gap. */
	if (names == NIL || load->source.change_key)
		return;
	each (char, name, names)
	{
		mendable &= !selects_rows(load, name);
		comparable &=
			list_intersection_int(columns_reading(load, list_make1(name)), steady_columns(load)) != NIL;
	}
	if (mendable)
	{
		/* A view may compute any of its columns from the rewritten one. */
		drift->unfilled = list_union_int(drift->unfilled, first_shard(load)->is_view
															  ? list_union_int(indexes, steady_columns(load))
															  : indexes);
	}
	else if (certain || (comparable && may_examine_rows(drift) && loaded_values_differ(drift, indexes)))
	{
		each (char, name, names)
			doubt_values(drift, name, false, reason);
	}
	else if (!comparable)
		state_doubt(drift->state, reason);
}

/* Deals with a replaced function in the filter or in the expression of a column. */
static void
follow_expression(Drift *drift, const Premise *premise)
{
	Load *load = drift->load;

	if (premise->target_column == NULL)
	{
		state_doubt(drift->state, premise->change);
		return;
	}

	int index = column_index(load->map.mapped, premise->target_column);
	List *indexes = list_make1_int(index);

	if (!load->writer->writes_target || !list_member_int(steady_columns(load), index))
	{
		/* The values cannot be compared. After a failure, the new function is taken for the cure. */
		if (drift->state->failures == 0)
			state_doubt(drift->state, premise->change);
	}
	else if (can_mend(load, indexes))
		drift->unfilled = list_union_int(drift->unfilled, indexes);
	else if (may_examine_rows(drift) && loaded_values_differ(drift, indexes))
		state_doubt(drift->state, premise->change);
}

/* Fills a target column that was dropped and added again like a new one, unless rows are found by it. */
static void
follow_emptied_column(Drift *drift, const Premise *premise)
{
	const Mapping *map = &drift->load->map;
	int index = column_index(map->mapped, premise->target_column);

	if (list_member_int(map->updated, index) && !list_member_int(map->key, index))
		drift->unfilled = list_append_unique_int(drift->unfilled, index);
	else if (may_examine_rows(drift) && loaded_values_differ(drift, list_make1_int(index)))
		state_doubt(drift->state, premise->change);
}

/*
 * Deals with a remote source that is in another database than before. Only the rows can tell a restored copy
 * from a stranger, and only if the target holds the delta value, which tells pending changes from others.
 * Capture needs none of this: a stranger does not know the subscriber.
 */
static void
follow_database(Drift *drift, const Premise *premise)
{
	Load *load = drift->load;
	List *value = columns_reading(load, columns_read_by(load->map.value));

	if (value && load->map.key && load->writer->writes_target && may_examine_rows(drift) &&
		loaded_values_differ(drift, NIL))
		state_doubt(drift->state, premise->change);
}

/* Is the column's only use to be copied into a target column of the very same type? */
static bool
is_only_copied(const Load *load, const char *name)
{
	Column *stored = stored_copy_of(load, name);
	List *expressions = load->map.filter ? list_make1(load->map.filter) : NIL;

	each (Column, mapped, load->map.mapped)
		if (mapped->plain == NULL)
			expressions = lappend(expressions, mapped);
	return first_shard(load)->remote == NULL && load->writer->writes_target && stored &&
		   stored->type == find_column(load->source.columns, name)->type &&
		   !has_text(columns_read_by(expressions), name);
}

/* Deals with a source column whose values print differently, which matters wherever they are kept as text. */
static void
follow_printing(Drift *drift, const Premise *premise, const char *name)
{
	Load *load = drift->load;
	bool in_ledger = load->writer->doubles_repeats && ledger_uses_column(drift->state->load_id, name);

	if (is_in_delta_value(load, name) || in_ledger)
		doubt_values(drift, name, true, premise->change);
	else if (premise->effect == CHANGES_TYPE && has_text(load->source.change_key, name))
		void_position(drift, premise->change);
	else if (premise->effect == CHANGES_TYPE && !is_only_copied(load, name))
		doubt_values(drift, name, false, premise->change);
}

/* Deals with each premise that has changed since the last run. */
void
follow_premises(Drift *drift)
{
	List *suspects = NIL;
	char *suspicion = NULL;

	if (!keeps_loaded_rows(drift))
		return;
	each (Premise, premise, premises_changed(load_premises(drift->load), drift->state->shape_premises))
	{
		switch (premise->effect)
		{
			case CHANGES_TABLE:
				state_doubt(drift->state, premise->change);
				break;
			case CHANGES_DATABASE:
				follow_database(drift, premise);
				break;
			case CHANGES_EXPRESSION:
				follow_expression(drift, premise);
				break;
			case EMPTIES_COLUMN:
				follow_emptied_column(drift, premise);
				break;
			case MAY_CHANGE_VALUES:
				suspects = list_concat(suspects, premise->columns);
				suspicion = premise->change;
				break;
			case CHANGES_VALUES:
				each (char, name, premise->columns)
					doubt_values(drift, name, false, premise->change);
				break;
			case CHANGES_TYPE:
			case CHANGES_PRINTING:
				each (char, name, premise->columns)
					follow_printing(drift, premise, name);
				break;
			case KEEPS_KEY:
			case LOOSENS_KEY:
				break;
		}
	}

	/* One comparison serves all suspects. */
	follow_rewrite(drift, suspects, false, suspicion);
}

/* Deals with a note that ALTER TABLE or a load upstream has left. */
void
follow_note(Drift *drift, const LoadNote *note)
{
	Load *load = drift->load;
	List *names = NIL;

	if (!keeps_loaded_rows(drift))
		return;

	/* Columns that are new to the load are filled anyway. A rename may precede or follow the note. */
	each (char, old_name, drift->state->shape_names)
	{
		char *name = shape_new_name(load, drift->state, old_name);

		if (has_text(load->source.needed, name) &&
			(has_text(note->columns, old_name) || has_text(note->columns, name)))
			names = lappend(names, name);
	}
	if (note->rewritten && names)
		follow_rewrite(
			drift, names, true,
			psprintf("ALTER TABLE rewrote the values of source column \"%s\"", (char *) linitial(names)));
	else if (note->columns == NIL || (names && !load->writer->writes_target))
		state_doubt(drift->state, "a column was filled in rows of the source that it had read");
	else
		drift->unfilled = list_union_int(drift->unfilled, columns_reading(load, names));
}

/* Do two of the source's rows that meet the condition have the same key? NULL stands for all rows. */
static bool
key_is_shared(const Load *load, const char *condition)
{
	Source *source = first_shard(load);
	List *names = key_source_names(load);

	if (names == NIL || !load->writer->finds_by_key)
		return false;

	char *sql = psprintf(
		"SELECT 1 FROM %s AS s%s GROUP BY %s HAVING pg_catalog.count(*) OPERATOR(pg_catalog.>) 1 LIMIT 1",
		source_relation(source), sql_where(condition), sql_names(names, NULL));

	return source_rows(source, (Statement){.sql = sql}) != NIL;
}

/* Do two rows of a source table have the same key with a NULL in it? A unique index lets those pass. */
static bool
null_key_is_shared(const Load *load)
{
	Source *source = first_shard(load);
	List *tests = NIL;

	each (char, name, key_source_names(load))
	{
		ColumnFacts *facts = source_facts(source, name);

		if (facts && !facts->not_null)
			tests = lappend(tests, psprintf("%s IS NULL", quote_identifier(name)));
	}
	return tests && !source->is_view && key_is_shared(load, join_texts(tests, " OR "));
}

/*
 * Once the source no longer keeps the load's key unique, several rows may share a key and overwrite each
 * other. A reload would not mend that, so it is refused until the key is changed. So is the run that would
 * first overwrite such rows.
 */
void
check_key(Drift *drift)
{
	Load *load = drift->load;
	State *state = drift->state;

	if (state->shape_key == NIL || !same_texts(state->shape_key, load->def->key_columns) ||
		load->def->order_by || key_is_constrained(load))
		return;

	char *problem = key_loosened_by(load);

	if (problem == NULL && null_key_is_shared(load))
		load_error(load->name, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
				   "Give those rows a key, or change key_columns. To keep one of them instead, set order_by.",
				   "several rows of the source have NULL in key_columns (%s), and would overwrite each other",
				   sql_names(load->def->key_columns, NULL));
	if (problem == NULL)
		return;
	if (!drift->request->changes_nothing && (drift->request->reload || load->def->enable_reload ||
											 (!state->need_reload && key_is_shared(load, NULL))))
		load_error(
			load->name, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
			"Change key_columns and the target's key to match. To keep one row of each key instead, set order_by.",
			"%s", problem);
	state_doubt(state, problem);
}
