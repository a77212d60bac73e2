/* Writing to a plain table without SQL. */
#ifndef DELTA_LOAD_WRITERS_DIRECT_H
#define DELTA_LOAD_WRITERS_DIRECT_H

#include "writers/write.h"

extern bool direct_found_empty_target(const Write *write);
extern bool direct_takes_tuples(Write *write);
extern void direct_insert_tuple(Write *write, TupleTableSlot *from);
extern bool direct_insert(Write *write, Row row);
extern bool direct_merge(Write *write, Row row);
extern void direct_end(Write *write);

#endif
