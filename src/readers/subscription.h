/* What the two halves of delta type trigger share. */
#ifndef DELTA_LOAD_SUBSCRIPTION_H
#define DELTA_LOAD_SUBSCRIPTION_H

#include "readers/sweep.h"

extern void trigger_resolve(Load *load);
extern List *netting_key(const Load *load, const Source *source);
extern void check_tracked_key(const Load *load, const Source *source);
extern void trigger_define(Load *load);
extern char *capture_call(const Definition *def, const Source *source, Params *params, const char *function,
						  int count, const char **texts);
extern void trigger_release_foreign_table(Oid relid);
extern void trigger_follow_foreign_partition(Oid relid, Oid parent);
extern bool trigger_mend(Run *run);
extern void trigger_prepare(Run *run, Shard *shard);
extern void trigger_finish(Run *run, Shard *shard);

#endif
