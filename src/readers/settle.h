/* How far a watermark may move. */
#ifndef DELTA_LOAD_READERS_SETTLE_H
#define DELTA_LOAD_READERS_SETTLE_H

#include "load/load.h"
#include "run/run.h"
#include "scan/marks.h"
#include "scan/scan.h"

/* The reader_data of a load that has a mark. */
typedef struct MarkSetup
{
	List *watched;   /* Source: tables on other servers that are read through postgres_fdw itself */
	bool blind;      /* some rows come through a wrapper that cannot show open transactions */
	char *max_query; /* max_expression as a query; NULL if there is none */
} MarkSetup;

#define mark_setup(load) ((MarkSetup *) (load)->reader_data)

typedef struct Settling
{
	SourceScan scan; /* values and FROM item */
	List *ceiling;   /* from max_expression */
	List *top;       /* the highest value that may be loaded */
	bool has_nulls;
	Mark settled;
} Settling;

extern void settle_resolve(Load *load);
extern List *settle_probe(Run *run, Settling *settling, const char *symbol, const List *limit,
						  Snapshot snapshot);
extern void settle(Run *run, Shard *shard, Settling *settling);
extern void settle_read(Run *run, Shard *shard, const Settling *settling, SourceScan scan);

#endif
