/* The ledger. */
#ifndef DELTA_LOAD_READERS_LEDGER_H
#define DELTA_LOAD_READERS_LEDGER_H

#include "utils/uuid.h"

#include "catalog/position.h"

/* The position of a reader that goes through its source in the order of a value; see sweep.c. */
typedef struct SweptPosition
{
	Position base;
	List *mark;           /* all below it has been delivered; a text for each part of the value */
	bool mark_open;       /* rows equal to it may be undelivered */
	int64 ledger_rows;    /* the number of digests in the ledger */
	List *ledger_columns; /* the source columns that they were made from */
	List *ledger_basis;   /* when each chunk matched a block of the source; see blocks.c */
	List *backlog;        /* where the next batch goes on within a long tail; see backlog.c */
	char *long_tail;      /* why the tail is long enough to slow the runs, in words; NULL if it is not */
	bool swept;           /* a pass in batches has read all of this shard */
} SweptPosition;

#define SWEPT_FIELDS                                                                                         \
	POSITION_FIELDS, FIELD(SweptPosition, LIST, mark), FIELD(SweptPosition, BOOL, mark_open),                \
		FIELD(SweptPosition, INT8, ledger_rows), FIELD(SweptPosition, LIST, ledger_columns),                 \
		FIELD(SweptPosition, LIST, ledger_basis), FIELD(SweptPosition, LIST, backlog),                       \
		FIELD(SweptPosition, TEXT, long_tail), FIELD(SweptPosition, BOOL, swept)

#define swept_position(shard) ((SweptPosition *) (shard)->position)

/* A tail of fewer rows is simply read again, which costs less than finding out what has changed. */
#define LONG_TAIL 1000

/* The columns of a spool of digests, by one of which it may be sorted. */
typedef enum LedgerColumn
{
	LEDGER_DIGEST,
	LEDGER_CHUNK,
	LEDGER_UNSORTED
} LedgerColumn;

/* Some chunks of a ledger. */
typedef struct LedgerPart
{
	bool whole;
	List *chunks; /* otherwise their numbers, as a sorted integer list without duplicates */
} LedgerPart;

#define WHOLE_LEDGER ((LedgerPart){true, NIL})

extern Spool *ledger_spool(LedgerColumn order);
extern void ledger_put(Spool *spool, const pg_uuid_t *digest, int32 chunk);
extern Spool *ledger_read(const SweptPosition *position, LedgerPart part, LedgerColumn order);
extern Spool *ledger_sizes(const SweptPosition *position, LedgerPart part);
extern int64 ledger_count(const SweptPosition *position, LedgerPart part);
extern int32 ledger_free_chunk(const SweptPosition *position, uint64 *next);
extern void ledger_forget(SweptPosition *position);
extern bool ledger_write(SweptPosition *position, LedgerPart part, Spool *digests);
extern void ledger_keep_null_valued(SweptPosition *position);
extern bool ledger_uses_column(int32 load_id, const char *name);
extern void ledger_rename_column(int32 load_id, const char *old_name, const char *new_name);

#endif
