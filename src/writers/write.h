/* The writing side of one run: all that a writer gets, and all that it keeps between rows. */
#ifndef DELTA_LOAD_WRITERS_WRITE_H
#define DELTA_LOAD_WRITERS_WRITE_H

#include "catalog/run_log.h"
#include "load/outline.h"
#include "load/writer.h"
#include "scan/explanation.h"
#include "writers/joint.h"

typedef struct Write
{
	const Load *load;
	const Writer *writer; /* the load's own, except in a repair */
	bool deletes_rows;    /* as in the load's policy, except in a repair */
	bool may_reject;      /* a row that fails can be set aside, so no check may be left to the commit */
	bool is_distributed;  /* the target's rows are on other nodes */
	const Outline *outline;
	MemoryContext context; /* lasts as long as the write */
	RunRecord *record;     /* gets the counts */
	State *state;          /* gets last_stamp */
	const Joint *joint;    /* NULL unless it counts as one statement with the writes of other loads */
	bool insists;          /* as in the RunRequest */

	/* A write that has one of these changes nothing, and has no state. */
	Explanation *explanation; /* gets the statements, of which none is run */
	Snapshot snapshot;        /* under which queries see the target, in order to compare it */

	Spool *held;       /* if set, it gets all rows, and other writes deal with them; see run/pieces.c */
	Spool *rows;       /* the rows that wait for the writer's finish() */
	int64 gone_rows;   /* how many of them are deletes */
	bool any_replayed; /* one of them was delivered before a rewind */
	bool any_reversed; /* a period ends before it begins */
	bool null_in_key[MAX_KEY_COLUMNS]; /* a NULL has been met in that column of the key */
	TimestampTz stamp;                 /* the time to write into target rows */

	const struct Way *way;   /* NULL until direct_way() is asked */
	struct Handle *stream;   /* NULL unless rows are written as they arrive */
	bool stream_tried;       /* it has been decided whether they are */
	bool found_empty_target; /* they go into a target without rows, so it has no keys to delete */
	bool lacks_all_keys; /* the target counts as such, though a failed try or other pieces have left pages */
	int64 last_key;      /* the first key column of the last row, if that is a number or a time */
	int64 keys_noted;    /* how many such values have come */
	int64 key_falls;     /* how many of them were lower than the one before */

	bool emptied;       /* empty_target() has run */
	int64 rows_before;  /* for max_delete_fraction; -1 until counted */
	Snapshot uncounted; /* shows rows that rows_before still lacks, or is NULL */
	Spool *own;         /* rows that the writer keeps for itself */
	Spool *seen;        /* keys for the tracking table */
	Spool *postponed;   /* keys that are still to be deleted; see distributed.c */
	char *deferred;     /* the names of the constraints that it has made immediate, or NULL */
	List *cascades;     /* the actions of the foreign keys that refer to the target; see cascade.c */
	List *watched;      /* Reached: the tables that those actions may change */
	List *reached;      /* Reached: the other tables whose rows they have changed */
	bool fires_actions; /* a value that one of those actions watches has been deleted or changed */
	bool value_reused;  /* a value that other tables refer to may have passed to another row */
} Write;

extern bool has_live_rows(const Write *write);
extern bool has_gone_rows(const Write *write);
extern Write *write_begin(const Load *load, const Outline *outline, RunRecord *record, State *state);
extern Write *write_begin_comparing(const Load *load, Snapshot snapshot);
extern void write_note_nulls(Write *write, Row row);
extern void write_note_all_nulls(Write *write, Spool *rows);
extern void write_row(Write *write, Row row);
extern bool write_deletes_by_key(const Write *write);
extern bool write_wants_keys(const Write *write);
extern void count_rows_before(Write *write);
extern void write_as_one_statement(Write *write, void (*action)(Write *, void *), void *arg);
extern void write_before_triggers(Write *write);
extern void write_after_triggers(Write *write);
extern void write_finish(Write *write, Spool *keys);
extern void write_explain_sql(const Write *write, const char *reason);
extern void write_explain(const Load *load, const Outline *outline, Explanation *explanation);

#endif
