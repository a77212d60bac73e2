/* The open transactions that could still commit rows below a value that is visible now. */
#ifndef DELTA_LOAD_READERS_ACTIVITY_H
#define DELTA_LOAD_READERS_ACTIVITY_H

#include "source/source.h"

typedef struct Activity
{
	/* The caller sets these. Transactions that write to the source always block. */
	List *places;          /* the servers to ask; see activity_watch() */
	bool all_block;        /* every open transaction of the database blocks */
	bool uses_clock;       /* the value is a time, so transactions whose start is hidden block */
	bool indirect;         /* a function may read any table, so prepared transactions that wrote block */
	bool self_blocks;      /* the run's own transaction may write to the source after the run */
	TimestampTz own_start; /* the earliest time that the run's own session may still write */

	/* activity_look() sets these. */
	TimestampTz earliest_start; /* of the open transactions and statements whose start is known */
	char *oldest;               /* names the one that began then; NULL if it is our own */
	bool starts_suffice;        /* every blocker has a known start, and has not written to the source yet */
	char *unseen; /* names a Citus node whose transactions are not known, which voids the look; or NULL */
} Activity;

/* A time is settled only once it is this old. That allows for rounding and for small steps of the clock. */
#define CLOCK_MARGIN (2 * USECS_PER_SEC)

extern void activity_watch(Activity *activity, const Source *source, List *relations, bool writers_only);
extern bool activity_spans_nodes(const Activity *activity);
extern void activity_look(Activity *activity);
extern List *activity_blockers(const Activity *activity);
extern List *activity_remaining(const Activity *activity, const List *blockers);
extern bool activity_worth_polling(const Activity *activity, const List *blockers);
extern char *activity_describe(const Activity *activity, const List *blockers);

#endif
