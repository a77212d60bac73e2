/*
 * Reading in the order of a value, from a mark on. All below the mark has been delivered. Above it lies the
 * open tail, which is read again by every run; a ledger of digests says which of its rows have been
 * delivered.
 */
#ifndef DELTA_LOAD_SWEEP_H
#define DELTA_LOAD_SWEEP_H

#include "utils/uuid.h"

#include "readers/readers.h"

typedef struct Mark
{
	List *values; /* NIL lies below everything; may be a prefix of the delta value */
	bool open;    /* rows equal to it belong to the tail */
} Mark;

#define mark_of(position) ((Mark){(position)->mark, (position)->mark_open})

typedef struct Sweep
{
	SourceScan scan;
	Mark settled;      /* the next mark, unless the batch ends earlier */
	bool once;         /* a single pass, in which all that is read counts as settled */
	bool partial_view; /* the scan leaves out rows that may be in the ledger */
} Sweep;

/* sweep.c. Returns whether it reached the end. */
extern bool sweep_read(Run *run, Shard *shard, Sweep *sweep);
extern void sweep_check_ledger(Run *run, Shard *shard);

/* marks.c */
extern char *sql_compare(const SourceScan *scan, const char *symbol, const List *bound);
extern char *sql_in_tail(const SourceScan *scan, Mark mark);
extern int compare_bounds(const Load *load, const SourceScan *scan, const List *a, const List *b);
extern bool mark_is_higher(const Load *load, const SourceScan *scan, Mark a, Mark b);

/* ledger.c */
typedef struct Digester Digester;
extern Digester *digester_create(const List *columns, List *indexes);
extern void digest_row(Digester *digester, Row row, uint8 flags, bool null_valued, pg_uuid_t *digest);
extern void digester_end(Digester *digester);
extern List *digest_columns(void);
extern Spool *ledger_read(const Position *position);
extern void ledger_write(Position *position, Spool *sorted_digests);
extern void ledger_keep_null_valued(Position *position);

/* settle.c */
typedef struct Settling
{
	SourceScan scan; /* values and FROM item */
	List *ceiling;   /* from max_expression */
	List *top;       /* the highest value that may be loaded */
	bool has_nulls;
	Mark settled;
} Settling;

extern void settle_resolve(Load *load);
extern void settle_define(Load *load);
extern List *settle_probe(Run *run, Settling *settling, const char *symbol, const List *limit,
						  Snapshot snapshot);
extern void settle(Run *run, Shard *shard, Settling *settling);
extern void settle_read(Run *run, Shard *shard, const Settling *settling, SourceScan scan);

/* provenance.c */
extern void provenance_check_zones(const Load *load);
extern void provenance_warn(const Load *load);
extern char *sequence_disorder(const Load *load, const Source *source);
extern bool value_is_from_sequence(const Load *load, const Source *source);
extern bool value_is_an_instant(const Load *load, const Source *source);

/* activity.c. A time is settled only once it is this old, which allows for rounding and for small steps of
 * the clock. */
#define CLOCK_MARGIN (2 * USECS_PER_SEC)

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

extern void activity_watch(Activity *activity, const Source *source, List *relations, bool writers_only);
extern void activity_look(Activity *activity);
extern List *activity_blockers(const Activity *activity);
extern List *activity_remaining(const Activity *activity, const List *blockers);
extern bool activity_worth_polling(const Activity *activity, const List *blockers);
extern char *activity_describe(const Activity *activity, const List *blockers);

#endif
