/* The shape of a query's joins. */
#ifndef DELTA_LOAD_TRACE_JOINS_H
#define DELTA_LOAD_TRACE_JOINS_H

#include "trace/walk.h"

extern Bitmapset *entries_of(Node *item);
extern void simplify_joins(const Level *level);

#endif
