/* The open transactions that could still commit rows below a value that is visible now. */
#ifndef DELTA_LOAD_READERS_ACTIVITY_H
#define DELTA_LOAD_READERS_ACTIVITY_H

#include "source/source.h"

typedef struct Activity
{
	/* Set by the caller. Transactions that write to the source always block. */
	List *places;
	bool all_block;        /* so does every open transaction of the database */
	bool uses_clock;       /* so do those whose start is hidden */
	bool indirect;         /* so does every prepared one, since a function may read any table */
	bool self_blocks;      /* the run's own transaction may write to the source after the run */
	TimestampTz own_start; /* the earliest time that the run's own session may still write */

	/* Set by activity_look(). */
	TimestampTz horizon;   /* no open transaction or statement with a known start began before this */
	char *oldest;          /* in words; NULL if it is our own */
	bool horizon_suffices; /* every blocker has a known start, and has not written to the source yet */
} Activity;

/* A time is settled only once it is this old, which allows for rounding and for small steps of
 * the clock. */
#define CLOCK_MARGIN (2 * USECS_PER_SEC)

extern void activity_watch(Activity *activity, const Source *source, List *relations, bool writers_only);
extern void activity_look(Activity *activity);
extern List *activity_blockers(const Activity *activity);
extern List *activity_remaining(const Activity *activity, const List *blockers);
extern bool activity_worth_polling(const Activity *activity, const List *blockers);
extern char *activity_describe(const Activity *activity, const List *blockers);

#endif
