/* Telling from a plan how much of a table it may read. */
#ifndef DELTA_LOAD_WRITERS_PLAN_CHECK_H
#define DELTA_LOAD_WRITERS_PLAN_CHECK_H

#include "nodes/plannodes.h"

/* The most that a plan may read, from the best to the worst. */
typedef enum Effort
{
	EFFORT_LOOKUPS,         /* the rows that have the delta's keys */
	EFFORT_ONE_PASS,        /* every row, once */
	EFFORT_PARTIAL_LOOKUPS, /* for each row of the delta, all that share a part of its key */
	EFFORT_QUADRATIC,       /* for each row of one side, all of the other */
} Effort;

extern Effort plan_effort(const PlannedStmt *planned, const List *tables, int key_width);

#endif
