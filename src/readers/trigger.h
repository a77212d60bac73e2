/* Delta type trigger. */
#ifndef DELTA_LOAD_READERS_TRIGGER_H
#define DELTA_LOAD_READERS_TRIGGER_H

#include "load/reader.h"

extern const Reader trigger_reader;

#endif
