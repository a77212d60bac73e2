/*
 * The workers, from the scheduler's side. Each serves one owner in one database.
 *
 * Every worker builds up caches of the loads that it runs, so quick runs are left to as few workers as keep
 * up.
 */
#include "delta_load.h"

#include "worker/crash.h"
#include "worker/pool.h"
#include "worker/process.h"

/* A run that has taken longer is not worth waiting for. */
#define QUICK_RUN MILLISECONDS(25)
#define QUICK_EXIT SECONDS(1)
/* Long enough to keep the worker of a load that runs every minute. */
#define IDLE_LIMIT SECONDS(65)
#define SPARE_IDLE_LIMIT SECONDS(5)

/* What the scheduler knows of a worker, in its private memory. */
typedef struct Worker
{
	BackgroundWorkerHandle *handle; /* NULL if the seat is free */
	Oid database;
	Oid owner;
	bool busy;      /* it has been assigned a load, and has not reported back */
	bool dismissed; /* it has been told to exit */
	Instant since;  /* when it became busy, idle or dismissed */
	LostRun run;    /* its latest run, as it would be recorded if the process ended */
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

/* Hands a job to an idle worker. */
static void
assign(Worker *worker, const Job *job, Instant now)
{
	Assert(is_idle(worker));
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
hire(const Job *job, Instant now)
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

/*
 * Dismisses the worker that has been idle longest, unless one is leaving anyway. Returns false if all are
 * busy.
 */
bool
pool_make_room(void)
{
	Instant now = instant_now();
	Worker *idlest = NULL;

	for (Worker *worker = next_worker(NULL); worker; worker = next_worker(worker))
	{
		if (worker->dismissed && now - worker->since < QUICK_EXIT)
			return true;
		if (is_idle(worker) && (idlest == NULL || worker->since < idlest->since))
			idlest = worker;
	}
	if (idlest)
		dismiss(idlest);
	return idlest != NULL;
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
	if ((placement == PLACE_NO_WORKER || placement == PLACE_NO_PROCESS) && pool_make_room())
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
	for (Worker *other = next_worker(NULL); other; other = next_worker(other))
		if (other < worker && is_idle(other) && serves(other, worker->database, worker->owner))
			return SPARE_IDLE_LIMIT;
	return IDLE_LIMIT;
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
