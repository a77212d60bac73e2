/* Merging with INSERT ... ON CONFLICT. */
#ifndef DELTA_LOAD_WRITERS_UPSERT_H
#define DELTA_LOAD_WRITERS_UPSERT_H

#include "writers/write.h"

extern bool key_is_only_arbiter(const Load *load, Relation target);
extern bool can_upsert(const Write *write);
extern void upsert(Write *write);

#endif
