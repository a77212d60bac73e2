/* Creating, altering and vetting targets and tracking tables. The caller acts as the load's owner. */
#include "delta_load.h"

#include "access/genam.h"
#include "access/relation.h"
#include "catalog/namespace.h"
#include "parser/parse_coerce.h"
#include "utils/varlena.h"

#include "catalog/definition.h"
#include "catalog/state.h"
#include "load/expression.h"
#include "load/load.h"
#include "load/mapping.h"
#include "load/reader.h"
#include "run/delta.h"
#include "run/run.h"
#include "run/target.h"
#include "source/source.h"
#include "util/column.h"
#include "util/execute.h"
#include "util/sql.h"
#include "util/strings.h"
#include "util/types.h"
#include "writers/cascade.h"
#include "writers/logged.h"
#include "writers/statements.h"
#include "writers/write.h"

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

/* InvalidOid if there is no such table yet. */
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

/* A delete in a log has only its key, so it cannot live under a domain's NOT NULL. */
static char *
column_definition(const Load *load, const Column *column)
{
	Column *created = copy_column(column);

	if (load->marks_deletes && load->writer == &append_writer)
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

static void
create_key_index(const Load *load, Oid relid, bool unique)
{
	char *table = sql_relation(relid);
	char *key = sql_names(column_names(columns_at(load->stored, load->key)), NULL);
	bool not_null = true;

	each (Column, column, columns_at(load->mapped, load->key))
		each (Source, source, load->shards)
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

/* The load has been matched against no target, which gave it the source's types. */
void
target_create(Load *load, const char *name)
{
	Oid relid = create_table(load, "target", name, list_concat_copy(load->stored, managed_columns(load)));
	char *table = sql_relation(relid);

	load->def->target = relid;
	if (load->key && load->writer != &history_writer)
		create_key_index(load, relid, load->writer != &append_writer && load->def->target_filter == NULL);
	else
		sql_run((Statement){.sql = psprintf("ALTER TABLE %s REPLICA IDENTITY FULL", table)});
	if (load->writer == &history_writer)
		sql_run(
			(Statement){.sql = psprintf("CREATE INDEX ON %s (%s, " VALID_TO ")", table,
										sql_names(column_names(columns_at(load->stored, load->key)), NULL))});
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

/* The rows that are there have no value yet, and some never will, so a NOT NULL domain gives way to its base.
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

	each (Column, key, columns_at(load->stored, load->key))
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
	List *columns = columns_at(load->stored, load->key);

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

/* Another server commits before the position does, so a crash between the two repeats the run. */
static void
check_foreign_target(const Load *load)
{
	ListCell *cell;

	if (load->writer == &merge_writer || load->writer == &replace_writer)
		return;
	foreach (cell, relations_behind(list_make1_oid(load->def->target), false))
		if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_FOREIGN_TABLE)
			load_error(
				load->name, ERRCODE_FEATURE_NOT_SUPPORTED,
				"A foreign table cannot commit together with the position. Use write_mode merge or replace, where a repeat is harmless.",
				"write_mode %s could write rows twice to foreign table %s", load->def->write_mode,
				relation_label(lfirst_oid(cell)));
}

static void
check_room_for_versions(const Load *load, Relation target)
{
	List *key = column_names(columns_at(load->stored, load->key));
	ListCell *cell;

	foreach (cell, RelationGetIndexList(target))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);
		bool only_key = index->rd_index->indisunique && RelationGetIndexPredicate(index) == NIL;

		for (int i = 0; i < IndexRelationGetNumberOfKeyAttributes(index) && only_key; i++)
			only_key = has_text(key, get_attname(load->def->target, index->rd_index->indkey.values[i], true));
		if (only_key)
			option_error(load->name,
						 "Add " VALID_FROM " to the index, or restrict it to " VALID_TO " IS NULL.",
						 "write_mode history keeps several rows for a key, which unique index \"%s\" forbids",
						 RelationGetRelationName(index));
		index_close(index, AccessShareLock);
	}
}

/* Neither is refused: a load may be meant only to update rows, and an identity may never change. */
static void
warn_of_unwritable_columns(const Load *load, Relation target)
{
	bool logs_deletes = load->marks_deletes && load->writer == &append_writer;

	each (Column, column, load->target_columns)
	{
		Form_pg_attribute attribute =
			TupleDescAttr(RelationGetDescr(target), get_attnum(load->def->target, column->name) - 1);
		int index = column_index(load->stored, column->name);

		if (list_member_int(load->key, index) || find_column(managed_columns(load), column->name))
			continue;
		if (index >= 0 && attribute->attidentity == ATTRIBUTE_IDENTITY_ALWAYS &&
			load->writer == &merge_writer)
			load_report(WARNING, load->name, ERRCODE_WARNING,
						"Make it GENERATED BY DEFAULT, or leave it out with columns.",
						"target column \"%s\" is GENERATED ALWAYS, so updates leave it as it is",
						column->name);
		if ((index < 0 || logs_deletes) && column->not_null && !attribute->atthasdef &&
			!attribute->attidentity && !get_typdefault(column->type) &&
			!(target->trigdesc && target->trigdesc->trig_insert_before_row))
			load_report(WARNING, load->name, ERRCODE_WARNING, "Give it a default, or let it be NULL.",
						"target column \"%s\" is NOT NULL, but %s", column->name,
						index < 0 ? "the load has no value for it" : "the row for a delete has only the key");
	}
}

/* Planning the writer's statements checks the rights that they need, and that a view can take them. */
static void
plan_writes(void *load)
{
	State state = {0};
	Run run = {.purpose = PURPOSE_EXPLAIN, .context = CurrentMemoryContext, .load = load, .state = &state};

	run.keys_from_delta = !run.load->reader->sees_deletes;
	run.compare_keys = run.load->compares_keys || (run.load->general && run.load->reader == &full_reader);
	write_explain(&run, delta_columns(load));
}

/* Under trigger and temporal, emptying a staging table is a delete of each row, whatever the subset. */
static void
warn_of_staged_deletes(const Load *load)
{
	if (load->general || !load->reader->sees_deletes || !(load->deletes_rows || load->marks_deletes) ||
		load->writer == &replace_writer || load->keeps_periods)
		return;
	load_report(WARNING, load->name, ERRCODE_WARNING,
				"If the source is a staging table that gets emptied, set deletes => 'ignore'.",
				"delta_type %s passes the source's deletes on to the target, even with subset => 'delta'",
				load->def->delta_type);
}

/* A column that is left over on each side suggests two spellings of one name. */
static void
notice_unmatched_columns(const Load *load, Relation target)
{
	List *of_source = NIL;
	List *of_target = NIL;

	if (load->def->columns)
		return;
	each (Column, column, load->wanted)
		if (match_column(load->target_columns, column->name, load->name, "the source") == NULL)
			of_source = lappend(of_source, column->name);
	each (Column, column, load->target_columns)
	{
		Form_pg_attribute attribute =
			TupleDescAttr(RelationGetDescr(target), get_attnum(load->def->target, column->name) - 1);

		if (!find_column(load->stored, column->name) && !find_column(managed_columns(load), column->name) &&
			!attribute->attgenerated && !attribute->attidentity)
			of_target = lappend(of_target, column->name);
	}
	if (of_source && of_target)
		load_report(NOTICE, load->name, ERRCODE_SUCCESSFUL_COMPLETION,
					"If they belong together, say so with columns.",
					"the target has no match for source column %s, and the source none for target column %s",
					sql_names(of_source, NULL), sql_names(of_target, NULL));
}

/* An owner who may only insert is not told what the target holds. */
static void
notice_rows_in_log(const Load *load)
{
	if (load->writer != &append_writer || load->def->skip_initial_load ||
		pg_class_aclcheck(load->def->target, GetUserId(), ACL_SELECT) != ACLCHECK_OK)
		return;
	if (sql_rows((Statement){.sql = psprintf("SELECT FROM %s%s LIMIT 1", target_item(load),
											 sql_where(sql_owned(load, NULL)))}))
		load_report(NOTICE, load->name, ERRCODE_SUCCESSFUL_COMPLETION,
					load->reader == &full_reader
						? "If they came from this source, empty the target or use write_mode merge."
						: "If they came from this source, empty the target or set skip_initial_load.",
					"target %s already has rows, and the first run will append all of the source to them",
					relation_label(load->def->target));
}

static void
notice_single_batch(const Load *load)
{
	char *key = self_reference(load);

	if (key)
		load_report(
			NOTICE, load->name, ERRCODE_SUCCESSFUL_COMPLETION,
			"Rows that refer to each other have to commit together.",
			"batch_size has no effect, because foreign key \"%s\" leads from the target back to itself", key);
}

/*
 * When a load is defined or edited: refuses a target on which every run would fail or be wrong, and points
 * out what is probably a mistake. An edit repeats only the remarks that concern the options it changes.
 */
void
target_check(Load *load)
{
	const Definition *def = load->def;
	const Definition *old = definition_by_id(def->load_id);
	Oid relid = def->target;
	bool new_tables = old == NULL || old->target != relid || old->source != def->source;
	bool new_deletes =
		new_tables || !same_text(old->deletes, def->deletes) || !same_text(old->write_mode, def->write_mode);

	if (new_deletes || !same_text(old->subset, def->subset) || !same_text(old->delta_type, def->delta_type))
		warn_of_staged_deletes(load);

	/* What is known of a log's deletes holds only while the load goes on writing that log. */
	if (old && same_text(old->deletes, "mark") &&
		(old->target != relid || !load->marks_deletes || !same_text(old->write_mode, def->write_mode)))
		logged_forget(def->load_id);
	if (!OidIsValid(relid))
		return;
	check_foreign_target(load);
	if (load->writer == &command_writer)
	{
		/* A target orders other roles' loads, so not just any table can be named. */
		if (pg_class_aclcheck(relid, GetUserId(), ACL_INSERT | ACL_UPDATE | ACL_DELETE) != ACLCHECK_OK &&
			pg_attribute_aclcheck_all(relid, GetUserId(), ACL_INSERT | ACL_UPDATE, ACLMASK_ANY) !=
				ACLCHECK_OK)
			aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, get_rel_name(relid));
		if (new_tables)
			warn_of_cascades(load);
		return;
	}

	each (Column, managed, managed_columns(load))
	{
		Oid type = find_column(load->target_columns, managed->name)->type;

		if (!can_coerce_type(1, &managed->type, &type, COERCION_ASSIGNMENT))
			load_error(load->name, ERRCODE_DATATYPE_MISMATCH,
					   psprintf("Change it to %s.", format_type_be(managed->type)),
					   "target column \"%s\" is of type %s", managed->name, format_type_be(type));
	}
	with_option_errors(load->name, "target", plan_writes, load);

	Relation target = relation_open(relid, AccessShareLock);

	if (load->writer == &history_writer)
		check_room_for_versions(load, target);
	warn_of_unwritable_columns(load, target);
	if (new_tables || old->columns)
		notice_unmatched_columns(load, target);
	relation_close(target, NoLock);
	if (old == NULL)
		notice_rows_in_log(load);
	if (new_deletes)
		warn_of_cascades(load);
	if (def->batch_size && (new_tables || old->batch_size == NULL))
		notice_single_batch(load);
}
