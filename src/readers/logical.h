/* Delta type logical. */
#ifndef DELTA_LOAD_READERS_LOGICAL_H
#define DELTA_LOAD_READERS_LOGICAL_H

#include "load/reader.h"

extern const Reader logical_reader;

#endif
