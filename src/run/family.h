/* The members of a group whose targets are linked by foreign keys. */
#ifndef DELTA_LOAD_RUN_FAMILY_H
#define DELTA_LOAD_RUN_FAMILY_H

#include "run/run.h"
#include "writers/joint.h"

typedef struct Family
{
	List *runs;   /* Run, parents before their children as far as cycles allow */
	Joint *joint; /* NULL for a member whose target has no such key */
} Family;

extern List *families_of(const List *runs);

#endif
