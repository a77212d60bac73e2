/* Dropping the slot of a feed that goes. */
#ifndef DELTA_LOAD_LOGICAL_RETIRE_H
#define DELTA_LOAD_LOGICAL_RETIRE_H

#include "logical/members.h"

extern void warn_of_left_slot(const FeedRow *row, const char *slot);
extern void feed_retire(const FeedRow *row, Oid server);
extern void feeds_before_drop(Oid class, Oid id);

#endif
