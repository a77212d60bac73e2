/* Writing to a target whose rows are on other nodes. */
#ifndef DELTA_LOAD_WRITERS_DISTRIBUTED_H
#define DELTA_LOAD_WRITERS_DISTRIBUTED_H

#include "writers/statements.h"

extern void distributed_begin(const Write *write);
extern bool distributed_merge(Write *write);
extern void distributed_check_delete(const Change *change, const char *join, const char *condition);
extern bool distributed_postpone_delete(const Change *change, const char *join, const char *condition);
extern void distributed_finish(Write *write);

#endif
