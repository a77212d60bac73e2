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

extern Job *job_find(Oid database, int32 load_id);
extern void job_queue(Job *job, Instant due);
extern void job_park(Job *job);
extern void jobs_pause(Job *job);
extern void jobs_update(Database *database, const Report *report, Instant as_of);
extern Instant jobs_dispatch(Shortage *shortage, bool *crowded);

#endif
