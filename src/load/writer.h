/* Write modes. A writer is given the rows of a delta, and knows nothing of how they were found. */
#ifndef DELTA_LOAD_LOAD_WRITER_H
#define DELTA_LOAD_LOAD_WRITER_H

#include "load/load.h"

/* What a writer wants of several rows with one key. */
typedef enum Repeats
{
	KEEP_ALL_ROWS,
	KEEP_LAST_ROW,
	KEEP_ORDERED_ROWS, /* all, but their order must be clear */
} Repeats;

struct Write;

/* All run as the load's owner. Only `finish` is required. */
typedef struct Writer
{
	const char *name;
	uint32 options; /* the OptionGroups that it accepts */

	bool writes_target;    /* it writes the target itself, by the load's mapping */
	bool finds_by_key;     /* it looks up each row's key in the target, so it needs a key */
	bool updates_in_place; /* a changed row overwrites its key's */
	bool keeps_versions;   /* a changed row ends its key's open version, in _valid_to */
	bool keeps_log;        /* it adds each row, and leaves earlier ones alone */
	bool empties_target;   /* each run that has rows first deletes the earlier ones */
	bool doubles_repeats;  /* a row that is delivered twice counts twice */
	Repeats one_row_per_key;
	/* When the load is defined or changed. */
	void (*check)(const Load *load);
	/* Returns whether it has dealt with the row; if not, the row is left in write->rows for finish(). */
	bool (*take)(struct Write *write, Row row);
	/* `keys`, if given, are all that the source has, so that the target's others are deletes. */
	void (*finish)(struct Write *write, Spool *keys);
} Writer;

#endif
