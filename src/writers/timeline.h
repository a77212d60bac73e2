/* Putting dated rows in their places among the versions of their keys. */
#ifndef DELTA_LOAD_WRITERS_TIMELINE_H
#define DELTA_LOAD_WRITERS_TIMELINE_H

#include "load/row.h"
#include "writers/write.h"

/*
 * An item is a row of the delta with two more columns. It is one of three things:
 *
 *     a dated row   EXTRA_VALID_FROM is its date.
 *     a version     It has its period, and no EXTRA_SEQUENCE.
 *     a note        It has EXTRA_GONE, and says that its key has earlier versions than those among the items.
 */
#define ITEM_DIGEST(load) extra_at(load, DELTA_EXTRAS) /* the hash of the key */
#define ITEM_FORMER_START(load)                                                                              \
	(extra_at(load, DELTA_EXTRAS) + 1) /* in an edit: the version that is meant                              \
										*/

/* The changes to the target, as items. Made in this order, they never let two periods overlap. */
typedef struct Edits
{
	Spool *removed;
	Spool *shortened;
	Spool *lengthened;
	Spool *rewritten; /* these get new values, and may be lengthened too */
	Spool *added;
} Edits;

extern Spool *timeline_items(const Load *load);
extern void timeline_plan(Write *write, Spool *items, TimestampTz first_start, const Edits *edits);

#endif
