/* Delta types distinct and run_id. */
#ifndef DELTA_LOAD_READERS_VALUES_H
#define DELTA_LOAD_READERS_VALUES_H

#include "load/load.h"

extern void values_forget(const Load *load, const char *typed);

#endif
