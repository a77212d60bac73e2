/* Writing rows as they arrive. */
#ifndef DELTA_LOAD_WRITERS_STREAM_H
#define DELTA_LOAD_WRITERS_STREAM_H

#include "writers/write.h"

extern bool stream_takes_tuples(Write *write);
extern void stream_insert_tuple(Write *write, TupleTableSlot *from);
extern bool stream_insert(Write *write, Row row);
extern bool stream_merge(Write *write, Row row);
extern void stream_end(Write *write);

#endif
