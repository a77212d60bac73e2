/*
 * on_schema_change. The state remembers the source's columns as last seen: names, types, which of them were
 * loaded, and their numbers. Numbers tell a renamed column from a new one, and count only while the table is
 * the same physical one, since a restore renumbers columns.
 */
#include "delta_load.h"

#include "catalog/namespace.h"
#include "utils/ruleutils.h"
#include "utils/varlena.h"

#include "load/writer.h"
#include "readers/ledger.h"
#include "run/drift.h"
#include "run/fill.h"
#include "run/resolve.h"
#include "source/premises.h"
#include "writers/target.h"

#define policy_is(load, policy) same_text((load)->def->on_schema_change, policy)
#define ACCEPT_HINT "or accept the change by calling run with reload => true."

static Source *
first_shard(const Load *load)
{
	return linitial(load->source.shards);
}

static char *
number_of(const Load *load, const char *name)
{
	ColumnFacts *facts = source_facts(first_shard(load), name);

	return facts ? facts->number : "";
}

static char *
type_of(const Column *column)
{
	return sql_type(column->type, column->typmod);
}

/* Is the column copied under its own name, in any letter case? */
static Column *
stored_copy_of(const Load *load, const char *name)
{
	each (Column, mapped, load->map.mapped)
		if (same_text(mapped->plain, name))
			return list_nth(load->map.stored, index_of(mapped));
	return NULL;
}

/* Does a constraint of the source keep two of its rows from having the same key? */
static bool
key_is_constrained(const Load *load)
{
	Source *source = first_shard(load);
	List *names = columns_read_by(columns_at(load->map.mapped, load->map.key));

	return source_is_unique(source, names) ||
		   (source->primary_key && has_all_texts(names, source->primary_key));
}

/* The part of the state that the tables of 0.1.0 have no columns for. */
static void
accept_surroundings(const Load *load, State *state)
{
	const Definition *def = load->def;

	/* The key is remembered while its constraint is gone, since a wider one may be about to replace that. */
	if (key_is_constrained(load))
		state->shape_key = def->key_columns;
	else if (!same_texts(state->shape_key, def->key_columns))
		state->shape_key = NIL;
	state->shape_premises = premises_as_texts(load->source.premises);
	state->source_names = add_text_once(list_copy(state->source_names), sql_relation(def->source));
	if (OidIsValid(def->target))
		state->target_names = add_text_once(list_copy(state->target_names), sql_relation(def->target));
}

/* Makes the state describe the source as it is now. */
void
drift_accept(const Load *load, State *state)
{
	if (catalog_is_updated())
		accept_surroundings(load, state);
	state->shape_origin = first_shard(load)->origin;
	state->shape_names = column_names(load->source.columns);
	state->shape_loaded = columns_read_by(load->map.mapped);
	state->shape_types = state->shape_numbers = state->shape_remote = NIL;
	each (Column, column, load->source.columns)
	{
		state->shape_types = lappend(state->shape_types, type_of(column));
		state->shape_numbers = lappend(state->shape_numbers, number_of(load, column->name));
	}
	each (ColumnFacts, facts, first_shard(load)->remote ? first_shard(load)->facts : NIL)
		state->shape_remote =
			lappend(state->shape_remote, psprintf("%s %s", facts->type_name, facts->real_name));
}

static void
reopen(Drift *drift)
{
	Definition *def = record_copy(&definition_type, drift->load->def);

	CommandCounterIncrement();
	drift->load = load_open(def, drift->scope->connections);
}

static void
refuse_change(const Load *load, const char *name, const char *what)
{
	load_error(
		load->name, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
		"on_schema_change is 'fail'. Make the same change to the target, set it to 'add' or 'ignore', " ACCEPT_HINT,
		"source column \"%s\" %s", name, what);
}

/* What the column that had this number is called now. */
static char *
current_name(const Load *load, const State *state, int index)
{
	if (!same_text(state->shape_origin, first_shard(load)->origin))
		return find_column(load->source.columns, list_nth(state->shape_names, index))
				   ? list_nth(state->shape_names, index)
				   : NULL;
	each (Column, column, load->source.columns)
		if (same_text(number_of(load, column->name), list_nth(state->shape_numbers, index)))
			return column->name;
	return NULL;
}

/* `name` itself, which may be NULL, unless that source column has been renamed since the last run. */
char *
drift_new_name(const Load *load, const State *state, char *name)
{
	int index = text_position_in(state->shape_names, name);
	char *now = index >= 0 ? current_name(load, state, index) : NULL;

	return now ? now : name;
}

static void
check_rename(const Load *load, const char *old_name, const char *new_name)
{
	Column *copy = stored_copy_of(load, new_name);
	Column *left = match_column(load->target.columns, old_name, load->name, "the source");
	bool target_followed = copy && (left == NULL || same_text(left->name, copy->name));

	if (find_column(load->source.columns, old_name) == NULL &&
		(target_followed || load->def->columns || !load->writer->writes_target))
		return;
	load_error(load->name, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
			   "Rename the target's column too, map it with columns, " ACCEPT_HINT,
			   "source column \"%s\" was renamed to \"%s\"", old_name, new_name);
}

/* Forgets a position whose text no longer means what it did, and asks for a reload. */
static void
void_position(Drift *drift, const char *reason)
{
	State *state = drift->state;

	load_lose_position(drift->load, drift->state, reason);
	state->mark = state->held_by = NULL;
	if (drift->request->changes_nothing)
		state->position_lost = true;
	else
		forget_positions(state->load_id);
}

/* The column's values may all be others now. If they are `unrelated`, a position made from the old ones is
 * void. */
static void
doubt_values(Drift *drift, const char *name, bool unrelated, const char *reason)
{
	bool in_value = has_text(columns_read_by(drift->load->map.value), name);

	if (!drift->state->started || drift->load->policy.whole_source)
		return;
	if (in_value && unrelated)
		void_position(drift, reason);
	else if (in_value || ledger_uses_column(drift->state->load_id, name))
		load_lose_position(drift->load, drift->state, reason);
	else
		state_doubt(drift->state, reason);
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

/* Asks for a reload if a premise has changed in a way that makes loaded rows or the position wrong. */
static void
follow_premises(Drift *drift)
{
	Load *load = drift->load;

	each (Premise, premise, premises_changed(load->source.premises, drift->state->shape_premises))
		each (char, name, premise->columns)
		{
			bool in_value = has_text(columns_read_by(load->map.value), name);
			bool in_ledger = load->writer->doubles_repeats && ledger_uses_column(drift->state->load_id, name);

			if (premise->effect == CHANGES_VALUES)
				doubt_values(drift, name, false, premise->change);
			else if (in_value || in_ledger)
				doubt_values(drift, name, true, premise->change);
			else if (premise->effect == CHANGES_TYPE && has_text(load->source.change_key, name) &&
					 drift->state->started)
				void_position(drift, premise->change);
			else if (premise->effect == CHANGES_TYPE && !is_only_copied(load, name))
				doubt_values(drift, name, false, premise->change);
		}
}

/*
 * Once the source's primary key has grown beyond the load's, several rows may share a key and overwrite each
 * other. A reload would not mend that, so it is refused until the key is changed.
 */
static void
check_key(Drift *drift)
{
	Load *load = drift->load;
	const Definition *def = load->def;

	if (drift->state->shape_key == NIL || !same_texts(drift->state->shape_key, def->key_columns) ||
		def->order_by || first_shard(load)->primary_key == NIL || key_is_constrained(load))
		return;

	char *problem =
		psprintf("the source's primary key is (%s) now, which key_columns (%s) does not cover",
				 sql_names(first_shard(load)->primary_key, NULL), sql_names(def->key_columns, NULL));

	if (drift->request->reload || def->enable_reload)
		load_error(
			load->name, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
			"Change key_columns and the target's key to match. To keep one row of each key instead, set order_by.",
			"%s", problem);
	state_doubt(drift->state, problem);
}

/* Returns whether it altered the target. */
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

/* Returns whether it altered the target. */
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

static bool
follow_known_column(Drift *drift, int index)
{
	Load *load = drift->load;
	State *state = drift->state;
	char *name = list_nth(state->shape_names, index);
	char *now = current_name(load, state, index);
	Column *column = find_column(load->source.columns, name);
	bool was_loaded = has_text(state->shape_loaded, name);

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
	if (was_loaded && load->def->columns == NULL && stored_copy_of(load, name) == NULL)
		load_error(load->name, ERRCODE_UNDEFINED_COLUMN,
				   "Give it back to the target, say what goes where with columns, " ACCEPT_HINT,
				   "column \"%s\" is no longer in target %s", name, load->target.name);
	return !same_text(type_of(column), list_nth(state->shape_types, index)) &&
		   follow_type(drift, column, list_nth(state->shape_types, index));
}

static bool
add_new_columns(Drift *drift)
{
	Load *load = drift->load;
	bool altered = false;

	each (Column, column, load->def->columns || !load->writer->writes_target ? NIL : load->map.wanted)
	{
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

/* A renamed remote column must not pass for one that was dropped and another that is new. */
static void
refuse_remote_renames(const Load *load, const State *state)
{
	Source *source = first_shard(load);

	if (source->remote == NULL || !same_text(state->shape_origin, source->origin))
		return;
	each (ColumnFacts, facts, source->facts)
	{
		int index = facts->name ? -1 : text_position_in(state->shape_numbers, facts->number);
		char *name = index >= 0 ? list_nth(state->shape_names, index) : NULL;

		if (name && has_text(state->shape_loaded, name))
			load_error(load->name, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
					   "Give the foreign table's column_name option the new name, " ACCEPT_HINT,
					   "source column \"%s\" was renamed to \"%s\" on the other server", name,
					   facts->real_name);
	}
}

/* Returns the COLLATE clause of the foreign table's column for a remote one; empty for the default. */
static char *
remote_collate_clause(const Load *load, const ColumnFacts *facts)
{
	if (facts->collation == NULL)
		return "";

	Oid collation = get_collation_oid(textToQualifiedNameList(cstring_to_text(facts->collation)), true);

	if (!OidIsValid(collation))
		load_error(load->name, ERRCODE_UNDEFINED_OBJECT,
				   "Create the collation here, or alter the foreign table yourself.",
				   "remote column \"%s\" has collation %s, which does not exist on this server",
				   facts->real_name, facts->collation);
	return psprintf(" COLLATE %s", generate_collation_name(collation));
}

/* A change on the other server reaches the load through the foreign table, which under 'add' is made to
 * follow. */
static bool
follow_remote_table(Drift *drift)
{
	Load *load = drift->load;
	Source *source = first_shard(load);
	bool altered = false;

	if (drift->state->shape_remote == NIL || policy_is(load, "ignore") || drift->request->changes_nothing)
		return false;
	each (ColumnFacts, facts, source->remote ? source->facts : NIL)
	{
		if (has_text(drift->state->shape_remote, psprintf("%s %s", facts->type_name, facts->real_name)) ||
			!facts->readable)
			continue;

		Column *local = facts->name ? find_column(load->source.columns, facts->name) : NULL;
		Column *remote = make_column(local ? local->name : facts->real_name, TEXTOID);
		bool known_type = parse_known_type(facts->type_name, &remote->type, &remote->typmod);

		if (local ? !has_text(load->source.needed, local->name) || (known_type && type_widens(remote, local))
				  : load->def->columns != NULL)
			continue;
		if (policy_is(load, "fail") && !drift->request->reload)
			refuse_change(load, remote->name,
						  local ? psprintf("changed to %s on the other server", facts->type_name)
								: "is new on the other server");
		if (policy_is(load, "fail"))
			continue;
		if (!known_type)
			load_error(
				load->name, ERRCODE_UNDEFINED_OBJECT,
				"Create the type here, alter the foreign table yourself, or set on_schema_change to 'ignore'.",
				"remote column \"%s\" is of type %s, which does not exist on this server", facts->real_name,
				facts->type_name);
		if (!owns_relation(load->def->source, GetUserId()) || (local && !type_widens(local, remote)) ||
			(!local && find_column(load->source.columns, remote->name)))
			load_error(
				load->name, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
				"Alter the foreign table to match, or set on_schema_change to 'ignore'.",
				"column \"%s\" of remote table %s is new or changed, and the load cannot make the foreign table follow",
				facts->real_name, source->name);
		sql_run((Statement){
			.sql = psprintf(local ? "ALTER TABLE %s ALTER %s TYPE %s%s" : "ALTER TABLE %s ADD %s %s%s",
							sql_relation(load->def->source), quote_identifier(remote->name), type_of(remote),
							remote_collate_clause(load, facts))});
		altered = true;
	}
	return altered;
}

/* Of the columns that are loaded now, those that were not before, under this name or another. */
static List *
newly_loaded(const Load *load, const State *state)
{
	List *names = NIL;
	List *before = NIL;

	each (char, name, state->shape_names)
		if (has_text(state->shape_loaded, name))
			before = lappend(before, current_name(load, state, index_of(name)));
	each (char, name, columns_read_by(load->map.mapped))
		if (!has_text(before, name) && !has_text(state->shape_loaded, name))
			names = lappend(names, name);
	return names;
}

/*
 * Should the loaded rows be compared with the source again, after a column was widened? That keeps the values
 * unless the statement had a USING clause, and the catalogs do not show whether it had. Capture does see it,
 * and only a target with just the latest state of each key can be mended in place.
 */
static bool
must_refill(const Load *load, const State *state)
{
	if (!load->writer->updates_in_place || load->policy.whole_source || load->source.change_key ||
		state->need_reload)
		return false;
	each (char, name, state->shape_names)
	{
		Column *column = find_column(load->source.columns, name);

		if (column && !same_text(type_of(column), list_nth(state->shape_types, index_of(name))))
			return true;
	}
	return false;
}

/* May replace run->load. */
void
drift_handle(Drift *drift)
{
	State *state = drift->state;
	bool altered = false;

	check_key(drift);

	/* A reload that the user asks for accepts the tables under the names that they have now. */
	if (drift->request->reload)
		state->source_names = state->target_names = NIL;

	State now = *state;

	drift_accept(drift->load, &now);
	if (record_same(&state_type, state, &now) &&
		list_length(drift->load->map.mapped) == list_length(drift->load->map.wanted))
		return;
	if (!drift->request->reload)
		refuse_remote_renames(drift->load, state);
	if (follow_remote_table(drift))
		reopen(drift);
	for (int i = 0; i < list_length(state->shape_names); i++)
	{
		Column *column = find_column(drift->load->source.columns, list_nth(state->shape_names, i));

		if (!drift->request->reload)
			altered |= follow_known_column(drift, i);
		else if (column && !same_text(type_of(column), list_nth(state->shape_types, i)))
			altered |= follow_type(drift, column, list_nth(state->shape_types, i));
	}
	if (add_new_columns(drift) || altered)
		reopen(drift);

	if (OidIsValid(drift->load->def->tracking_table) && !drift->request->changes_nothing)
		tracking_table_widen(drift->load);
	follow_premises(drift);

	List *unfilled = must_refill(drift->load, state) ? columns_read_by(drift->load->map.mapped)
													 : newly_loaded(drift->load, state);

	if (unfilled && state->started && !drift->request->reload && !drift->request->changes_nothing)
		fill_columns(drift->load, drift->scope, state, drift->record, unfilled);
	drift_accept(drift->load, state);
}
