/* The scheduler's jobs, one for each scheduled load. */
#ifndef DELTA_LOAD_WORKER_QUEUE_H
#define DELTA_LOAD_WORKER_QUEUE_H

#include "lib/ilist.h"

#include "worker/databases.h"

typedef struct JobKey
{
	Oid database;
	int32 load_id;
} JobKey;

typedef enum JobState
{
	JOB_PARKED,  /* it waits for the next survey */
	JOB_QUEUED,  /* it is in the queue */
	JOB_RUNNING, /* a worker has it */
} JobState;

/* A scheduled load, in the scheduler's private memory. */
typedef struct Job
{
	JobKey key;
	Database *database;
	Finding load; /* as of the last survey */
	JobState state;
	dlist_node node; /* its place in the queue, with JOB_QUEUED */
	Instant due;
	Instant ended_at;    /* when its last turn ended */
	uint64 completions;  /* the number of transactions that the server had ended when its last turn began */
	bool at_rest;        /* that turn found that only a commit can give it work */
	int times_displaced; /* in a row: it was waiting for a lock, and had to give up its worker */
	bool false_start;    /* its last worker ended without having looked at it */
	bool listed;         /* during jobs_update(): the survey has found it */
} Job;

extern Job *job_find(Oid database, int32 load_id);
extern void job_queue(Job *job, Instant due);
extern void job_park(Job *job);
extern Instant jobs_next_due(Oid database, Oid owner);
extern void jobs_pause(Job *job);
extern void jobs_update(Database *database, const Report *report, Instant as_of);
extern Instant jobs_dispatch(Shortage *shortage, bool *crowded);

#endif
