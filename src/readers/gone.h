/* Finding the keys that have left a view. */
#ifndef DELTA_LOAD_READERS_GONE_H
#define DELTA_LOAD_READERS_GONE_H

#include "readers/affected.h"

extern bool find_gone_keys(Reading *reading, Affected *affected);

#endif
