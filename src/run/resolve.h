/* Resolving a stored definition, and keeping the result until something that it rests on changes. */
#ifndef DELTA_LOAD_RUN_RESOLVE_H
#define DELTA_LOAD_RUN_RESOLVE_H

#include "load/load.h"

extern void load_ask_ahead(Definition *def, Connections *connections);
extern Load *load_open(Definition *def, Connections *connections);

#endif
