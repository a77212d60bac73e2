/* Finding the target's row for a key, through its unique index. */
#ifndef DELTA_LOAD_WRITERS_PROBE_H
#define DELTA_LOAD_WRITERS_PROBE_H

#include "load/load.h"

typedef struct Probe Probe;

extern Oid unique_key_index(const Load *load, Relation target);
extern Probe *probe_begin(const Load *load, Relation table, Oid key_index, Snapshot snapshot);
extern bool probe_find(Probe *probe, Row row, TupleTableSlot *slot);
extern void probe_end(Probe *probe);

#endif
