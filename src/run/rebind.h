/* by_name: moving a load to the tables that have its names now. */
#ifndef DELTA_LOAD_RUN_REBIND_H
#define DELTA_LOAD_RUN_REBIND_H

#include "catalog/state.h"

/* Checks a definition with other tables as an edit would, and brings the state in line. It stores neither. */
typedef void (*RedefineHook)(Definition *def, const Definition *before, State *state);
extern RedefineHook redefine_hook;

extern Definition *follow_names(Definition *before, State *state, bool changes_nothing);

#endif
