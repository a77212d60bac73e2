/* Locking the tables of a capture with little harm to their writers. No rights are checked. */
#include "delta_load.h"

#include "catalog/pg_inherits.h"
#include "storage/latch.h"
#include "storage/proc.h"
#include "utils/guc.h"
#include "utils/wait_event.h"

#include "capture/locking.h"

#define LEAST_PATIENCE_MS 2

/* lock_together() gives up once it has failed this often and tried for this long. */
#define MIN_ATTEMPTS 16
#define MIN_TRYING_MS 60000

/* One attempt to lock several tables. */
typedef struct Attempt
{
	List *relids;
	LOCKMODE mode;
	int patience_ms; /* how long to wait for each table but the first */
	Oid awaited;     /* the table that it has got to */
} Attempt;

/* Waits for those who now hold a conflicting lock on `relid` or below it, without joining a lock queue. */
static void
wait_for_holders(Oid relid, LOCKMODE mode)
{
	LockRelationOid(relid, AccessShareLock);
	if (get_rel_name(relid) == NULL)
		return;
	foreach_oid (member, find_all_inheritors(relid, AccessShareLock, NULL))
	{
		LOCKTAG tag;

		SET_LOCKTAG_RELATION(tag, MyDatabaseId, member);
		WaitForLockers(tag, mode, false);
	}
}

/* Locks and returns `relid` and all below it. A table that is gone gives NIL. */
static List *
lock_tree(Oid relid, LOCKMODE mode)
{
	if (get_rel_name(relid) == NULL)
		return NIL;
	LockRelationOid(relid, mode);
	return find_all_inheritors(relid, mode, NULL);
}

/*
 * Locks and returns `relid` and all below it. A request that waits in a lock queue holds up every later
 * writer, and so does a lock on a parent while that on a partition is awaited. So this first waits for the
 * present holders from outside the queues.
 */
List *
lock_gently(Oid relid, LOCKMODE mode)
{
	wait_for_holders(relid, mode);
	return lock_tree(relid, mode);
}

/* Locks the first table under the session's lock_timeout, and the others under the attempt's. */
static void
attempt_locks(void *arg)
{
	Attempt *attempt = arg;
	int guc_level = NewGUCNestLevel();

	foreach_oid (relid, attempt->relids)
	{
		attempt->awaited = relid;
		lock_tree(relid, attempt->mode);
		if (relid != llast_oid(attempt->relids))
			set_for_now("lock_timeout", int_text(attempt->patience_ms));
	}

	/* A timeout that came just as its lock was granted has to be raised in here. */
	CHECK_FOR_INTERRUPTS();
	AtEOXact_GUC(false, guc_level);
}

/*
 * Returns how long the attempt with this number, from 1, waits for each further table. Most are brief, since
 * waiting is in vain once a writer that has that table waits for the first. Every second one is twice as
 * long, every fourth four times, and so on, to outlast slower writers. All stay below deadlock_timeout.
 */
static int
patience_of(int number, int tables)
{
	return Max(1, Min(LEAST_PATIENCE_MS * (int64) (number & -number), DeadlockTimeout / tables));
}

/*
 * Locks several tables and all below them. Writers take them in any order, and the server might end a
 * deadlock by failing a writer. So this holds some only briefly while it waits for another; then it lets go
 * of all, leaves the writers alone for as long, and starts again with that one.
 */
void
lock_together(const List *relids, LOCKMODE mode)
{
	Attempt attempt = {.relids = list_copy(relids), .mode = mode};
	TimestampTz start = GetCurrentTimestamp();

	for (int number = 1; attempt.relids != NIL; number++)
	{
		foreach_oid (relid, attempt.relids)
			wait_for_holders(relid, mode);
		attempt.patience_ms = patience_of(number, list_length(relids));

		ErrorData *error = try_in_subtransaction(attempt_locks, &attempt);
		long tried_ms = TimestampDifferenceMilliseconds(start, GetCurrentTimestamp());

		if (error == NULL)
			return;
		if (error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE || (LockTimeout > 0 && tried_ms >= LockTimeout))
			ReThrowError(error);
		if (number >= MIN_ATTEMPTS && tried_ms >= MIN_TRYING_MS)
			ereport(
				ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
				errmsg("could not lock %s together with the other tables of a view",
					   relation_label(attempt.awaited)),
				errdetail(
					"Starting or stopping their capture needs a moment at which no other transaction holds any of them."),
				errhint("Try again when the tables are less busy."));
		FreeErrorData(error);
		attempt.relids = lcons_oid(attempt.awaited, list_delete_oid(attempt.relids, attempt.awaited));
		(void) WaitLatch(MyLatch, WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, attempt.patience_ms, PG_WAIT_EXTENSION);
		CHECK_FOR_INTERRUPTS();
	}
}
