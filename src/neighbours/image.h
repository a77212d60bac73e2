/* Local copies of the rows that a query needs of tables on other nodes. */
#ifndef DELTA_LOAD_NEIGHBOURS_IMAGE_H
#define DELTA_LOAD_NEIGHBOURS_IMAGE_H

#include "nodes/parsenodes.h"

#include "neighbours/sending.h"

extern List *vars_of_entry(Query *query, int index);
extern Column *column_for(const Expr *value, const char *name, char *plain);
extern uint64 run_over_images(Split *split, const Statement *statement, Query *query, DestReceiver *receiver);

#endif
