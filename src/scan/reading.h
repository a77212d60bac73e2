/* The reading side of one run: all that a reader gets, and all that it reports. */
#ifndef DELTA_LOAD_SCAN_READING_H
#define DELTA_LOAD_SCAN_READING_H

#include "load/outline.h"
#include "load/reader.h"
#include "scan/carry.h"
#include "scan/scope.h"
#include "scan/sink.h"

/* What the caller of a run asks for. */
typedef struct RunRequest
{
	bool reload;       /* start over */
	bool batched;      /* obey batch_size; the caller commits each batch */
	bool commits_soon; /* no open-ended transaction follows */
	bool in_routine;   /* the caller is a function, a procedure or DO, and not the client's own statement */
	bool in_group;     /* other loads share the snapshots, and all have to show one state of the source */
	bool changes_nothing;      /* the run only looks, so it may not alter a table or store anything */
	bool needs_current_target; /* then a target that has yet to follow the source is an error */
	bool is_hopeful; /* the run goes the usual way in spite of max_rejects, and is repeated if it fails */
	bool has_failed; /* it is that repetition */
	bool insists;    /* a load whose rows its foreign keys change needs a reload, and does not stop it */
	Carry *carry;    /* what readers keep between the batches; may be NULL */
} RunRequest;

/* A part of the source that has a position of its own. */
typedef struct Shard
{
	Source *source;
	Position *position; /* of the reader's position_type; the reader moves it */
	Position *before;   /* a copy of it as it is stored */
	void *plan;         /* what the reader keeps from prepare() for its later callbacks */
} Shard;

typedef struct Reading
{
	Load *load;
	ReadScope *scope;
	Sink *sink;
	MemoryContext context; /* lasts as long as the run */
	const RunRequest *request;
	State *state; /* a copy, unless the sink moves the position */
	List *shards;
	Outline outline;

	bool whole;    /* the whole source is read, as in a first load or reload */
	bool skipping; /* the present rows only count as loaded, because of skip_initial_load */
	int64 budget;  /* what a limited batch may still deliver */

	/* The reader sets these. */
	bool more;              /* another batch is due */
	bool resumes_pass;      /* it goes on with a pass whose earlier rows may have changed since */
	bool withholds;         /* it leaves committed rows for a later run, though no batch is due */
	bool took_batches;      /* it has noted batches as loaded, though they may have had no rows */
	bool acts_after_commit; /* its after_commit() has work to do, unless the run was idle */
	bool acts_when_idle;    /* ...or even then */
	List *holders;          /* what holds the marks back, in words */
} Reading;

extern Reading *reading_create(Load *load, ReadScope *scope, Sink *sink);
extern List *shards_open(const Load *load, bool blank);
extern char *shards_describe(const Load *load, const List *shards);
extern void shards_rewind(int32 load_id, const Reader *reader);

#endif
