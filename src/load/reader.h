/* Delta types. A reader says which rows are new, and knows nothing of what becomes of them. */
#ifndef DELTA_LOAD_LOAD_READER_H
#define DELTA_LOAD_LOAD_READER_H

#include "catalog/definition.h"
#include "load/load.h"
#include "run/run.h"

/* All run as the load's owner. Only `read` is required. */
typedef struct Reader
{
	const char *name;
	uint32 options; /* the OptionGroups that it accepts */

	bool reads_all_rows; /* every run delivers the whole source */
	bool sees_deletes;   /* it delivers deletes */
	bool rereads_keys;   /* it notices any update, and then delivers all rows of the key */
	bool has_periods;    /* it can deliver a row's old versions, with their periods */
	bool has_batch_ids;  /* it delivers whole batches, in the order of their ids */
	bool uses_capture;   /* it goes by the key that the source is tracked by */

	/* For a definition that names no delta type: do its options ask for this one? Else, does its source? */
	bool (*is_implied)(const Definition *def);
	bool (*suits)(const Load *load);

	/* Is told that a stored load has been edited, while it keeps this reader and its source. */
	void (*edited)(const Definition *def, const Definition *before);

	/* Gives up what the load holds on its source, which may be gone already. */
	void (*release)(const Definition *def, bool source_is_gone);

	/* Is told that a foreign table is about to leave the source, or has become a part of it. */
	void (*follow_shard)(const Definition *def, Oid relid, bool leaves);
	/* Finds its columns. Has no effect outside `load`. */
	void (*resolve)(Load *load);
	/* When the load is defined or changed: checks, warns and sets up. */
	void (*define)(Load *load);
	/* Does work whose locks should not last through a reload; returns whether there was any. */
	bool (*mend)(Run *run);
	/* Before the run's snapshot is taken. */
	void (*prepare)(Run *run, Shard *shard);
	/* Under it, but before anything is written: the last chance to ask for a reload. */
	void (*inspect)(Run *run, Shard *shard);
	/* Passes rows to delta_put() and moves shard->position. */
	void (*read)(Run *run, Shard *shard);
	/* After the write, also in a dry run. */
	void (*finish)(Run *run, Shard *shard);
} Reader;

#endif
