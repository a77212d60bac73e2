/* Finding the rows of one table that have a key, through an index. */
#ifndef DELTA_LOAD_WRITERS_PROBE_H
#define DELTA_LOAD_WRITERS_PROBE_H

#include "load/load.h"

typedef struct Probe Probe;

extern Oid unique_key_index(const Load *load, Relation target);
extern bool keys_can_collide(const Load *load, Relation target);
extern Probe *probe_create(const Load *load, Relation table, List *conditions, bool inherited);
extern Relation probe_index(const Probe *probe);
extern bool probe_is_unique(const Probe *probe);
extern void probe_start(Probe *probe, Row row, Snapshot snapshot);
extern bool probe_next(Probe *probe, TupleTableSlot *slot);
extern void probe_rest(Probe *probe);
extern void probe_end(Probe *probe);

#endif
