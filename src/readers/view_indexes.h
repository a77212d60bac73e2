/* The indexes by which the affected rows of a view are found. */
#ifndef DELTA_LOAD_READERS_VIEW_INDEXES_H
#define DELTA_LOAD_READERS_VIEW_INDEXES_H

#include "scan/reading.h"

extern bool target_has_index_for(const Load *load, const List *indexes);
extern void provide_target_indexes(const Load *load);
extern void explain_searches(Reading *reading);

#endif
