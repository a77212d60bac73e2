/* What is known about the rows that change, at some stage of a query, when one row of a table does. */
#ifndef DELTA_LOAD_TRACE_IMPACT_H
#define DELTA_LOAD_TRACE_IMPACT_H

#include "nodes/parsenodes.h"

/* The number under which a value refers to the table's row. */
#define CHANGED_ROW 1

/* In each row that changes, `expression` is not distinct from `value`. */
typedef struct Fact
{
	Node *expression; /* on the rows of this stage, or on those of the queries around it */
	Node *value;      /* on the table's row; its type compares like the expression's */
	bool identical;   /* they are not merely equal, so that any function gives the same for both */
	Oid collation;    /* if they are equal only under a nondeterministic collation, that one */
} Fact;

/*
 * The facts about some of the rows that appear or disappear when a row of the table does. Where the rows are
 * of several kinds, as in a full join, there is an Impact for each.
 */
typedef struct Impact
{
	Oid table;
	List *facts;       /* Fact */
	Bitmapset *nulled; /* the range table entries for which an outer join has put NULLs in these rows */
	List *not_null;    /* the values that cannot be NULL if any row changes */
	List *spared;      /* Var: see spared.c; attribute 0 stands for all columns of an entry */
	char *obstacle;    /* once no fact about the table's row is left, a sentence that says why */
	char *remedy;      /* then a change of the view that would help, if one is known */
	char *lookup;      /* then an object for the option `follow` that would help, if one is known */
} Impact;

extern Impact *copy_impact(const Impact *impact);
extern Fact *fact_for(const Impact *impact, Node *expression);
extern Fact *restate(const Fact *fact, Node *expression);
extern Fact *merely_equal(const Fact *fact, Oid collation);
extern void impact_deduce(Impact *impact, const List *equalities);
extern void impact_forget(Impact *impact, const Bitmapset *entries);
extern Impact *impacts_merged(const List *impacts, const List *equalities);
extern List *outer_facts(const Impact *impact);
extern bool impact_is_traced(const Impact *impact);

#endif
