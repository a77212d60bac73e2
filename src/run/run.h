/*
 * One run: lock the load, let its reader produce the delta and the next position, hand the delta to its
 * writer, store the position.
 */
#ifndef DELTA_LOAD_RUN_RUN_H
#define DELTA_LOAD_RUN_RUN_H

#include "catalog/definition.h"
#include "catalog/position.h"
#include "catalog/run_log.h"
#include "catalog/state.h"
#include "load/load.h"
#include "source/source.h"
#include "util/column.h"
#include "util/spool.h"

typedef struct Shard
{
	Source *source;
	Position *position;
	Position *before;
	void *plan; /* the reader's own */
} Shard;

typedef enum Purpose
{
	PURPOSE_LOAD,
	PURPOSE_COUNT,
	PURPOSE_EXPLAIN,
	PURPOSE_VERIFY,
} Purpose;

typedef struct Delta Delta;

typedef struct Run
{
	/* Set by the caller. */
	Purpose purpose;
	bool reload;         /* start over */
	bool batched;        /* obey batch_size */
	bool commits_soon;   /* no open-ended transaction follows */
	RowCallback inspect; /* gets the delta's rows if the purpose is not to load them */
	void *inspect_arg;

	MemoryContext context;
	Load *load;
	State *state;
	State *state_before;
	List *shards;
	Snapshot snapshot;
	bool needs_new_snapshot; /* even under REPEATABLE READ */

	bool reloading;
	bool resumed;      /* a later batch of a first load or reload */
	bool resumes_pass; /* of a full load, whose earlier rows may have changed since */
	bool skipping;     /* skip_initial_load */
	bool limited;
	int64 budget; /* if limited: what this batch may still deliver */
	bool more;    /* another batch is due */
	bool presorted;
	bool compare_keys;    /* find the target's keys that the source lacks */
	bool compare_all;     /* ...whatever the filter */
	bool keys_from_delta; /* the delta holds every key, so that takes no second read */
	bool nets_exactly;    /* an unborn key has never been delivered */
	bool partial_replay;  /* some batches are loaded again, but later ones are not */
	Spool *batch_ids;     /* of a run_id load */
	List *holders;        /* what holds the marks back, in words */
	List *explanation;

	Delta *delta;
	struct Write *write;
	RunRecord record;
} Run;

#define is_dry(run) ((run)->purpose != PURPOSE_LOAD)

typedef void (*RunBody)(Run *run);

extern int64 run_id_of(Run *run);
extern void run_doubt(Run *run, const char *reason);
extern void run_lose_position(Run *run, const char *reason);
extern Snapshot run_snapshot(Run *run, const Source *source);
extern void run_drop_snapshots(Run *run);
extern List *open_shards(const Load *load, bool blank);
extern char *describe_marks(const Load *load, const List *shards);
extern void run_read_delta(Run *run);
extern void run_log_and_announce(Run *run);
extern bool run_is_under_way(const Definition *def);
extern void run_within(Run *run, Definition *def, RunBody body);
extern void run_load(Run *run, const Definition *def);

#endif
