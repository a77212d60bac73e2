/* Telling the expressions that depend only on a row from those that may read tables or the clock. */
#ifndef DELTA_LOAD_TRACE_STEADY_H
#define DELTA_LOAD_TRACE_STEADY_H

#include "nodes/parsenodes.h"

/* Something that can change a query's result without a write to a table that the query names. */
typedef struct Unsteady
{
	char *name;   /* for messages */
	Oid function; /* InvalidOid if it is none */
} Unsteady;

extern bool is_steady(Node *expression);
extern List *add_unsteady_parts(List *found, Query *query);

#endif
