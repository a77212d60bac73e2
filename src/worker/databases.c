/* The scheduler's list of databases: which to serve, which to survey, and which to stay out of. */
#include "delta_load.h"

#include "access/genam.h"
#include "access/heapam.h"
#include "access/tableam.h"
#include "catalog/pg_database.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_namespace.h"
#include "utils/fmgroids.h"
#include "utils/hsearch.h"

#include "worker/databases.h"
#include "worker/pool.h"
#include "worker/survey.h"

static HTAB *databases;  /* Database by OID: those that are served */
static List *unsurveyed; /* those of them that may want a survey */
static List *off_limits; /* those of them that our processes have had to leave */

/* Returns NULL if the database is not served. */
static Database *
database_find(Oid oid)
{
	return hash_search(databases, &oid, HASH_FIND, NULL);
}

static void
enlist(List **list, Database *database)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	*list = list_append_unique_ptr(*list, database);
	MemoryContextSwitchTo(caller);
}

/* Asks for a survey within `delay` microseconds. */
void
database_wants_survey(Database *database, int64 delay)
{
	Instant when = instant_now() + delay;

	database->survey_at = Min(database->survey_at, when);
	enlist(&unsurveyed, database);
}

/* Returns the database whose survey is due first, or NULL, and sets *when to that time. */
Database *
database_to_survey(Instant *when)
{
	Database *first = NULL;
	ListCell *cell;

	*when = NEVER;
	foreach (cell, unsurveyed)
	{
		Database *database = lfirst(cell);
		Instant due = Max(database->survey_at, database->no_survey_before);

		if (due == NEVER)
			unsurveyed = foreach_delete_current(unsurveyed, cell);
		else if (due < *when && !database->off_limits)
		{
			first = database;
			*when = due;
		}
	}
	return first;
}

/* Keeps a lost run for the next survey of its database, which records the failure. */
void
database_lost_run(const LostRun *run)
{
	Database *database = database_find(run->database);

	if (database == NULL)
		return;

	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	database->lost_runs = lappend(database->lost_runs, memcpy(palloc(sizeof(LostRun)), run, sizeof(LostRun)));
	MemoryContextSwitchTo(caller);
	database_wants_survey(database, 0);
}

/*
 * Says whether loads can run in the database of this pg_database row. A template stays as its maker left it.
 * A connection limit below -1 marks an interrupted DROP DATABASE.
 */
static bool
takes_loads(HeapTuple tuple)
{
	Form_pg_database form = (Form_pg_database) GETSTRUCT(tuple);

	return form->datallowconn && !form->datistemplate && form->datconnlimit >= -1;
}

/*
 * Reads the database's row again. The syscache will not do, since it would fetch a long ACL from a TOAST
 * table that only a connected process can open.
 */
static bool
still_takes_loads(Oid oid)
{
	Relation table = table_open(DatabaseRelationId, AccessShareLock);
	ScanKeyData key;

	ScanKeyInit(&key, Anum_pg_database_oid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(oid));

	SysScanDesc scan =
		systable_beginscan(table, DatabaseOidIndexId, criticalSharedRelcachesBuilt, NULL, 1, &key);
	HeapTuple tuple = systable_getnext(scan);
	bool takes = tuple && takes_loads(tuple);

	systable_endscan(scan);
	table_close(table, AccessShareLock);
	return takes;
}

/* Stops serving a database: ends its processes and drops its jobs. */
static void
forget(Database *database)
{
	survey_cancel(database->oid);
	pool_evacuate(database->oid);
	jobs_update(database, &(Report){0}, NEVER);
	unsurveyed = list_delete_ptr(unsurveyed, database);
	off_limits = list_delete_ptr(off_limits, database);
	list_free_deep(database->lost_runs);
	hash_search(databases, &database->oid, HASH_REMOVE, NULL);
}

/* Sets *existing to all databases, and returns those in which loads can run. */
static List *
read_pg_database(List **existing)
{
	MemoryContext caller = CurrentMemoryContext;
	List *usable = NIL;
	HeapTuple tuple;

	StartTransactionCommand();
	MemoryContextSwitchTo(caller);

	Relation table = table_open(DatabaseRelationId, AccessShareLock);
	TableScanDesc scan = table_beginscan_catalog(table, 0, NULL);

	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		Oid oid = ((Form_pg_database) GETSTRUCT(tuple))->oid;

		*existing = lappend_oid(*existing, oid);
		if (takes_loads(tuple))
			usable = lappend_oid(usable, oid);
	}
	table_endscan(scan);
	table_close(table, AccessShareLock);
	CommitTransactionCommand();
	MemoryContextSwitchTo(caller);
	return usable;
}

/* Marks a database as served. One that is new or has `changed` gets a survey. */
static void
list_database(Oid oid, bool changed)
{
	bool known;
	Database *database = hash_search(databases, &oid, HASH_ENTER, &known);

	if (!known)
		*database = (Database){.oid = oid, .survey_at = NEVER};
	if (!known || changed)
		database_wants_survey(database, 0);
	database->listed = true;
}

/* Brings the list in line with pg_database and with what other processes have put on the board. */
void
databases_refresh(void)
{
	HASHCTL control = {.keysize = sizeof(Oid), .entrysize = sizeof(Database)};
	HASH_SEQ_STATUS scan;
	Database *database;
	List *existing = NIL;

	if (databases == NULL)
		databases = hash_create("delta_load databases", 16, &control, HASH_ELEM | HASH_BLOBS);

	/* The board is read first: a database that it names and pg_database then lacks has been dropped. */
	Board *board = board_lock(LW_EXCLUSIVE);
	Board *news = memcpy(palloc(sizeof(Board)), board, offsetof(Board, seats));

	board->changes = 0;
	board_unlock();

	foreach_oid (id, read_pg_database(&existing))
		if (board_serves(news, id))
			list_database(id, news->changes > MAX_CHANGED_DATABASES);
	hash_seq_init(&scan, databases);
	while ((database = hash_seq_search(&scan)) != NULL)
	{
		if (database->listed)
			database->listed = false;
		else
			forget(database);
	}
	for (int i = 0; i < Min(news->changes, MAX_CHANGED_DATABASES); i++)
		if ((database = database_find(news->changed[i])) != NULL)
			database_wants_survey(database, 0);
	for (int i = 0; i < news->switched.count; i++)
	{
		if (list_member_oid(existing, news->switched.databases[i]))
			continue;
		board_switch(board_lock(LW_EXCLUSIVE), news->switched.databases[i]);
		board_unlock();
	}
}

/* Locks an object until the transaction ends, unless anyone holds a conflicting lock or waits for one. */
static bool
try_lock(Oid database, Oid catalog, Oid object, LOCKMODE mode)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, database, catalog, object, 0);
	return !OidIsValid(object) || LockAcquire(&tag, mode, false, true) != LOCKACQUIRE_NOT_AVAIL;
}

/*
 * Says whether our processes may be in the database, and sends them away if not. Whoever drops, renames,
 * moves or copies a database first locks it against new connections, and then gives the others a few seconds
 * to end. Whoever drops the extension or its schema locks that before waiting for its tables.
 */
bool
database_is_usable(Database *database)
{
	MemoryContext caller = CurrentMemoryContext;

	StartTransactionCommand();

	bool usable = try_lock(InvalidOid, DatabaseRelationId, database->oid, RowExclusiveLock) &&
				  try_lock(database->oid, ExtensionRelationId, database->extension, AccessShareLock) &&
				  try_lock(database->oid, NamespaceRelationId, database->schema, AccessShareLock) &&
				  still_takes_loads(database->oid);

	CommitTransactionCommand();
	MemoryContextSwitchTo(caller);

	if (!usable)
	{
		enlist(&off_limits, database);
		survey_cancel(database->oid);
		pool_evacuate(database->oid);
	}
	else if (database->off_limits)
	{
		off_limits = list_delete_ptr(off_limits, database);
		database_wants_survey(database, 0);
	}
	database->off_limits = !usable;
	return usable;
}

/* Checks database_is_usable() for each database that has workers, or had to be left. */
void
databases_watch(void)
{
	List *watched = list_copy(off_limits);

	foreach_oid (id, pool_databases())
		if (database_find(id))
			watched = list_append_unique_ptr(watched, database_find(id));
	each (Database, database, watched)
		database_is_usable(database);
}
