/* The board: the shared memory in which the scheduler, its workers and ordinary connections meet. */
#ifndef DELTA_LOAD_WORKER_BOARD_H
#define DELTA_LOAD_WORKER_BOARD_H

#include "storage/latch.h"
#include "storage/lwlock.h"

/*
 * Processes of different releases meet when the library is replaced without a restart; see handover.c. Raise
 * this number in each release, and whenever a struct that processes share changes.
 */
#define LAYOUT_NAME EXTENSION_NAME " layout 3"

#define MAX_SWITCHED_DATABASES 256
#define MAX_CHANGED_DATABASES 32
#define MAX_LAST_WORDS 128

/* What a worker is doing. pool.c relies on the order. */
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
	Oid owner;     /* of all loads that the worker runs */
	Oid login;     /* the role to connect as; invalid for the bootstrap superuser */
	int pid;       /* 0 until the worker has started, and after it has ended */
	Latch *latch;  /* the worker's; NULL while pid is 0 */
	Phase phase;
	int32 load_id; /* the load that was assigned last */
	int64 wait;    /* with PHASE_DONE: microseconds until the load is due again */
	bool at_rest;  /* with PHASE_DONE: only a commit on this server can give the load work */
	char last_words[MAX_LAST_WORDS]; /* the error that ended the worker */
} Seat;

/* The limit that keeps due loads waiting. */
typedef enum Shortage
{
	SHORT_OF_NOTHING,
	SHORT_OF_WORKERS,   /* delta_load.max_workers */
	SHORT_OF_PROCESSES, /* max_worker_processes */
} Shortage;

/*
 * The databases that start_worker() has switched on or, if the library is preloaded, that stop_worker() has
 * switched off. This is also the format of a file that other releases read, so it must not change.
 */
typedef struct Switched
{
	TimestampTz server_start; /* tells a file from before a restart */
	int count;
	Oid databases[MAX_SWITCHED_DATABASES];
} Switched;

/* All that the processes share. There is one for the server. */
typedef struct Board
{
	LWLock lock; /* guards all of it */
	Switched switched;
	Latch *scheduler;  /* NULL if none is running */
	bool inherited;    /* from the scheduler of another release, whose sessions cannot reach this board */
	bool paused;       /* delta_load.paused, as the scheduler sees it */
	bool crowded;      /* a load is waiting for a worker */
	Shortage shortage; /* why, once it has waited for a while */
	int changes;       /* databases to survey; more than `changed` holds means all */
	Oid changed[MAX_CHANGED_DATABASES];
	uint32 last_ticket; /* the ticket of the newest worker */
	Seat seats[MAX_LOAD_WORKERS];
} Board;

/* A run that ended with its process, which therefore could not record the failure. */
typedef struct LostRun
{
	Oid database;
	int32 load_id;
	TimestampTz started_at;
	char reason[MAX_LAST_WORDS]; /* empty if unknown */
} LostRun;

/* What a survey finds out about a load. */
typedef struct Finding
{
	int32 load_id;
	Oid owner;
	Oid login;    /* the role to connect as; invalid for the bootstrap superuser */
	int64 period; /* its schedule, in microseconds */
	int64 wait;   /* until it is next due */
	bool overdue; /* it may have missed a turn while no scheduler knew of it */
} Finding;

/* What a survey brings back from a database. */
typedef struct Report
{
	Oid extension;   /* invalid if it is not installed */
	Oid schema;      /* of the extension */
	bool incomplete; /* an open or prepared transaction is changing loads */
	int count;
	Finding loads[FLEXIBLE_ARRAY_MEMBER];
} Report;

extern bool preloaded; /* the library is in shared_preload_libraries */

extern void board_reserve(void);
extern const char *board_layout(void);
extern void board_attach(void);
extern bool board_is_private(void);
extern Board *board_lock(LWLockMode mode);
extern void board_unlock(void);
extern bool board_serves(const Board *board, Oid database);
extern void board_switch(Board *board, Oid database);
extern void board_note_change(Board *board, Oid database);

#endif
