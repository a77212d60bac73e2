/* Following the changes of a source's schema. */
#ifndef DELTA_LOAD_RUN_DRIFT_H
#define DELTA_LOAD_RUN_DRIFT_H

#include "scan/reading.h"

typedef struct Drift
{
	Load *load; /* is resolved again after a table was altered */
	ReadScope *scope;
	State *state;
	RunRecord *record; /* gets the count of rows that are filled in */
	const RunRequest *request;
} Drift;

extern void drift_accept(const Load *load, State *state);
extern char *drift_new_name(const Load *load, const State *state, char *name);
extern void drift_handle(Drift *drift);

#endif
