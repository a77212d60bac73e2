/* A target that is open for direct writes. */
#ifndef DELTA_LOAD_WRITERS_HANDLE_H
#define DELTA_LOAD_WRITERS_HANDLE_H

#include "executor/executor.h"

#include "writers/ordinary.h"

/* What is going to be done to the target. The sets hold places of columns, and decide the rights needed. */
typedef struct Purpose
{
	Bitmapset *reads;
	Bitmapset *inserts;
	Bitmapset *updates;
	bool deletes;
	List *conditions; /* what a row has to meet in order to be found */
} Purpose;

/* Stands for one statement: it has one snapshot, which does not show the rows that are written through it. */
typedef struct Handle
{
	const Load *load;
	const Way *way;
	Purpose purpose;
	Relation table;
	EState *executor;          /* its memory context holds all that belongs to the handle */
	ResultRelInfo *root;       /* takes the inserts, and is the parent of the partitions */
	Row row;                   /* room for a new row, in the table's layout */
	struct Inserter *inserter; /* NULL until it is needed */
	struct Lookup *lookup;     /* likewise */
} Handle;

extern Handle *handle_open(const Load *load, const Way *way, Purpose purpose);
extern ResultRelInfo *handle_result_relation(Handle *handle);
extern void handle_prepare_triggers(const Handle *handle, ResultRelInfo *info);
extern HeapTuple handle_store_row(const Handle *handle, TupleTableSlot *slot);
extern void check_partition(const Handle *handle, Relation partition);
extern void handle_close(Handle *handle);

#endif
