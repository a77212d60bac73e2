/*
 * The locks that guard loads and captures. All last until the transaction ends, unless it says otherwise.
 */
#ifndef DELTA_LOAD_CATALOG_LOCK_H
#define DELTA_LOAD_CATALOG_LOCK_H

typedef enum LockKind
{
	LOCK_LOAD = 1,       /* exclusive: running or changing a load */
	LOCK_ANNOUNCEMENT,   /* shared: announcing a batch of a source */
	LOCK_NEW_SUBSCRIBER, /* shared: a subscriber has a position that is not committed yet */
	LOCK_TRIM,           /* exclusive: deleting from a shadow table */
	LOCK_CAPTURE,        /* exclusive: starting or stopping the capture of a source */
	LOCK_RUNNING, /* shared, and in the way of nobody: shows a process that it is inside a run of a load */
	LOCK_NAME,    /* exclusive, by the name's hash: naming a load or group, or changing its members */
	LOCK_FEED,    /* exclusive: using a replication slot, or changing who reads it */
} LockKind;

extern bool catalog_lock(LockKind kind, uint32 id, LOCKMODE mode, bool wait);
extern bool catalog_lock_is_free(LockKind kind, uint32 id);
extern void catalog_unlock(LockKind kind, uint32 id, LOCKMODE mode);
extern bool catalog_lock_is_mine(LockKind kind, uint32 id, LOCKMODE mode);
extern void lock_name(const char *name);
extern void restore_begins(void);
extern bool restore_is_under_way(void);

#endif
