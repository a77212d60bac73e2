/*
 * What an ordinary connection does with the scheduler: start, stop and wake it, and ask why nothing runs.
 */
#include "delta_load.h"

#include <signal.h>

#include "access/xlog.h"
#include "catalog/pg_database.h"
#include "commands/trigger.h"
#include "pgstat.h"
#include "utils/syscache.h"

#include "catalog/group.h"
#include "catalog/lock.h"
#include "worker/board.h"
#include "worker/control.h"
#include "worker/process.h"
#include "worker/role_settings.h"
#include "worker/timing.h"
#include "util/pause.h"

#define RESTART_SECONDS 1
#define START_PATIENCE SECONDS(5)
#define POLL_MS 10

PG_FUNCTION_INFO_V1(delta_load_start_worker);
PG_FUNCTION_INFO_V1(delta_load_stop_worker);
PG_FUNCTION_INFO_V1(delta_load_wake_scheduler);
PG_FUNCTION_INFO_V1(delta_load_scheduler_problem);

static bool wake_at_commit;

static BackgroundWorker
describe_scheduler(void)
{
	BackgroundWorker process = process_describe("scheduler", "delta_load_scheduler_main", 0);

	process.bgw_restart_time = RESTART_SECONDS;
	return process;
}

/* Has the postmaster start the scheduler with the server. */
void
scheduler_preload(void)
{
	BackgroundWorker process = describe_scheduler();

	preloaded = true;
	board_reserve();
	RegisterBackgroundWorker(&process);
}

static bool
scheduler_is_running(void)
{
	bool running = board_lock(LW_SHARED)->scheduler != NULL;

	board_unlock();
	return running;
}

/* Says whether workers remain in this database although it has been switched off. */
static bool
workers_are_leaving(void)
{
	Board *board = board_lock(LW_SHARED);
	bool found = false;

	for (int i = 0; i < MAX_LOAD_WORKERS; i++)
		found |= board->seats[i].database == MyDatabaseId;
	found &= !board_serves(board, MyDatabaseId);
	board_unlock();
	return found;
}

/* Locks the board exclusively, after making sure that the scheduler can see it. */
static Board *
lock_for_switching(void)
{
	if (board_is_private())
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("no shared memory is left for the scheduler"),
				errhint("Restart the server."));
	return board_lock(LW_EXCLUSIVE);
}

/*
 * Switches scheduling on for this database, and returns whether it was off. Neither this nor stop_worker()
 * is undone by a rollback. Both last until the server is restarted.
 */
Datum
delta_load_start_worker(PG_FUNCTION_ARGS)
{
	BackgroundWorker process = describe_scheduler();
	Board *board = lock_for_switching();
	bool changed = !board_serves(board, MyDatabaseId);

	/* With another database switched on, the postmaster has a scheduler, or is about to restart it. */
	if (!preloaded && board->switched.count == 0 && board->scheduler == NULL &&
		!RegisterDynamicBackgroundWorker(&process, NULL))
		ereport(ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("no background worker slot is free for the scheduler"),
				errhint("Raise max_worker_processes."));
	if (changed)
		board_switch(board, MyDatabaseId);
	board_unlock();

	Instant deadline = instant_now() + START_PATIENCE;

	while (!RecoveryInProgress() && !scheduler_is_running() && instant_now() < deadline)
		pause_for(POLL_MS);
	PG_RETURN_BOOL(changed);
}

/* Switches scheduling off for this database, and waits until the runs in progress have been rolled back. */
Datum
delta_load_stop_worker(PG_FUNCTION_ARGS)
{
	Board *board = lock_for_switching();
	bool changed = board_serves(board, MyDatabaseId);

	if (changed)
		board_switch(board, MyDatabaseId);
	board_unlock();
	while (workers_are_leaving())
		pause_for(POLL_MS);
	PG_RETURN_BOOL(changed);
}

/*
 * Sends the wake-up. Nobody here will see a prepared transaction commit, so it is sent on PREPARE, and the
 * survey keeps coming back until that transaction has ended.
 */
static void
transaction_ends(XactEvent event, void *arg)
{
	if (wake_at_commit && (event == XACT_EVENT_COMMIT || event == XACT_EVENT_PREPARE))
	{
		board_note_change(board_lock(LW_EXCLUSIVE), MyDatabaseId);
		board_unlock();
	}
	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_PREPARE || event == XACT_EVENT_ABORT)
		wake_at_commit = false;
}

/*
 * Has the scheduler look at this database's loads after the commit. NULL stands for any load. One that has
 * lost its schedule needs no wake-up, since its next worker finds that out.
 */
void
scheduler_wake(const Definition *def)
{
	static bool registered;

	if (def && def->schedule == NULL && def->load_group == NULL)
		return;
	if (!registered)
	{
		/* Attaching can fail, which it must not after the commit. */
		board_attach();
		RegisterXactCallback(transaction_ends, NULL);
		registered = true;
	}
	wake_at_commit = true;
}

/* This trigger fires when SQL writes definitions, which only a restore does. */
Datum
delta_load_wake_scheduler(PG_FUNCTION_ARGS)
{
	if (!CALLED_AS_TRIGGER(fcinfo))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("wake_scheduler() must be called as a trigger"));
	CommandCounterIncrement();
	if (all_definitions() != NIL)
		restore_begins();
	scheduler_wake(NULL);
	return PointerGetDatum(NULL);
}

/*
 * Cancels the scheduled run of the load or its group, if there is one. The caller may administer the load.
 * The signal is sent under the board's lock, so that the worker cannot have moved on.
 */
void
worker_cancel(const Definition *def)
{
	Definition *pacer = def->load_group ? pacer_of(group_members(def->load_group)) : NULL;
	int32 load_id = pacer ? pacer->load_id : def->load_id;
	Board *board = board_lock(LW_SHARED);

	for (const Seat *seat = board->seats; seat < board->seats + MAX_LOAD_WORKERS; seat++)
		if (seat->database == MyDatabaseId && seat->load_id == load_id && seat->phase == PHASE_RUNNING &&
			seat->pid != 0 && seat->pid != MyProcPid)
			(void) kill(seat->pid, SIGINT);
	board_unlock();
}

/*
 * Returns why the owner's scheduled loads do not run, or NULL. With an invalid owner, it gives only what
 * holds for the whole database.
 */
static const char *
scheduler_problem(Oid owner)
{
	HeapTuple tuple = SearchSysCacheCopy1(DATABASEOID, ObjectIdGetDatum(MyDatabaseId));
	Board *board = board_lock(LW_SHARED);
	bool served = board_serves(board, MyDatabaseId);
	bool running = board->scheduler != NULL;
	bool paused = board->paused;
	Shortage shortage = board->shortage;

	board_unlock();
	if (RecoveryInProgress())
		return "no scheduler runs on a standby";
	if (((Form_pg_database) GETSTRUCT(tuple))->datistemplate)
		return "no scheduler runs in a template database";
	if (!((Form_pg_database) GETSTRUCT(tuple))->datallowconn)
		return "no scheduler runs in a database that allows no connections";
	if (board_is_private())
		return "no shared memory is left for the scheduler: restart the server";
	if (!served)
		return "no scheduler is running: call delta_load.start_worker()";
	if (!running)
		return "the scheduler is not running yet";
	if (paused || settings_say_paused(owner))
		return "delta_load.paused is on";
	if (restore_is_under_way())
		return "the session that restored the loads has not ended";
	if (shortage == SHORT_OF_PROCESSES)
		return "no worker slot is free: raise max_worker_processes";
	if (shortage == SHORT_OF_WORKERS)
		return "loads are waiting for a worker: raise delta_load.max_workers";
	return NULL;
}

/* Gives the view "status" its reason. The catalog of 0.1.0 calls this without the owner. */
Datum
delta_load_scheduler_problem(PG_FUNCTION_ARGS)
{
	const char *problem =
		scheduler_problem(PG_NARGS() > 0 && !PG_ARGISNULL(0) ? PG_GETARG_OID(0) : InvalidOid);

	if (problem == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(problem));
}
