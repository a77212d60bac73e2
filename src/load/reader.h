/* Delta types. A reader says which rows are new, and knows nothing of what becomes of them. */
#ifndef DELTA_LOAD_LOAD_READER_H
#define DELTA_LOAD_LOAD_READER_H

#include "load/load.h"
#include "run/run.h"

/* All run as the load's owner. Only `read` is required. */
typedef struct Reader
{
	const char *name;
	bool sees_deletes;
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

extern const Reader full_reader;
extern const Reader watermark_reader;
extern const Reader distinct_reader;
extern const Reader run_id_reader;
extern const Reader trigger_reader;
extern const Reader temporal_reader;

#endif
