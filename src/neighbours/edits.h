/* Changing a table on other nodes. */
#ifndef DELTA_LOAD_NEIGHBOURS_EDITS_H
#define DELTA_LOAD_NEIGHBOURS_EDITS_H

#include "neighbours/sending.h"

extern uint64 split_insert(Split *split, Query *query);
extern uint64 split_change(Split *split, Query *query);

#endif
