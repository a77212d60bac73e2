/* Narrowing a comparison with another server to the rows that may differ. */
#ifndef DELTA_LOAD_RUN_DIGESTS_H
#define DELTA_LOAD_RUN_DIGESTS_H

#include "run/run.h"

typedef struct Suspects
{
	char *in_source;
	char *in_target;
} Suspects;

extern Suspects suspect_rows(Run *run, const List *identity);

#endif
