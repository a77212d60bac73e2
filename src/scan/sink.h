/*
 * Where a reader puts its rows. A run has a sink that writes them; pending, explain and verify have others.
 */
#ifndef DELTA_LOAD_SCAN_SINK_H
#define DELTA_LOAD_SCAN_SINK_H

#include "scan/explanation.h"

struct Reading;

typedef struct Sink
{
	/* These are set when the sink is made. */
	bool moves_position;      /* the rows count as delivered, so the reader's new position will be stored */
	bool wants_all_pending;   /* also the rows that an option holds back, and deletes that change nothing */
	Explanation *explanation; /* if set, statements are described here instead of being run */

	bool wants_order; /* begin() sets it if the rows should come in the order of the delta value */
	int64 rows;       /* how many rows it has accepted */

	/* Is called after the snapshots are taken, before the first row. */
	void (*begin)(struct Sink *sink, struct Reading *reading);

	/* Takes a row of a scan, which it may overwrite. Its second argument is the sink. */
	RowCallback put;

	/* Optional: would it take the source's tuples as they are? Then they go to put_tuple(). */
	bool (*takes_tuples)(struct Sink *sink, const Source *source);
	TupleCallback put_tuple;

	/* Is called after the last row. */
	void (*finish)(struct Sink *sink);
} Sink;

#endif
