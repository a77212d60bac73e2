/* Updating or deleting the row that lookup_next() has found. */
#ifndef DELTA_LOAD_WRITERS_MODIFY_H
#define DELTA_LOAD_WRITERS_MODIFY_H

#include "writers/handle.h"

extern void modify_start_from(Handle *handle, Row old);
extern bool modify_update(Handle *handle);
extern bool modify_delete(Handle *handle);

#endif
