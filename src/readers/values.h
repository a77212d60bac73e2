/* Delta types distinct and run_id. */
#ifndef DELTA_LOAD_READERS_VALUES_H
#define DELTA_LOAD_READERS_VALUES_H

#include "load/reader.h"

extern const Reader distinct_reader;
extern const Reader run_id_reader;

#endif
