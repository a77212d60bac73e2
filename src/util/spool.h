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
	Tuplestorestate *store; /* NULL if sorted */
	Tuplesortstate *sort;   /* NULL unless sorted */
	TupleTableSlot *in;     /* carries a row into the sort */
	TupleTableSlot *out;    /* holds the row that was fetched last */
	int64 count;            /* of the rows that were put in */
	bool reading;           /* spool_next() has been called */
} Spool;

extern Spool *spool_create(List *columns);
extern Spool *spool_create_lasting(List *columns);
extern Spool *spool_create_sorted(List *columns, const List *keys);
extern void spool_put(Spool *spool, Row row);
extern bool spool_next(Spool *spool, Row *row);
extern void spool_rewind(Spool *spool);
extern void spool_clear(Spool *spool);
extern void spool_end(Spool *spool);

#endif
