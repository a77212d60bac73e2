/* Telling others about a run. */
#ifndef DELTA_LOAD_MONITOR_PROGRESS_H
#define DELTA_LOAD_MONITOR_PROGRESS_H

#include "catalog/definition.h"

extern size_t progress_shared_size(void);
extern void progress_begin(const Definition *def);
extern void progress_end(const Definition *def);
extern void progress_phase(const char *phase, int64 rows_expected);
extern void progress_count_row(void);
extern int64 estimated_rows(Oid relid);
extern void notify_at_commit(const char *load_name);
extern void notify_failure(const char *load_name);

#endif
