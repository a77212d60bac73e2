/* Following the columns of a table on another server. */
#ifndef DELTA_LOAD_RUN_FOREIGN_H
#define DELTA_LOAD_RUN_FOREIGN_H

#include "run/drift.h"

extern void refuse_stale_column_options(const Load *load);
extern void refuse_remote_renames(const Load *load, const State *state);
extern bool follow_remote_table(Drift *drift);

#endif
