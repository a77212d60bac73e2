/* Taking back edits that no run has acted on. */
#ifndef DELTA_LOAD_CATALOG_UNDO_H
#define DELTA_LOAD_CATALOG_UNDO_H

#include "catalog/state.h"

extern void undo_prepare(const Definition *before, State *state);
extern void undo_set_positions_aside(const State *state);
extern bool undo_if_restored(const Definition *def, State *state);
extern void undo_forget(State *state);

#endif
