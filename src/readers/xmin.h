/* Delta type xmin. */
#ifndef DELTA_LOAD_READERS_XMIN_H
#define DELTA_LOAD_READERS_XMIN_H

#include "load/reader.h"

extern const Reader xmin_reader;

#endif
