/*
 * Foreign keys that lead from a target back to itself, or to another load's target.
 *
 * A key with the action CASCADE, SET NULL or SET DEFAULT changes rows behind the load's back, and a row that
 * has not changed in the source is never delivered again. So a target that refers to itself is written in one
 * batch, in which children move before the action fires, and a run fails if the action would still find rows.
 *
 * The owner may not be allowed to read the other tables that an action reaches. What it did to those is told
 * from the transaction's statistics, which takes no right and no lock.
 */
#include "delta_load.h"

#include "catalog/pg_constraint.h"
#include "commands/trigger.h"
#include "pgstat.h"
#include "rewrite/rewriteHandler.h"
#include "utils/syscache.h"

#include "catalog/query.h"
#include "neighbours/citus.h"
#include "writers/cascade.h"
#include "writers/ordinary.h"

/* One action of a foreign key that refers to the target, or to a table behind it. */
typedef struct Cascade
{
	char *name;          /* of the foreign key */
	bool outward;        /* the referring rows are in another table */
	bool on_update;      /* it fires when the referred columns change, rather than on a delete */
	bool deletes;        /* it deletes the referring rows, rather than setting their columns */
	bool only_if_reused; /* it does harm only if another row has taken the old value */
	bool hidden;         /* the target is a view that lacks some of the key's columns */
	List *referring;     /* names of target columns; NIL if outward */
	List *referred;      /* Column, of the target */
	List *places;        /* of the referred columns in the target's rows, counted from 0 */
	Spool *old_values;   /* the referred values that this write has deleted or changed, or NULL */
} Cascade;

/*
 * Returns a copy of the relation's foreign keys, since the cache may drop its own at the next catalog
 * access.
 */
static List *
foreign_keys_of(Oid relid)
{
	Relation table = table_open(relid, AccessShareLock);
	List *keys = copyObject(RelationGetFKeyList(table));

	table_close(table, NoLock);
	return keys;
}

static char *
oids_to_literal(const List *oids)
{
	List *texts = NIL;

	foreach_oid (oid, oids)
		texts = lappend(texts, int_text(oid));
	return texts_to_literal(texts);
}

/*
 * Follows the foreign keys that have an action, to a relation's children or to its parents. Returns a Reached
 * for each table. The actions that `joint` only checks do not count; it may be NULL. If the relation is a
 * partition, only the keys of the tables above it lead to the partitions at the other end.
 */
List *
follow_actions(Oid relid, bool to_children, const Joint *joint)
{
	List *tables = NIL;
	char *sql = psprintf(
		"WITH %s, acting AS (SELECT %s AS here, %s AS there, conname, on_delete FROM pg_constraint,"
		"  LATERAL (SELECT confdeltype IN ('c', 'n', 'd') AND oid <> ALL ($2::oid[]) AS on_delete) AS action"
		"  WHERE on_delete OR (confupdtype IN ('c', 'n', 'd') AND oid <> ALL ($3::oid[]))), "
		"reached AS (SELECT there, conname, on_delete, false AS indirect FROM acting WHERE here IN (TABLE behind"
		"    UNION ALL SELECT pg_partition_ancestors(relid) FROM unnest($1::text::oid[]) AS relid)"
		"  UNION SELECT acting.there, reached.conname, reached.on_delete, here NOT IN (TABLE behind)"
		"  FROM reached JOIN acting ON here = reached.there) "
		"SELECT there, min(conname::text), there IN (TABLE behind), bool_or(indirect), bool_or(on_delete) "
		"FROM reached GROUP BY 1 ORDER BY 2, 1",
		relations_behind_sql, to_children ? "confrelid" : "conrelid", to_children ? "conrelid" : "confrelid");

	each (char *, row,
		  catalog_query(sql, TEXTS(psprintf("{%u}", relid),
								   oids_to_literal(joint ? joint->checked_on_delete : NIL),
								   oids_to_literal(joint ? joint->checked_on_update : NIL))))
	{
		Reached *table = palloc(sizeof(Reached));

		*table = (Reached){.relid = atooid(row[0]),
						   .key = row[1],
						   .is_own = is_true(row[2]),
						   .indirect = is_true(row[3]),
						   .on_delete = is_true(row[4])};
		tables = lappend(tables, table);
	}
	return tables;
}

/* Could a foreign key lead from or to the relation? Both ends have triggers, so few need a query. */
bool
may_have_foreign_keys(Oid relid)
{
	return may_have_triggers(relid);
}

/*
 * Returns the name of a foreign key by which rows of the target depend on each other, or NULL. The end of a
 * batch could part a child from its new parent, or a delete from the move of its children.
 */
char *
self_reference(const Load *load)
{
	Oid target = load->def->target;

	if (!load->writer->writes_target || !may_have_foreign_keys(target))
		return NULL;

	char *name = first_value(
		catalog_query(psprintf("WITH %s SELECT conname FROM pg_constraint WHERE conrelid IN (TABLE behind) "
							   "AND confrelid = conrelid ORDER BY 1",
							   relations_behind_sql),
					  TEXTS(psprintf("{%u}", target))));

	if (name)
		return name;
	each (Reached, table, follow_actions(target, false, NULL))
		if (table->is_own)
			return table->key;
	return NULL;
}

/*
 * Returns the number under which a relation shows a column of `table`, which is the relation itself or lies
 * behind it. Returns 0 if it does not show the column.
 */
static AttrNumber
shown_at(Oid relid, Oid table, AttrNumber number)
{
	AttrNumber shown = InvalidAttrNumber;

	if (relid == table)
		return number;
	if (get_rel_relkind(relid) != RELKIND_VIEW)
		return InvalidAttrNumber;
	check_stack_depth();

	Relation view = table_open(relid, AccessShareLock);

	each (TargetEntry, entry, copyObject(get_view_query(view)->targetList))
		if (!entry->resjunk && entry->resorigcol > 0 &&
			shown_at(entry->resorigtbl, table, number) == entry->resorigcol)
			shown = entry->resno;
	table_close(view, NoLock);
	return shown;
}

/* Adds one action of a foreign key to write->cascades, if it could change what a load has written. */
static void
add_cascade(Write *write, const ForeignKeyCacheInfo *key, char action, bool on_update)
{
	const Load *load = write->load;
	Oid target = load->def->target;

	if (action == FKCONSTR_ACTION_NOACTION || action == FKCONSTR_ACTION_RESTRICT ||
		joint_only_checks(write->joint, key->conoid, on_update))
		return;

	Cascade *cascade = palloc0(sizeof(Cascade));

	cascade->name = get_constraint_name(key->conoid);
	cascade->outward = key->conrelid != key->confrelid;
	cascade->on_update = on_update;
	cascade->deletes = !on_update && action == FKCONSTR_ACTION_CASCADE;

	/* Some readers miss the updates that the same action makes in the source. Then it stands in for them. */
	cascade->only_if_reused = !cascade->deletes && !load->policy.sees_deletes && !load->policy.whole_source &&
							  !load->writer->empties_target;
	for (int i = 0; i < key->nkeys; i++)
	{
		char *referring = get_attname(target, shown_at(target, key->conrelid, key->conkey[i]), true);
		char *referred = get_attname(target, shown_at(target, key->confrelid, key->confkey[i]), true);

		/* Setting a column that the load does not write is the target's own business. */
		if (!cascade->outward && !cascade->deletes &&
			(referring == NULL || referred == NULL || !find_column(load->map.stored, referring)))
			return;
		cascade->hidden |= referred == NULL || (!cascade->outward && referring == NULL);
		if (cascade->hidden)
			break;
		if (!cascade->outward)
			cascade->referring = lappend(cascade->referring, referring);
		cascade->referred = lappend(cascade->referred, find_column(load->target.columns, referred));
		cascade->places = lappend_int(cascade->places, get_attnum(target, referred) - 1);
	}
	write->cascades = lappend(write->cascades, cascade);
}

/* Adds the actions of a foreign key, unless it is only a partition's copy of one. */
static void
add_actions(Write *write, const ForeignKeyCacheInfo *key)
{
	HeapTuple tuple = SearchSysCache1(CONSTROID, ObjectIdGetDatum(key->conoid));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for constraint %u", key->conoid);

	Form_pg_constraint constraint = (Form_pg_constraint) GETSTRUCT(tuple);

	if (!OidIsValid(constraint->conparentid) || get_rel_relispartition(key->confrelid))
	{
		add_cascade(write, key, constraint->confdeltype, false);
		add_cascade(write, key, constraint->confupdtype, true);
	}
	ReleaseSysCache(tuple);
}

/* Returns write->cascades, which it fills in if need be. Replicas fire no actions. */
static List *
cascades_of(Write *write)
{
	Oid target = write->load->def->target;

	if (write->cascades || SessionReplicationRole == SESSION_REPLICATION_ROLE_REPLICA ||
		!may_have_foreign_keys(target))
		return write->cascades;

	List *tables = list_make1_oid(target);

	if (get_rel_relkind(target) == RELKIND_VIEW)
		tables = relations_behind(tables, false);
	each (Reached, child, follow_actions(target, true, write->joint))
		each (ForeignKeyCacheInfo, key, foreign_keys_of(child->relid))
			if (list_member_oid(tables, key->confrelid) &&
				(!child->is_own || key->confrelid == key->conrelid))
				add_actions(write, key);
	return write->cascades;
}

/* Could a delete from the target change other rows that the load has written? */
bool
has_harmful_delete_action(Write *write)
{
	each (Cascade, cascade, cascades_of(write))
		if (!cascade->outward && !cascade->on_update && !cascade->only_if_reused)
			return true;
	return false;
}

/* Returns a spool for a cascade's old values. The writes of a Joint all hold theirs until its end. */
static Spool *
spool_for_values(const Write *write, const Cascade *cascade)
{
	return spool_create_shared(cascade->referred, write->joint ? list_length(write->joint->load_ids) : 1);
}

/* Keeps the referred values of the target's rows that meet `condition`. `join` may be NULL. */
static void
keep_old_values(const Change *change, Cascade *cascade, const char *join, const char *condition)
{
	const Load *load = change->write->load;
	StringInfo sql = makeStringInfo();

	if (cascade->old_values == NULL)
		cascade->old_values = spool_for_values(change->write, cascade);
	each (Column, column, cascade->referred)
		appendStringInfo(sql, "%s %s", index_of(column) == 0 ? "SELECT" : ",",
						 target_column(load, column->name));
	append_clause(sql, "FROM", target_item(load));
	append_clause(sql, "CROSS JOIN", join);
	append_clause(sql, "WHERE", condition);
	change_select(change, sql->data, spool_row, cascade->old_values);
}

/* Notes the values that DELETE FROM <target> USING <join> WHERE <condition> is about to remove. */
void
cascade_note_deletes(const Change *change, const char *join, const char *condition)
{
	each (Cascade, cascade, cascades_of(change->write))
		if (!cascade->on_update && !cascade->hidden)
			keep_old_values(change, cascade, join, condition);
}

/* Notes the values that an UPDATE from the delta's rows that meet `condition` is about to replace. */
void
cascade_note_updates(Write *write, const char *condition)
{
	const Load *load = write->load;
	Change change = change_of(write, NULL);

	each (Cascade, cascade, cascades_of(write))
	{
		char *same = NULL;

		each (Column, column, cascade->referred)
		{
			int index = column_index(load->map.stored, column->name);

			if (cascade->on_update && !cascade->hidden && list_member_int(load->map.updated, index) &&
				!list_member_int(load->map.key, index))
				same = sql_and(same, sql_equal(target_column(load, column->name), delta_column(load, index),
											   column->type, false));
		}
		if (same)
			keep_old_values(&change, cascade, delta_alias(load),
							sql_and(condition, psprintf("(%s) IS NOT TRUE", same)));
	}
}

/* Makes ready for cascade_note_row(), which is called where memory is short-lived. */
void
cascade_prepare(Write *write)
{
	each (Cascade, cascade, cascades_of(write))
		if (cascade->old_values == NULL && !cascade->hidden)
			cascade->old_values = spool_for_values(write, cascade);
}

/*
 * Notes the values that a direct write is about to take from the target's row `old`. A delete has no `new`.
 */
void
cascade_note_row(Write *write, Row old, const Row *new)
{
	each (Cascade, cascade, write->cascades)
	{
		Datum values[INDEX_MAX_KEYS];
		bool nulls[INDEX_MAX_KEYS];
		bool leaves = new == NULL;

		if (cascade->hidden || cascade->on_update != (new != NULL))
			continue;
		each (Column, column, cascade->referred)
		{
			int place = list_nth_int(cascade->places, index_of(column));

			values[index_of(column)] = old.values[place];
			nulls[index_of(column)] = old.nulls[place];
			leaves = leaves || compare_values(column, old, *new, place) != 0;
		}
		if (leaves)
			spool_put(cascade->old_values, (Row){values, nulls});
	}
}

/* Does any row of the target have one of the cascade's old values in the columns `names`? */
static bool
holds_old_value(Write *write, const Cascade *cascade, const List *names)
{
	const Load *load = write->load;
	Change change = change_of(write, cascade->old_values);
	char *match = NULL;

	/* The statement reads no delta, and the writes of a Joint have freed theirs by now. */
	change.delta = cascade->old_values;
	each (Column, column, cascade->referred)
		match = sql_and(match, sql_equal(sql_column(keys_alias(load), column->name),
										 target_column(load, list_nth(names, index_of(column))), column->type,
										 false));
	return change_finds_row(&change, psprintf("%s, %s", target_item(load), keys_alias(load)), match);
}

/* Raises the error that an action would change rows of the target itself. */
static void
refuse_cascade(const Load *load, const Cascade *cascade)
{
	load_error(
		load->name, ERRCODE_FOREIGN_KEY_VIOLATION,
		cascade->on_update
			? "Rows refer to a value that has left its row, or passed to another. Drop the foreign key or its ON UPDATE action."
			: "Rows still refer to a deleted row. Check the source and the filter, or drop the foreign key or its ON DELETE action.",
		"foreign key \"%s\" would %s rows of target %s that the load has to keep", cascade->name,
		cascade->deletes ? "delete" : "change", load->target.name);
}

/* Returns a count of the table's deleted and updated rows, which no other transaction raises. */
static int64
rows_changed_in(Oid relid)
{
	return DatumGetInt64(DirectFunctionCall1(pg_stat_get_xact_tuples_deleted, ObjectIdGetDatum(relid))) +
		   DatumGetInt64(DirectFunctionCall1(pg_stat_get_xact_tuples_updated, ObjectIdGetDatum(relid)));
}

/* Begins to watch the tables that actions can reach, apart from those that `joint` only checks. */
static void
watch_actions(Write *write, const Joint *joint)
{
	write->watched = follow_actions(write->load->def->target, true, joint);
	each (Reached, table, write->watched)
		table->changes_before = rows_changed_in(table->relid);
}

/* With track_counts off, nothing shows that a table was spared. Nor does it for one on other nodes. */
static bool
may_have_changed(const Write *write, const Reached *table)
{
	if (citus_manages(table->relid))
		return write->fires_actions || (fires_actions_at_once(write->load) &&
										write->record->rows_deleted + write->record->rows_updated > 0);
	return !pgstat_track_counts || rows_changed_in(table->relid) != table->changes_before;
}

/*
 * Is the target written by a user's statements, those of a command or of an INSTEAD OF trigger? Their actions
 * fire at once, and no Joint can hold or replace them.
 */
bool
fires_actions_at_once(const Load *load)
{
	if (!load->writer->writes_target)
		return true;
	if (get_rel_relkind(load->def->target) != RELKIND_VIEW)
		return false;

	Relation view = table_open(load->def->target, AccessShareLock);
	bool has_instead = view->trigdesc &&
					   (view->trigdesc->trig_delete_instead_row || view->trigdesc->trig_update_instead_row);

	table_close(view, NoLock);
	return has_instead;
}

/* Called before a write that is part of a Joint changes its target. */
void
cascade_before_joined(Write *write)
{
	write->watched = NIL;
	if (fires_actions_at_once(write->load))
		watch_actions(write, NULL);
}

/* Called right after that, before other loads write. Adds the tables that have changed to write->reached. */
void
cascade_after_joined(Write *write)
{
	each (Reached, table, write->watched)
		if (!table->is_own && may_have_changed(write, table))
			write->reached = lappend(write->reached, table);
}

/*
 * Called when all rows are written, and before the foreign keys' triggers fire. Raises an error if an action
 * would find rows in the target. If rows have changed, it begins to watch the tables that actions can reach.
 */
void
cascade_before_triggers(Write *write)
{
	const Load *load = write->load;

	each (Cascade, cascade, write->cascades)
	{
		bool fires = cascade->old_values && cascade->old_values->count > 0;
		bool reused = fires && (cascade->outward || cascade->only_if_reused) &&
					  holds_old_value(write, cascade, column_names(cascade->referred));

		write->fires_actions |= fires || cascade->hidden;
		if (cascade->outward)
			write->value_reused |= reused || cascade->hidden;
		else if (fires && (reused || !cascade->only_if_reused) &&
				 holds_old_value(write, cascade, cascade->referring))
			refuse_cascade(load, cascade);
		spool_end(cascade->old_values);
	}
	write->watched = NIL;
	if (write->record->rows_deleted + write->record->rows_updated > 0 && OidIsValid(load->def->target) &&
		may_have_foreign_keys(load->def->target))
		watch_actions(write, write->joint);
}

/* Adds the watched tables that the triggers have changed to write->reached. */
void
cascade_after_triggers(Write *write)
{
	each (Reached, table, write->watched)
	{
		if (!may_have_changed(write, table))
			continue;
		if (!table->is_own)
			write->reached = lappend(write->reached, table);
		each (Cascade, cascade, write->cascades)
			if (table->is_own && cascade->hidden && !cascade->outward)
				refuse_cascade(write->load, cascade);
	}
	write->cascades = NIL;
}
