/* Reading ranges in parallel workers. */
#ifndef DELTA_LOAD_SCAN_PARALLEL_H
#define DELTA_LOAD_SCAN_PARALLEL_H

#include "scan/reading.h"

extern bool parallel_fetch(Reading *reading, const List *fetches, RowCallback on_row, void *arg);

#endif
