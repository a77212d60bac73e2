/* Write mode append. */
#ifndef DELTA_LOAD_WRITERS_APPEND_H
#define DELTA_LOAD_WRITERS_APPEND_H

#include "load/writer.h"

extern const Writer append_writer;

#endif
