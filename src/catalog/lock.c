/* The locks that guard loads and captures, and the one that shows a restore. */
#include "delta_load.h"

#include "catalog/lock.h"
#include "catalog/record.h"

/* An object lock on the definition table, which no SQL function can take or release. */
static LOCKTAG
lock_tag(LockKind kind, uint32 id)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, catalog_relid("definition"), id, kind);
	return tag;
}

bool
catalog_lock(LockKind kind, uint32 id, LOCKMODE mode, bool wait)
{
	LOCKTAG tag = lock_tag(kind, id);

	if (LockAcquire(&tag, mode, false, !wait) == LOCKACQUIRE_NOT_AVAIL)
		return false;
	AcceptInvalidationMessages();
	return true;
}

/* Does no other transaction hold the lock just now? */
bool
catalog_lock_is_free(LockKind kind, uint32 id)
{
	LOCKTAG tag = lock_tag(kind, id);

	if (LockAcquire(&tag, ExclusiveLock, false, true) == LOCKACQUIRE_NOT_AVAIL)
		return false;
	LockRelease(&tag, ExclusiveLock, false);
	return true;
}

/* Releases one hold of a lock before the transaction ends. */
void
catalog_unlock(LockKind kind, uint32 id, LOCKMODE mode)
{
	LOCKTAG tag = lock_tag(kind, id);

	LockRelease(&tag, mode, false);
}

/* Does this transaction hold the lock in that mode? */
bool
catalog_lock_is_mine(LockKind kind, uint32 id, LOCKMODE mode)
{
	LOCKTAG tag = lock_tag(kind, id);

	return lock_held_by_me(&tag, mode);
}

/* Advisory, so that it outlasts the session's errors; SQL's advisory locks all end in 1 or 2. */
static LOCKTAG
restore_tag(void)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, catalog_relid("definition"), 0, 3);
	return tag;
}

/* A restore brings loads before their tables' rows. Nothing shows when it is complete but the end of its
 * session. */
void
restore_begins(void)
{
	LOCKTAG tag = restore_tag();

	(void) LockAcquire(&tag, ShareLock, true, false);
}

/* In another session. */
bool
restore_is_under_way(void)
{
	LOCKTAG tag = restore_tag();

	if (LockAcquire(&tag, RowExclusiveLock, false, true) == LOCKACQUIRE_NOT_AVAIL)
		return true;
	LockRelease(&tag, RowExclusiveLock, false);
	return false;
}
