/* The foreign keys between the targets of loads. */
#ifndef DELTA_LOAD_LOAD_LINKS_H
#define DELTA_LOAD_LOAD_LINKS_H

#include "catalog/definition.h"

/* A foreign key from one load's target to another's, or to its own. */
typedef struct Link
{
	int parent; /* the place in the list of the load whose target is referred to */
	int child;  /* and of the load whose target refers to it */
	Oid constraint;
	Oid declared;    /* the same, unless it is a partition's copy of another constraint */
	Oid child_table; /* the referring table of the declared one, on all of which its actions work */
	char *name;
	Oid parent_table;
	char on_delete; /* its actions, as in pg_constraint */
	char on_update;
	List *columns;    /* the names of the referring columns */
	bool whole_child; /* the child's target has all of child_table, rather than one of its partitions */
} Link;

/* How some loads are linked. The arrays have an item for each place in their list. */
typedef struct Kinship
{
	List *links;    /* Link */
	List **parents; /* the places of the loads that each refers to */
	int *family;    /* the lowest place among the loads that links join to each, in either direction */
} Kinship;

extern Kinship kinship_of(const List *definitions);

#endif
