/* Bringing the stored list of a load's waiting rows up to date after a write. */
#ifndef DELTA_LOAD_RUN_WAIT_LIST_H
#define DELTA_LOAD_RUN_WAIT_LIST_H

#include "scan/reading.h"
#include "writers/write.h"

extern List *wait_list_update(const Reading *reading, const Write *write, const List *refused, Spool *keys);

#endif
