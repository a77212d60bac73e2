/*
 * Deleting the shadow entries that nobody needs. Direct access, so no rights are checked and no role is
 * switched.
 *
 * Deleted entries stay in the index until a vacuum, which a long transaction can put off for hours. So as not
 * to walk past them all each time, a backend remembers how far it has trimmed, as a horizon. A writer also
 * counts the items of the index that it visits. If it runs out among deleted entries, as a new backend may,
 * it looks for their end by bisection and goes on from there.
 */
#include "delta_load.h"

#include "access/tableam.h"
#include "storage/bufmgr.h"

#include "capture/roster.h"
#include "capture/shadow.h"
#include "capture/trim.h"
#include "catalog/lock.h"
#include "util/housekeeping.h"

/* A writer leaves a larger shadow table without an index to the runs, rather than read it all. */
#define MAX_UNINDEXED_BLOCKS 1024

/* How many items of the index a step of the bisection looks at. */
#define VISITS_PER_PROBE 8

/* A subscriber that holds entries back. */
typedef struct Holder
{
	char *reader_id;
	Horizon *horizon;
	bool owed_gap; /* an entry that it had not read has expired */
} Holder;

/* One pass over a shadow table. */
typedef struct Trim
{
	Relation table;             /* the shadow table */
	List *holders;              /* Holder */
	TimestampTz expired_before; /* older entries are past the retention */
	uint64 own_xid;             /* the current transaction, or 0 */
	int64 allowance;            /* how many more entries may be deleted */
	int64 patience;             /* how many more items of the index may be visited without a delete */
	const Horizon *ended;       /* the transactions whose entries the snapshot can see */
	Horizon *cleared;           /* the next bookmark; it has had none of the entries that are kept */
	Entry held;                 /* the last entry whose transaction is kept as a whole */
	uint64 gave_up_at;          /* the transaction of the present era at which patience ran out, or 0 */
} Trim;

/* How far this backend has trimmed a shadow table. */
typedef struct Bookmark
{
	Oid shadow;
	char *cleared; /* a horizon, all of whose entries are deleted */
} Bookmark;

static MemoryContext bookmark_context;
static List *bookmarks;
static bool has_trimmed; /* in this transaction */

/* Forgets all bookmarks, because a rollback may bring back the entries behind them. */
static void
forget_bookmarks(void)
{
	MemoryContextReset(bookmark_context);
	bookmarks = NIL;
	has_trimmed = false;
}

/* Forgets the bookmarks if a transaction that has trimmed is rolled back, or prepared and so may yet be. */
static void
transaction_ends(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_COMMIT)
		has_trimmed = false;
	else if (has_trimmed && (event == XACT_EVENT_ABORT || event == XACT_EVENT_PREPARE))
		forget_bookmarks();
}

/* Forgets the bookmarks if a subtransaction is rolled back after this transaction has trimmed. */
static void
subtransaction_ends(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	if (has_trimmed && event == SUBXACT_EVENT_ABORT_SUB)
		forget_bookmarks();
}

/* Returns a shadow table's bookmark. A new one has cleared nothing. */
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

/* Keeps an entry, and has the next trim come back to its transaction. */
static bool
keep_and_go_on(Trim *trim, const Entry *entry)
{
	horizon_leave_out(trim->cleared, entry);
	return true;
}

/* Keeps an entry and ends the scan of its era. The next trim starts from its transaction. */
static bool
keep_and_stop(Trim *trim, const Entry *entry)
{
	horizon_end_before(trim->cleared, entry);
	return false;
}

/* Counts an item of the index, and steers around the transactions that have nothing to delete. */
static Visit
visit_item(int64 era, uint64 xid, void *arg)
{
	Trim *trim = arg;
	Entry item = {.era = era, .xid = xid};
	bool is_present = era == trim->ended->era;

	if (is_present && xid >= trim->ended->xmax)
		return SKIP_ERA;
	if (trim->patience <= 0)
	{
		if (is_present && trim->gave_up_at == 0)
			trim->gave_up_at = xid;
		horizon_end_before(trim->cleared, &item);
		return SKIP_ERA;
	}
	trim->patience--;
	if ((is_present && !horizon_has(trim->ended, &item)) || (era == trim->held.era && xid == trim->held.xid))
		return SKIP_TRANSACTION;
	return VISIT_ENTRY;
}

/*
 * Deletes an entry that all have had or that has expired. It ends the scan of an era where no later entry
 * can have been read by all.
 */
static bool
trim_entry(const Entry *entry, void *arg)
{
	Trim *trim = arg;
	bool expired = entry->written_at < trim->expired_before;
	char *addressee = entry_addressee(entry);
	bool needed = false; /* some subscriber has not had it */
	bool beyond = false; /* nor any later entry of its era */
	bool whole = false;  /* nor any other entry of its transaction */

	if (trim->allowance <= 0)
		return keep_and_stop(trim, entry);

	/* A savepoint may yet undo the position that covers an entry of this transaction. */
	if (entry->era == trim->cleared->era && entry->xid == trim->own_xid)
		return keep_and_go_on(trim, entry);
	each (Holder, holder, trim->holders)
	{
		if ((addressee && !same_text(addressee, holder->reader_id)) || horizon_has(holder->horizon, entry))
			continue;

		/* The note of a subscriber's gap does not expire, unless a new one is about to replace it. */
		if (expired && addressee && !holder->owed_gap)
			return keep_and_go_on(trim, entry);
		needed = true;
		beyond |= entry->era != holder->horizon->era || entry->xid >= holder->horizon->xmax;
		whole |= addressee == NULL && entry->xid != holder->horizon->own_xid;
		holder->owed_gap |= expired;
	}

	/* Entries of the transaction that have expired before this one can wait until it has too. */
	if (whole && !expired)
		trim->held = *entry;
	if (needed && !expired)
		return beyond ? keep_and_stop(trim, entry) : keep_and_go_on(trim, entry);

	ItemPointerData tid = entry->tid;
	TM_FailureData failure;

	/* Someone may have locked or deleted the entry by hand, and is not waited for. */
	if (table_tuple_delete(trim->table, &tid, GetCurrentCommandId(true), InvalidSnapshot, InvalidSnapshot,
						   false, &failure, false) != TM_Ok)
		return keep_and_go_on(trim, entry);
	trim->allowance--;
	trim->patience++;
	return true;
}

/* A look at the first few items from some transaction on. */
typedef struct Probe
{
	int visits;
	bool all_gone; /* there were that many, and none has a visible entry */
} Probe;

/* Ends a probe that has seen enough items. */
static Visit
probe_item(int64 era, uint64 xid, void *arg)
{
	Probe *probe = arg;

	probe->all_gone = ++probe->visits > VISITS_PER_PROBE;
	return probe->all_gone ? SKIP_ERA : VISIT_ENTRY;
}

/* Ends a probe at a visible entry. */
static bool
probe_entry(const Entry *entry, void *arg)
{
	return false;
}

/*
 * Returns a transaction between `low` and `high` near which the deleted entries end. Trimming goes in the
 * order of transactions, so they mostly come first. What this guess passes over is left to a later trim.
 */
static uint64
end_of_deleted(Oid shadow, uint64 low, uint64 high, Snapshot snapshot)
{
	while (low < high)
	{
		uint64 middle = low + (high - low) / 2;
		Probe probe = {0};

		shadow_walk_from(shadow, middle, snapshot, probe_item, probe_entry, &probe);
		if (probe.all_gone)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* Trims the entries after the bookmark, and moves the bookmark up to those that are kept. */
static void
trim_from_bookmark(Trim *trim, const Capture *capture, Snapshot snapshot)
{
	Bookmark *bookmark = bookmark_of(capture->shadow);
	char *start = bookmark->cleared;

	/* Entries of this transaction and of other eras are looked at every time. */
	trim->cleared = horizon_of_ended(capture, snapshot);
	trim->ended = horizon_of_ended(capture, snapshot);
	has_trimmed = true;
	shadow_walk_after(capture->shadow, horizon_parse(start), snapshot, visit_item, trim_entry, trim);
	bookmark->cleared = MemoryContextStrdup(bookmark_context, horizon_text(trim->cleared));
	pfree(start);
	if (trim->gave_up_at == 0 || trim->allowance <= 0)
		return;

	/* This part leaves the bookmark alone, since it does not see all that it passes over. */
	uint64 resume = end_of_deleted(capture->shadow, trim->gave_up_at, trim->ended->xmax, snapshot);

	trim->patience = trim->allowance;
	shadow_walk_from(capture->shadow, resume, snapshot, visit_item, trim_entry, trim);
}

/*
 * Deletes up to `most_entries` entries that every subscriber has had or that are past the retention, and
 * passes over at most twice as many. It never waits: whoever finds another at work leaves it to the next
 * time. A subscriber that starts after the check of LOCK_NEW_SUBSCRIBER reads under a newer snapshot than
 * this, and so needs none of them.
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
	if (catalog_lock_is_free(LOCK_NEW_SUBSCRIBER, capture->capture_id))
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
		if (holder->owed_gap)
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

/* Trims a capture's shadow table, unless it is large and lacks its index. */
static void
trim_if_cheap(void *arg)
{
	WriterTrim *request = arg;
	Capture *capture = capture_by_id(request->capture_id);
	Relation table = capture ? try_table_open(capture->shadow, AccessShareLock) : NULL;

	if (table == NULL)
		return;

	bool cheap = OidIsValid(shadow_index(table)) || RelationGetNumberOfBlocks(table) <= MAX_UNINDEXED_BLOCKS;

	table_close(table, NoLock);
	if (cheap)
		shadow_trim(capture, request->most_entries);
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
	ErrorData *error = try_housekeeping(trim_if_cheap, &(WriterTrim){capture_id, most_entries}, "1ms");

	if (error && error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE)
		ereport(LOG_SERVER_ONLY, errcode(error->sqlerrcode),
				errmsg("could not trim table delta_load.shadow_%d: %s", capture_id, error->message));
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}
