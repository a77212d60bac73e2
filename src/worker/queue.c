/*
 * The scheduler's jobs, one for each scheduled load. Whichever has been due longest goes first, in whatever
 * database.
 */
#include "delta_load.h"

#include "utils/hsearch.h"

#include "worker/pool.h"
#include "worker/queue.h"

#define PAUSE_PROBE_INTERVAL SECONDS(1)
#define PLACE_AGAIN_AFTER MILLISECONDS(10)
/* A load that has waited this long for a worker has status say so. */
#define SHORTAGE_AFTER SECONDS(2)

static dlist_head queue = DLIST_STATIC_INIT(queue);

/* Returns the hash table of all jobs, by JobKey. */
static HTAB *
jobs(void)
{
	static HTAB *table;
	HASHCTL control = {.keysize = sizeof(JobKey), .entrysize = sizeof(Job)};

	if (table == NULL)
		table = hash_create("delta_load jobs", 64, &control, HASH_ELEM | HASH_BLOBS);
	return table;
}

/* Returns NULL if the scheduler knows of no such load. */
Job *
job_find(Oid database, int32 load_id)
{
	return hash_search(jobs(), &(JobKey){database, load_id}, HASH_FIND, NULL);
}

/* Takes the job out of the queue if it is there, and gives it a new state. */
static void
set_state(Job *job, JobState state)
{
	if (job->state == JOB_QUEUED)
		dlist_delete(&job->node);
	job->state = state;
}

/* Puts the job into the queue. It searches from the tail, where a job that has just run usually belongs. */
void
job_queue(Job *job, Instant due)
{
	dlist_iter iter;

	set_state(job, JOB_QUEUED);
	job->due = due;
	dlist_reverse_foreach(iter, &queue)
	{
		if (dlist_container(Job, node, iter.cur)->due <= due)
		{
			dlist_insert_after(iter.cur, &job->node);
			return;
		}
	}
	dlist_push_head(&queue, &job->node);
}

/* Keeps the job out of the queue until a survey has looked at its load again. */
void
job_park(Job *job)
{
	set_state(job, JOB_PARKED);
	database_wants_survey(job->database, 0);
}

/* Returns when the first of the owner's queued jobs in the database is due, or NEVER. */
Instant
jobs_next_due(Oid database, Oid owner)
{
	dlist_iter iter;

	dlist_foreach (iter, &queue)
	{
		Job *job = dlist_container(Job, node, iter.cur);

		if (job->key.database == database && job->load.owner == owner)
			return job->due;
	}
	return NEVER;
}

/*
 * Puts off a job whose worker found delta_load.paused on, and its owner's other jobs in that database. Only
 * a connected process sees a pause that is set for its database or role, and nothing announces its end. So
 * this job keeps asking, ahead of the others.
 */
void
jobs_pause(Job *job)
{
	Instant probe_at = instant_now() + PAUSE_PROBE_INTERVAL;
	Instant others_at = probe_at + PAUSE_PROBE_INTERVAL / 2;
	dlist_mutable_iter iter;

	dlist_foreach_modify (iter, &queue)
	{
		Job *other = dlist_container(Job, node, iter.cur);

		if (other->due >= others_at)
			break;
		if (other->database == job->database && other->load.owner == job->load.owner)
			job_queue(other, others_at);
	}
	job_queue(job, probe_at);
}

/*
 * Adds or updates the job of a load that a survey has found. A known job keeps an earlier turn, unless its
 * schedule has changed.
 */
static void
update_job(Database *database, const Finding *load, Instant as_of)
{
	JobKey key = {database->oid, load->load_id};
	Instant due = instant_after(load->wait, load->period);
	bool known;
	Job *job = hash_search(jobs(), &key, HASH_ENTER, &known);

	if (!known)
		*job = (Job){.key = key, .database = database};
	if (known && job->load.period == load->period)
		due = Min(due, job->due);
	else if (load->overdue)
		due = instant_now();
	job->load = *load;
	job->at_rest = false;
	job->listed = true;

	/* A run that ended after the survey began knows better. */
	if (job->state != JOB_RUNNING && job->ended_at < as_of && (job->state == JOB_PARKED || due != job->due))
		job_queue(job, due);
}

/* Makes the database's jobs those of a survey that began at `as_of`. */
void
jobs_update(Database *database, const Report *report, Instant as_of)
{
	HASH_SEQ_STATUS scan;
	Job *job;

	for (int i = 0; i < report->count; i++)
		update_job(database, &report->loads[i], as_of);
	hash_seq_init(&scan, jobs());
	while ((job = hash_seq_search(&scan)) != NULL)
	{
		if (job->database == database && !job->listed)
		{
			set_state(job, JOB_PARKED);
			hash_search(jobs(), &job->key, HASH_REMOVE, NULL);
		}
		else
			job->listed = false;
	}
}

/*
 * Hands out what is due, and returns when to come back if no worker reports earlier. If jobs have to wait
 * for a worker, it sets *crowded, and after a while *shortage.
 */
Instant
jobs_dispatch(Shortage *shortage, bool *crowded)
{
	Instant now = instant_now();
	Instant next = NEVER;
	dlist_mutable_iter iter;

	dlist_foreach_modify (iter, &queue)
	{
		Job *job = dlist_container(Job, node, iter.cur);

		if (job->due > now)
			return Min(next, job->due);

		Placement placement = job->database->off_limits ? PLACE_OFF_LIMITS : pool_place(job, now);

		if (placement == PLACED)
			set_state(job, JOB_RUNNING);
		else if (placement == PLACE_NEEDLESS)
		{
			job_queue(job, instant_after(job->load.period, job->load.period));
			next = Min(next, job->due);
		}
		else if (placement == PLACE_SOON)
			next = Min(next, now + PLACE_AGAIN_AFTER);
		else if (placement != PLACE_OFF_LIMITS)
		{
			/* No worker is idle, so those behind it have to wait as well. */
			*crowded = true;
			if (now - job->due >= SHORTAGE_AFTER)
				*shortage = placement == PLACE_NO_WORKER ? SHORT_OF_WORKERS : SHORT_OF_PROCESSES;
			break;
		}
	}
	return next;
}
