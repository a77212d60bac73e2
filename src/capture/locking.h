/* Locking the tables of a capture with little harm to their writers. */
#ifndef DELTA_LOAD_CAPTURE_LOCKING_H
#define DELTA_LOAD_CAPTURE_LOCKING_H

extern List *lock_gently(Oid relid, LOCKMODE mode);
extern void lock_together(const List *relids, LOCKMODE mode);

#endif
