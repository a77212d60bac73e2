/*
 * on_schema_change: each run compares the source's columns with the stored shape, and alters the target,
 * fills columns or fails as the option says. All of this runs as the load's owner.
 */
#include "delta_load.h"

#include "load/offer.h"
#include "load/writer.h"
#include "readers/ledger.h"
#include "run/doubt.h"
#include "run/drift.h"
#include "run/fill.h"
#include "run/foreign.h"
#include "run/resolve.h"
#include "run/shape.h"
#include "source/premises.h"
#include "writers/target.h"

/* Resolves the load again, after a table was altered. */
static void
reopen(Drift *drift)
{
	Definition *def = record_copy(&definition_type, drift->load->def);

	CommandCounterIncrement();
	drift->load = load_open(def, drift->scope->connections);
}

/* Refuses a renamed source column, unless the target or the option "columns" has followed. */
static void
check_rename(const Load *load, const char *old_name, const char *new_name)
{
	Column *copy = stored_copy_of(load, new_name);
	Column *left = match_column(load->target.columns, old_name, load->name, "the source");
	bool target_followed = copy && (left == NULL || same_text(left->name, copy->name));

	if (find_column(load->source.columns, old_name) == NULL &&
		(target_followed || !takes_unnamed_columns(load->def) || !load->writer->writes_target))
		return;
	load_error(load->name, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
			   "Rename the target's column too, map it with columns, " ACCEPT_HINT,
			   "source column \"%s\" was renamed to \"%s\"", old_name, new_name);
}

/* Gives a target column the type of its source column. Returns whether it altered the target. */
static bool
widen(const Drift *drift, const Column *column, const Column *stored)
{
	Column widened = *column;

	if (drift->request->needs_current_target)
		load_error(drift->load->name, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, "Run it first.",
				   "target column \"%s\" has yet to be widened", stored->name);
	if (drift->request->changes_nothing)
		return false;
	widened.name = stored->name;
	if (OidIsValid(stored->collation) && type_is_collatable(widened.type))
		widened.collation = stored->collation;
	target_widen_column(drift->load, &widened);
	return true;
}

/* Deals with a source column of another type than before. Returns whether it altered the target. */
static bool
follow_type(Drift *drift, const Column *column, const char *old_type)
{
	Load *load = drift->load;
	Column *stored = !load->writer->writes_target ? NULL : stored_copy_of(load, column->name);
	Column old = *column;
	bool fits = stored == NULL || type_widens(column, stored);
	bool known_type = parse_known_type(old_type, &old.type, &old.typmod);
	char *change = psprintf("changed from %s to %s",
							known_type ? format_type_with_typemod(old.type, old.typmod) : old_type,
							format_type_with_typemod(column->type, column->typmod));

	if (!fits && policy_is(load, "fail") && !drift->request->reload)
		refuse_change(load, column->name, change);
	if (!fits && policy_is(load, "add") && !type_widens(stored, column))
		load_error(load->name, ERRCODE_DATATYPE_MISMATCH,
				   "Change the type of the target's column, or cast it in columns.",
				   "source column \"%s\" %s, which is not a widening", column->name, change);

	/* The ledger knows numbers by how they print, so 1.5 and 1.50 are different rows to it. */
	if (!known_type || !type_widens(&old, column) ||
		((column->type == NUMERICOID || column->type == NUMERICARRAYOID) && load->writer->doubles_repeats &&
		 ledger_uses_column(drift->state->load_id, column->name)))
		doubt_values(drift, column->name, !known_type || old.type != column->type,
					 psprintf("source column \"%s\" %s", column->name, change));
	return !fits && policy_is(load, "add") && widen(drift, column, stored);
}

/* Deals with the column at that place in the stored shape. Returns whether it altered the target. */
static bool
follow_known_column(Drift *drift, int index)
{
	Load *load = drift->load;
	State *state = drift->state;
	char *name = list_nth(state->shape_names, index);
	char *now = shape_current_name(load, state, index);
	Column *column = find_column(load->source.columns, name);
	bool was_loaded = has_text(state->shape_loaded, name);

	if (now && is_left_out(load, name) && !is_left_out(load, now))
		load_error(load->name, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, "Give columns the new name.",
				   "source column \"%s\", which columns leaves out, was renamed to \"%s\"", name, now);
	if (!was_loaded && !has_text(load->source.needed, name))
		return false;
	if (now && !same_text(now, name))
	{
		check_rename(load, name, now);
		if (!drift->request->changes_nothing)
			ledger_rename_column(state->load_id, name, now);
		return false;
	}
	if (column == NULL)
	{
		if (policy_is(load, "fail"))
			refuse_change(load, name, "was dropped");
		load_report(WARNING, load->name, ERRCODE_WARNING, "The target keeps the column and its values.",
					"source column \"%s\" was dropped", name);
		return false;
	}
	if (now == NULL)
		doubt_values(drift, name, true,
					 psprintf("source column \"%s\" was replaced by another of that name", name));
	if (was_loaded && takes_unnamed_columns(load->def) && columns_reading(load, list_make1(name)) == NIL)
		load_error(load->name, ERRCODE_UNDEFINED_COLUMN,
				   "Give it back to the target, say what goes where with columns, " ACCEPT_HINT,
				   "column \"%s\" is no longer in target %s", name, load->target.name);
	return !same_text(type_of(column), list_nth(state->shape_types, index)) &&
		   follow_type(drift, column, list_nth(state->shape_types, index));
}

/* Deals with the source columns that the target lacks. Returns whether it altered the target. */
static bool
add_new_columns(Drift *drift)
{
	Load *load = drift->load;
	bool altered = false;

	if (!load->writer->writes_target)
		return false;
	each (Column, column, load->map.wanted)
	{
		if (is_named_column(load, column))
			continue;

		Column *stored = match_column(load->target.columns, column->name, load->name, "the source");
		bool is_new = !has_text(drift->state->shape_names, column->name);

		/* A loose match yields to the source column that has exactly that name. */
		if (stored && !same_text(stored->name, column->name) && find_column(load->map.wanted, stored->name))
			stored = NULL;
		if (stored && is_new && policy_is(load, "add") && !type_widens(column, stored) &&
			type_widens(stored, column))
			altered |= widen(drift, column, stored);
		if (stored)
			continue;
		if (policy_is(load, "fail") && is_new && !drift->request->reload)
			refuse_change(load, column->name, "is new");
		if (!policy_is(load, "add") || drift->request->changes_nothing)
			continue;
		target_add_column(load, column);
		altered = true;
	}
	return altered;
}

/* Returns the source columns that are loaded now and were not before, under this name or another. */
static List *
newly_loaded(const Load *load, const State *state)
{
	List *names = NIL;
	List *before = NIL;

	each (char, name, state->shape_loaded)
		before = lappend(before, shape_new_name(load, state, name));
	each (char, name, columns_read_by(load->map.mapped))
		if (!has_text(before, name) && !has_text(state->shape_loaded, name))
			names = lappend(names, name);
	return names;
}

/*
 * Returns the indexes of the mapped columns that have yet to be filled in the loaded rows. A source column
 * counts as loaded once an expression reads it, so only the premises tell that the target has gained its
 * copy.
 */
static List *
new_columns(const Load *load, const State *state)
{
	List *indexes = columns_reading(load, newly_loaded(load, state));

	if (load->map.named == NIL || state->shape_premises == NIL)
		return indexes;
	each (Column, mapped, load->map.mapped)
		if (mapped->plain && !is_named_column(load, mapped) &&
			!premises_have_target_column(state->shape_premises, mapped->name))
			indexes = list_append_unique_int(indexes, index_of(mapped));
	return indexes;
}

/* Makes the foreign table and the target follow the source's columns. */
static void
follow_columns(Drift *drift)
{
	State *state = drift->state;
	bool altered = false;

	if (follow_remote_table(drift))
		reopen(drift);
	each (char, old_type, state->shape_types)
	{
		Column *column =
			find_column(drift->load->source.columns, list_nth(state->shape_names, index_of(old_type)));

		if (!drift->request->reload)
			altered |= follow_known_column(drift, index_of(old_type));
		else if (column && !same_text(type_of(column), old_type))
			altered |= follow_type(drift, column, old_type);
	}
	if (add_new_columns(drift) || altered)
		reopen(drift);
	if (OidIsValid(drift->load->def->tracking_table) && !drift->request->changes_nothing)
		tracking_table_widen(drift->load);
}

/* Deals with all that has changed around the load since its last run. It may replace drift->load. */
void
drift_handle(Drift *drift)
{
	State *state = drift->state;
	const RunRequest *request = drift->request;
	List *notes = notes_for(state->load_id);

	check_key(drift);

	/* A reload that the user asks for accepts the tables and columns under the names that they have now. */
	if (request->reload)
		state->source_names = state->target_names = state->history_names = NIL;
	else
		refuse_remote_renames(drift->load, state);
	refuse_stale_column_options(drift->load);

	State now = *state;

	shape_accept(drift->load, &now);
	if (notes == NIL && record_same(&state_type, state, &now) &&
		list_length(drift->load->map.mapped) == list_length(drift->load->map.wanted))
		return;
	follow_columns(drift);
	follow_premises(drift);
	each (LoadNote, note, notes)
	{
		follow_note(drift, note);
		if (!request->changes_nothing)
			note_delete(note);
	}
	if (state->started && !request->reload && !request->changes_nothing)
		fill_columns(drift, list_union_int(drift->unfilled, new_columns(drift->load, state)));
	shape_accept(drift->load, state);
}
