/*
 * Foreign keys that lead from a target back to itself, or to another load's target.
 *
 * A key with ON DELETE CASCADE, SET NULL or SET DEFAULT changes rows behind the load's back, and a row that
 * has not changed in the source is never delivered again. So a target that refers to itself is written in one
 * batch, in which children move before the action fires, and a run fails if the action would still find rows.
 */
#include "delta_load.h"

#include "catalog/pg_constraint.h"
#include "commands/trigger.h"
#include "utils/syscache.h"

#include "catalog/query.h"
#include "writers/cascade.h"

/* A foreign key from the target to itself that acts on a delete. */
typedef struct Cascade
{
	char *name;
	bool deletes;    /* rather than setting the columns */
	List *referring; /* names of target columns */
	List *referred;  /* Column */
	Spool *deleted;  /* the referred columns of the rows that this run has deleted */
} Cascade;

/* The list is a copy, since the cache may drop its own at the next catalog access. */
static List *
foreign_keys_of(Oid relid)
{
	Relation table = table_open(relid, AccessShareLock);
	List *keys = copyObject(RelationGetFKeyList(table));

	table_close(table, NoLock);
	return keys;
}

/*
 * Follows the foreign keys that act on a delete, from the relation to its children or to its parents. Each
 * row has a table that was reached, the name of a key on the way, and whether it is the relation itself.
 */
List *
follow_actions(Oid relid, bool to_children)
{
	const char *from = to_children ? "confrelid" : "conrelid";
	const char *to = to_children ? "conrelid" : "confrelid";

	return catalog_query(
		psprintf(
			"WITH %s, acting AS (SELECT %s AS here, %s AS there, conname FROM pg_constraint"
			"  WHERE confdeltype IN ('c', 'n', 'd')), "
			"reached AS (SELECT there, conname FROM acting WHERE here IN (TABLE behind)"
			"  UNION SELECT acting.there, reached.conname FROM reached JOIN acting ON here = reached.there) "
			"SELECT there, min(conname::text), there IN (TABLE behind) FROM reached GROUP BY 1 ORDER BY 2, 1",
			relations_behind_sql, from, to),
		TEXTS(psprintf("{%u}", relid)));
}

/* Saves most targets a query of the catalog. */
bool
may_have_foreign_keys(Oid relid)
{
	return get_rel_relkind(relid) != RELKIND_RELATION || foreign_keys_of(relid) != NIL;
}

/*
 * The name of a foreign key by which rows of the target depend on each other, or NULL. The end of a batch
 * could part a child from its new parent, or a delete from the move of its children.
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
	each (char *, row, follow_actions(target, false))
		if (is_true(row[2]))
			return row[1];
	return NULL;
}

static Cascade *
cascade_of(const Load *load, const ForeignKeyCacheInfo *key)
{
	HeapTuple tuple = SearchSysCache1(CONSTROID, ObjectIdGetDatum(key->conoid));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for constraint %u", key->conoid);

	char action = ((Form_pg_constraint) GETSTRUCT(tuple))->confdeltype;

	ReleaseSysCache(tuple);
	if (action == FKCONSTR_ACTION_NOACTION || action == FKCONSTR_ACTION_RESTRICT)
		return NULL;

	Cascade *cascade = palloc0(sizeof(Cascade));

	cascade->name = get_constraint_name(key->conoid);
	cascade->deletes = action == FKCONSTR_ACTION_CASCADE;
	for (int i = 0; i < key->nkeys; i++)
	{
		cascade->referring = lappend(cascade->referring, get_attname(key->conrelid, key->conkey[i], false));
		cascade->referred =
			lappend(cascade->referred,
					find_column(load->target.columns, get_attname(key->confrelid, key->confkey[i], false)));
	}
	return cascade;
}

/*
 * Setting a column is the target's own business if the load does not write that column. It is also the only
 * way to follow the same action in the source, for a reader that such an update does not reach.
 */
static bool
does_harm(const Load *load, const Cascade *cascade)
{
	return cascade->deletes ||
		   (has_all_texts(column_names(load->map.stored), cascade->referring) &&
			(load->policy.sees_deletes || load->policy.whole_source || load->writer->empties_target));
}

/* The list of Cascade that could change rows which the load has written. */
List *
harmful_cascades(const Load *load)
{
	List *cascades = NIL;

	if (SessionReplicationRole == SESSION_REPLICATION_ROLE_REPLICA)
		return NIL;
	each (ForeignKeyCacheInfo, key, foreign_keys_of(load->def->target))
	{
		Cascade *cascade = key->confrelid == key->conrelid ? cascade_of(load, key) : NULL;

		if (cascade && does_harm(load, cascade))
			cascades = lappend(cascades, cascade);
	}
	return cascades;
}

/* Called before DELETE FROM <target> USING <join> <where>. `join` may be NULL. */
void
cascade_note_deletes(const Change *change, const char *join, const char *where)
{
	const Load *load = change->write->load;
	Write *write = change->write;

	if (change->write->explanation)
		return;
	if (write->cascades == NIL)
		write->cascades = harmful_cascades(load);
	each (Cascade, cascade, write->cascades)
	{
		List *items = NIL;

		each (Column, column, cascade->referred)
			items = lappend(items, target_column(load, column->name));
		if (cascade->deleted == NULL)
			cascade->deleted = spool_create(cascade->referred);
		change_select(change,
					  psprintf("SELECT %s FROM %s%s%s", join_texts(items, ", "), target_item(load),
							   join ? psprintf(", %s", join) : "", where),
					  spool_row, cascade->deleted);
	}
}

/* Called when all rows are written, and before the foreign keys' triggers fire. */
void
cascade_check(Write *write)
{
	const Load *load = write->load;

	each (Cascade, cascade, write->cascades)
	{
		char *match = NULL;

		each (Column, column, cascade->referred)
			match =
				sql_and(match, sql_equal(psprintf(KEYS ".%s", quote_identifier(column->name)),
										 target_column(load, list_nth(cascade->referring, index_of(column))),
										 column->type, false));
		if (cascade->deleted->count > 0 &&
			sql_rows((Statement){
				.sql = psprintf("SELECT FROM %s, " KEYS " WHERE %s LIMIT 1", target_item(load), match),
				.inputs = {KEYS_INPUT(cascade->deleted)}}))
			load_error(
				load->name, ERRCODE_FOREIGN_KEY_VIOLATION,
				"Rows still refer to a deleted row. Check the source and the filter, or drop the foreign "
				"key or its ON DELETE action.",
				"foreign key \"%s\" would %s rows of target %s that the load has to keep", cascade->name,
				cascade->deletes ? "delete" : "change", load->target.name);
		spool_end(cascade->deleted);
	}
	write->cascades = NIL;
}
