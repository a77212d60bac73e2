/* Splitting a whole-source scan into ranges of partition_column, for workers to read. */
#ifndef DELTA_LOAD_SCAN_RANGES_H
#define DELTA_LOAD_SCAN_RANGES_H

#include "load/load.h"
#include "run/run.h"
#include "scan/scan.h"

extern void parallel_check(const Load *load);
extern List *parallel_ranges(Run *run, const SourceScan *scan);

#endif
