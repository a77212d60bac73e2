/* Narrowing a comparison with another server to the rows that may differ. */
#ifndef DELTA_LOAD_RUN_BUCKETS_H
#define DELTA_LOAD_RUN_BUCKETS_H

#include "scan/scope.h"

/* Conditions for the rows that may differ. NULL stands for all rows. */
typedef struct Suspects
{
	char *in_source;
	char *in_target; /* holds in time zone UTC */
} Suspects;

extern Suspects suspect_rows(Load *load, ReadScope *scope, const List *identity);

#endif
