/* on_schema_change. */
#ifndef DELTA_LOAD_RUN_DRIFT_H
#define DELTA_LOAD_RUN_DRIFT_H

#include "catalog/state.h"
#include "load/load.h"
#include "run/run.h"

extern void drift_accept(const Load *load, State *state);
extern char *drift_new_name(const Load *load, const State *state, char *name);
extern void drift_handle(Run *run);

#endif
