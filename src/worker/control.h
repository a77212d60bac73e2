/* What an ordinary connection does with the scheduler. */
#ifndef DELTA_LOAD_WORKER_CONTROL_H
#define DELTA_LOAD_WORKER_CONTROL_H

#include "catalog/definition.h"

extern void scheduler_preload(void);
extern void scheduler_wake(const Definition *def);
extern void worker_cancel(const Definition *def);

#endif
