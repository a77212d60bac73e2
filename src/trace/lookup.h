/* Suggesting a subquery for the option `follow`, where a view groups by a column of a joined table. */
#ifndef DELTA_LOAD_TRACE_LOOKUP_H
#define DELTA_LOAD_TRACE_LOOKUP_H

#include "trace/walk.h"

extern char *lookup_to_suggest(const Level *level, const Impact *impact);

#endif
