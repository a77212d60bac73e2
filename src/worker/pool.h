/* The workers, from the scheduler's side. */
#ifndef DELTA_LOAD_WORKER_POOL_H
#define DELTA_LOAD_WORKER_POOL_H

#include "worker/queue.h"

/* What came of looking for a worker for a job. */
typedef enum Placement
{
	PLACED,
	PLACE_SOON,       /* a worker is about to be free */
	PLACE_NEEDLESS,   /* the job can have no work, so no worker is replaced for this turn */
	PLACE_OFF_LIMITS, /* our processes have to stay out of the job's database */
	PLACE_NO_WORKER,  /* delta_load.max_workers is used up */
	PLACE_NO_PROCESS, /* max_worker_processes is used up */
} Placement;

extern bool pool_make_room(bool urgent);
extern Placement pool_place(Job *job, Instant now);
extern void pool_collect(void);
extern void pool_evacuate(Oid database);
extern List *pool_databases(void);
extern void pool_abandon(void);

#endif
