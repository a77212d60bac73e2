/*
 * Tracing a view: working out which of its rows a change to one of its tables can affect.
 *
 * Callers act as the load's owner, both to trace and to evaluate the expressions. These may depend on the
 * settings that act_as_owner() fixes, such as TimeZone; an edit of those needs a reload anyway. All relations
 * that the view reads are locked in ACCESS SHARE mode until the end of the transaction.
 */
#ifndef DELTA_LOAD_TRACE_TRACE_H
#define DELTA_LOAD_TRACE_TRACE_H

#include "catalog/definition.h"

/* A column of the view, and how to compute from a table's row the value that it has in the affected rows. */
typedef struct TracedColumn
{
	char *name; /* the view's column */
	char *sql;  /* on the captured columns under the request's alias; of that column's type and collation */
	bool null_matters; /* if false, a table row for which `sql` is NULL affects no row of the view */
} TracedColumn;

/*
 * One use of a table by the view. An insert, update or delete of a row of the table can only change those
 * rows of the view, before or after it, whose `columns` are all NOT DISTINCT FROM their expressions on the
 * old row, or all on the new row. The comparison is the default equality of the view column's type, under
 * that column's collation.
 *
 * The expressions expect the captured columns to have the types and collations that they have in the table.
 * If one raises an error, the affected rows are unknown, and the whole view has to be computed. Without
 * `columns`, any change can affect any row, as in an aggregate without GROUP BY.
 */
typedef struct Trace
{
	Oid table;
	bool followed;  /* it comes from the option `follow` */
	List *captured; /* the names of the table's columns that the expressions read */
	List *columns;  /* TracedColumn */
} Trace;

typedef struct TraceRequest
{
	const char *load_name; /* for messages */
	Oid view;
	const char *follow; /* the option as JSON text, or NULL */
	List *usable;       /* the names of the view's columns that reach the target unchanged */
	List *key;          /* the names of those that form the load's key, which are preferred */
	const char *alias;  /* under which the expressions refer to the captured columns; not quoted */
} TraceRequest;

/* Something that may change the view's rows without a write to a traced table. */
typedef struct TraceWarning
{
	char *message;
	char *hint;
} TraceWarning;

typedef struct Tracing
{
	List *traces;   /* Trace; a table has several if the view uses it in several ways */
	List *ignored;  /* the OIDs of the tables whose changes `follow` says to ignore */
	List *unsteady; /* for trace_warnings() */
	List *lines;    /* for explain() */
} Tracing;

/* Traces every table of the view, or raises an error that names a table and says how to mend it. */
extern Tracing *trace_view(const TraceRequest *request);

/*
 * Returns a TraceWarning for each function of the load's view that may read tables or the clock, unless
 * `follow` names a table that it reads. There is also one for each table that a function seems to read, even
 * one declared IMMUTABLE, and that is neither traced nor ignored. This reads the functions' bodies, so it is
 * not for each run.
 */
extern List *trace_warnings(const Definition *def, const Tracing *tracing);

/* Validates the option `follow` as a user typed it, and returns the JSON text to store. */
extern char *follow_canonical(const char *load_name, Oid view, const char *follow);

#endif
