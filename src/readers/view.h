/* Delta type trigger, where the source is a view. */
#ifndef DELTA_LOAD_READERS_VIEW_H
#define DELTA_LOAD_READERS_VIEW_H

#include "load/reader.h"

extern const Reader view_reader;

#endif
