/* A trigger load as a subscriber to a capture. */
#ifndef DELTA_LOAD_READERS_SUBSCRIPTION_H
#define DELTA_LOAD_READERS_SUBSCRIPTION_H

#include "readers/ledger.h"
#include "scan/reading.h"

/* The position of a trigger load in one shard. Each text is a horizon; see capture/horizon.c. */
typedef struct CapturePosition
{
	SweptPosition sweep;  /* how far a first load or a window in batches has got */
	char *capture_from;   /* the captured changes that have been delivered */
	char *capture_to;     /* the end of a window that is being read in batches */
	bool capture_inexact; /* a key may have been delivered out of its window */
} CapturePosition;

#define capture_position(shard) ((CapturePosition *) (shard)->position)

extern void trigger_resolve(Load *load);
extern List *key_sources(const Load *load);
extern bool key_suffices(const Load *load, const List *key);
extern void check_tracked_key(const Load *load, const Source *source);
extern void trigger_define(Load *load);
extern char *capture_call(const Definition *def, const Source *source, Params *params, const char *function,
						  int count, const char **texts);
extern bool trigger_mend(const Load *load);
extern void trigger_plan(Reading *reading, Shard *shard);
extern void trigger_prepare(Reading *reading, Shard *shard);
extern void trigger_advance(Reading *reading, Shard *shard);
extern void trigger_store(Reading *reading, Shard *shard, RunRecord *record);
extern void trigger_after_commit(const Load *load, const List *shards, Asker ask);

#endif
