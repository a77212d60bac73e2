/* Delta type watermark. */
#ifndef DELTA_LOAD_READERS_WATERMARK_H
#define DELTA_LOAD_READERS_WATERMARK_H

#include "load/reader.h"

extern const Reader watermark_reader;

#endif
