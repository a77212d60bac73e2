/* The scheduler's list of databases. */
#ifndef DELTA_LOAD_WORKER_DATABASES_H
#define DELTA_LOAD_WORKER_DATABASES_H

#include "worker/board.h"
#include "worker/timing.h"

/* What the scheduler knows of a database, in its private memory. */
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

extern Database *database_find(Oid oid);
extern void database_wants_survey(Database *database, int64 delay);
extern Database *database_to_survey(Instant *when);
extern void database_lost_run(const LostRun *run);
extern void databases_refresh(void);
extern bool database_is_usable(Database *database);
extern void databases_watch(void);

#endif
