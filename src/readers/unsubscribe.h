/* Ending a trigger load's subscriptions. */
#ifndef DELTA_LOAD_READERS_UNSUBSCRIBE_H
#define DELTA_LOAD_READERS_UNSUBSCRIBE_H

#include "catalog/definition.h"

extern void trigger_release(const Definition *def, bool source_is_gone);
extern void trigger_follow_shard(const Definition *def, Oid relid, bool leaves);

#endif
