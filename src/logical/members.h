/* The stored feeds, and which loads belong to each. */
#ifndef DELTA_LOAD_LOGICAL_MEMBERS_H
#define DELTA_LOAD_LOGICAL_MEMBERS_H

#include "catalog/state.h"
#include "source/source.h"

/* A row of the table "feed". Only who holds its LOCK_FEED writes it, or the rows of its members. */
typedef struct FeedRow
{
	Stored stored;
	int32 feed_id;
	char *token;  /* the random part of its slot's name */
	char *server; /* the foreign server's name, and... */
	Oid owner;    /* ...the role that last used it: enough to drop the slot when all else is gone */
	int64 era;    /* counts from 1, and rises with each gap */
	char *gap;    /* what ended the last era, in words */

	/* These are NULL or 0 while there is no slot. Positions in the log are in their text form. */
	char *slot_name;
	char *source_system; /* the source's system identifier and database */
	char *timeline;
	char *decoded_to;
	char *restart_lsn;  /* the slot's, as last stored */
	char *confirmed_to; /* likewise */
	char *source_start; /* SlotView.started_at at that time */
	int64 wal_held;     /* in bytes */
	int64 wal_limit;    /* from how many bytes on that counts as large */
	TimestampTz measured_at;

	/* A slot that the feed has given up but may not drop, and where that stood. */
	char *left_slot;
	char *left_at;
} FeedRow;

/* One foreign table of one load. */
typedef struct FeedMember
{
	Stored stored;
	int32 load_id;
	Oid shard;
	int32 feed_id;
	int64 era; /* the feed's when the load last started from scratch; 0 if it has yet to */
} FeedMember;

#define FEED_WAS_SWITCHED "it has moved to another replication slot"

extern const RecordType feed_type;
extern const RecordType feed_member_type;

/* For Reader.define, with releases_in_define set. `sources` are the load's shards. */
extern void feeds_define(const Definition *def, const List *sources);

/* For Reader.release, with InvalidOid, and for a shard that leaves in Reader.follow_shard. */
extern void feeds_leave(const Definition *def, Oid shard);

extern void feeds_follow_group(const Definition *def, State *state);
extern void feeds_follow_owners(void);
extern bool feeds_are_paused(int32 load_id);
extern FeedRow *feed_locked(int32 feed_id, bool wait);
extern List *feed_members(int32 feed_id);
extern List *memberships_of(int32 load_id);
extern FeedMember *membership_of(int32 load_id, Oid shard);
extern FeedMember *feed_join(const Definition *def, Oid shard);

#endif
