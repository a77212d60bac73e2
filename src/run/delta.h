/* The way from reader to writer. */
#ifndef DELTA_LOAD_RUN_DELTA_H
#define DELTA_LOAD_RUN_DELTA_H

#include "load/load.h"
#include "run/run.h"
#include "scan/scan.h"
#include "util/column.h"
#include "util/spool.h"

extern List *delta_columns(const Load *load);
extern void delta_begin(Run *run);
extern void delta_put(Row row, void *arg);
extern bool delta_put_tuples(Run *run, const SourceScan *scan);
extern void delta_put_all(Run *run, const SourceScan *scan);
extern void delta_finish(Run *run);
extern Spool *delta_of_whole_source(Run *run, const char *condition);

#endif
