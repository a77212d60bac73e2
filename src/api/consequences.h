/* What an edit of a load means for the rows that it has loaded and for its position. */
#ifndef DELTA_LOAD_API_CONSEQUENCES_H
#define DELTA_LOAD_API_CONSEQUENCES_H

#include "load/load.h"

extern bool changes_only_operation(const Definition *before, const Definition *def);
extern void apply_consequences(const Load *load, const Definition *old, State *state);

#endif
