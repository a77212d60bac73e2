/* What the scheduler, surveys and workers have in common. */
#ifndef DELTA_LOAD_WORKER_PROCESS_H
#define DELTA_LOAD_WORKER_PROCESS_H

#include "postmaster/bgworker.h"

#include "catalog/definition.h"

extern BackgroundWorker process_describe(const char *role, const char *function, Datum argument);
extern BackgroundWorkerHandle *process_start(BackgroundWorker *process);
extern void process_connect(Oid database, Oid role);
extern void process_sleep(long milliseconds);
extern bool is_scheduled(const Definition *def);
extern Definition *pacer_of(const List *members);

#endif
