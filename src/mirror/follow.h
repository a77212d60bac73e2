/* Making a mirror follow its source's schema. */
#ifndef DELTA_LOAD_MIRROR_FOLLOW_H
#define DELTA_LOAD_MIRROR_FOLLOW_H

#include "mirror/mirror.h"
#include "run/sync.h"

extern void mirror_define(Mirror *mirror, bool has_new_patterns);
extern bool mirror_follow_and_commit(Mirror *mirror, const Supervisor *supervisor, bool in_routine,
									 ErrorData **error);
extern bool mirror_follow_in_transaction(const Mirror *mirror);
extern void mirror_remove(Mirror *mirror);

#endif
