/* Telling the expressions that depend only on a row from those that may read tables or the clock. */
#ifndef DELTA_LOAD_TRACE_STEADY_H
#define DELTA_LOAD_TRACE_STEADY_H

#include "nodes/parsenodes.h"

extern bool is_steady(Node *expression);
extern List *add_unsteady_parts(List *found, Query *query);

#endif
