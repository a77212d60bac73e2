/* Choosing the columns of a view by which a run finds the rows that a table affects. */
#ifndef DELTA_LOAD_TRACE_CHOICE_H
#define DELTA_LOAD_TRACE_CHOICE_H

#include "trace/follow.h"
#include "trace/impact.h"

extern List *pairings_of(const Impact *impact, const List *view_columns, const List *names);
extern List *choose_pairings(const List *pairings, Oid table, const List *key);
extern bool pairings_cover(const List *pairings, const List *names);
extern List *pairings_on_row(const List *pairings);

#endif
