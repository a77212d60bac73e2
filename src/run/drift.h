/* Following the changes of a source's schema. */
#ifndef DELTA_LOAD_RUN_DRIFT_H
#define DELTA_LOAD_RUN_DRIFT_H

#include "run/shape.h"
#include "scan/reading.h"

/* A run, as far as the changes around its load concern it. */
typedef struct Drift
{
	Load *load;                /* is resolved again after a table was altered */
	ReadScope *scope;          /* for reading the whole source */
	State *state;              /* the run's own, which it stores at its end */
	RunRecord *record;         /* gets the count of rows that are filled in */
	const RunRequest *request; /* says whether the run is a reload, and whether it may write */
	List *unfilled;            /* indexes of the mapped columns that the loaded rows have to get anew */
} Drift;

extern void drift_handle(Drift *drift);

#endif
