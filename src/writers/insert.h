/* Inserting rows through a handle. */
#ifndef DELTA_LOAD_WRITERS_INSERT_H
#define DELTA_LOAD_WRITERS_INSERT_H

#include "writers/handle.h"

extern void insert_into_empty_table(Handle *handle, bool defers_indexes);
extern bool insert_row(Handle *handle);
extern void insert_tuple(Handle *handle, TupleTableSlot *from);
extern ResultRelInfo *insert_moved_row(Handle *handle, TupleTableSlot **slot);
extern List *insert_complete_indexes(Handle *handle);
extern void insert_flush(Handle *handle);
extern void insert_end(Handle *handle);

#endif
