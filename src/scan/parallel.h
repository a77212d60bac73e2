/* Reading ranges in parallel workers. */
#ifndef DELTA_LOAD_SCAN_PARALLEL_H
#define DELTA_LOAD_SCAN_PARALLEL_H

#include "run/run.h"
#include "util/column.h"

extern bool parallel_fetch(Run *run, const List *fetches, RowCallback on_row, void *arg);

#endif
