/*
 * The state remembers the source's columns as last seen: names, types, which of them were loaded, and their
 * numbers. Numbers tell a renamed column from a new one, and count only while the table is the same physical
 * one, since a restore renumbers columns.
 */
#include "delta_load.h"

#include "load/mapping.h"
#include "run/shape.h"
#include "source/premises.h"

/* Returns a column's number on the server that holds the rows, or an empty text if that lacks it. */
static char *
number_of(const Load *load, const char *name)
{
	ColumnFacts *facts = source_facts(first_shard(load), name);

	return facts ? facts->number : "";
}

/* Returns the target column into which that source column is copied as it is, or NULL. */
Column *
stored_copy_of(const Load *load, const char *name)
{
	each (Column, mapped, load->map.mapped)
		if (same_text(mapped->plain, name))
			return list_nth(load->map.stored, index_of(mapped));
	return NULL;
}

/* Returns the first of the load's premises that has this effect, or NULL. */
static Premise *
premise_with(const Load *load, Effect effect)
{
	each (Premise, premise, load_premises(load))
		if (premise->effect == effect)
			return premise;
	return NULL;
}

/* Returns the names of the source columns from which the load's key is made. */
List *
key_source_names(const Load *load)
{
	return columns_read_by(columns_at(load->map.mapped, load->map.key));
}

/* Does a constraint keep two rows of the source from having the same key? */
bool
key_is_constrained(const Load *load)
{
	Source *source = first_shard(load);
	List *names = key_source_names(load);

	return premise_with(load, LOOSENS_KEY) == NULL &&
		   (premise_with(load, KEEPS_KEY) || source_is_unique(source, names) ||
			(source->primary_key && has_all_texts(names, source->primary_key)));
}

/*
 * For a key that has lost its constraint, says in words what shows that rows are meant to share it. Returns
 * NULL if nothing does, as when the constraint is only dropped for a while.
 */
char *
key_loosened_by(const Load *load)
{
	Source *source = first_shard(load);
	Premise *premise = premise_with(load, LOOSENS_KEY);

	if (source->primary_key && !has_all_texts(key_source_names(load), source->primary_key))
		return psprintf("the source's primary key is (%s) now, which key_columns (%s) does not cover",
						sql_names(source->primary_key, NULL), sql_names(load->def->key_columns, NULL));
	return premise ? premise->change : NULL;
}

/* Returns the names with the table's present one added, or NIL if the load has no such table. */
static List *
with_name_of(const List *names, Oid relid)
{
	return OidIsValid(relid) ? add_text_once(list_copy(names), sql_relation(relid)) : NIL;
}

/* Updates the part of the state that the tables of 0.1.0 have no columns for. */
static void
accept_surroundings(const Load *load, State *state)
{
	const Definition *def = load->def;

	/* The key is remembered while its constraint is gone, since a wider one may be about to replace that. */
	if (key_is_constrained(load))
		state->shape_key = def->key_columns;
	else if (!same_texts(state->shape_key, def->key_columns))
		state->shape_key = NIL;
	state->shape_premises = premises_as_texts(load_premises(load));
	state->source_names = with_name_of(state->source_names, def->source);
	state->target_names = with_name_of(state->target_names, def->target);
	state->history_names = with_name_of(state->history_names, def->history_table);
}

/* Makes the state describe the source as it is now. It replaces the state's lists, and changes none. */
void
shape_accept(const Load *load, State *state)
{
	Source *source = first_shard(load);

	if (catalog_is_updated())
		accept_surroundings(load, state);
	state->shape_origin = source->origin;
	state->shape_names = column_names(load->source.columns);
	state->shape_loaded = columns_read_by(load->map.mapped);
	state->shape_types = state->shape_numbers = state->shape_remote = NIL;
	each (Column, column, load->source.columns)
	{
		state->shape_types = lappend(state->shape_types, type_of(column));
		state->shape_numbers = lappend(state->shape_numbers, number_of(load, column->name));
	}
	if (source->remote)
		each (ColumnFacts, facts, source->facts)
			state->shape_remote =
				lappend(state->shape_remote, psprintf("%s %s", facts->type_name, facts->real_name));
}

/* Returns the present name of the column at that place in the stored shape, or NULL if it is gone. */
char *
shape_current_name(const Load *load, const State *state, int index)
{
	char *name = list_nth(state->shape_names, index);

	if (!same_text(state->shape_origin, first_shard(load)->origin))
		return find_column(load->source.columns, name) ? name : NULL;
	each (Column, column, load->source.columns)
		if (same_text(number_of(load, column->name), list_nth(state->shape_numbers, index)))
			return column->name;
	return NULL;
}

/* Returns `name`, which may be NULL, or what that source column has been renamed to since the last run. */
char *
shape_new_name(const Load *load, const State *state, char *name)
{
	int index = text_position_in(state->shape_names, name);
	char *now = index >= 0 ? shape_current_name(load, state, index) : NULL;

	return now ? now : name;
}

/* Raises the error of on_schema_change 'fail'. */
void
refuse_change(const Load *load, const char *name, const char *what)
{
	load_error(
		load->name, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
		"on_schema_change is 'fail'. Make the same change to the target, set it to 'add' or 'ignore', " ACCEPT_HINT,
		"source column \"%s\" %s", name, what);
}
