/* The rows of a view and of its target that the captured changes may have affected. */
#ifndef DELTA_LOAD_READERS_AFFECTED_H
#define DELTA_LOAD_READERS_AFFECTED_H

#include "readers/facets.h"
#include "readers/search.h"
#include "scan/scan.h"

/* Each spool is NULL until it has been worked out. */
typedef struct Affected
{
	List *values; /* Spool: for each facet, the values that the affected rows had or have */
	Spool *held;  /* the keys of the target's current rows that have one of them, with repeats */
	Spool *rows;  /* the view's rows that do, with the columns that the load reads, in the order of the key */
	Spool *gone;  /* the held keys that none of those rows has, in the target's types */
	bool presumes_held; /* the target may lack some of the held keys */
	bool may_lag;       /* a held key may be in the view under values that are not affected; see lag.c */
} Affected;

extern Snapshot view_snapshot(Reading *reading);
extern Search search_in_view(Reading *reading, const List *indexes);
extern Search search_in_target(Reading *reading, const List *indexes);
extern List *view_row_columns(const Load *load);
extern int64 find_in_target(Reading *reading, const List *indexes, Spool *values, Spool *keys, int64 limit);
extern bool affected_find_held(Reading *reading, Affected *affected, int64 limit);
extern bool affected_find_rows(Reading *reading, Affected *affected, int64 limit);
extern void affected_take_all_rows(Reading *reading, Affected *affected);
extern SourceScan scan_of_rows(const Load *load, Spool *rows);
extern void deliver_rows(Reading *reading, Spool *rows);
extern void deliver_deletes(Reading *reading, Spool *keys);
extern void affected_end(Affected *affected);

#endif
