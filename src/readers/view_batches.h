/* Delivering the affected rows of a view in batches. */
#ifndef DELTA_LOAD_READERS_VIEW_BATCHES_H
#define DELTA_LOAD_READERS_VIEW_BATCHES_H

#include "readers/affected.h"

extern bool batches_are_carried(Reading *reading);
extern void batches_begin(Reading *reading, Affected *affected, const List *mark);
extern bool batches_deliver(Reading *reading, List **mark);

#endif
