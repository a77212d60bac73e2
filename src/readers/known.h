/* The values that a distinct or run_id load has stored. */
#ifndef DELTA_LOAD_READERS_KNOWN_H
#define DELTA_LOAD_READERS_KNOWN_H

#include "scan/reading.h"

/* The columns of a spool of values. A spool may have only the first one or two. */
enum
{
	AT_VALUE,
	AT_REPLAYED, /* it was loaded once, and reset() has made it new again */
	AT_LOADED,
	AT_ROW, /* the ctid of its row in known_value */
	KNOWN_COLUMNS
};

/* What one run has read of the stored values of one shard. */
typedef struct Known
{
	Reading *reading;
	Oid shard;     /* what they are stored under: a shard, or the whole source */
	Column *value; /* the delta column */
	Spool *stored; /* has all the columns above */
	bool partial;  /* `stored` lists only the values of one batch, without their rows */
} Known;

extern Spool *value_spool(const Column *value, int width);
extern void known_read(Known *known, bool only_waiting, bool with_announced);
extern void known_read_for(Known *known, Spool *present);
extern Spool *known_look_up(const Known *known);
extern void known_store(const Known *known, Spool *chosen, RunRecord *record);
extern void known_forget(const Load *load, const char *typed);

#endif
