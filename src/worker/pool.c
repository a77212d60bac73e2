/*
 * The workers, from the scheduler's side. Each serves one owner in one database.
 *
 * Every worker builds up caches of the loads that it runs, so quick runs are left to as few workers as keep
 * up. Replacing a worker costs as much as a hundred idle runs, so that is avoided where it can be.
 */
#include "delta_load.h"

#include "storage/proc.h"
#include "storage/procarray.h"
#include "utils/wait_event.h"

#include "monitor/freshness.h"
#include "worker/crash.h"
#include "worker/pool.h"
#include "worker/process.h"

/* A run that has taken longer is not worth waiting for. */
#define QUICK_RUN MILLISECONDS(25)
#define QUICK_EXIT SECONDS(1)
/* Long enough to keep the worker of a load that runs every minute. */
#define IDLE_LIMIT SECONDS(65)
#define SPARE_IDLE_LIMIT SECONDS(5)
/* A job at rest still gets a turn after this long, in case a setting or the like has given it work. */
#define LONGEST_REST SECONDS(60)
/* A job that has waited this long for a worker takes that of a run which has waited this long for a lock. */
#define LOCK_PATIENCE MILLISECONDS(500)
/* That run is tried again after 1 s, and then after twice as long each time, up to this many times. */
#define DISPLACED_DOUBLINGS 4

/* What the scheduler knows of a worker, in its private memory. */
typedef struct Worker
{
	BackgroundWorkerHandle *handle; /* NULL if the seat is free */
	Oid database;
	Oid owner;
	bool busy;             /* it has been assigned a load, and has not reported back */
	bool dismissed;        /* it has been told to exit */
	Instant since;         /* when it became busy, idle or dismissed */
	Instant blocked_since; /* when its run was first seen in the present wait for a lock; else NEVER */
	bool displaced;        /* it was dismissed because of that wait */
	LostRun run;           /* its latest run, as it would be recorded if the process ended */
} Worker;

/* Each has the index of its seat on the board. */
static Worker workers[MAX_LOAD_WORKERS];

#define seat_of(worker) ((int) ((worker) -workers))

/* Returns the next worker that has a process, or NULL after the last. Pass NULL for the first. */
static Worker *
next_worker(Worker *worker)
{
	for (worker = worker ? worker + 1 : workers; worker < workers + MAX_LOAD_WORKERS; worker++)
		if (worker->handle)
			return worker;
	return NULL;
}

static bool
is_idle(const Worker *worker)
{
	return !worker->busy && !worker->dismissed;
}

static bool
serves(const Worker *worker, Oid database, Oid owner)
{
	return worker->database == database && worker->owner == owner && !worker->dismissed;
}

/* Puts an order on the worker's seat, and wakes it. */
static void
tell(const Worker *worker, Phase phase)
{
	Seat *seat = &board_lock(LW_EXCLUSIVE)->seats[seat_of(worker)];
	Latch *latch = seat->latch;

	seat->phase = phase;
	seat->load_id = worker->run.load_id;
	board_unlock();
	if (latch)
		SetLatch(latch);
}

/* Has the worker exit. A run in progress is rolled back, and does not count as a failure. */
static void
dismiss(Worker *worker)
{
	if (worker->dismissed)
		return;
	worker->dismissed = true;
	worker->since = instant_now();
	if (worker->busy)
		TerminateBackgroundWorker(worker->handle);
	else
		tell(worker, PHASE_DISMISSED);
}

/* Returns the number of transactions that have written and ended, in all databases. */
static uint64
count_completions(void)
{
	LWLockAcquire(ProcArrayLock, LW_SHARED);

	uint64 count = TransamVariables->xactCompletionCount;

	LWLockRelease(ProcArrayLock);
	return count;
}

/* Hands a job to an idle worker. */
static void
assign(Worker *worker, Job *job, Instant now)
{
	Assert(is_idle(worker));
	job->completions = count_completions();
	job->at_rest = false;
	worker->blocked_since = NEVER;
	worker->busy = true;
	worker->since = now;
	worker->run = (LostRun){job->key.database, job->key.load_id, GetCurrentTimestamp(), ""};
	crash_note_run(seat_of(worker), &worker->run);
	tell(worker, PHASE_ASSIGNED);
}

static void
free_seat(const Worker *worker)
{
	board_lock(LW_EXCLUSIVE)->seats[seat_of(worker)] = (Seat){0};
	board_unlock();
}

/* Starts a worker for the job. The caller has made sure that a seat is free. */
static Placement
hire(Job *job, Instant now)
{
	Worker *worker = workers;

	if (!database_is_usable(job->database))
		return PLACE_OFF_LIMITS;
	while (worker->handle)
		worker++;
	Assert(seat_of(worker) < MAX_LOAD_WORKERS);

	/* stop_worker() waits for the seats that were taken before it switched the database off. */
	Board *board = board_lock(LW_EXCLUSIVE);
	uint32 ticket = ++board->last_ticket;
	bool served = board_serves(board, job->key.database);

	if (served)
		board->seats[seat_of(worker)] = (Seat){.ticket = ticket,
											   .database = job->key.database,
											   .owner = job->load.owner,
											   .login = job->load.login};
	board_unlock();
	if (!served)
		return PLACE_OFF_LIMITS;

	BackgroundWorker process = process_describe("worker", "delta_load_worker_main", UInt32GetDatum(ticket));

	*worker =
		(Worker){.handle = process_start(&process), .database = job->key.database, .owner = job->load.owner};
	if (worker->handle == NULL)
	{
		free_seat(worker);
		return PLACE_NO_PROCESS;
	}
	assign(worker, job, now);
	return PLACED;
}

/* Says whether an earlier seat has an idle worker for the same owner and database. */
static bool
has_idle_twin(const Worker *worker)
{
	for (Worker *other = next_worker(NULL); other; other = next_worker(other))
		if (other < worker && is_idle(other) && serves(other, worker->database, worker->owner))
			return true;
	return false;
}

/* Says whether a worker is about to leave its seat. */
static bool
one_is_leaving(Instant now)
{
	for (Worker *worker = next_worker(NULL); worker; worker = next_worker(worker))
		if (worker->dismissed && now - worker->since < QUICK_EXIT)
			return true;
	return false;
}

/*
 * Returns the idle worker that will be needed last, or NULL, and sets *needed_at. Turns recur in a cycle, so
 * the worker that has been idle longest would be the worst choice: it is needed next.
 */
static Worker *
least_needed(Instant *needed_at)
{
	Worker *chosen = NULL;

	for (Worker *worker = next_worker(NULL); worker; worker = next_worker(worker))
	{
		if (!is_idle(worker))
			continue;

		Instant due = has_idle_twin(worker) ? NEVER : jobs_next_due(worker->database, worker->owner);

		if (chosen == NULL || due > *needed_at)
		{
			chosen = worker;
			*needed_at = due;
		}
	}
	return chosen;
}

/*
 * Dismisses an idle worker, unless one is leaving anyway. Returns false if all are busy. Unless it is
 * `urgent`, a worker first gets to run its own jobs that are due.
 */
bool
pool_make_room(bool urgent)
{
	Instant now = instant_now();
	Instant needed_at = NEVER;

	if (one_is_leaving(now))
		return true;

	Worker *worker = least_needed(&needed_at);

	if (worker && (urgent || needed_at > now))
		dismiss(worker);
	return worker != NULL;
}

/*
 * Says whether the process waits for a lock. Advisory locks do not count, since a user's code takes them to
 * wait on purpose.
 */
static bool
waits_for_lock(int pid)
{
	volatile PGPROC *process = BackendPidGetProc(pid);
	uint32 event = process ? process->wait_event_info : 0;

	return (event & 0xFF000000) == PG_WAIT_LOCK && event != (PG_WAIT_LOCK | LOCKTAG_ADVISORY);
}

/*
 * Dismisses a worker that is stuck behind a lock, or returns false. Its run is rolled back, so it must have
 * waited longer than it has worked.
 *
 * A run may have to wait at every turn, and still has to get its lock in the end. So the one goes that has
 * given way least often, and among those the latest, while the others keep their places in the locks' queues.
 * A run that is the only one stuck may wait twice as long as in its last turn.
 */
static bool
displace_blocked_run(Instant now)
{
	Worker *chosen = NULL;
	int fewest = 0;
	int blocked = 0;

	for (Worker *worker = next_worker(NULL); worker; worker = next_worker(worker))
	{
		if (!worker->busy || worker->dismissed || worker->blocked_since == NEVER)
			continue;

		Job *job = job_find(worker->database, worker->run.load_id);
		int times = job ? job->times_displaced : 0;

		blocked++;
		if (now - worker->blocked_since >= worker->blocked_since - worker->since &&
			(chosen == NULL || times < fewest || (times == fewest && worker->since > chosen->since)))
		{
			chosen = worker;
			fewest = times;
		}
	}
	if (chosen == NULL || ((blocked == 1 || fewest == 0) &&
						   now - chosen->blocked_since < LOCK_PATIENCE << Min(fewest, DISPLACED_DOUBLINGS)))
		return false;
	ereport(LOG, errmsg("delta_load stops a run that waits for a lock in database %u, to let other loads run",
						chosen->database));
	chosen->displaced = true;
	dismiss(chosen);
	return true;
}

/* Says whether the job's turn would find nothing, and if so moves fresh_as_of as that turn would. */
static bool
skip_turn(const Job *job, Instant now)
{
	/* The clock is read first, so that the count covers all commits before that time. */
	TimestampTz as_of = GetCurrentTimestamp();

	if (!job->at_rest || now - job->ended_at >= LONGEST_REST || job->completions != count_completions())
		return false;
	freshness_extend_ring(job->key.database, job->key.load_id, as_of);
	return true;
}

/*
 * Gives a due job to an idle worker of its owner, or else to a new one. Unless the job is late, it rather
 * waits for a worker that has only just begun a run.
 */
Placement
pool_place(Job *job, Instant now)
{
	bool late = now - job->due > Min(job->load.period / 2, SECONDS(1));
	Placement placement = PLACE_NO_WORKER;
	int count = 0;

	for (Worker *worker = next_worker(NULL); worker; worker = next_worker(worker))
	{
		count++;
		if (!serves(worker, job->key.database, job->load.owner))
			continue;
		if (!worker->busy)
		{
			assign(worker, job, now);
			return PLACED;
		}
		if (!late && now - worker->since < QUICK_RUN)
			return PLACE_SOON;
	}
	if (count < setting_max_workers)
		placement = hire(job, now);
	if (placement != PLACE_NO_WORKER && placement != PLACE_NO_PROCESS)
		return placement;
	if (skip_turn(job, now))
		return PLACE_NEEDLESS;
	if (pool_make_room(late) || (now - job->due >= LOCK_PATIENCE && displace_blocked_run(now)))
		return PLACE_SOON;
	return placement;
}

/* Deals with the job of a worker that ended in mid-turn, and not at our request. */
static void
lose_turn(Worker *worker, const Seat *seat, Job *job)
{
	/* Its role may have lost the right to log in since the last survey; that is no reason to fail. */
	job->false_start = seat->phase == PHASE_ASSIGNED && !job->false_start;
	job_park(job);
	if (job->false_start)
		return;
	job->due = NEVER;
	strlcpy(worker->run.reason, seat->last_words, MAX_LAST_WORDS);
	database_lost_run(&worker->run);
}

/* Decides what becomes of a job whose worker has reported back or ended. `seat` is a copy. */
static void
end_turn(Worker *worker, const Seat *seat, Instant now)
{
	Job *job = job_find(worker->database, worker->run.load_id);

	worker->busy = false;
	worker->since = now;
	crash_note_run(seat_of(worker), NULL);
	if (job == NULL || job->state != JOB_RUNNING)
		return;
	job->ended_at = now;
	if (seat->phase <= PHASE_RUNNING && !worker->dismissed)
	{
		lose_turn(worker, seat, job);
		return;
	}
	job->false_start = false;
	job->at_rest = seat->phase == PHASE_DONE && seat->at_rest;
	if (worker->displaced && seat->phase <= PHASE_RUNNING)
	{
		job_queue(job, now + (SECONDS(1) << Min(job->times_displaced, DISPLACED_DOUBLINGS)));
		job->times_displaced++;
		return;
	}
	job->times_displaced = 0;
	if (seat->phase == PHASE_DONE)
		job_queue(job, instant_after(seat->wait, job->load.period));
	else if (seat->phase == PHASE_PAUSED)
		jobs_pause(job);
	else if (seat->phase == PHASE_LOAD_CHANGED)
		job_park(job);
	else
		job_queue(job, job->due);
}

/* Returns how long the worker may stay idle, which is less if its owner has another idle one. */
static int64
idle_limit(const Worker *worker)
{
	return has_idle_twin(worker) ? SPARE_IDLE_LIMIT : IDLE_LIMIT;
}

/* Takes in what the workers have to report, and lets go of those that are not needed. */
void
pool_collect(void)
{
	Instant now = instant_now();
	int staying = 0;
	pid_t pid;

	for (Worker *worker = next_worker(NULL); worker; worker = next_worker(worker))
	{
		/* In this order, so that the seat has all that a worker said before it ended. */
		bool ended = GetBackgroundWorkerPid(worker->handle, &pid) == BGWH_STOPPED;
		Seat seat = board_lock(LW_SHARED)->seats[seat_of(worker)];

		board_unlock();
		if (worker->busy && (ended || seat.phase > PHASE_RUNNING))
			end_turn(worker, &seat, now);
		worker->blocked_since =
			worker->busy && waits_for_lock(seat.pid) ? Min(worker->blocked_since, now) : NEVER;
		if (ended)
		{
			free_seat(worker);
			pfree(worker->handle);
			worker->handle = NULL;
		}
		else if (is_idle(worker) &&
				 (seat.phase == PHASE_SETTINGS_CHANGED || now - worker->since > idle_limit(worker)))
			dismiss(worker);
		staying += !ended && !worker->dismissed;
	}

	/* The setting may have been lowered. */
	for (Worker *worker = next_worker(NULL); worker; worker = next_worker(worker))
	{
		if (staying > (setting_paused ? 0 : setting_max_workers) && is_idle(worker))
		{
			dismiss(worker);
			staying--;
		}
	}
}

/* Dismisses all workers in the database. */
void
pool_evacuate(Oid database)
{
	for (Worker *worker = next_worker(NULL); worker; worker = next_worker(worker))
		if (worker->database == database)
			dismiss(worker);
}

/* Returns the OIDs of the databases that have workers. */
List *
pool_databases(void)
{
	List *databases = NIL;

	for (Worker *worker = next_worker(NULL); worker; worker = next_worker(worker))
		databases = list_append_unique_oid(databases, worker->database);
	return databases;
}

/* Dismisses all workers as the scheduler exits, since nobody would keep them out of other people's way. */
void
pool_abandon(void)
{
	for (Worker *worker = next_worker(NULL); worker; worker = next_worker(worker))
	{
		dismiss(worker);
		free_seat(worker);
	}
}
