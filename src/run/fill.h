/* Giving the rows that were loaded earlier their values of a column that is new to the load. */
#ifndef DELTA_LOAD_RUN_FILL_H
#define DELTA_LOAD_RUN_FILL_H

#include "run/run.h"

extern void fill_columns(Run *run, const List *source_names);

#endif
