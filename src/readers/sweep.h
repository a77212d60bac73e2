/*
 * Reading in the order of a value, from a mark on. All below the mark has been delivered. Above it lies the
 * open tail, which is read again by every run; a ledger of digests says which of its rows have been
 * delivered.
 */
#ifndef DELTA_LOAD_READERS_SWEEP_H
#define DELTA_LOAD_READERS_SWEEP_H

#include "utils/uuid.h"

#include "readers/ledger.h"
#include "scan/marks.h"

#define mark_of(position) ((Mark){(position)->mark, (position)->mark_open})

typedef struct Sweep
{
	SourceScan scan;
	Mark settled;          /* the next mark, unless the batch ends earlier */
	bool once;             /* a single pass, in which all that is read counts as settled */
	bool guards_late_rows; /* a new row brings the tail's known rows along, so that the last of a key wins */
	bool partial_view;     /* the scan leaves out rows that may be in the ledger */
	List *ceiling;         /* the scan's condition leaves out the values above this one, if any */
	List *tables; /* Source: all that the rows come from, if the scan's FROM item has ctid and xmin */
} Sweep;

extern void sweep_discard_ledger(const Reading *reading, SweptPosition *position);
extern void sweep_check_ledger(Reading *reading, Shard *shard);
extern bool sweep_read(Reading *reading, Shard *shard, Sweep *sweep);

#endif
