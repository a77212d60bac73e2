/*
 * The three kinds of background process, and what they share.
 *
 * One scheduler serves the whole server. It is connected to no database, so it runs no user's code, is in the
 * way of no DROP DATABASE, and takes one process slot however many databases there are. It learns a
 * database's loads from a survey, a process that reads them and exits. It hands each load that is due to a
 * worker, which is connected as the load's owner and stays for that owner's next load.
 */
#ifndef DELTA_LOAD_SCHEDULER_H
#define DELTA_LOAD_SCHEDULER_H

#include "lib/ilist.h"
#include "postmaster/bgworker.h"
#include "storage/latch.h"
#include "storage/lwlock.h"

#include "worker/worker.h"

/*
 * Processes of different releases meet when the library is replaced without a restart; see handover.c. Raise
 * this number in each release, and whenever a struct that processes share changes.
 */
#define LAYOUT_NAME EXTENSION_NAME " layout 2"

#define MAX_SWITCHED_DATABASES 256
#define MAX_CHANGED_DATABASES 32
#define MAX_LAST_WORDS 128

/* Microseconds on a clock that is never set. */
typedef int64 Instant;

#define NEVER PG_INT64_MAX
#define MILLISECONDS(count) ((count) *INT64CONST(1000))
#define SECONDS(count) ((count) *USECS_PER_SEC)

typedef enum Phase
{
	/* Set by the scheduler. */
	PHASE_IDLE,
	PHASE_ASSIGNED,
	PHASE_DISMISSED,
	/* Set by the worker; all but the first end its turn. */
	PHASE_RUNNING,
	PHASE_DONE,
	PHASE_PAUSED,
	PHASE_LOAD_CHANGED,     /* it is no scheduled load of this owner any more */
	PHASE_SETTINGS_CHANGED, /* only a new connection gets those of ALTER DATABASE and ALTER ROLE */
} Phase;

/* Where the scheduler and one worker meet. */
typedef struct Seat
{
	uint32 ticket; /* tells the worker from an earlier one that is slow to exit */
	Oid database;  /* invalid if the seat is free */
	Oid owner;
	Oid login;
	int pid;
	Latch *latch;
	Phase phase;
	int32 load_id;
	int64 wait;                      /* with PHASE_DONE: microseconds until the load is due again */
	char last_words[MAX_LAST_WORDS]; /* the error that ended the worker */
} Seat;

typedef enum Shortage
{
	SHORT_OF_NOTHING,
	SHORT_OF_WORKERS,   /* delta_load.max_workers */
	SHORT_OF_PROCESSES, /* max_worker_processes */
} Shortage;

/* The databases that start_worker() has switched on or, if the library is preloaded, stop_worker() has
 * switched off. This is also the format of a file that other releases read, so it must not change. */
typedef struct Switched
{
	TimestampTz server_start;
	int count;
	Oid databases[MAX_SWITCHED_DATABASES];
} Switched;

typedef struct Board
{
	LWLock lock; /* guards all of it */
	Switched switched;
	Latch *scheduler; /* NULL if none is running */
	bool inherited;   /* from the scheduler of another release, whose sessions cannot reach this board */
	bool paused;
	bool crowded;      /* a load is waiting for a worker */
	Shortage shortage; /* ...and has been for a while */
	int changes;       /* more than the array holds means that any database may have changed */
	Oid changed[MAX_CHANGED_DATABASES];
	uint32 last_ticket;
	Seat seats[MAX_LOAD_WORKERS];
} Board;

/* A run that ended with its process, which therefore could not record the failure. */
typedef struct LostRun
{
	Oid database;
	int32 load_id;
	TimestampTz started_at;
	char reason[MAX_LAST_WORDS];
} LostRun;

/* What a survey finds out about a load. */
typedef struct Finding
{
	int32 load_id;
	Oid owner;
	Oid login; /* the role to connect as; invalid for the bootstrap superuser */
	int64 period;
	int64 wait;   /* until it is next due */
	bool overdue; /* it may have missed a turn while no scheduler knew of it */
} Finding;

typedef struct Report
{
	Oid extension;
	Oid schema;
	bool incomplete; /* an open or prepared transaction is changing loads */
	int count;
	Finding loads[FLEXIBLE_ARRAY_MEMBER];
} Report;

/* The rest is the scheduler's private memory. */
typedef struct Database
{
	Oid oid;
	Oid extension;
	Oid schema;
	bool listed;
	bool off_limits;   /* someone needs it, or the extension, to themselves */
	Instant survey_at; /* NEVER if no survey is wanted */
	Instant no_survey_before;
	int failed_surveys;
	List *lost_runs;
} Database;

typedef struct JobKey
{
	Oid database;
	int32 load_id;
} JobKey;

typedef enum JobState
{
	JOB_PARKED, /* until the next survey */
	JOB_QUEUED,
	JOB_RUNNING,
} JobState;

typedef struct Job
{
	JobKey key;
	Database *database;
	Finding load;
	JobState state;
	dlist_node node;
	Instant due;
	Instant ended_at;
	bool false_start; /* its last worker ended without having looked at it */
	bool listed;
} Job;

typedef enum Placement
{
	PLACED,
	PLACE_SOON, /* a worker is about to be free */
	PLACE_OFF_LIMITS,
	PLACE_NO_WORKER,
	PLACE_NO_PROCESS,
} Placement;

/* shared.c */
extern bool preloaded;
extern void shared_reserve(void);
extern const char *shared_layout(void);
extern bool shared_is_missing(void);
extern Board *board_lock(LWLockMode mode);
extern void board_unlock(void);
extern bool board_serves(const Board *board, Oid database);
extern void board_switch(Board *board, Oid database);
extern void board_note_change(Board *board, Oid database);

/* handover.c */
extern bool handover_dismiss_schedulers(void);
extern void handover_check_parent(void);

/* settings.c */
extern List *settings_of_server(void);
extern void settings_forget_role(const List *server_settings);
extern void settings_apply_role(Oid role);
extern uint64 settings_fingerprint(Oid role);
extern bool settings_say_paused(Oid role);

/* crash.c */
extern void crash_save_switched(const Switched *switched);
extern void crash_restore_switched(Switched *switched);
extern List *crash_lost_runs(void);
extern void crash_note_run(int seat, const LostRun *run);
extern void crash_forget_runs(void);

/* timing.c */
extern Instant instant_now(void);
extern Instant instant_after(int64 wait, int64 period);
extern int64 period_of(const Definition *def);
extern int64 time_until_due(int64 period, const State *state);
extern bool is_overdue(int64 period, const State *state);

/* process.c */
extern BackgroundWorker process_describe(const char *role, const char *function, Datum argument);
extern BackgroundWorkerHandle *process_start(BackgroundWorker *process);
extern bool process_has_ended(BackgroundWorkerHandle *handle);
extern void process_connect(Oid database, Oid role);
extern void process_sleep(long milliseconds);
extern Oid installed_extension(void);
extern bool is_scheduled(const Definition *def);

/* databases.c */
extern Database *database_find(Oid oid);
extern void databases_refresh(void);
extern void databases_watch(void);
extern bool database_is_usable(Database *database);
extern void database_wants_survey(Database *database, int64 delay);
extern void database_lost_run(const LostRun *run);
extern Database *database_to_survey(Instant *when);

/* queue.c */
extern Job *job_find(Oid database, int32 load_id);
extern void job_queue(Job *job, Instant due);
extern void job_park(Job *job);
extern void jobs_pause(Job *job);
extern void jobs_update(Database *database, const Report *report, Instant as_of);
extern Instant jobs_dispatch(Shortage *shortage, bool *crowded);

/* pool.c */
extern Placement pool_place(Job *job, Instant now);
extern void pool_collect(void);
extern bool pool_make_room(void);
extern void pool_evacuate(Oid database);
extern List *pool_databases(void);
extern void pool_abandon(void);

/* survey.c */
extern void survey_collect(void);
extern Instant survey_start(Shortage *shortage);
extern void survey_cancel(Oid database);

#endif
