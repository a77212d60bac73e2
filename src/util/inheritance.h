/* The parents and children of a table, without locking them. */
#ifndef DELTA_LOAD_UTIL_INHERITANCE_H
#define DELTA_LOAD_UTIL_INHERITANCE_H

extern List *with_ancestors(Oid relid);
extern List *with_descendants(Oid relid);
extern bool has_gained_descendants(Oid relid, Snapshot snapshot);

#endif
