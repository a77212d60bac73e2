/* What the scheduler, surveys and workers have in common. */
#include "delta_load.h"

#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "storage/sinval.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/syscache.h"

#include "worker/board.h"
#include "worker/process.h"
#include "worker/timing.h"

/*
 * Describes a scheduler, survey or worker to the postmaster. None starts on a standby before its promotion.
 */
BackgroundWorker
process_describe(const char *role, const char *function, Datum argument)
{
	BackgroundWorker process = {.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
								.bgw_start_time = BgWorkerStart_RecoveryFinished,
								.bgw_restart_time = BGW_NEVER_RESTART,
								.bgw_library_name = EXTENSION_NAME,
								.bgw_main_arg = argument};

	snprintf(process.bgw_type, BGW_MAXLEN, EXTENSION_NAME " %s", role);
	strlcpy(process.bgw_name, process.bgw_type, BGW_MAXLEN);
	strlcpy(process.bgw_function_name, function, BGW_MAXLEN);
	strlcpy(process.bgw_extra, board_layout(), BGW_EXTRALEN);
	return process;
}

/*
 * Starts a process. Returns NULL if max_worker_processes is used up. The caller's latch is set when the
 * process ends.
 */
BackgroundWorkerHandle *
process_start(BackgroundWorker *process)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	BackgroundWorkerHandle *handle;

	process->bgw_notify_pid = MyProcPid;

	bool registered = RegisterDynamicBackgroundWorker(process, &handle);

	MemoryContextSwitchTo(caller);
	return registered ? handle : NULL;
}

/*
 * Sets up signals and connects. An invalid database means none, and an invalid role the bootstrap superuser.
 */
void
process_connect(Oid database, Oid role)
{
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnectionByOid(database, role, 0);
	SetConfigOption("application_name", MyBgworkerEntry->bgw_type, PGC_USERSET, PGC_S_OVERRIDE);
	/* A stricter level would add nothing to a run's own snapshot but serialization failures. */
	SetConfigOption("default_transaction_isolation", "read committed", PGC_USERSET, PGC_S_OVERRIDE);
}

/* Waits for the latch, between transactions; -1 sets no limit. A cancel finds nothing to cancel here. */
void
process_sleep(long milliseconds)
{
	MemoryContext caller = CurrentMemoryContext;

	/* A wait within the last transaction may have used up the wake-up that came with these. */
	if (catchupInterruptPending || ConfigReloadPending)
		milliseconds = 0;
	(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_EXIT_ON_PM_DEATH | (milliseconds >= 0 ? WL_TIMEOUT : 0),
					 milliseconds, PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
	QueryCancelPending = false;
	CHECK_FOR_INTERRUPTS();
	if (catchupInterruptPending)
		ProcessCatchupInterrupt();
	if (ConfigReloadPending)
	{
		ConfigReloadPending = false;
		ProcessConfigFile(PGC_SIGHUP);
	}
	MemoryContextSwitchTo(caller);
}

/* Says whether the scheduler should run the load, which may be NULL. */
bool
is_scheduled(const Definition *def)
{
	return def && def->active && def->schedule &&
		   SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(def->owner));
}

/*
 * Returns the member that stands for a group in the scheduler's queue: the oldest of those with the shortest
 * schedule. Returns NULL if none is scheduled.
 */
Definition *
pacer_of(const List *members)
{
	Definition *pacer = NULL;

	each (Definition, def, members)
		if (is_scheduled(def) && (pacer == NULL || period_of(def) < period_of(pacer) ||
								  (period_of(def) == period_of(pacer) && def->load_id < pacer->load_id)))
			pacer = def;
	return pacer;
}
