/*
 * Making a member's foreign table, and keeping its columns and the target's in step with the source's. The
 * caller acts as the mirror's owner, and holds the lock of the member's load.
 *
 * A run adds the target's columns by itself. Their names and types are changed here, where a failure, such as
 * a user's view on a column, stops only this table.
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

/* Frees the name of a column that was dropped on the source. It keeps its values under another. */
static void
retire_column(Oid relid, const char *name)
{
	int attempt = 0;

	while (has_column(relid, name_with_suffix(name, "old", attempt)))
		attempt++;
	rename_column(relid, name, name_with_suffix(name, "old", attempt));
}

/* Renames the columns that the table has, by way of other names since two may have swapped. */
static void
rename_columns(Oid relid, Renames renames)
{
	each (char, from, renames.from)
		if (has_column(relid, from))
			rename_column(relid, from, private_name(index_of(from)));
	each (char, to, renames.to)
	{
		if (!has_column(relid, private_name(index_of(to))))
			continue;
		if (has_column(relid, to))
			retire_column(relid, to);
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

static bool
same_type(const Column *a, const Column *b)
{
	return a->type == b->type && a->typmod == b->typmod;
}

/* Returns the target's column of that name, or NULL if there is none or the target does not follow. */
static Column *
stored_column(const Pairing *pairing, const char *name)
{
	return target_follows(pairing->def) ? find_column(columns_of_relation(pairing->def->target), name) : NULL;
}

/* Returns the start of the command that gives the target's column the type of `column`. */
static char *
alter_type_sql(const Pairing *pairing, const Column *column)
{
	return psprintf("ALTER TABLE %s ALTER %s TYPE %s", sql_relation(pairing->def->target),
					quote_identifier(column->name), sql_column_type(column));
}

/* Returns the whole command. It goes by way of text, since there may be no cast between the two types. */
static char *
conversion_sql(const Pairing *pairing, const Column *column)
{
	return psprintf("%s USING %s::pg_catalog.text::%s", alter_type_sql(pairing, column),
					quote_identifier(column->name), sql_type(column->type, -1));
}

/* Converts a column of a target that a reload fills anew, so that values which do not fit may go. */
static void
convert_disposable(const Pairing *pairing, const Column *stored, const Column *column)
{
	if (problem_of_ddl(conversion_sql(pairing, column)) == NULL)
		return;
	if (has_text(pairing->def->key_columns, stored->name) || stored->not_null)
		run_ddl("TRUNCATE %s", sql_relation(pairing->def->target));
	run_ddl("%s USING NULL", alter_type_sql(pairing, column));
}

/* The conversion of a column whose values no reload would bring back. */
typedef struct Conversion
{
	const Pairing *pairing;
	const Column *stored;
	const Column *column;
} Conversion;

/* Converts a column, or raises an error unless each of its values could be converted back. */
static void
convert_without_loss(void *arg)
{
	const Conversion *conversion = arg;
	const Column *stored = conversion->stored;
	const Column *column = conversion->column;
	char *text = psprintf("%s::pg_catalog.text", quote_identifier(stored->name));
	char *returned = psprintf("%s::%s::pg_catalog.text::%s::pg_catalog.text", text,
							  sql_type(column->type, column->typmod), sql_type(stored->type, stored->typmod));

	if (first_value(sql_rows((Statement){
			.sql = psprintf(
				"SELECT 1 FROM %s WHERE %s OPERATOR(pg_catalog.<>) %s COLLATE pg_catalog.\"C\" LIMIT 1",
				sql_relation(conversion->pairing->def->target), text, returned)})))
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION), errmsg("values that the target keeps would change"));
	run_ddl("%s", conversion_sql(conversion->pairing, column));
}

/* Gives a target column the new type of its source column, which had that of `before`. */
static void
follow_in_target(Pairing *pairing, const Column *stored, const Column *before, const Column *column)
{
	bool is_disposable = target_is_disposable(pairing);

	if (type_widens(column, stored))
	{
		/* The column can hold all values as it is, so it may stay if it cannot be narrowed. */
		if (is_disposable && pairing->def->enable_reload && same_type(stored, before))
		{
			require_run(pairing);
			(void) problem_of_ddl(conversion_sql(pairing, column));
		}
		return;
	}
	if (type_widens(stored, column))
	{
		run_ddl("%s", alter_type_sql(pairing, column));
		return;
	}
	if (is_disposable || pairing->def->enable_reload)
		require_run(pairing);
	if (is_disposable)
	{
		convert_disposable(pairing, stored, column);
		return;
	}

	char *problem = problem_of(convert_without_loss, &(Conversion){pairing, stored, column});

	if (problem == NULL)
		return;
	if (!pairing->member->made_target || !pairing->needs_run || stored->not_null ||
		has_text(pairing->def->key_columns, stored->name))
		load_error(pairing->def->name, ERRCODE_DATATYPE_MISMATCH, "Change the type of the target's column.",
				   "source column \"%s\" is of type %s now: %s", column->name,
				   format_type_with_typemod(column->type, column->typmod), problem);

	/* This changes nothing, but fails if a view uses the column, which would go on to show the old values. */
	run_ddl("%s", alter_type_sql(pairing, stored));
	retire_column(pairing->def->target, stored->name);
	run_ddl("ALTER TABLE %s ADD %s", sql_relation(pairing->def->target), column_definition(column));
}

/* Follows a column's new type. Returns whether its values may be others now. */
static bool
follow_type(Pairing *pairing, const Column *before, const Column *column)
{
	Column *stored = stored_column(pairing, column->name);

	if (stored && !same_type(stored, column))
		follow_in_target(pairing, stored, before, column);
	run_ddl("ALTER TABLE %s ALTER %s TYPE %s", sql_relation(pairing->member->foreign_table),
			quote_identifier(column->name), sql_column_type(column));
	return !type_widens(before, column);
}

/* Follows a new column. The target may have kept a dropped one of that name, and of another type. */
static void
add_column(const Pairing *pairing, const Column *column)
{
	Column *stored = pairing->member->made_target ? stored_column(pairing, column->name) : NULL;

	if (stored && !same_type(stored, column))
		retire_column(pairing->def->target, column->name);
	run_ddl("ALTER TABLE %s ADD %s", sql_relation(pairing->member->foreign_table), column_definition(column));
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

/* Makes the load take its columns as they are, which it cannot work out once names have changed hands. */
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
			add_column(pairing, column);
		else if (!same_type(before, column) && follow_type(pairing, before, column))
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
