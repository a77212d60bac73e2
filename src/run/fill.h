/* Giving the rows that were loaded earlier their values of a column that is new to the load. */
#ifndef DELTA_LOAD_RUN_FILL_H
#define DELTA_LOAD_RUN_FILL_H

#include "catalog/run_log.h"
#include "scan/scope.h"

extern void fill_columns(Load *load, ReadScope *scope, State *state, RunRecord *record,
						 const List *source_names);

#endif
