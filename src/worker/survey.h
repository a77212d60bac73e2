/* Surveys, the processes that bring a database's scheduled loads to the scheduler. */
#ifndef DELTA_LOAD_WORKER_SURVEY_H
#define DELTA_LOAD_WORKER_SURVEY_H

#include "worker/board.h"
#include "worker/timing.h"

extern Instant survey_start(Shortage *shortage);
extern void survey_collect(void);
extern void survey_cancel(Oid database);

#endif
