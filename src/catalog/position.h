/* How far a load has read each shard of its source. */
#ifndef DELTA_LOAD_CATALOG_POSITION_H
#define DELTA_LOAD_CATALOG_POSITION_H

#include "catalog/record.h"

/* How far one shard has been read. Values are lists of text, one item for each part of the delta value. */
typedef struct Position
{
	Stored stored;
	int32 load_id;
	Oid shard;
	bool started;
	List *mark;         /* all below it is delivered */
	bool mark_open;     /* rows equal to it may be undelivered */
	List *highest;      /* the highest value that a run has seen */
	List *replay_until; /* after a rewind: rows up to here were delivered before */
	List *candidate;    /* becomes the mark once `blockers` have ended */
	bool candidate_open;
	List *blockers;
	TimestampTz listed_at;
	List *stamp; /* reveals that the source was emptied or its sequence restarted */
	int64 ledger_rows;
	List *ledger_columns;
	char *capture_from;
	char *capture_to;     /* the end of a window that is being read in batches */
	bool capture_inexact; /* a key may have been delivered out of its window */
	bool queue_copied;
	bool swept;            /* a pass in batches has read all of this shard */
	bool emptied;          /* rows went without a trace, so the last batch compares keys */
	bool ledger_rewritten; /* not stored */
} Position;

extern const RecordType position_type;

extern List *positions_of(int32 load_id);
extern void forget_positions(int32 load_id, bool rewind);

#endif
