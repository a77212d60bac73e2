/* Local copies of the rows that a query needs of tables on other nodes. */
#ifndef DELTA_LOAD_NEIGHBOURS_IMAGE_H
#define DELTA_LOAD_NEIGHBOURS_IMAGE_H

#include "nodes/parsenodes.h"

/* One statement, as it is taken apart. */
typedef struct Split
{
	const Statement *whole;
	List *inputs; /* Input *: its own, and then the images */
	bool explains;
	List *lines; /* if it explains, these describe what would be sent, and nothing is */
} Split;

extern List *vars_of_entry(Query *query, int index);
extern Column *column_of_var(const Var *var, const char *name);
extern uint64 split_send(Split *split, Statement part);
extern void take_images(Split *split, Query *query);

#endif
