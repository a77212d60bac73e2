/*
 * Change capture. A trigger writes the keys of changed rows to one shadow table per source. A reader's
 * position is a snapshot, and what it has to read is the entries that are visible now and were not then.
 */
#ifndef DELTA_LOAD_CAPTURE_CAPTURE_H
#define DELTA_LOAD_CAPTURE_CAPTURE_H

#include "utils/array.h"

#include "catalog/record.h"
#include "source/source.h"

typedef struct Capture
{
	Stored stored;
	int32 capture_id;
	Oid source;
	Oid shadow;
	List *key_columns;
	char *retention;
	bool explicit; /* started by track(), so it outlives its readers */
} Capture;

/* Changed only by its reader, who holds the load's lock. */
typedef struct Subscription
{
	Stored stored;
	int32 capture_id;
	char *reader_id;
	Oid owner;
	char *label;
	char *read_to; /* NULL until the first run, and then it holds no entry back */
} Subscription;

extern const RecordType capture_type;
extern const RecordType subscription_type;

extern Capture *capture_of(Oid source);
extern Capture *capture_required(Oid source);
extern List *tracked_key(const Source *source);
extern List *default_tracked_key(const Source *source);

#endif
