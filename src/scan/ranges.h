/* Splitting a whole-source scan into ranges of partition_column, for workers to read. */
#ifndef DELTA_LOAD_SCAN_RANGES_H
#define DELTA_LOAD_SCAN_RANGES_H

#include "scan/scan.h"

extern void parallel_check(const Load *load);
extern List *parallel_ranges(Reading *reading, const SourceScan *scan);

#endif
