/* A traced view, as a load reads it. */
#ifndef DELTA_LOAD_READERS_FACETS_H
#define DELTA_LOAD_READERS_FACETS_H

#include "capture/watch.h"
#include "load/load.h"
#include "trace/trace.h"

/* The name under which the expressions of a trace read the captured values. */
#define CAPTURED_ALIAS "changed"

/* Columns of a view by whose values the affected rows are found, in the view and in the target. */
typedef struct Facet
{
	List *indexes; /* of those columns among the mapped ones, in ascending order */
	List *traces;  /* Trace: those that give values for just these columns */
} Facet;

/* The reader_data of a load whose source is a view. */
typedef struct TracedView
{
	Tracing *tracing;
	List *tables; /* Watched: each table once, in the order of their names */
	List *facets; /* Facet */
	List *order; /* the names of the view's columns that the key is made from; NIL if they cannot be sorted */
	List *plain_key;     /* the indexes of the key's columns that reach the target unchanged */
	bool key_has_facets; /* all their columns belong to the key, so no row keeps its key and changes them */
} TracedView;

#define traced_view(load) ((const TracedView *) (load)->reader_data)

extern void facets_resolve(Load *load);
extern List *traces_signature(const Load *load);
extern List *columns_in_view(const Load *load, const List *indexes);
extern List *columns_in_target(const Load *load, const List *indexes);
extern char *view_item(const Load *load);

#endif
