/*
 * Change capture. A trigger writes the keys of changed rows to a shadow table. A subscriber's position is a
 * snapshot, and what it has to read is the entries that are visible now and were not then.
 *
 * A table has at most two captures: one by its key, which makes it tracked, and a watch (see watch.h), whose
 * "key" is the columns that views need.
 */
#ifndef DELTA_LOAD_CAPTURE_CAPTURE_H
#define DELTA_LOAD_CAPTURE_CAPTURE_H

#include "utils/array.h"

#include "catalog/record.h"
#include "source/source.h"

/* A tracked or watched table: a row of delta_load.capture. */
typedef struct Capture
{
	Stored stored;
	int32 capture_id;  /* in the names of its triggers and its shadow table */
	Oid source;        /* the tracked table */
	Oid shadow;        /* the table that holds its entries */
	List *key_columns; /* the names of the columns that entries record */
	char *retention;   /* how long unread entries are kept; NULL for no limit */
	bool explicit;     /* started by track(), so it outlives its subscribers */
	bool for_views;    /* it is a watch */
	List *slots;       /* of a watch; see slots.c */
} Capture;

/* A subscriber to a capture: a row of delta_load.capture_reader. Only a run of its load changes it. */
typedef struct Subscription
{
	Stored stored;
	int32 capture_id;
	char *reader_id; /* the load's UUID */
	Oid owner;       /* the role that subscribed */
	char *label;     /* what users know it by */
	char *read_to;   /* its horizon; NULL before its first run, when nothing is kept for it */
	bool of_view;    /* it is the load of a view that reads the table */
	List *columns;   /* the names of the columns that such a load needs */
} Subscription;

extern const RecordType capture_type;
extern const RecordType subscription_type;

extern List *captures_on(Oid source);
extern Capture *capture_of(Oid source);
extern Capture *watch_of(Oid source);
extern Capture *capture_by_id(int32 capture_id);
extern Capture *capture_of_trigger(const Trigger *trigger, Oid relid);
extern Capture *capture_required(Oid source);
extern bool capture_key_exists(const Capture *capture);
extern void tracked_key_ask_ahead(const Source *source);
extern List *tracked_key(const Source *source);
extern List *default_tracked_key(const Source *source);

#endif
