/*
 * Deleting the shadow entries that nobody needs. Direct access, so no rights are checked and no role is
 * switched.
 *
 * Deleted entries stay in the index until a vacuum, which a long transaction can put off for hours. So as not
 * to walk past them all each time, a backend remembers how far it has trimmed, as a horizon.
 */
#include "delta_load.h"

#include "access/tableam.h"
#include "storage/bufmgr.h"
#include "utils/guc.h"

#include "capture/roster.h"
#include "capture/shadow.h"
#include "capture/trim.h"
#include "catalog/lock.h"
#include "util/commit.h"

/* A writer leaves a larger shadow table to the runs if it has no index, since it would have to read it all.
 */
#define MAX_UNINDEXED_BLOCKS 1024

typedef struct Holder
{
	char *reader_id;
	Horizon *horizon;
	bool overtaken;
} Holder;

typedef struct Trim
{
	Relation table;
	List *holders;
	TimestampTz expired_before;
	uint64 own_xid;
	int64 allowance;  /* how many more entries may be deleted */
	int64 patience;   /* how many more may be passed over */
	Horizon *cleared; /* has no entry that is left */
} Trim;

typedef struct Bookmark
{
	Oid shadow;
	char *cleared;
} Bookmark;

static MemoryContext bookmark_context;
static List *bookmarks;
static bool has_trimmed; /* in this transaction */

/* The entries behind them may come back. */
static void
forget_bookmarks(void)
{
	MemoryContextReset(bookmark_context);
	bookmarks = NIL;
	has_trimmed = false;
}

static void
transaction_ends(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_COMMIT)
		has_trimmed = false;
	else if (has_trimmed && (event == XACT_EVENT_ABORT || event == XACT_EVENT_PREPARE))
		forget_bookmarks();
}

static void
subtransaction_ends(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	if (has_trimmed && event == SUBXACT_EVENT_ABORT_SUB)
		forget_bookmarks();
}

static Bookmark *
bookmark_of(Oid shadow)
{
	each (Bookmark, bookmark, bookmarks)
		if (bookmark->shadow == shadow)
			return bookmark;
	if (bookmark_context == NULL)
	{
		bookmark_context = AllocSetContextCreate(TopMemoryContext, "delta_load trims", ALLOCSET_SMALL_SIZES);
		RegisterXactCallback(transaction_ends, NULL);
		RegisterSubXactCallback(subtransaction_ends, NULL);
	}

	char *nothing = horizon_text(&(Horizon){.era = era_of(shadow)});
	MemoryContext caller = MemoryContextSwitchTo(bookmark_context);
	Bookmark *added = palloc(sizeof(Bookmark));

	*added = (Bookmark){shadow, pstrdup(nothing)};
	bookmarks = lappend(bookmarks, added);
	MemoryContextSwitchTo(caller);
	return added;
}

static bool
keep_and_go_on(Trim *trim, const Entry *entry)
{
	trim->patience--;
	horizon_leave_out(trim->cleared, entry);
	return true;
}

static bool
keep_and_stop(Trim *trim, const Entry *entry)
{
	horizon_end_before(trim->cleared, entry);
	return false;
}

/* Ends the scan of an era where no later entry can have been read by everyone. */
static bool
trim_entry(const Entry *entry, void *arg)
{
	Trim *trim = arg;
	bool expired = entry->written_at < trim->expired_before;
	char *addressee = entry_addressee(entry);
	bool needed = false;
	bool beyond = false;

	if (trim->allowance <= 0 || trim->patience <= 0)
		return keep_and_stop(trim, entry);

	/* A savepoint may yet undo the position that covers an entry of this transaction. */
	if (entry->era == trim->cleared->era && entry->xid == trim->own_xid)
		return keep_and_go_on(trim, entry);
	each (Holder, holder, trim->holders)
	{
		if ((addressee && !same_text(addressee, holder->reader_id)) || horizon_has(holder->horizon, entry))
			continue;
		if (expired && addressee && !holder->overtaken)
			return keep_and_go_on(trim, entry);
		needed = true;
		beyond |= entry->era != holder->horizon->era || entry->xid >= holder->horizon->xmax;
		holder->overtaken |= expired;
	}
	if (needed && !expired)
		return beyond ? keep_and_stop(trim, entry) : keep_and_go_on(trim, entry);

	ItemPointerData tid = entry->tid;
	TM_FailureData failure;

	/* Someone may have locked or deleted the entry by hand, and is not waited for. */
	if (table_tuple_delete(trim->table, &tid, GetCurrentCommandId(true), InvalidSnapshot, InvalidSnapshot,
						   false, &failure, false) != TM_Ok)
		return keep_and_go_on(trim, entry);
	trim->allowance--;
	return true;
}

static void
trim_from_bookmark(Trim *trim, const Capture *capture, Snapshot snapshot)
{
	Bookmark *bookmark = bookmark_of(capture->shadow);
	char *start = bookmark->cleared;

	/* Entries of this transaction and of other eras are looked at every time. */
	trim->cleared = horizon_of_ended(capture, snapshot);
	has_trimmed = true;
	shadow_scan_after(capture->shadow, horizon_parse(start), snapshot, trim_entry, trim);
	bookmark->cleared = MemoryContextStrdup(bookmark_context, horizon_text(trim->cleared));
	pfree(start);
}

/*
 * Deletes the entries that every reader has had, and those past the retention. It never waits: whoever finds
 * another at work leaves it to the next time. A reader that starts after the lock check reads under a newer
 * snapshot than this.
 */
void
shadow_trim(const Capture *capture, int64 most_entries)
{
	if (!catalog_lock(LOCK_TRIM, capture->capture_id, ExclusiveLock, false))
		return;

	Trim trim = {.table = try_table_open(capture->shadow, RowExclusiveLock),
				 .expired_before = DT_NOBEGIN,
				 .own_xid = U64FromFullTransactionId(GetTopFullTransactionIdIfAny()),
				 .allowance = most_entries,
				 .patience = most_entries};

	if (trim.table == NULL)
		return;
	CommandCounterIncrement();

	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());

	if (capture->retention)
		trim.expired_before =
			GetCurrentTimestamp() -
			interval_microseconds(DatumGetIntervalP(text_to_datum(capture->retention, INTERVALOID)));
	if (catalog_lock_is_free(LOCK_NEW_READER, capture->capture_id))
	{
		each (Subscription, subscription, subscriptions_of(capture))
		{
			if (subscription->read_to == NULL)
				continue;

			Holder *holder = palloc(sizeof(Holder));

			*holder = (Holder){subscription->reader_id, horizon_parse(subscription->read_to), false};
			horizon_shorten(holder->horizon);
			trim.holders = lappend(trim.holders, holder);
		}
		trim_from_bookmark(&trim, capture, snapshot);
	}
	each (Holder, holder, trim.holders)
		if (holder->overtaken)
			shadow_write_note(capture->shadow, OP_GAP,
							  "it fell further behind than the retention of the source's changes",
							  holder->reader_id);
	UnregisterSnapshot(snapshot);
	table_close(trim.table, NoLock);
}

typedef struct WriterTrim
{
	int32 capture_id;
	int64 most_entries;
} WriterTrim;

static bool
is_cheap_to_scan(Oid shadow)
{
	Relation table = try_table_open(shadow, AccessShareLock);

	if (table == NULL)
		return false;

	bool cheap = OidIsValid(shadow_index(table)) || RelationGetNumberOfBlocks(table) <= MAX_UNINDEXED_BLOCKS;

	table_close(table, NoLock);
	return cheap;
}

static void
trim_without_waiting(void *arg)
{
	WriterTrim *request = arg;
	int guc_level = NewGUCNestLevel();

	/* This covers every lock on the way, those of indexes and TOAST tables too. */
	set_for_now("lock_timeout", "1");

	Capture *capture = record_find_one(&capture_type, "capture_pkey", Int32GetDatum(request->capture_id));

	if (capture && is_cheap_to_scan(capture->shadow))
		shadow_trim(capture, request->most_entries);

	/* A timeout that came just as its lock was granted has to be raised in here. */
	CHECK_FOR_INTERRUPTS();
	AtEOXact_GUC(false, guc_level);
}

/*
 * Trims as a favour, in a transaction that wrote to the source and is about to commit. An error other than a
 * cancel undoes only the trimming, and goes to the server's log.
 */
void
shadow_trim_for_writer(int32 capture_id, int64 most_entries)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load trim", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	ErrorData *error = try_before_commit(trim_without_waiting, &(WriterTrim){capture_id, most_entries});

	if (error && error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE)
		ereport(LOG_SERVER_ONLY, errcode(error->sqlerrcode),
				errmsg("could not trim table delta_load.shadow_%d: %s", capture_id, error->message));
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}
