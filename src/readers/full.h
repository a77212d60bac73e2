/* Delta type full. */
#ifndef DELTA_LOAD_READERS_FULL_H
#define DELTA_LOAD_READERS_FULL_H

#include "load/reader.h"

extern const Reader full_reader;

#endif
