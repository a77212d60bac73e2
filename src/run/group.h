/* Running the loads of a group as one. */
#ifndef DELTA_LOAD_RUN_GROUP_H
#define DELTA_LOAD_RUN_GROUP_H

#include "run/run.h"

/* One run of a group: each member runs once, and all in the caller's transaction. */
typedef struct Round
{
	/* The caller sets these. */
	const char
		*group; /* spelled exactly; NULL for loads of one owner that are in no group, which `only` lists */
	RunRequest request;
	List *only; /* the ids of the members to run, or NIL for all that are active */
	bool waits; /* it waits for a member that another transaction has */

	/* group_run() sets these. */
	bool busy;      /* another transaction has a member, so nothing was run */
	List *runs;     /* Run, in the order of the members' names */
	int32 culprit;  /* after an error: the member that failed, or 0 if that is not known */
	List *suspects; /* Run: while triggers fire, the members that they may belong to */
} Round;

extern void group_run(Round *round);

#endif
