/* Delta types. A reader says which rows are new, and knows nothing of what becomes of them. */
#ifndef DELTA_LOAD_LOAD_READER_H
#define DELTA_LOAD_LOAD_READER_H

#include "catalog/position.h"
#include "catalog/run_log.h"
#include "load/load.h"

struct Reading;
struct ReadScope;
struct Shard;

/* The callbacks run as the load's owner, unless they get no Load or Reading. Only read() is required. */
typedef struct Reader
{
	const char *name;
	uint32 options; /* the OptionGroups that it accepts */

	bool reads_all_rows;      /* every run delivers the whole source */
	bool sees_deletes;        /* it delivers deletes */
	bool only_counts_deletes; /* ...or only notices them, and has the run find out which rows went */
	bool rereads_keys;        /* it notices any update, and then delivers all rows of the key */
	bool has_periods;         /* it can deliver a row's old versions, with their periods */
	bool has_batch_ids;       /* it delivers whole batches, in the order of their ids */
	bool deletes_target_rows; /* it finds its deletes in the target, so their keys have the types of that */
	bool waits_for_commits;   /* whatever the source computes, only a commit on this server gives it rows */
	bool releases_in_define;  /* define() gives up what the load held on a former source of the same kind */
	bool reads_distributed;   /* it is exact on tables that Citus manages */
	bool uses_capture;        /* it goes by the key that the source is tracked by */

	/* Its own struct, which begins with a Position, and the stored columns of that. */
	const RecordType *position_type;

	/* For a definition that names no delta type: do its options ask for this one? Else, does its source? */
	bool (*is_implied)(const Definition *def);
	bool (*suits)(const Load *load);

	/* Returns the source columns for a load that names no key, if they may differ from the primary key. */
	List *(*default_key)(const Load *load);

	/* Asks a remote source ahead what resolve() will ask. The source is not described yet. */
	void (*ask_for_resolve)(const Definition *def, const Source *source);

	/* Finds its columns, and has no effect outside `load`. */
	void (*resolve)(Load *load);

	/* Goes on once the columns are mapped. It is called again if they are mapped anew. */
	void (*resolve_mapped)(Load *load);

	/* Checks, warns and sets up, when the load is defined or edited. */
	void (*define)(Load *load);

	/*
	 * Gives a notice if each batch of this shard would cost as much as all of them, when batch_size is set.
	 */
	void (*check_batches)(const Load *load, const Source *source);

	/* Is told that a stored load has been edited, while it keeps its position. */
	void (*edited)(const Definition *def, const Definition *before);

	/* Gives up what the load holds on its source, which may be gone already. */
	void (*release)(const Definition *def, bool source_is_gone);

	/* Is told that a foreign table is about to leave the source, or has become a part of it. */
	void (*follow_shard)(const Definition *def, Oid relid, bool leaves);

	/*
	 * The callbacks of a run, in order. Those marked "moving" are called only if the sink moves the position.
	 */

	/* Moving: does work whose locks should not last through a reload. Returns whether there was any. */
	bool (*mend)(const Load *load);

	/*
	 * Sets up the shard's plan, and asks a remote source ahead what the next callbacks will. It awaits none.
	 */
	void (*plan)(struct Reading *reading, struct Shard *shard);

	/* Looks at the source before the snapshots are taken. */
	void (*prepare)(struct Reading *reading, struct Shard *shard);

	/* Moving: does what else has to precede the snapshots if the position is to move. */
	void (*advance)(struct Reading *reading, struct Shard *shard);

	/* Asks a remote source ahead what inspect() will ask under the snapshot. */
	void (*ask_for_inspect)(struct Reading *reading, struct Shard *shard);

	/* Looks at the source under the snapshots, before anything is written. It can still ask for a reload. */
	void (*inspect)(struct Reading *reading, struct Shard *shard);

	/* Passes rows to the sink, and moves shard->position. */
	void (*read)(struct Reading *reading, struct Shard *shard);

	/* Moving: stores what belongs to the position outside its own row, after the rows are written. */
	void (*store)(struct Reading *reading, struct Shard *shard, RunRecord *record);

	/* Frees what the shard's plan holds. */
	void (*end)(struct Reading *reading, struct Shard *shard);

	/*
	 * Is called in a later transaction, if the reading asked for it: first to ask ahead, and then to collect.
	 * Only the load's source is resolved.
	 */
	void (*after_commit)(const Load *load, const List *shards, Asker ask);

	/* Returns the position's mark as users see it, or NULL. */
	char *(*describe_position)(const Position *position);

	/* Copies what should outlast a reset or reload from the old position to the blank one. */
	void (*rewind)(const Position *old, Position *blank);

	/* These serve set_watermark(), reset() with a value, and changes(). */
	void (*set_mark)(struct Shard *shard, List *mark);
	void (*forget_value)(const Load *load, const char *typed);
	void (*list_changes)(const Load *load, struct ReadScope *scope, RowCallback on_row, void *arg);
} Reader;

#endif
