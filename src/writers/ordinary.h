/* Whether a target may be written directly, and how much freedom that has. */
#ifndef DELTA_LOAD_WRITERS_ORDINARY_H
#define DELTA_LOAD_WRITERS_ORDINARY_H

#include "load/load.h"

/* How one write reaches its target. If there is an obstacle, nothing else is filled in. */
typedef struct Way
{
	const char *obstacle; /* why all is left to SQL, or NULL */

	/* Places of columns in the target's rows, counted from 0. One that the load does not keep has -1. */
	int *places; /* of the delta's columns */
	int run_id;
	int deleted_at;
	int valid_from;
	int valid_to;

	List *filter;   /* target_filter, as conditions on the target's row */
	List *defaults; /* TargetEntry: what an insert puts into the columns that the load does not write */

	bool is_partitioned;
	bool routes_by_key;     /* the key alone decides a row's partition */
	bool has_triggers;      /* of any kind, on the target or a partition */
	bool has_user_triggers; /* on the target itself */
	bool sees_own_rows;     /* a default or a check may look at the rows that were written before */
} Way;

extern Way *find_way(const Load *load);
extern char *routing_column(Relation parent, int part);
extern bool may_have_triggers(Oid relid);
extern bool reading_may_see_writes(const Load *load);

#endif
