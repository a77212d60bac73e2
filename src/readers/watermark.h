/* Delta type watermark. */
#ifndef DELTA_LOAD_READERS_WATERMARK_H
#define DELTA_LOAD_READERS_WATERMARK_H

#include "catalog/position.h"

extern void watermark_set(Position *position, List *mark);

#endif
