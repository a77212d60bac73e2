/* Write mode merge. */
#ifndef DELTA_LOAD_WRITERS_MERGE_H
#define DELTA_LOAD_WRITERS_MERGE_H

#include "load/writer.h"

extern const Writer merge_writer;

#endif
