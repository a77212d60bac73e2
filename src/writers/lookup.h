/* Finding the target's rows that have a key, in whichever partitions they are. */
#ifndef DELTA_LOAD_WRITERS_LOOKUP_H
#define DELTA_LOAD_WRITERS_LOOKUP_H

#include "writers/handle.h"
#include "writers/probe.h"

/* The target, or a partition at any level. */
typedef struct Part
{
	Relation table;

	/* If it is partitioned: */
	PartitionDesc partitions;
	struct Part **children; /* each NULL until it is needed */
	int *
		routing_columns; /* the delta's columns that make its partition key; NULL unless all are in the key */

	/* If it holds rows: */
	ResultRelInfo *info;
	Probe *probe;
	Snapshot snapshot;
	TupleTableSlot *found;
	TupleConversionMap *to_root;   /* NULL if it has the target's layout */
	TupleConversionMap *from_root; /* likewise */
	TupleTableSlot *converted;     /* room for a new row, if it has another layout */
} Part;

typedef struct Lookup
{
	Part *root;
	List *opened;            /* all Parts */
	ExprState *condition;    /* the purpose's conditions */
	TupleTableSlot *as_root; /* room for a found row in the target's layout */
	TupleTableSlot *changed; /* room for a new row in the target's layout */
	bool allows_twins;       /* a table that was searched could take a key twice */

	Row key;           /* the row of the delta whose key is looked for */
	List *candidates;  /* the Parts that may have it */
	int next;          /* the first of them that has not been searched */
	Part *current;     /* where the last row was found, or the search stands */
	bool is_renewed;   /* current->found has been replaced by a later version, which is to be found next */
	bool is_disturbed; /* another transaction or a trigger may have changed which keys the target has */
} Lookup;

extern void lookup_start(Handle *handle, Row key);
extern bool lookup_next(Handle *handle, Row *found);
extern bool lookup_beats_join(Handle *handle, int64 keys);
extern void lookup_end(Handle *handle);

#endif
