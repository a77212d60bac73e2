/* Write mode append. */
#ifndef DELTA_LOAD_WRITERS_APPEND_H
#define DELTA_LOAD_WRITERS_APPEND_H

#include "writers/write.h"

extern const Writer append_writer;

extern bool append_tops_up(const Write *write);
extern void append_find_lacking(Write *write, Spool *rows, Spool *lacking);

#endif
