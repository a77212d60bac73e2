/* How fresh the targets are, as far as idle runs have found out. */
#ifndef DELTA_LOAD_MONITOR_FRESHNESS_H
#define DELTA_LOAD_MONITOR_FRESHNESS_H

#include "catalog/state.h"

/* Stands for a time that is not known. It is earlier than all others. */
#define NEVER_FRESH DT_NOBEGIN

extern size_t freshness_shared_size(void);
extern void freshness_prepare(void);
extern void freshness_note_at_commit(const State *state, TimestampTz as_of);
extern void freshness_form_ring(const List *load_ids);
extern void freshness_extend_ring(Oid database, int32 load_id, TimestampTz as_of);

#endif
