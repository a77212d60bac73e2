/* The scheduler's list of databases. */
#ifndef DELTA_LOAD_WORKER_DATABASES_H
#define DELTA_LOAD_WORKER_DATABASES_H

#include "worker/board.h"
#include "worker/timing.h"

/* What the scheduler knows of a database, in its private memory. */
typedef struct Database
{
	Oid oid;                  /* the hash key */
	Oid extension;            /* as of the last survey; invalid if it is not installed */
	Oid schema;               /* of the extension */
	bool listed;              /* during databases_refresh(): it is still served */
	bool off_limits;          /* someone needs it, or the extension, to themselves */
	Instant survey_at;        /* NEVER if no survey is wanted */
	Instant no_survey_before; /* keeps surveys apart */
	int failed_surveys;       /* in a row */
	List *lost_runs;          /* LostRun: those that no survey has recorded yet */
} Database;

extern void database_wants_survey(Database *database, int64 delay);
extern Database *database_to_survey(Instant *when);
extern void database_lost_run(const LostRun *run);
extern void databases_refresh(void);
extern bool database_is_usable(Database *database);
extern void databases_watch(void);

#endif
