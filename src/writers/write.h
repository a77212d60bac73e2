/* Write modes. A writer is given the rows of a delta, and knows nothing of how they were found. */
#ifndef DELTA_LOAD_WRITERS_WRITE_H
#define DELTA_LOAD_WRITERS_WRITE_H

#include "run/run.h"
#include "util/column.h"
#include "util/spool.h"

typedef struct Direct Direct;

typedef struct Write
{
	Spool *rows;
	int64 gone_rows; /* among them */
	bool any_replayed;
	bool any_reversed; /* a period ends before it begins */
	bool null_in_key[MAX_KEY_COLUMNS];
	TimestampTz stamp;

	Direct *direct;
	bool direct_tried;
	bool emptied;
	int64 rows_before; /* for max_delete_fraction; -1 until counted */
	Spool *own;        /* the writer's */
	Spool *seen;       /* for the tracking table */
	List *cascades;    /* see cascade_note_deletes() */

	bool wrote; /* something that the run's counts do not show */
	bool command_ran;
} Write;

extern bool has_live_rows(const Run *run);
extern bool has_gone_rows(const Run *run);
extern void write_begin(Run *run, List *columns);
extern void write_note_nulls(Run *run, Row row);
extern void write_row(Run *run, Row row);
extern bool write_wants_keys(const Run *run);
extern void count_rows_before(Run *run);
extern void write_as_one_statement(Run *run, void (*action)(Run *, void *), void *arg);
extern void write_finish(Run *run, Spool *keys);
extern void write_explain(Run *run, List *columns);

#endif
