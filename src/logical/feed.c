/*
 * A feed in a run: finding gaps, making the slot, and moving it on.
 *
 * The slot is confirmed only up to a position that is stored here and flushed. So a slot that stands further
 * on has been read by someone else, while one that stands further back has only missed a confirmation or been
 * set back by a crash. A gap ends the feed's era. Each member notices that by its own era, whenever it next
 * runs.
 */
#include "delta_load.h"

#include "access/xlog.h"
#include "common/hashfn.h"
#include "foreign/fdwapi.h"
#include "foreign/foreign.h"

#include "catalog/identity.h"
#include "catalog/lock.h"
#include "logical/feed.h"
#include "logical/retire.h"
#include "logical/slot.h"
#include "logical/slot_gap.h"
#include "remote/query.h"
#include "util/housekeeping.h"

#define MB (INT64CONST(1024) * 1024)

/* An idle run stores a position once the log has grown by this much. Its own writes are far less. */
#define WORTH_MOVING (MB / 4)

/* From this much on, held WAL is worth another step, another figure in `status`, or a word in its reason. */
#define WORTH_FREEING MB
#define LARGE_WAL (256 * MB)

#define MEASURE_PATIENCE_MS 2000

/* What only this file knows of an open feed. It lasts as long as the memory of the connection. */
typedef struct OpenFeed
{
	Feed feed;
	Oid server;
	bool moves;     /* it may be written; otherwise the row is only changed in memory */
	bool is_locked; /* it holds a LOCK_FEED that feed_close() may release */
	MemoryContextCallback on_free;
} OpenFeed;

static List *open_feeds; /* in TopMemoryContext */

static void
forget_open_feed(void *open)
{
	open_feeds = list_delete_ptr(open_feeds, open);
}

/* Returns the feed's struct for the scope of this connection. A new one has no row yet. */
static OpenFeed *
open_feed_for(Remote *remote, int32 feed_id)
{
	each (OpenFeed, open, open_feeds)
		if (open->feed.remote == remote && open->feed.row && open->feed.row->feed_id == feed_id)
			return open;

	OpenFeed *open = MemoryContextAllocZero(GetMemoryChunkContext(remote), sizeof(OpenFeed));
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	open->feed.remote = remote;
	open->on_free = (MemoryContextCallback){.func = forget_open_feed, .arg = open};
	MemoryContextRegisterResetCallback(GetMemoryChunkContext(remote), &open->on_free);
	open_feeds = lappend(open_feeds, open);
	MemoryContextSwitchTo(caller);
	return open;
}

/*
 * Takes over how much WAL the slot holds, if that is news or this server has been started since. Idle runs
 * should not write for less.
 */
static void
note_held_wal(FeedRow *row, const SlotView *view)
{
	int64 held = view->flushed_to > view->restart_lsn ? (int64) (view->flushed_to - view->restart_lsn) : 0;
	int64 limit = view->keep_limit < 0 ? LARGE_WAL : Min(LARGE_WAL, Max(view->keep_limit / 2, WORTH_FREEING));

	if (row->measured_at >= PgStartTime && limit == row->wal_limit &&
		(held >= limit) == (row->wal_held >= limit) &&
		Max(held, row->wal_held) - Min(held, row->wal_held) < WORTH_FREEING &&
		view->restart_lsn < lsn_from_text(row->restart_lsn) + WORTH_FREEING)
		return;
	row->wal_held = held;
	row->wal_limit = limit;
	row->restart_lsn = lsn_to_text(view->restart_lsn);
	row->measured_at = GetCurrentTimestamp();
}

/*
 * Confirms the stored position to the slot, unless this transaction wrote it, and updates `view`.
 *
 * One step frees the log only up to the first restart point that it passes. The server takes all others that
 * lie before the confirmed position when it next reads them, so a second step to the same place frees the
 * rest.
 */
static void
confirm(Remote *remote, const FeedRow *row, SlotView *view, const char *load)
{
	XLogRecPtr decoded_to = lsn_from_text(row->decoded_to);
	XLogRecPtr restart_before = view->restart_lsn;

	if (view->confirmed_to >= decoded_to || TransactionIdIsCurrentTransactionId(row->stored.xmin))
		return;
	slot_advance(remote, row->slot_name, decoded_to);
	*view = slot_view(remote, row->slot_name, load);
	if (view->restart_lsn > restart_before && view->restart_lsn + WORTH_FREEING < decoded_to)
	{
		slot_advance(remote, row->slot_name, decoded_to);
		*view = slot_view(remote, row->slot_name, load);
	}
}

/* Notes that the slot of the row is no longer the feed's to use or drop. */
static void
leave_slot_behind(OpenFeed *open)
{
	FeedRow *row = open->feed.row;

	row->left_slot = row->slot_name;
	row->left_at = NULL;
	if (open->moves)
		warn_of_left_slot(row, row->left_slot);
}

/*
 * Forgets the slot that was left behind once it is gone, or has moved and so has a reader. If the server
 * leads elsewhere now, nothing more can be learned of it, and the warning has to do.
 */
static void
watch_left_slot(Feed *feed, const char *load)
{
	FeedRow *row = feed->row;
	SlotView view = slot_view(feed->remote, row->left_slot, load);

	if (!view.exists || (row->left_at && lsn_from_text(row->left_at) != view.confirmed_to))
		row->left_slot = row->left_at = NULL;
	else
		row->left_at = lsn_to_text(view.confirmed_to);
}

/* Compares the system identifiers with which two values of SlotView.system begin. */
static bool
same_cluster(const char *a, const char *b)
{
	return a && b && strncmp(a, b, strcspn(a, "/") + 1) == 0;
}

/*
 * Drops a slot that is not on record: a crashed run has made it, or the server has led elsewhere for a while.
 */
static void
drop_stray_slot(const Feed *feed, const char *token, const char *load)
{
	char *slot = slot_name_here(token);

	Assert(!same_text(feed->row->slot_name, slot));
	if (slot_view_when_free(feed->remote, slot, load).exists)
		slot_drop(feed->remote, slot);
}

static void
end_era(FeedRow *row, const char *gap)
{
	row->era++;
	row->gap = pstrdup(gap);
	row->slot_name = row->source_system = row->timeline = row->decoded_to = row->restart_lsn = NULL;
	row->confirmed_to = row->source_start = NULL;
	row->wal_held = row->wal_limit = row->measured_at = 0;
}

/*
 * Returns the token that a feed takes when someone else has moved its slot. That may be a copy of our disk,
 * which gives its slots the same names, and the two would go on dropping each other's. The token is not
 * random, so that the next run finds the slot of a reload that has crashed.
 */
static char *
next_token(const FeedRow *row)
{
	uint64 hash = hash_bytes_extended((unsigned char *) row->token, (int) strlen(row->token),
									  lsn_from_text(row->decoded_to));

	return psprintf("%08x%08x", (uint32) (hash >> 32), (uint32) hash);
}

/*
 * Looks at the slot, and either confirms the stored position or ends the era. A slot with a gap is of no use
 * to any member, so it is dropped at once and holds no WAL while they wait for their reloads.
 */
static void
check_slot(OpenFeed *open, const char *load)
{
	FeedRow *row = open->feed.row;
	Remote *remote = open->feed.remote;

	if (!same_text(row->slot_name, slot_name_here(row->token)))
	{
		leave_slot_behind(open);
		end_era(row, "this database is a copy or a successor of the one that made its replication slot");
		if (open->moves)
			drop_stray_slot(&open->feed, row->token, load);
		return;
	}

	SlotView view = slot_view_when_free(remote, row->slot_name, load);
	const char *gap = slot_gap(row, &view);

	if (gap == NULL)
	{
		if (open->moves)
			confirm(remote, row, &view, load);
		note_held_wal(row, &view);
		return;
	}

	bool was_moved = !view.is_invalidated && view.confirmed_to > lsn_from_text(row->decoded_to);

	/* A server that has not used the slot since it started may be the copy, and the original may live on. */
	bool may_be_copy = was_moved && row->measured_at < PgStartTime;

	if (view.exists && open->moves && !may_be_copy)
		slot_drop(remote, row->slot_name);
	if (open->moves)
		drop_stray_slot(&open->feed, next_token(row), load);
	if (may_be_copy || !same_cluster(view.system, row->source_system) ||
		(!view.exists && !same_text(view.timeline, row->timeline)))
		leave_slot_behind(open);
	if (was_moved)
		row->token = next_token(row);
	end_era(row, gap);
}

/* Makes the slot. The caller stores the row. */
static void
make_slot(OpenFeed *open, const char *load)
{
	FeedRow *row = open->feed.row;
	Remote *remote = open->feed.remote;
	char *slot = slot_name_here(row->token);

	Assert(open->moves && row->slot_name == NULL);
	slot_create(remote, open->server, slot, load);

	SlotView view = slot_view(remote, slot, load);

	if (!view.exists || view.is_invalidated)
		load_error(load, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, "Run the load again.",
				   "its new replication slot \"%s\" was lost at once", slot);
	row->slot_name = slot;
	row->source_system = view.system;
	row->timeline = view.timeline;
	row->decoded_to = lsn_to_text(view.confirmed_to);
	slot_remember(row, &view);
	note_held_wal(row, &view);
	open->feed.decoded_to = view.confirmed_to;
	open->feed.has_new_slot = true;
}

/*
 * Does the work of feed_open(), and with `wants_slot` makes a slot if there is none. That precedes all writes
 * here, for which a source in this same cluster would wait.
 */
static Feed *
open_feed(const Definition *def, const Source *source, bool moves, bool wants_slot)
{
	FeedMember *member = moves ? feed_join(def, source->relid) : membership_of(def->load_id, source->relid);
	OpenFeed *open = open_feed_for(source->remote, member ? member->feed_id : 0);
	Feed *feed = &open->feed;
	bool is_new = feed->row == NULL || (moves && !open->moves) || !open->is_locked;

	if (!is_new && !(wants_slot && feed->row->slot_name == NULL))
		return feed;

	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(open));

	if (is_new)
	{
		feed->row = member ? feed_locked(member->feed_id, true) : NULL;
		if (feed->row == NULL && moves)
			elog(ERROR, "the feed of load \"%s\" is missing", def->name);
		if (feed->row == NULL)
			feed->row = palloc0(sizeof(FeedRow));
		feed->decoding = NULL;
		open->server = GetForeignServerIdByRelId(source->relid);
		open->moves = moves;
		open->is_locked = true;
	}

	FeedRow *row = feed->row;
	FeedRow *before = record_copy(&feed_type, row);

	row->server = pstrdup(remote_server_name(feed->remote));
	row->owner = def->owner;
	if (is_new && row->slot_name)
		check_slot(open, def->name);
	else if (is_new && moves)
		drop_stray_slot(feed, row->token, def->name);
	if (is_new && row->left_slot && moves)
		watch_left_slot(feed, def->name);
	feed->decoded_to = lsn_from_text(row->decoded_to);
	if (wants_slot && row->slot_name == NULL)
		make_slot(open, def->name);
	if (moves && !record_same(&feed_type, row, before))
		record_save(&feed_type, row);
	MemoryContextSwitchTo(caller);
	return feed;
}

/*
 * Returns the feed of a shard, which it locks and checks for gaps. This waits for a run of another member. If
 * the run `moves` its position, the slot is told what earlier transactions have stored; if not, nothing is
 * changed on either server.
 */
Feed *
feed_open(const Definition *def, const Source *source, bool moves)
{
	return open_feed(def, source, moves, false);
}

/* Releases the lock of a feed that was only looked at. Any other stays locked until the transaction ends. */
void
feed_close(Feed *feed)
{
	OpenFeed *open = (OpenFeed *) feed;

	if (open->moves || !open->is_locked)
		return;
	open->is_locked = false;
	if (feed->row->feed_id != 0 && !RecoveryInProgress())
		catalog_unlock(LOCK_FEED, feed->row->feed_id, ExclusiveLock);
}

/*
 * Makes a missing slot before the run has written anything, if a first load or a reload is going to need it.
 */
void
feed_mend(const Definition *def, const Source *source)
{
	if (def->enable_reload || !state_of(def)->started)
		(void) open_feed(def, source, true, true);
}

/*
 * Has the feed keep changes for a shard from now on, and makes the slot if there is none. The caller then
 * reads the whole shard, under a snapshot that it has yet to take.
 */
void
feed_subscribe(Feed *feed, const Definition *def, const Source *source)
{
	Feed *same PG_USED_FOR_ASSERTS_ONLY = open_feed(def, source, true, true);
	FeedMember *member = membership_of(def->load_id, source->relid);

	Assert(same == feed);
	if (member->era == feed->row->era)
		return;
	member->era = feed->row->era;
	record_save(&feed_member_type, member);
}

/* For a shard that has subscribed, returns why it has missed changes since, or NULL if it has missed none. */
const char *
feed_gap(const Feed *feed, const Definition *def, const Source *source)
{
	FeedMember *member = membership_of(def->load_id, source->relid);

	if (member == NULL || member->era == 0)
		return FEED_WAS_SWITCHED;
	return member->era == feed->row->era ? NULL : feed->row->gap;
}

/* Returns the FeedMembers for which keys have to be queued: those that have subscribed since the last gap. */
List *
feed_subscribers(const Feed *feed)
{
	List *subscribers = NIL;

	each (FeedMember, member, feed_members(feed->row->feed_id))
		if (member->era == feed->row->era && definition_by_id(member->load_id))
			subscribers = lappend(subscribers, member);
	return subscribers;
}

/*
 * Says whether a position should be stored although no key was found before it: if the log has grown, or if a
 * restart point may have been logged that frees what the slot still holds.
 */
bool
feed_is_worth_moving(const Feed *feed, XLogRecPtr lsn)
{
	const FeedRow *row = feed->row;

	if (lsn <= feed->decoded_to)
		return false;
	return lsn - feed->decoded_to >= WORTH_MOVING ||
		   lsn_from_text(row->restart_lsn) + WORTH_FREEING < feed->decoded_to;
}

/*
 * Stores that the keys of all commits up to `lsn` are queued. It first makes sure that nobody has moved the
 * slot since the feed was opened, for the new position would hide that gap.
 */
void
feed_set_decoded(Feed *feed, XLogRecPtr lsn)
{
	FeedRow *row = feed->row;

	Assert(((OpenFeed *) feed)->moves && row->slot_name != NULL);
	if (lsn <= feed->decoded_to)
		return;

	SlotView view = slot_view(feed->remote, row->slot_name, row->server);

	if (slot_gap(row, &view))
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("replication slot \"%s\" was changed by someone else during the run", row->slot_name),
				errhint("Run the load again."));

	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(feed));

	feed->decoded_to = lsn;
	feed->has_moved = true;
	row->decoded_to = lsn_to_text(lsn);
	slot_remember(row, &view);
	record_save(&feed_type, row);
	MemoryContextSwitchTo(caller);

	/* The slot will be told of this position, so a crash must not take it back. */
	ForceSyncCommit();
}

/*
 * Confirms what is stored and notes how much WAL is still held. A feed that is busy or has a gap is left to a
 * run, which also tells the load.
 */
static void
catch_up(Remote *remote, int32 feed_id, const char *load)
{
	FeedRow *row = feed_locked(feed_id, false);

	if (row == NULL || !same_text(row->slot_name, slot_name_here(row->token)))
		return;

	FeedRow *before = record_copy(&feed_type, row);
	SlotView view = slot_view(remote, row->slot_name, load);

	if (slot_gap(row, &view))
		return;
	if (view.user_pid == NULL)
		confirm(remote, row, &view, load);
	note_held_wal(row, &view);
	slot_remember(row, &view);
	if (!record_same(&feed_type, row, before))
		record_save(&feed_type, row);
}

/*
 * Says whether this transaction has yet to take the feed's lock. If it has the lock, it has already dealt
 * with the feed for another member.
 */
static bool
is_untouched(const FeedMember *member)
{
	return member && !catalog_lock_is_mine(LOCK_FEED, member->feed_id, ExclusiveLock);
}

/* Lets the source free its log now instead of at the next run. This is for a transaction after the run's. */
void
feed_confirm(const Definition *def, const Source *source)
{
	FeedMember *member = membership_of(def->load_id, source->relid);

	if (is_untouched(member))
		catch_up(source->remote, member->feed_id, def->name);
}

/* Does the same for all feeds of a load, as its owner and over connections that are given little time. */
static void
catch_up_load(void *arg)
{
	const Definition *def = arg;
	Connections *connections = connections_create();
	Acting caller = act_as_owner(def);

	connections->patience_ms = MEASURE_PATIENCE_MS;
	each (FeedMember, member, memberships_of(def->load_id))
		if (is_untouched(member))
			catch_up(remote_connect(member->shard, connections), member->feed_id, def->name);
	connections_close(connections);
	act_end(caller);
}

/*
 * Measures the WAL that is held for a load that is paused, or whose run has failed and so has stored nothing.
 * Returns false if the source could not be asked.
 */
bool
feeds_measure(const Definition *def)
{
	return memberships_of(def->load_id) == NIL ||
		   try_housekeeping(catch_up_load, unconstify(Definition *, def), NULL) == NULL;
}
