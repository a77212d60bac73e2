/* Write mode replace. */
#ifndef DELTA_LOAD_WRITERS_REPLACE_H
#define DELTA_LOAD_WRITERS_REPLACE_H

#include "writers/write.h"

extern const Writer replace_writer;

extern void empty_target(Write *write);

#endif
