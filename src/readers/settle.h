/* How far a watermark may move. */
#ifndef DELTA_LOAD_READERS_SETTLE_H
#define DELTA_LOAD_READERS_SETTLE_H

#include "readers/ledger.h"
#include "scan/marks.h"

/* The reader_data of a load that has a mark. */
typedef struct MarkSetup
{
	List *watched;   /* Source: tables on other servers that are read through postgres_fdw itself */
	bool blind;      /* some rows come through a wrapper that cannot show open transactions */
	char *max_query; /* max_expression as a query; NULL if there is none */
} MarkSetup;

#define mark_setup(load) ((MarkSetup *) (load)->reader_data)

/* The position of a reader that has a mark. Values are lists of text, with an item for each part. */
typedef struct SettledPosition
{
	SweptPosition sweep;
	List *highest;         /* the highest value that a run has seen */
	List *replay_until;    /* after a rewind: rows up to here were delivered before */
	List *candidate;       /* becomes the mark once `blockers` have ended */
	bool candidate_open;   /* as Mark.open */
	List *blockers;        /* see activity.c */
	TimestampTz listed_at; /* when they last changed */
	List *fingerprint;     /* facts about the source that reveal a truncation or a restarted sequence */
} SettledPosition;

#define settled_position(shard) ((SettledPosition *) (shard)->position)

extern const RecordType settled_position_type;

/* What a run finds out about one shard's values. It is the shard's plan. */
typedef struct Settling
{
	SourceScan scan;    /* values and FROM item */
	List *ceiling;      /* from max_expression */
	List *top;          /* the highest value that may be loaded */
	bool has_nulls;     /* some row's value is NULL */
	bool top_was_drawn; /* the column's own sequence was seen to give out `top` */
	bool has_sequence;  /* a sequence may have given out the values */
	char *members;      /* the source's partitions and children at the last run; see members.c */
	Mark settled;       /* where the mark may go */
} Settling;

extern void settle_resolve(Load *load);
extern List *settle_probe(Reading *reading, Settling *settling, const char *symbol, const List *limit,
						  Snapshot snapshot);
extern void settle_ask_top(const Reading *reading, const Settling *settling);
extern void settle_find_top(Reading *reading, Shard *shard, Settling *settling);
extern void settle(Reading *reading, Shard *shard);
extern void settle_ask_for_inspect(Reading *reading, Shard *shard);
extern void settle_read(Reading *reading, Shard *shard, const Settling *settling, SourceScan scan,
						List *tables);
extern char *settle_describe(const Position *position);
extern void settle_rewind(const Position *old, Position *blank);
extern void settle_set_mark(Shard *shard, List *mark);

#endif
