/* Delta type watermark. */
#ifndef DELTA_LOAD_READERS_WATERMARK_H
#define DELTA_LOAD_READERS_WATERMARK_H

#include "catalog/position.h"
#include "load/reader.h"

extern const Reader watermark_reader;

extern void watermark_set(Position *position, List *mark);

#endif
