/*
 * Making a member's foreign table, and keeping its columns and the target's in step with the source's. The
 * caller acts as the mirror's owner, and holds the lock of the member's load.
 *
 * A run adds and widens the target's columns by itself. What it would refuse, such as a rename or a type that
 * is no widening, is done here.
 */
#include "delta_load.h"

#include "catalog/namespace.h"
#include "parser/parse_coerce.h"

#include "catalog/state.h"
#include "mirror/columns.h"
#include "mirror/ddl.h"
#include "mirror/enums.h"
#include "mirror/types.h"

/* The columns that the source has renamed. */
typedef struct Renames
{
	List *from;
	List *to;
} Renames;

/*
 * Returns the columns that the foreign table needs. A target that the user made may have an enum or other
 * type of its own, to which there is no cast from the mirror's. Then the values are read as that type.
 */
static List *
wanted_columns(Pairing *pairing)
{
	const Member *member = pairing->member;
	List *existing =
		member->made_target || !get_rel_name(member->target) ? NIL : columns_of_relation(member->target);
	List *columns = NIL;

	each (RemoteColumn, remote, readable_columns(pairing->table))
	{
		Column *column = local_column(remote);
		Column *stored = find_column(existing, column->name);

		if (stored && column->type >= FirstNormalObjectId && stored->type >= FirstNormalObjectId)
		{
			if (!can_coerce_type(1, &column->type, &stored->type, COERCION_ASSIGNMENT))
				column = stored;
			if (column == stored && type_is_enum(stored->type) && remote->type->labels)
				pairing->added_labels |= enum_add_labels(stored->type, remote->type);
		}
		columns = lappend(columns, column);
	}
	return columns;
}

static char *
column_definition(const Column *column)
{
	return psprintf("%s %s", sql_new_name(column->name), sql_column_type(column));
}

static void
remember_columns(Member *member, const RemoteTable *table)
{
	member->origin = table->origin;
	member->column_numbers = member->column_names = NIL;
	each (RemoteColumn, remote, readable_columns(table))
	{
		member->column_numbers = lappend(member->column_numbers, remote->number);
		member->column_names = lappend(member->column_names, remote->name);
	}
}

void
foreign_table_create(Pairing *pairing)
{
	const Mirror *mirror = pairing->mirror;
	const char *name = pairing->table->name;
	List *definitions = NIL;

	each (Column, column, wanted_columns(pairing))
		definitions = lappend(definitions, column_definition(column));
	run_ddl(
		"CREATE FOREIGN TABLE %s.%s (%s) SERVER %s OPTIONS (schema_name %s, table_name %s, updatable 'false', "
		"truncatable 'false')",
		quote_identifier(mirror->foreign_schema), sql_new_name(name), join_texts(definitions, ", "),
		quote_identifier(mirror->server), quote_literal_cstr(mirror->source_schema),
		quote_literal_cstr(name));
	pairing->member->foreign_table =
		get_relname_relid(name, get_namespace_oid(mirror->foreign_schema, false));
	remember_columns(pairing->member, pairing->table);
}

/* Drops the member's foreign table, if it still has one. That fails if a user's view depends on it. */
void
foreign_table_drop(const Member *member)
{
	if (get_rel_relkind(member->foreign_table) == RELKIND_FOREIGN_TABLE)
		run_ddl("DROP FOREIGN TABLE %s", sql_relation(member->foreign_table));
}

/* Columns are known by their numbers, which count only while the table is the same physical one. */
static Renames
find_renames(const Member *member, const RemoteTable *table)
{
	Renames renames = {NIL, NIL};

	if (!same_text(member->origin, table->origin))
		return renames;
	each (RemoteColumn, remote, readable_columns(table))
	{
		int index = text_position_in(member->column_numbers, remote->number);

		if (index < 0 || same_text(list_nth(member->column_names, index), remote->name))
			continue;
		renames.from = lappend(renames.from, list_nth(member->column_names, index));
		renames.to = lappend(renames.to, remote->name);
	}
	return renames;
}

static List *
with_new_names(const List *names, Renames renames)
{
	List *renamed = NIL;

	each (char, name, names)
	{
		int index = text_position_in(renames.from, name);

		renamed = lappend(renamed, index >= 0 ? list_nth(renames.to, index) : name);
	}
	return renamed;
}

static bool
has_column(Oid relid, const char *name)
{
	return get_attnum(relid, name) > 0;
}

static void
rename_column(Oid relid, const char *from, const char *to)
{
	run_ddl("ALTER TABLE %s RENAME %s TO %s", sql_relation(relid), quote_identifier(from), sql_new_name(to));
}

/*
 * Renames the columns that the table has, by way of other names since two may have swapped. A column that is
 * in the way was dropped on the source, and keeps its values under another name.
 */
static void
rename_columns(Oid relid, Renames renames)
{
	each (char, from, renames.from)
		if (has_column(relid, from))
			rename_column(relid, from, private_name(index_of(from)));
	each (char, to, renames.to)
	{
		int attempt = 0;

		if (!has_column(relid, private_name(index_of(to))))
			continue;
		while (has_column(relid, name_with_suffix(to, "old", attempt)))
			attempt++;
		if (has_column(relid, to))
			rename_column(relid, to, name_with_suffix(to, "old", attempt));
		rename_column(relid, private_name(index_of(to)), to);
	}
}

/* Says whether the load's options let the target follow the source. */
static bool
target_follows(const Definition *def)
{
	return def && OidIsValid(def->target) && def->columns == NULL && same_text(def->on_schema_change, "add");
}

static void
follow_renames(const Pairing *pairing, Renames renames)
{
	const Definition *def = pairing->def;

	rename_columns(pairing->member->foreign_table, renames);
	if (target_follows(def))
		rename_columns(def->target, renames);
	else if (def && def->columns == NULL && same_text(def->on_schema_change, "ignore"))
		each (char, from, renames.from)
			if (has_column(def->target, from) &&
				!has_column(def->target, list_nth(renames.to, index_of(from))))
				load_error(def->name, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
						   "Rename the target's column too, or set on_schema_change to 'add'.",
						   "source column \"%s\" was renamed to \"%s\"", from,
						   (char *) list_nth(renames.to, index_of(from)));
}

/* Gives a target column another type. Where its values do not fit that, a reload has to bring them anew. */
static void
convert_target_column(const Pairing *pairing, const Column *stored, const Column *column)
{
	char *target = sql_relation(pairing->def->target);
	char *name = pstrdup(quote_identifier(stored->name));
	char *alter = psprintf("ALTER TABLE %s ALTER %s TYPE %s USING", target, name, sql_column_type(column));
	char *problem =
		problem_of_ddl(psprintf("%s %s::pg_catalog.text::%s", alter, name, sql_type(column->type, -1)));

	if (problem == NULL)
		return;
	if (!target_is_disposable(pairing))
		load_error(pairing->def->name, ERRCODE_DATATYPE_MISMATCH, "Change the type of the target's column.",
				   "source column \"%s\" is of type %s now: %s", column->name,
				   format_type_with_typemod(column->type, column->typmod), problem);
	if (has_text(pairing->def->key_columns, stored->name) || stored->not_null)
		run_ddl("TRUNCATE %s", target);
	run_ddl("%s NULL", alter);
}

/* Follows a column's new type. Returns whether its values may be others now. */
static bool
follow_type(const Pairing *pairing, const Column *before, const Column *column)
{
	Column *stored = target_follows(pairing->def)
						 ? find_column(columns_of_relation(pairing->def->target), column->name)
						 : NULL;

	run_ddl("ALTER TABLE %s ALTER %s TYPE %s", sql_relation(pairing->member->foreign_table),
			quote_identifier(column->name), sql_column_type(column));
	if (stored && !type_widens(column, stored) && !type_widens(stored, column))
		convert_target_column(pairing, stored, column);
	return !type_widens(before, column);
}

/*
 * Tells the load that its foreign table matches the source, whose types go by other names here. With a
 * `doubt`, it has to reload.
 */
static void
inform_load(const Pairing *pairing, const char *doubt)
{
	State *state = state_of(pairing->def);
	List *described = NIL;

	each (RemoteColumn, remote, pairing->table->columns)
		described = lappend(described, psprintf("%s %s", remote->type_label, remote->name));
	if (doubt == NULL && same_texts(described, state->shape_remote))
		return;
	state->shape_remote = described;
	if (doubt && state->started)
		state_doubt(state, doubt);
	record_save(&state_type, state);
}

/* Makes the load take its columns as they are now, which it could not work out when names have changed hands.
 */
static void
forget_shape(const Definition *def)
{
	State *state = state_of(def);

	state->shape_names = state->shape_types = state->shape_numbers = NIL;
	record_save(&state_type, state);
}

/* Follows the columns of a member that has a foreign table, and perhaps a load. */
void
columns_follow(Pairing *pairing)
{
	Member *member = pairing->member;
	Oid relid = member->foreign_table;
	Renames renames = find_renames(member, pairing->table);
	char *doubt = NULL;

	each (char, name, renames.to)
		if (has_text(member->column_names, name))
			doubt = psprintf("source column \"%s\" was replaced by another of that name", name);
	if (doubt && pairing->def)
		forget_shape(pairing->def);
	follow_renames(pairing, renames);

	List *wanted = wanted_columns(pairing);
	List *present = columns_of_relation(relid);

	each (Column, column, present)
		if (find_column(wanted, column->name) == NULL)
			run_ddl("ALTER TABLE %s DROP %s", sql_relation(relid), quote_identifier(column->name));
	each (Column, column, wanted)
	{
		Column *before = find_column(present, column->name);

		if (before == NULL)
			run_ddl("ALTER TABLE %s ADD %s", sql_relation(relid), column_definition(column));
		else if ((before->type != column->type || before->typmod != column->typmod) &&
				 follow_type(pairing, before, column))
			doubt = psprintf("source column \"%s\" has another type", column->name);
	}
	remember_columns(member, pairing->table);
	if (pairing->def == NULL)
		return;
	inform_load(pairing, doubt);
	if (pairing->def->columns == NULL)
	{
		member->key = with_new_names(member->key, renames);
		load_rename_key(pairing, with_new_names(pairing->def->key_columns, renames));
	}
}
