/*
 * A feed is one replication slot on another server, and how far it has been decoded. The loads of a group
 * that read that server share one. Callers act as the load's owner and hold the load's lock.
 *
 * A reader calls, for each shard: feed_mend() from its own mend(); feed_open() and, if it starts from
 * scratch, feed_subscribe(), both before the snapshots; feed_gap() once all runs of the scope have done that;
 * feed_set_decoded() in the transaction that queues the keys; and feed_confirm() after the commit.
 * feed_close() is for its end(). logical/members.h has the calls for definitions.
 */
#ifndef DELTA_LOAD_LOGICAL_FEED_H
#define DELTA_LOAD_LOGICAL_FEED_H

#include "access/xlogdefs.h"

#include "logical/members.h"

/* A feed as the runs of one scope have opened it. They all get the same struct. */
typedef struct Feed
{
	FeedRow *row; /* row->feed_id and row->slot_name are for anyone to read */
	Remote *remote;

	/*
	 * The keys of all commits that end at or before this are queued. The slot may be further back, and then
	 * shows those commits again. It is invalid if there is no slot to decode.
	 */
	XLogRecPtr decoded_to;
	bool has_new_slot; /* this scope has made it, so nothing has been decoded from it */
	bool has_moved;    /* this transaction has stored a position, so feed_confirm() will have work */
	void *decoding;    /* for the decoder, to note what it has done for all members; NULL at first */
} Feed;

extern Feed *feed_open(const Definition *def, const Source *source, bool moves);
extern void feed_close(Feed *feed);
extern void feed_mend(const Definition *def, const Source *source);
extern void feed_subscribe(Feed *feed, const Definition *def, const Source *source);
extern const char *feed_gap(const Feed *feed, const Definition *def, const Source *source);
extern List *feed_subscribers(const Feed *feed);
extern bool feed_is_worth_moving(const Feed *feed, XLogRecPtr lsn);
extern void feed_set_decoded(Feed *feed, XLogRecPtr lsn);
extern void feed_confirm(const Definition *def, const Source *source);
extern bool feeds_measure(const Definition *def);

#endif
