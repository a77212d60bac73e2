/* The tables that a load's own SQL uses, besides its source and target. */
#ifndef DELTA_LOAD_LOAD_MENTIONS_H
#define DELTA_LOAD_LOAD_MENTIONS_H

#include "catalog/definition.h"

typedef struct Mentions
{
	List *read;   /* OIDs of relations */
	List *filled; /* OIDs of those that it inserts into */
} Mentions;

extern Mentions mentions_of(const Definition *def, List **known);
extern List *mentioned_by_source(const Definition *def);
extern List *mentioned_by_routine(const Definition *def, Oid routine);

#endif
