/* The sinks of run(), pending(), explain() and verify(). */
#ifndef DELTA_LOAD_RUN_SINKS_H
#define DELTA_LOAD_RUN_SINKS_H

#include "catalog/run_log.h"
#include "scan/scope.h"
#include "scan/sink.h"
#include "writers/write.h"

extern Sink *write_sink(RunRecord *record, const Joint *joint);
extern Write *write_of_sink(const Sink *sink);
extern Sink *spool_sink(Spool *rows, bool live_only);
extern Sink *count_sink(void);
extern Sink *explain_sink(Explanation *explanation);
extern Spool *read_scans(Load *load, ReadScope *scope, const List *scans);
extern Spool *read_whole_source(Load *load, ReadScope *scope, const char *condition);

#endif
