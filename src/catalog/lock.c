/* The locks that guard loads and captures, and the one that shows a restore. */
#include "delta_load.h"

#include "common/hashfn.h"

#include "catalog/lock.h"
#include "catalog/record.h"

/* Returns the tag of an object lock on the definition table, which no SQL function can take or release. */
static LOCKTAG
lock_tag(LockKind kind, uint32 id)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, catalog_relid("definition"), id, kind);
	return tag;
}

/*
 * Takes a lock until the transaction ends. Without `wait`, it returns false if another transaction is in the
 * way.
 */
bool
catalog_lock(LockKind kind, uint32 id, LOCKMODE mode, bool wait)
{
	LOCKTAG tag = lock_tag(kind, id);

	if (LockAcquire(&tag, mode, false, !wait) == LOCKACQUIRE_NOT_AVAIL)
		return false;
	AcceptInvalidationMessages();
	return true;
}

/* Says whether the lock could be taken in that mode just now, without keeping it. */
static bool
is_free(LOCKTAG tag, LOCKMODE mode)
{
	return LockAcquire(&tag, mode, false, true) != LOCKACQUIRE_NOT_AVAIL && LockRelease(&tag, mode, false);
}

/* Says whether no other transaction holds the lock just now. */
bool
catalog_lock_is_free(LockKind kind, uint32 id)
{
	return is_free(lock_tag(kind, id), ExclusiveLock);
}

/* Releases one hold of a lock before the transaction ends. */
void
catalog_unlock(LockKind kind, uint32 id, LOCKMODE mode)
{
	LOCKTAG tag = lock_tag(kind, id);

	LockRelease(&tag, mode, false);
}

/* Says whether this transaction holds the lock in that mode. */
bool
catalog_lock_is_mine(LockKind kind, uint32 id, LOCKMODE mode)
{
	LOCKTAG tag = lock_tag(kind, id);

	return lock_held_by_me(&tag, mode);
}

/* Keeps other transactions from giving a name to a load or a group until this one has ended. */
void
lock_name(const char *name)
{
	catalog_lock(LOCK_NAME, hash_bytes((const unsigned char *) name, (int) strlen(name)), ExclusiveLock,
				 true);
}

/*
 * Returns the tag of the lock that shows a restore. It is advisory, so that it outlasts the session's
 * errors. SQL cannot take it, since the tags of its advisory locks all end in 1 or 2.
 */
static LOCKTAG
restore_tag(void)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, catalog_relid("definition"), 0, 3);
	return tag;
}

/*
 * Marks this session as a restore until it ends. A restore brings loads before their tables' rows, and
 * nothing else shows when it is complete.
 */
void
restore_begins(void)
{
	LOCKTAG tag = restore_tag();

	(void) LockAcquire(&tag, ShareLock, true, false);
}

/* Says whether another session that has called restore_begins() is still there. */
bool
restore_is_under_way(void)
{
	return !is_free(restore_tag(), RowExclusiveLock);
}
