/* The option `follow`, in which a user says which rows of a view a table affects. */
#ifndef DELTA_LOAD_TRACE_FOLLOW_H
#define DELTA_LOAD_TRACE_FOLLOW_H

#include "util/column.h"

/* A column of the view, and its value in the rows that a row of a table affects. */
typedef struct Pairing
{
	const Column *column;
	Node *value;       /* on the table's row */
	const char *text;  /* as the user wrote it, if anyone did */
	bool null_matters; /* see TracedColumn */
} Pairing;

/* What the option says about one table. */
typedef struct Followed
{
	Oid table;
	List *uses; /* a list of Pairing for each use of the table; NIL if its changes are ignored */
} Followed;

extern List *follow_parse(const char *load_name, Oid view, const char *follow);

#endif
