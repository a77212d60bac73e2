/*
 * When the library's file is replaced without a restart, running processes keep the old code and new ones get
 * the new, unless the library is preloaded. The two never read each other's structs: each layout has a
 * segment of its own in shared memory, and only the file of served databases passes between them (crash.c).
 *
 * The old scheduler is told to exit. It rolls back its workers' runs, which count as no failures, and the
 * postmaster starts it again, from the new file. So every release has to keep the names of the entry points
 * and the scheduler's bgw_type.
 */
#include "delta_load.h"

#include <signal.h>

#include "postmaster/bgworker.h"
#include "storage/ipc.h"
#include "storage/proc.h"

#include "worker/board.h"
#include "worker/handover.h"

/* Tells the process to exit if it is a scheduler, and returns whether it is. */
static bool
dismiss_if_scheduler(int pid)
{
	const char *type = pid != 0 && pid != MyProcPid ? GetBackgroundWorkerTypeByPid(pid) : NULL;

	if (!same_text(type, EXTENSION_NAME " scheduler"))
		return false;
	ereport(LOG, errmsg("restarting the delta_load scheduler, because the library has been replaced"));
	(void) kill(pid, SIGTERM);
	return true;
}

/*
 * Dismisses any scheduler, and returns whether there was one. The caller has just made this release's board,
 * so no scheduler is using that yet. The pids are read without a lock; a scheduler that is missed is caught
 * by handover_check_parent().
 */
bool
handover_dismiss_schedulers(void)
{
	bool found = false;

	if (preloaded)
		return false;
	for (uint32 i = 0; i < ProcGlobal->allProcCount; i++)
		found |= dismiss_if_scheduler(ProcGlobal->allProcs[i].pid);
	return found;
}

/*
 * Ends this survey or worker if a scheduler with another layout has started it, since it could not
 * understand its task. That scheduler is dismissed.
 */
void
handover_check_parent(void)
{
	if (strncmp(MyBgworkerEntry->bgw_extra, board_layout(), BGW_EXTRALEN) == 0)
		return;
	board_lock(LW_EXCLUSIVE)->inherited = true;
	board_unlock();
	(void) dismiss_if_scheduler(MyBgworkerEntry->bgw_notify_pid);
	proc_exit(0);
}
