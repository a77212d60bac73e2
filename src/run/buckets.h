/* Narrowing a comparison with another server to the rows that may differ. */
#ifndef DELTA_LOAD_RUN_DIGESTS_H
#define DELTA_LOAD_RUN_DIGESTS_H

#include "scan/scope.h"

typedef struct Suspects
{
	char *in_source;
	char *in_target;
} Suspects;

extern Suspects suspect_rows(Load *load, ReadScope *scope, const List *identity);

#endif
