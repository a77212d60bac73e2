/* Following the change of a table's row through a view's query. */
#ifndef DELTA_LOAD_TRACE_WALK_H
#define DELTA_LOAD_TRACE_WALK_H

#include "trace/impact.h"

/* The number under which the facts that walk_view() returns refer to the view's row. */
#define VIEW_ROW 1

/* What a walk has found, apart from the impacts. */
typedef struct Findings
{
	Oid view;            /* where the walk began */
	List *known_outputs; /* what walk.c has worked out about the views and subqueries in FROM */
	List *unsteady;      /* see add_unsteady_parts() */
	bool one_row;        /* the view has at most one row, whatever its tables hold */
} Findings;

/* A query, and those that it stands in. */
typedef struct Level
{
	Query *query;
	const struct Level *outer; /* NULL for a view's own query */
	Oid view;                  /* whose definition it is part of */
	Findings *findings;
} Level;

extern List *walk_view(Oid view, Findings *findings);

#endif
