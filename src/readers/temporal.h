/* Delta type temporal. */
#ifndef DELTA_LOAD_READERS_TEMPORAL_H
#define DELTA_LOAD_READERS_TEMPORAL_H

#include "source/source.h"

extern char **versioning_of(const Source *source);

#endif
