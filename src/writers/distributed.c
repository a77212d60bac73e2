/*
 * Writing to a target whose rows are on other nodes. The writers' statements serve there too, since
 * neighbours/split.c takes them apart. This file chooses faster ways to merge, and makes up for foreign keys,
 * which those nodes check at the end of each statement. All runs as the load's owner.
 */
#include "delta_load.h"

#include "catalog/query.h"
#include "neighbours/citus.h"
#include "writers/cascade.h"
#include "writers/distributed.h"
#include "writers/upsert.h"

/* For an upsert Citus opens a connection for each shard, which fewer rows are not worth. */
#define MANY_ROWS 1000

/* Called before a write changes anything. A command may write to any table. */
void
distributed_begin(const Write *write)
{
	if (write->load->writer->writes_target && !write->is_distributed &&
		!citus_manages(write->load->def->tracking_table))
		return;
	citus_commit_in_two_phases();
	citus_finish_commits();
}

static bool
target_is_empty(const Load *load)
{
	return sql_rows((Statement){.sql = psprintf("SELECT FROM %s LIMIT 1", load->target.name)}) == NIL;
}

/*
 * Returns a row for each foreign key that refers to the target: its OID, its name, the OID of its table, the
 * condition that a row `child` of that table refers to the target's row, and whether a delete has an action.
 */
static List *
referring_keys(const Load *load, const char *child)
{
	return catalog_query(
		"SELECT k.oid, conname, conrelid, string_agg(format('%s.%I OPERATOR(%s.%s) %s.%I', $2, p.attname,"
		"    oprnamespace::regnamespace, oprname, $3, c.attname), ' AND '), confdeltype IN ('c', 'n', 'd')"
		"  FROM pg_constraint k, unnest(confkey, conkey, conpfeqop) AS pair (referred, referring, equality),"
		"    pg_attribute p, pg_attribute c, pg_operator o"
		"  WHERE confrelid = $1::oid AND conparentid = 0 AND o.oid = equality"
		"    AND (p.attrelid, p.attnum, c.attrelid, c.attnum) = (confrelid, referred, conrelid, referring)"
		"  GROUP BY 1, 2, 3, 5",
		TEXTS(int_text(load->def->target), load->target.alias, child));
}

/* Carries out those postponed deletes that meet `condition`, which may be NULL. They have been counted. */
static void
delete_postponed(Write *write, const char *condition)
{
	const Load *load = write->load;
	Change change = {.write = write, .params = make_params(false), .delta = write->postponed};
	int64 counted = write->record->rows_deleted;
	Row row;

	if (write->postponed->count == 0)
		return;
	for (spool_rewind(write->postponed); spool_next(write->postponed, &row);)
		for (int i = 0; i < list_length(load->map.key); i++)
			write->null_in_key[i] |= row.nulls[i];
	delete_where(
		&change, delta_alias(load),
		sql_and(sql_owned(load, sql_key_match(write, load->target.alias, delta_alias(load))), condition));
	write->record->rows_deleted = counted;
}

/*
 * A row whose delete is postponed may hold a unique value that passes to another row. So if the target has
 * such values besides its key, this deletes now those rows that nothing refers to.
 */
static void
free_unique_values(Write *write)
{
	const Load *load = write->load;
	const char *child = free_alias(load, "child");
	Relation target = table_open(load->def->target, RowExclusiveLock);
	bool has_only_key = key_is_only_arbiter(load, target);
	char *is_free = NULL;

	table_close(target, NoLock);
	if (has_only_key)
		return;
	each (char *, key, referring_keys(load, child))
	{
		if (pg_class_aclcheck(atooid(key[2]), GetUserId(), ACL_SELECT) != ACLCHECK_OK)
			return;
		is_free =
			sql_and(is_free, sql_none(psprintf("%s AS %s", sql_relation(atooid(key[2])), child), key[3]));
	}
	delete_postponed(write, is_free);
}

/*
 * Merges the delta's live rows in a way that is faster than the usual statements. Returns false if there is
 * none.
 */
bool
distributed_merge(Write *write)
{
	bool has_many = write->rows->count >= MANY_ROWS;

	if (!write->is_distributed)
		return false;
	if (write->postponed)
		free_unique_values(write);
	if (has_many && target_is_empty(write->load))
	{
		write->record->rows_inserted += insert_live_rows(write);
		return true;
	}

	/*
	 * A row may come to refer to a new one, and only one statement for both gets that past the foreign key.
	 */
	bool is_wanted = has_many || self_reference(write->load);

	if (!(is_wanted || write->explanation) || !can_upsert(write))
		return false;
	if (!is_wanted)
		explain_line(write->explanation, psprintf("With %d rows or more:", MANY_ROWS));
	upsert(write);
	if (!is_wanted)
		explain_line(write->explanation, "With fewer:");
	return is_wanted;
}

/*
 * Called before DELETE FROM <target> USING <join> WHERE <condition>. The nodes fire the actions of foreign
 * keys whatever a Joint says, and cascade.c could not look before they do. So this raises an error if such an
 * action would find a row that has to stay.
 */
void
distributed_check_delete(const Change *change, const char *join, const char *condition)
{
	Write *write = change->write;
	const Load *load = write->load;
	const char *child = free_alias(load, "child");

	if (!write->is_distributed)
		return;
	each (char *, key, referring_keys(load, child))
	{
		bool is_own = atooid(key[2]) == load->def->target;
		char *refers = key[3];

		if (!same_text(key[4], "t") ||
			(is_own ? condition == NULL : !joint_only_checks(write->joint, atooid(key[0]), false)))
			continue;
		if (is_own && change->delta == write->postponed)
			refers =
				sql_and(refers, sql_none(delta_alias(load), sql_key_match(write, child, delta_alias(load))));
		if (change_finds_row(
				change, join ? psprintf("%s, %s", target_item(load), join) : target_item(load),
				sql_and(condition,
						sql_exists(psprintf("%s AS %s", sql_relation(atooid(key[2])), child), refers))))
			load_error(
				load->name, ERRCODE_FOREIGN_KEY_VIOLATION,
				"Rows still refer to a deleted row. Check the source and the filter, or drop the foreign key or its ON DELETE action.",
				"foreign key \"%s\" would change rows of %s that have to be kept", key[1],
				relation_label(atooid(key[2])));
	}
}

/*
 * Keeps the keys that such a DELETE would remove for distributed_finish(), if rows that refer to them may yet
 * be changed, and returns whether it has. Only a merge can wait, since it does not write those keys again.
 * With rejects it cannot, since a piece of the write has to fail or succeed on its own.
 */
bool
distributed_postpone_delete(const Change *change, const char *join, const char *condition)
{
	Write *write = change->write;
	const Load *load = write->load;

	if (!write->is_distributed || !write->writer->updates_in_place || write->explanation ||
		write->may_reject ||
		catalog_query(
			"SELECT FROM pg_constraint WHERE confrelid = $1::oid AND ($2::bool OR conrelid = confrelid)",
			TEXTS(int_text(load->def->target), write->joint ? "t" : "f")) == NIL)
		return false;

	MemoryContext caller = MemoryContextSwitchTo(write->context);
	List *key = NIL;

	if (write->postponed == NULL)
		write->postponed = spool_create(columns_at(write->rows->columns, load->map.key));
	MemoryContextSwitchTo(caller);
	each (Column, column, columns_at(load->map.stored, load->map.key))
		key = lappend(key, target_column(load, column->name));

	int64 before = write->postponed->count;

	count_rows_before(write);
	change_select(change,
				  psprintf("SELECT %s FROM %s%s%s", join_texts(key, ", "), target_item(load),
						   join ? psprintf(", %s", join) : "", sql_where(condition)),
				  spool_row, write->postponed);
	write->record->rows_deleted += write->postponed->count - before;
	return true;
}

/* Carries out the postponed deletes. In a Joint, children come before their parents. */
void
distributed_finish(Write *write)
{
	if (write->postponed == NULL)
		return;
	delete_postponed(write, NULL);
	spool_end(write->postponed);
	write->postponed = NULL;
}
