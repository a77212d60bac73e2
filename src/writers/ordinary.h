/* Whether rows may be written to a target directly, as they arrive. */
#ifndef DELTA_LOAD_WRITERS_ORDINARY_H
#define DELTA_LOAD_WRITERS_ORDINARY_H

#include "load/load.h"

extern bool direct_write_is_equivalent(const Load *load, Relation target);

#endif
