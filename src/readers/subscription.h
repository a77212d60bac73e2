/* What the two halves of delta type trigger share. */
#ifndef DELTA_LOAD_READERS_SUBSCRIPTION_H
#define DELTA_LOAD_READERS_SUBSCRIPTION_H

#include "catalog/definition.h"
#include "load/load.h"
#include "run/run.h"
#include "source/source.h"
#include "util/sql.h"

extern void trigger_resolve(Load *load);
extern List *netting_key(const Load *load, const Source *source);
extern void check_tracked_key(const Load *load, const Source *source);
extern void trigger_define(Load *load);
extern char *capture_call(const Definition *def, const Source *source, Params *params, const char *function,
						  int count, const char **texts);
extern bool trigger_mend(Run *run);
extern void trigger_prepare(Run *run, Shard *shard);
extern void trigger_finish(Run *run, Shard *shard);
extern void trigger_acknowledge_committed(int32 load_id);
extern void trigger_release(const Definition *def, bool source_is_gone);
extern void trigger_follow_shard(const Definition *def, Oid relid, bool leaves);

#endif
