/* Which load feeds which. */
#ifndef DELTA_LOAD_LOAD_GRAPH_H
#define DELTA_LOAD_LOAD_GRAPH_H

#include "load/load.h"

extern List *relations_read(const Definition *def);
extern List *relations_written_through(const List *relids);
extern List *upstream_of(const Definition *def, const List *candidates);
extern List *downstream_of(const Definition *def, const List *candidates);
extern List *chain_from(const Definition *def, const List *others,
						List *(*next)(const Definition *, const List *) );
extern void refuse_cycles(const Load *load);

#endif
