/* Replacing the scheduler of another release, when the library has been replaced without a restart. */
#ifndef DELTA_LOAD_WORKER_HANDOVER_H
#define DELTA_LOAD_WORKER_HANDOVER_H

extern bool handover_dismiss_schedulers(void);
extern void handover_check_parent(void);

#endif
