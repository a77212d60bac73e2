/* The defaults that depend on a load's tables. */
#ifndef DELTA_LOAD_API_DEFAULTS_H
#define DELTA_LOAD_API_DEFAULTS_H

#include "load/load.h"

extern void defaults_fill_write_mode(Definition *def);
extern void defaults_fill(Load *load, bool key_is_settled);

#endif
