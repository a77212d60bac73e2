/* Write mode history. */
#ifndef DELTA_LOAD_WRITERS_HISTORY_H
#define DELTA_LOAD_WRITERS_HISTORY_H

#include "load/writer.h"

extern const Writer history_writer;

#endif
