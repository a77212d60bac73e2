/* Reading only those blocks of a long tail that have changed. */
#ifndef DELTA_LOAD_READERS_BLOCKS_H
#define DELTA_LOAD_READERS_BLOCKS_H

#include "storage/itemptr.h"

#include "readers/sweep.h"

/*
 * A row that is computed from several rows lies in no block. It counts as in NO_BLOCK, which every run reads,
 * and NO_BLOCK_SQL gives its ctid and xmin.
 */
#define NO_BLOCK PG_INT32_MAX
#define NO_BLOCK_SQL "'(2147483647,1)'::pg_catalog.tid, NULL::pg_catalog.xid"

/* Returns the chunk for the digest of the row with this ctid. */
#define block_of(ctid) ((int32) ItemPointerGetBlockNumberNoCheck((ItemPointer) DatumGetPointer(ctid)))

typedef struct Blocks Blocks;

extern List *blocks_can_serve(const Reading *reading, List *tables);
extern Blocks *blocks_begin(Reading *reading, SweptPosition *position, Sweep *sweep);
extern Column *blocks_column(const Blocks *blocks);
extern LedgerPart blocks_narrow(Blocks *blocks);
extern bool blocks_skipped_any(const Blocks *blocks, const char *condition);
extern void blocks_store(Blocks *blocks, bool complete, bool worth_writing);

#endif
