/* The columns whose combinations of values stay the same although rows change. */
#ifndef DELTA_LOAD_TRACE_SPARED_H
#define DELTA_LOAD_TRACE_SPARED_H

#include "trace/walk.h"

extern bool is_spared(const Level *level, const Impact *impact, Node *expression, const Bitmapset *others);
extern void spare_entries(Impact *impact, const Bitmapset *entries);
extern List *spared_outputs(const Level *level, const Impact *impact, int entry);

#endif
