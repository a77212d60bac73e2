/* The last two phases of a run. */
#ifndef DELTA_LOAD_RUN_STORE_H
#define DELTA_LOAD_RUN_STORE_H

#include "run/run.h"

/* Is called when a run succeeds after failures, so that the scheduler can end its back-off. */
typedef void (*LoadHook)(const Definition *def);
extern LoadHook load_recovered_hook;

extern void run_log_and_announce(Run *run);
extern void run_store(Run *run);
extern void run_after_commit(const List *load_ids);

#endif
