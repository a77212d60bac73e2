/* How far a watermark may move. */
#ifndef DELTA_LOAD_READERS_SETTLE_H
#define DELTA_LOAD_READERS_SETTLE_H

#include "load/load.h"
#include "run/run.h"
#include "scan/marks.h"
#include "scan/scan.h"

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

#endif
