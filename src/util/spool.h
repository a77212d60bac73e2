/* Rows that are held back, in memory up to work_mem and then on disk. */
#ifndef DELTA_LOAD_UTIL_SPOOL_H
#define DELTA_LOAD_UTIL_SPOOL_H

#include "utils/tuplesort.h"
#include "utils/tuplestore.h"

#include "util/column.h"

typedef struct Spool
{
	List *columns;
	TupleDesc desc;
	Tuplestorestate *store;   /* NULL if sorted */
	MemoryContext context;    /* holds the store */
	Tuplesortstate *sort;     /* NULL unless sorted */
	TupleTableSlot *in;       /* carries a row into the sort */
	TupleTableSlot *out;      /* holds the row that was fetched last */
	int64 count;              /* of the rows that were put in */
	bool reading;             /* spool_next() has been called */
	struct SpoolEntry *order; /* the order in which spool_next() gives the rows, or NULL for their own */
	int64 fetched;            /* how many of those it has given */
} Spool;

extern Spool *spool_create(List *columns);
extern Spool *spool_create_shared(List *columns, int sharers);
extern Spool *spool_create_lasting(List *columns);
extern Spool *spool_create_sorted(List *columns, const List *keys);
extern void spool_put(Spool *spool, Row row);
extern bool spool_next(Spool *spool, Row *row);
extern bool spool_order_in_memory(Spool *spool, int index);
extern void spool_forget_order(Spool *spool);
extern void spool_rewind(Spool *spool);
extern void spool_copy_to(Spool *spool, Tuplestorestate *store);
extern void spool_clear(Spool *spool);
extern void spool_end(Spool *spool);

#endif
