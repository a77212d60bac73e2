/*
 * Checking a load's target when the load is defined or edited. What would always fail is refused, and what
 * is probably a mistake is pointed out. The caller acts as the load's owner.
 */
#include "delta_load.h"

#include "access/genam.h"
#include "access/relation.h"
#include "parser/parse_coerce.h"

#include "api/vetting.h"
#include "load/expression.h"
#include "load/mapping.h"
#include "load/offer.h"
#include "run/cascades.h"
#include "run/registry.h"
#include "writers/cascade.h"
#include "writers/dates.h"
#include "writers/logged.h"
#include "writers/statements.h"

/* Does the load ever run a DELETE on its target? */
static bool
deletes_target_rows(const Definition *def)
{
	const Writer *writer = writer_named(def->write_mode);

	return writer->writes_target && !writer->keeps_versions &&
		   policy_of_pair(def, reader_of(def), writer).deletes_rows;
}

/*
 * Warns of each load whose target this one's deletes reach, or without `as_parent` whose deletes reach this
 * one's target. Within a group, the children are written before an action could fire.
 */
static void
warn_of_linked_loads(const Load *load, bool as_parent)
{
	List *reached = follow_actions(load->def->target, as_parent, NULL);

	if (reached == NIL)
		return;
	each (Definition, other, all_definitions())
	{
		const Definition *parent = as_parent ? load->def : other;
		const Definition *child = as_parent ? other : load->def;

		if (other->load_id == load->def->load_id || !deletes_target_rows(parent) ||
			(other->load_group && same_text(other->load_group, load->def->load_group)))
			continue;
		each (Reached, table, reached)
		{
			if (!table->on_delete || !load_writes_to(other, table->relid))
				continue;
			load_report(
				WARNING, load->name, ERRCODE_WARNING,
				"A row that has moved to another parent can be lost with its own children. Give both loads one "
				"load_group, or make the foreign key ON DELETE NO ACTION.",
				"through foreign key \"%s\", the deletes of %s change the target of %s", table->key,
				load_label(parent), load_label(child));
			break;
		}
	}
}

/*
 * Warns of foreign keys with an action between this load's target and another's. Keys that are added later
 * are reported by the runs that they affect.
 */
static void
warn_of_cascades(const Load *load)
{
	if (!may_have_foreign_keys(load->def->target))
		return;
	warn_of_linked_loads(load, true);
	warn_of_linked_loads(load, false);
}

/*
 * Refuses a foreign target where a repeat does harm. Another server commits before the position does, so a
 * crash between the two repeats the run.
 */
static void
check_foreign_target(const Load *load)
{
	if (load->writer->one_row_per_key == KEEP_LAST_ROW)
		return;
	foreach_oid (relid, relations_behind(list_make1_oid(load->def->target), false))
		if (get_rel_relkind(relid) == RELKIND_FOREIGN_TABLE)
			load_error(
				load->name, ERRCODE_FEATURE_NOT_SUPPORTED,
				"A foreign table cannot commit together with the position. Use write_mode merge or replace, where a repeat is harmless.",
				"write_mode %s could write rows twice to foreign table %s", load->def->write_mode,
				relation_label(relid));
}

/* Warns of a foreign target in which the load will be able to insert rows, but not to change them. */
static void
warn_of_remote_children(const Load *load, const Definition *old)
{
	const Definition *def = load->def;

	if (!load->writer->writes_target || (load->writer->empties_target && def->target_filter == NULL))
		return;

	/* Other edits, such as a pause, have to work while that server is down. */
	if (old && old->target == def->target && same_text(old->write_mode, def->write_mode) &&
		same_text(old->target_filter, def->target_filter))
		return;
	report_remote_children(load, WARNING);
}

/* Refuses a target with a unique index that allows only one version of a key. */
static void
check_room_for_versions(const Load *load, Relation target)
{
	List *key = column_names(columns_at(load->map.stored, load->map.key));

	foreach_oid (index_id, RelationGetIndexList(target))
	{
		Relation index = index_open(index_id, AccessShareLock);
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

/*
 * Warns of identity columns that cannot be updated, and of NOT NULL columns that get no value. Neither is
 * refused: an identity may never change, and a load may be meant only to update rows.
 */
static void
warn_of_unwritable_columns(const Load *load, Relation target)
{
	bool logs_deletes = load->policy.logs_deletes;

	each (Column, column, load->target.columns)
	{
		Form_pg_attribute attribute =
			TupleDescAttr(RelationGetDescr(target), get_attnum(load->def->target, column->name) - 1);
		int index = column_index(load->map.stored, column->name);

		if (list_member_int(load->map.key, index) || find_column(managed_columns(load), column->name))
			continue;
		if (index >= 0 && attribute->attidentity == ATTRIBUTE_IDENTITY_ALWAYS &&
			load->writer->updates_in_place)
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
plan_writes(void *arg)
{
	const Load *load = arg;
	Outline usual = {.keys_from_delta = !load->policy.sees_deletes,
					 .compare_keys =
						 load->policy.compares_keys || (load->policy.general && load->policy.whole_source)};

	write_explain(load, &usual, &(Explanation){0});
}

/*
 * Warns that under trigger and temporal, emptying a staging table is a delete of each row, whatever the
 * subset.
 */
static void
warn_of_staged_deletes(const Load *load)
{
	if (load->policy.general || !load->policy.sees_deletes ||
		!(load->policy.deletes_rows || load->policy.marks_deletes) || load->writer->empties_target ||
		load->policy.keeps_periods)
		return;
	load_report(WARNING, load->name, ERRCODE_WARNING,
				"If the source is a staging table that gets emptied, set deletes => 'ignore'.",
				"delta_type %s passes the source's deletes on to the target, even with subset => 'delta'",
				load->def->delta_type);
}

/* Points out columns that are left over on both sides, which suggests two spellings of one name. */
static void
notice_unmatched_columns(const Load *load, Relation target)
{
	List *of_source = NIL;
	List *of_target = NIL;

	if (!takes_unnamed_columns(load->def))
		return;
	each (Column, column, load->map.wanted)
		if (match_column(load->target.columns, column->name, load->name, "the source") == NULL)
			of_source = lappend(of_source, column->name);
	each (Column, column, load->target.columns)
	{
		Form_pg_attribute attribute =
			TupleDescAttr(RelationGetDescr(target), get_attnum(load->def->target, column->name) - 1);

		if (!find_column(load->map.stored, column->name) &&
			!find_column(managed_columns(load), column->name) && !attribute->attgenerated &&
			!attribute->attidentity)
			of_target = lappend(of_target, column->name);
	}
	if (of_source && of_target)
		load_report(NOTICE, load->name, ERRCODE_SUCCESSFUL_COMPLETION,
					"If they belong together, say so with columns.",
					"the target has no match for source column %s, and the source none for target column %s",
					sql_names(of_source, NULL), sql_names(of_target, NULL));
}

/* Points out that a new log already has rows. An owner who may only insert is not told. */
static void
notice_rows_in_log(const Load *load)
{
	if (!load->writer->keeps_log || load->def->skip_initial_load || load->policy.matches_whole_rows ||
		pg_class_aclcheck(load->def->target, GetUserId(), ACL_SELECT) != ACLCHECK_OK)
		return;
	if (sql_rows((Statement){.sql = psprintf("SELECT FROM %s%s LIMIT 1", target_item(load),
											 sql_where(sql_owned(load, NULL)))}))
		load_report(NOTICE, load->name, ERRCODE_SUCCESSFUL_COMPLETION,
					load->policy.whole_source
						? "If they came from this source, empty the target or use write_mode merge."
						: "If they came from this source, empty the target or set skip_initial_load.",
					"target %s already has rows, and the first run will append all of the source to them",
					relation_label(load->def->target));
}

/* Points out that batch_size has no effect on a target that refers to itself. */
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
 * Points out batches that will be slow, unless an edit leaves them as they were. The reader has been set up.
 */
void
batches_check(const Load *load)
{
	const Definition *def = load->def;
	const Definition *old = definition_by_id(def->load_id);

	if (def->batch_size == NULL || load->reader->check_batches == NULL)
		return;
	if (old && old->batch_size && old->source == def->source && same_text(old->delta_type, def->delta_type) &&
		same_text(old->delta_column, def->delta_column) && same_texts(old->key_columns, def->key_columns))
		return;
	each (Source, source, load->source.shards)
		load->reader->check_batches(load, source);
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

	/* A misspelt name would let the column through. Later it may be dropped from the source. */
	if (old == NULL || !same_text(old->columns, def->columns))
		each (char, name, load->map.left_out)
			(void) source_column(load, name, "columns");
	if (new_deletes || !same_text(old->subset, def->subset) || !same_text(old->delta_type, def->delta_type))
		warn_of_staged_deletes(load);

	/* What is known of a log's deletes holds only while the load goes on writing that log. */
	if (old && same_text(old->deletes, "mark") &&
		(old->target != relid || !load->policy.marks_deletes || !same_text(old->write_mode, def->write_mode)))
		logged_forget(def->load_id);
	if (old && old->valid_from && def->valid_from == NULL)
		dates_forget_all(def->load_id);
	if (!OidIsValid(relid))
		return;
	check_foreign_target(load);
	warn_of_remote_children(load, old);
	if (!load->writer->writes_target)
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
		Oid type = find_column(load->target.columns, managed->name)->type;

		if (!can_coerce_type(1, &managed->type, &type, COERCION_ASSIGNMENT))
			load_error(load->name, ERRCODE_DATATYPE_MISMATCH,
					   psprintf("Change it to %s.", format_type_be(managed->type)),
					   "target column \"%s\" is of type %s", managed->name, format_type_be(type));
	}
	with_option_errors(load->name, "target", plan_writes, load);

	Relation target = relation_open(relid, AccessShareLock);

	if (load->writer->keeps_versions)
		check_room_for_versions(load, target);
	warn_of_unwritable_columns(load, target);
	if (new_tables || !takes_unnamed_columns(old))
		notice_unmatched_columns(load, target);
	relation_close(target, NoLock);
	if (old == NULL)
		notice_rows_in_log(load);
	if (new_deletes)
		warn_of_cascades(load);
	if (def->batch_size && (new_tables || old->batch_size == NULL))
		notice_single_batch(load);
}
