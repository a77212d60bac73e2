/*
 * The scheduler's main loop. It never waits for a lock or for another process.
 *
 * One scheduler serves the whole server. It is connected to no database, so it runs no user's code, is in the
 * way of no DROP DATABASE, and takes one process slot however many databases there are. It learns a
 * database's loads from a survey, a process that reads them and exits. It hands each load that is due to a
 * worker, which is connected as the load's owner and stays for that owner's next load.
 */
#include "delta_load.h"

#include "storage/ipc.h"

#include "worker/crash.h"
#include "worker/pool.h"
#include "worker/process.h"
#include "worker/survey.h"

/* New and dropped databases are noticed this late at most. */
#define REFRESH_INTERVAL SECONDS(1)
/* Well below deadlock_timeout, and the 5 s that DROP DATABASE waits for connections to end. */
#define WATCH_INTERVAL MILLISECONDS(100)
/* Sessions that still have another release's library cannot wake us, so their loads are looked for. */
#define INHERITED_SURVEY_INTERVAL SECONDS(10)

PGDLLEXPORT void delta_load_scheduler_main(Datum argument);

/*
 * Ends the scheduler's survey and workers as it exits. Runs that are cut short here are not the loads'
 * failures.
 */
static void
resign(int code, Datum argument)
{
	LWLockReleaseAll();

	Board *board = board_lock(LW_EXCLUSIVE);
	bool in_office = board->scheduler == MyLatch;

	board_unlock();
	if (!in_office)
		return;
	survey_cancel(InvalidOid);
	pool_abandon();
	crash_forget_runs();
	board_lock(LW_EXCLUSIVE)->scheduler = NULL;
	board_unlock();
}

/*
 * Makes this process the scheduler, unless another is. start_worker() cannot tell whether an earlier
 * scheduler is about to be restarted, so there may be two.
 */
static bool
take_office(void)
{
	before_shmem_exit(resign, 0);

	Board *board = board_lock(LW_EXCLUSIVE);
	bool vacant = board->scheduler == NULL;

	if (vacant)
		board->scheduler = MyLatch;
	board_unlock();
	return vacant;
}

/*
 * Gives up the office if no database is served any more. This is decided under the board's lock, so that
 * start_worker() either keeps this scheduler on or gets a new one in.
 */
static bool
retire_if_unwanted(void)
{
	if (preloaded || pool_databases() != NIL)
		return false;

	Board *board = board_lock(LW_EXCLUSIVE);
	bool unwanted = board->switched.count == 0;

	if (unwanted)
		board->scheduler = NULL;
	board_unlock();
	return unwanted;
}

/* Says whether another process has asked for a survey. */
static bool
has_news(void)
{
	bool news = board_lock(LW_SHARED)->changes > 0;

	board_unlock();
	return news;
}

static void
survey_all_if_inherited(void)
{
	Board *board = board_lock(LW_EXCLUSIVE);

	if (board->inherited)
		board->changes = MAX_CHANGED_DATABASES + 1;
	board_unlock();
}

/*
 * Starts a survey and runs, tells the board what is in their way, and returns when there will be more to
 * start.
 */
static Instant
start_what_is_due(void)
{
	Shortage shortage = SHORT_OF_NOTHING;
	bool crowded = false;
	Instant next = NEVER;

	if (!setting_paused)
	{
		/* The survey goes first, or a busy pool would never leave it a process slot. */
		Instant next_survey = survey_start(&shortage);
		Instant next_job = jobs_dispatch(&shortage, &crowded);

		next = Min(next_survey, next_job);
	}

	Board *board = board_lock(LW_EXCLUSIVE);

	board->paused = setting_paused;
	board->crowded = crowded;
	board->shortage = shortage;
	board_unlock();
	return next;
}

/* Runs the scheduler. The postmaster restarts it after any exit but with code 0. */
void
delta_load_scheduler_main(Datum argument)
{
	MemoryContext round =
		AllocSetContextCreate(TopMemoryContext, "delta_load scheduler", ALLOCSET_DEFAULT_SIZES);
	Instant refresh_at = 0;
	Instant watch_at = 0;
	Instant survey_all_at = 0;

	process_connect(InvalidOid, InvalidOid);
	if (board_is_private() || !take_office())
		proc_exit(0);
	MemoryContextSwitchTo(round);
	databases_refresh();
	each (LostRun, run, crash_lost_runs())
		database_lost_run(run);

	while (!retire_if_unwanted())
	{
		Instant now = instant_now();

		pool_collect();
		survey_collect();
		if (now >= survey_all_at)
		{
			survey_all_if_inherited();
			survey_all_at = now + INHERITED_SURVEY_INTERVAL;
		}
		if (now >= refresh_at || has_news())
		{
			databases_refresh();
			refresh_at = now + REFRESH_INTERVAL;
		}
		if (now >= watch_at)
		{
			databases_watch();
			watch_at = now + WATCH_INTERVAL;
		}

		Instant next = start_what_is_due();

		next = Min(next, pool_databases() != NIL ? watch_at : refresh_at);
		MemoryContextReset(round);
		now = instant_now();
		process_sleep((long) ((Max(next - now, 0) + 999) / 1000));
	}
	proc_exit(0);
}
