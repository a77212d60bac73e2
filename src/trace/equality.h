/* What it proves that two values are equal. */
#ifndef DELTA_LOAD_TRACE_EQUALITY_H
#define DELTA_LOAD_TRACE_EQUALITY_H

#include "nodes/primnodes.h"

/* A condition that two expressions are equal, by the default equality of their types. */
typedef struct Equality
{
	Node *sides[2];
	Oid collation; /* under which they are compared */
	bool strict;   /* neither is NULL; otherwise both may be */
} Equality;

extern List *equalities_in(Node *condition);
extern bool is_default_equality(Oid operator, Oid type);
extern bool compare_alike(Oid a, Oid b);
extern bool equality_means_identity(Oid type);
extern Node *without_labels(Node *expression);
extern Node *without_widening(Node *expression);
extern Node *cast_to(Node *value, Oid type, CoercionContext context);
extern Node *with_collation(Node *value, Oid collation);
extern Node *equal_value_of_type(Node *value, Oid type, bool strict);

#endif
