/* Targets that may hold a key under other values than the view's row last had. */
#ifndef DELTA_LOAD_READERS_LAG_H
#define DELTA_LOAD_READERS_LAG_H

#include "readers/affected.h"

extern bool target_may_lag(const Load *load);
extern bool lag_add_keys(const Load *load, Spool *held);

#endif
