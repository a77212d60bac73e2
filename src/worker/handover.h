/*
 * When the library's file is replaced without a restart, running processes keep the old code and new ones
 * get the new, unless the library is preloaded.
 */
#ifndef DELTA_LOAD_WORKER_HANDOVER_H
#define DELTA_LOAD_WORKER_HANDOVER_H

extern bool handover_dismiss_schedulers(void);
extern void handover_check_parent(void);

#endif
