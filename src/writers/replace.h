/* Write mode replace. */
#ifndef DELTA_LOAD_WRITERS_REPLACE_H
#define DELTA_LOAD_WRITERS_REPLACE_H

#include "run/run.h"

extern void empty_target(Run *run);

#endif
