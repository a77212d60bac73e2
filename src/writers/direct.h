/* Writing to a plain table without SQL. */
#ifndef DELTA_LOAD_WRITERS_DIRECT_H
#define DELTA_LOAD_WRITERS_DIRECT_H

#include "run/run.h"
#include "util/column.h"

extern bool direct_found_empty_target(const Run *run);
extern bool direct_takes_tuples(Run *run);
extern void direct_insert_tuple(Run *run, TupleTableSlot *from);
extern bool direct_insert(Run *run, Row row);
extern bool direct_merge(Run *run, Row row);
extern void direct_end(Run *run);

#endif
