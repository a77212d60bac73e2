/* Creating and altering targets and tracking tables. The caller acts as the load's owner. */
#include "delta_load.h"

#include "catalog/namespace.h"
#include "utils/varlena.h"

#include "load/expression.h"
#include "load/mapping.h"
#include "load/writer.h"
#include "writers/target.h"

static RangeVar *
parse_table_name(const char *load_name, const char *option, const char *name)
{
	List *parts;
	List *names = NIL;

	if (!SplitIdentifierString(pstrdup(name), '.', &parts) || parts == NIL || list_length(parts) > 3)
		load_error(load_name, ERRCODE_INVALID_NAME,
				   "Write table or schema.table, with double quotes around odd names.",
				   "%s \"%s\" is not a table name", option, name);
	each (char, part, parts)
		names = lappend(names, makeString(part));

	/* The server would cut a long name short, and two loads might then share a table by accident. */
	if (SplitGUCList(pstrdup(name), '.', &parts) && strlen(llast(parts)) >= NAMEDATALEN)
		load_error(load_name, ERRCODE_NAME_TOO_LONG, "Choose a shorter name.",
				   "%s \"%s\" is longer than %d bytes", option, name, NAMEDATALEN - 1);
	return makeRangeVarFromNameList(names);
}

/*
 * Returns the table that an option names, or InvalidOid if there is none yet. It must be one that a load can
 * write.
 */
Oid
target_lookup(const char *load_name, const char *option, const char *name)
{
	RangeVar *table = parse_table_name(load_name, option, name);
	Oid relid = RangeVarGetRelid(table, AccessShareLock, true);
	char kind = OidIsValid(relid) ? get_rel_relkind(relid) : RELKIND_RELATION;

	if (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE && kind != RELKIND_FOREIGN_TABLE &&
		kind != RELKIND_VIEW)
		load_error(load_name, ERRCODE_WRONG_OBJECT_TYPE, "Name a table, or one that does not exist yet.",
				   "%s %s cannot be written to", option, relation_label(relid));
	if (OidIsValid(relid) ? get_rel_persistence(relid) == RELPERSISTENCE_TEMP
						  : same_text(table->schemaname, "pg_temp"))
		load_error(load_name, ERRCODE_WRONG_OBJECT_TYPE,
				   "A load outlives the session. Use a permanent table.", "%s %s is temporary", option, name);
	return relid;
}

/*
 * Returns a column's definition. A delete in a log has only its key, so there a domain, which may be NOT
 * NULL, gives way to its base.
 */
static char *
column_definition(const Load *load, const Column *column)
{
	Column *created = copy_column(column);

	if (load->policy.logs_deletes)
		created->type = getBaseTypeAndTypmod(created->type, &created->typmod);
	return psprintf("%s %s", quote_identifier(column->name), sql_column_type(created));
}

static void
check_schema(void *table)
{
	RangeVarGetAndCheckCreationNamespace(table, NoLock, NULL);
}

static Oid
create_table(const Load *load, const char *option, const char *name, const List *columns)
{
	RangeVar *table = parse_table_name(load->name, option, name);
	List *definitions = NIL;

	with_option_errors(load->name, option, check_schema, table);

	Oid schema = RangeVarGetCreationNamespace(table);

	if (isAnyTempNamespace(schema))
		option_error(load->name, "Name its schema.", "%s %s would be temporary", option, name);
	each (Column, column, columns)
		definitions = lappend(definitions, column_definition(load, column));
	sql_run(
		(Statement){.sql = psprintf("CREATE TABLE %s (%s)",
									quote_qualified_identifier(get_namespace_name(schema), table->relname),
									join_texts(definitions, ", "))});
	return get_relname_relid(table->relname, schema);
}

/* Indexes the load's key in a new table, as its primary key where possible. */
static void
create_key_index(const Load *load, Oid relid, bool unique)
{
	char *table = sql_relation(relid);
	char *key = sql_names(column_names(columns_at(load->map.stored, load->map.key)), NULL);
	bool not_null = true;

	each (Column, column, columns_at(load->map.mapped, load->map.key))
		each (Source, source, load->source.shards)
			not_null = not_null && !source_may_be_null(source, column->plain);
	if (!unique)
		sql_run((Statement){.sql = psprintf("CREATE INDEX ON %s (%s)", table, key)});
	else if (not_null)
		sql_run((Statement){.sql = psprintf("ALTER TABLE %s ADD PRIMARY KEY (%s)", table, key)});
	else
		sql_run(
			(Statement){.sql = psprintf("CREATE UNIQUE INDEX ON %s (%s) NULLS NOT DISTINCT", table, key)});

	/* Under a publication FOR ALL TABLES, a table without an identity refuses updates and deletes. */
	if (!unique || !not_null)
		sql_run((Statement){.sql = psprintf("ALTER TABLE %s REPLICA IDENTITY FULL", table)});
}

/* Creates the target. The load has been matched against no target, which gave it the source's types. */
void
target_create(Load *load, const char *name)
{
	Oid relid = create_table(load, "target", name, list_concat_copy(load->map.stored, managed_columns(load)));
	char *table = sql_relation(relid);

	load->def->target = relid;
	if (load->map.key && !load->writer->keeps_versions)
		create_key_index(load, relid, !load->writer->keeps_log && load->def->target_filter == NULL);
	else
		sql_run((Statement){.sql = psprintf("ALTER TABLE %s REPLICA IDENTITY FULL", table)});
	if (load->writer->keeps_versions)
		sql_run((Statement){
			.sql = psprintf("CREATE INDEX ON %s (%s, " VALID_TO ")", table,
							sql_names(column_names(columns_at(load->map.stored, load->map.key)), NULL))});
	/* For the changes to past versions. */
	if (load->map.date)
		sql_run((Statement){
			.sql = psprintf("CREATE INDEX ON %s (%s, " VALID_FROM ")", table,
							sql_names(column_names(columns_at(load->map.stored, load->map.key)), NULL))});
	/* For the next load in the chain. */
	if (load->def->run_id_column)
		sql_run((Statement){
			.sql = psprintf("CREATE INDEX ON %s (%s)", table, quote_identifier(load->def->run_id_column))});
}

static void
check_null_in_domain(void *column)
{
	domain_check((Datum) 0, true, ((Column *) column)->type, NULL, NULL);
}

/*
 * Adds a column to the target. The rows that are there have no value yet, and some never will, so a NOT NULL
 * domain gives way to its base.
 */
void
target_add_column(const Load *load, const Column *source_column)
{
	Column *column = copy_column(source_column);
	ErrorData *error = get_typtype(column->type) == TYPTYPE_DOMAIN
						   ? try_in_subtransaction(check_null_in_domain, column)
						   : NULL;

	if (error && ERRCODE_TO_CATEGORY(error->sqlerrcode) != ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION)
		ReThrowError(error);
	if (error)
		column->type = getBaseTypeAndTypmod(column->type, &column->typmod);
	sql_run((Statement){.sql = psprintf("ALTER TABLE %s ADD %s", sql_relation(load->def->target),
										column_definition(load, column))});
	ereport(NOTICE, errmsg("load \"%s\": added column \"%s\" to %s", load->name, column->name,
						   relation_label(load->def->target)));
}

static void
widen_column(const Load *load, Oid table, const Column *column)
{
	sql_run((Statement){.sql = psprintf("ALTER TABLE %s ALTER %s TYPE %s", sql_relation(table),
										quote_identifier(column->name), sql_column_type(column))});
	ereport(NOTICE, errmsg("load \"%s\": widened column \"%s\" of %s to %s", load->name, column->name,
						   relation_label(table), format_type_with_typemod(column->type, column->typmod)));
}

/* Gives the target's column of that name the type of `column`. */
void
target_widen_column(const Load *load, const Column *column)
{
	widen_column(load, load->def->target, column);
}

/* Gives the tracking table's key the types of the target's, where those are wider and the owner may. */
void
tracking_table_widen(const Load *load)
{
	Oid table = load->def->tracking_table;
	List *present = columns_of_relation(table);

	each (Column, key, columns_at(load->map.stored, load->map.key))
	{
		Column *column = find_column(present, key->name);

		if (column && !type_widens(key, column) && type_widens(column, key) &&
			owns_relation(table, GetUserId()))
			widen_column(load, table, key);
	}
}

/* Creates the table if `name` is given, and checks it. */
void
tracking_table_create(Load *load, const char *name)
{
	List *columns = columns_at(load->map.stored, load->map.key);

	columns = list_concat(columns, list_make3(make_column("_first_seen", TIMESTAMPTZOID),
											  make_column("_last_seen", TIMESTAMPTZOID),
											  make_column(DELETED_AT, TIMESTAMPTZOID)));
	if (name)
	{
		load->def->tracking_table = create_table(load, "tracking_table", name, columns);
		create_key_index(load, load->def->tracking_table, true);
	}

	List *present = columns_of_relation(load->def->tracking_table);

	each (Column, column, columns)
		if (find_column(present, column->name) == NULL)
			load_error(load->name, ERRCODE_UNDEFINED_COLUMN,
					   "Add the column, or name a table that does not exist yet.",
					   "tracking_table %s has no column \"%s\"", relation_label(load->def->tracking_table),
					   column->name);
}
