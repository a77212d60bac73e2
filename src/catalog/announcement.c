/*
 * Announcements of complete batches. Each is kept, for loads that are defined later, and is copied at once to
 * the waiting ids of every queued_only load of its source, so that a run looks only at what waits.
 */
#include "delta_load.h"

#include "access/genam.h"
#include "utils/fmgroids.h"

#include "catalog/announcement.h"
#include "catalog/lock.h"
#include "catalog/query.h"

/*
 * Copies from a relation of announcements to one of loads. The subquery and the fresh plan make each id one
 * index probe, whatever the statistics say and however the table has grown.
 */
static void
copy_to_loads(const char *with, const char *announcements, const char *loads, int count, const char **texts)
{
	catalog_run(catalog_statement(
		psprintf(
			"%s INSERT INTO delta_load.known_value (load_id, shard, value, state) "
			"SELECT DISTINCT d.load_id, d.source, a.value, 'waiting' FROM %s a, %s d "
			"WHERE d.source = a.source AND queued_only AND coalesce(id_column = delta_column, true) AND ("
			"  SELECT true FROM delta_load.known_value k WHERE k.load_id = d.load_id AND k.shard = d.source"
			"  AND left(k.value, 200) = left(a.value, 200) AND k.value = a.value LIMIT 1) IS NULL",
			with, announcements, loads),
		count, texts));
}

/*
 * Stores an announcement, and makes it wait for the loads of its source. `column` is the one that holds the
 * id, or NULL if the announcer does not say. The lock makes nobody wait; it shows runs that an announcement
 * is not committed yet.
 */
void
announce_batch(Oid source, const char *column, const char *id)
{
	catalog_lock(LOCK_ANNOUNCEMENT, source, ShareLock, true);
	copy_to_loads("WITH new AS (INSERT INTO delta_load.announcement VALUES ($1::oid, $2, $3) RETURNING *)",
				  "new", "delta_load.definition", TEXTS(int_text(source), column, id));

	/* Under an old snapshot the statement misses newer loads, which do not look at announcements again. */
	if (!IsolationUsesXactSnapshot())
		return;
	each (Definition, def, all_definitions())
		if (def->source == source && def->queued_only &&
			(column == NULL || same_text(column, def->delta_column)) &&
			!record_in_transaction_snapshot(&definition_type, def))
			catalog_query("INSERT INTO delta_load.known_value VALUES ($1::int, $2::oid, $3, 'waiting')",
						  TEXTS(int_text(def->load_id), int_text(source), id));
}

/* Makes all announcements so far wait for the load, whose definition need not be stored yet. */
void
copy_announcements(const Definition *def)
{
	if (def->queued_only)
		copy_to_loads(
			"", "delta_load.announcement",
			"(SELECT $1::int AS load_id, $2::oid::regclass AS source, $3 AS delta_column, true AS queued_only)",
			TEXTS(int_text(def->load_id), int_text(def->source), def->delta_column));
}

/*
 * Says whether the current role may announce batches of a source. It has to be one that can add rows, since
 * an announcement makes others' loads take a batch for complete.
 */
bool
may_announce(Oid source)
{
	return pg_class_aclcheck(source, GetUserId(), ACL_INSERT) == ACLCHECK_OK ||
		   owns_relation(source, GetUserId()) ||
		   pg_attribute_aclcheck_all(source, GetUserId(), ACL_INSERT, ACLMASK_ANY) == ACLCHECK_OK;
}

static bool
has_announcements(Oid relid)
{
	Relation table = catalog_open("announcement", AccessShareLock);
	ScanKeyData key;

	ScanKeyInit(&key, get_attnum(RelationGetRelid(table), "source"), BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(relid));

	SysScanDesc scan = systable_beginscan(table, catalog_relid("announcement_source"), true, NULL, 1, &key);
	bool found = systable_getnext(scan) != NULL;

	systable_endscan(scan);
	table_close(table, AccessShareLock);
	return found;
}

/*
 * Deletes the announcements of a dropped table. Every DROP TABLE calls this, so it first looks without SQL.
 */
void
forget_announcements(Oid source)
{
	if (has_announcements(source))
		catalog_query("DELETE FROM delta_load.announcement WHERE source = $1::oid", TEXTS(int_text(source)));
}
