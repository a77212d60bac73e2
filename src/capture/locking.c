/* Locking the tables of a capture with little harm to their writers. No rights are checked. */
#include "delta_load.h"

#include "catalog/pg_inherits.h"
#include "storage/proc.h"
#include "utils/guc.h"

#include "capture/locking.h"

#define FIRST_PATIENCE_MS 50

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
		set_for_now("lock_timeout", int_text(attempt->patience_ms));
	}

	/* A timeout that came just as its lock was granted has to be raised in here. */
	CHECK_FOR_INTERRUPTS();
	AtEOXact_GUC(false, guc_level);
}

/*
 * Locks several tables and all below them. Writers take them in any order, and the server might end a
 * deadlock by failing a writer. So this holds some only briefly while it waits for another; then it lets go
 * of all, and starts again with that one. Its patience grows, so that it gets through on busy tables too.
 */
void
lock_together(const List *relids, LOCKMODE mode)
{
	Attempt attempt = {list_copy(relids), mode, FIRST_PATIENCE_MS, InvalidOid};
	TimestampTz start = GetCurrentTimestamp();

	while (attempt.relids != NIL)
	{
		foreach_oid (relid, attempt.relids)
			wait_for_holders(relid, mode);

		ErrorData *error = try_in_subtransaction(attempt_locks, &attempt);

		if (error == NULL)
			return;
		if (error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE ||
			(LockTimeout > 0 && TimestampDifferenceExceeds(start, GetCurrentTimestamp(), LockTimeout)))
			ReThrowError(error);
		attempt.relids = lcons_oid(attempt.awaited, list_delete_oid(attempt.relids, attempt.awaited));
		attempt.patience_ms += attempt.patience_ms / 4;
	}
}
