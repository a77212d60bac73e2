/* Delta type temporal. */
#ifndef DELTA_LOAD_READERS_TEMPORAL_H
#define DELTA_LOAD_READERS_TEMPORAL_H

#include "load/reader.h"

extern const Reader temporal_reader;

#endif
