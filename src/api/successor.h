/* Functions that have gained arguments since a release. */
#ifndef DELTA_LOAD_API_SUCCESSOR_H
#define DELTA_LOAD_API_SUCCESSOR_H

#include "nodes/parsenodes.h"

extern void check_right_to_overload(FunctionCallInfo fcinfo);
extern void follow_former_signatures(GrantStmt *statement);

#endif
