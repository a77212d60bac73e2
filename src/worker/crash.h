/* What has to outlive shared memory when a process crashes and the postmaster starts over. */
#ifndef DELTA_LOAD_WORKER_CRASH_H
#define DELTA_LOAD_WORKER_CRASH_H

#include "worker/board.h"

extern void crash_save_switched(const Switched *switched);
extern void crash_restore_switched(Switched *switched);
extern List *crash_lost_runs(void);
extern void crash_note_run(int seat, const LostRun *run);
extern void crash_forget_runs(void);

#endif
