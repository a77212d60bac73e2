/*
 * How fresh the targets are, as far as idle runs have found out. An idle run writes nothing, so what it has
 * learned goes into a hash table in shared memory when it commits. run/freshness.c works out the times.
 *
 * An entry may be lost at any time: status then shows the earlier time that is in the load's state. So the
 * table has a fixed size, nobody removes the entries of dropped loads, and the stalest make way for new ones.
 * It is too large for the slack of the main segment, and lives in a dynamic one that lasts until a restart.
 */
#include "delta_load.h"

#include "catalog/pg_authid.h"
#include "common/hashfn.h"
#include "storage/dsm.h"
#include "storage/lwlock.h"

#include "monitor/freshness.h"
#include "monitor/segment.h"
#include "util/housekeeping.h"

PG_FUNCTION_INFO_V1(delta_load_checked_as_of);

/* A change of the structs or the numbers below needs a new name, since the segments last until a restart. */
#define SEGMENT_NAME EXTENSION_NAME " freshness 1"
#define ENTRIES 65536
/* A load's entry is among this many, from the place that its hash gives. */
#define WINDOW 64

typedef struct Entry
{
	Oid database; /* invalid if the entry has never been used */
	int32 load_id;
	Oid catalog; /* the table "state", since load ids start again when the extension is created anew */
	int32 next;  /* see freshness_form_ring() */
	TimestampTz as_of;
	TimestampTz last_run; /* the logged run that had brought the target to the state that was found fresh */
} Entry;

/* The part in the main segment. */
typedef struct Anchor
{
	LWLock lock;       /* guards the handle and all entries */
	dsm_handle handle; /* of the entries; DSM_HANDLE_INVALID until a run needs them */
} Anchor;

/* An entry that is to be published when the transaction commits. */
typedef struct Pending
{
	SubTransactionId subtransaction; /* whose abort takes it back */
	Entry entry;
} Pending;

static Anchor *anchor; /* NULL until it has been found */
static Entry *entries; /* NULL until this process has attached to them */
static List *pending;  /* Pending, in TopTransactionContext */

/* Returns the bytes of shared memory that a preloaded library has to ask for. */
size_t
freshness_shared_size(void)
{
	return sizeof(Anchor);
}

/* Finds or makes the anchor. Returns false if the main segment has no room for it. */
static bool
find_anchor(void)
{
	bool found;

	if (anchor)
		return true;
	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	anchor = segment_find_or_allocate(SEGMENT_NAME, sizeof(Anchor), &found);
	if (anchor && !found)
	{
		LWLockInitialize(&anchor->lock, LWLockNewTrancheId());
		anchor->handle = DSM_HANDLE_INVALID;
	}
	LWLockRelease(AddinShmemInitLock);
	if (anchor)
		LWLockRegisterTranche(anchor->lock.tranche, EXTENSION_NAME " freshness");
	return anchor != NULL;
}

/* Attaches to the entries for the life of this process. Returns false if there are none yet. */
static bool
attach(void)
{
	if (entries || !find_anchor())
		return entries != NULL;
	LWLockAcquire(&anchor->lock, LW_SHARED);

	dsm_handle handle = anchor->handle;

	LWLockRelease(&anchor->lock);

	dsm_segment *segment = handle == DSM_HANDLE_INVALID ? NULL : dsm_attach(handle);

	if (segment == NULL)
		return false;
	dsm_pin_mapping(segment);
	entries = dsm_segment_address(segment);
	return true;
}

/* Attaches to the entries, and makes them if no other process has. */
static void
attach_or_create(void *unused)
{
	if (attach() || anchor == NULL)
		return;

	dsm_segment *segment = dsm_create(ENTRIES * sizeof(Entry), 0);

	memset(dsm_segment_address(segment), 0, ENTRIES * sizeof(Entry));
	LWLockAcquire(&anchor->lock, LW_EXCLUSIVE);
	if (anchor->handle == DSM_HANDLE_INVALID)
	{
		dsm_pin_segment(segment);
		anchor->handle = dsm_segment_handle(segment);
	}
	LWLockRelease(&anchor->lock);
	dsm_detach(segment);
	(void) attach();
}

/*
 * Returns the load's entry. If it has none, this returns NULL, or with `adds` a blank one. The caller holds
 * the lock, exclusively if it adds.
 */
static Entry *
entry_of(Oid database, int32 load_id, bool adds)
{
	uint32 home = murmurhash32(hash_combine(murmurhash32(database), (uint32) load_id));
	Entry *stalest = NULL;

	for (uint32 i = 0; i < WINDOW; i++)
	{
		Entry *entry = &entries[(home + i) % ENTRIES];

		if (entry->database == database && entry->load_id == load_id)
			return entry;
		if (stalest == NULL || !OidIsValid(entry->database) || entry->as_of < stalest->as_of)
			stalest = entry;

		/* Entries are never freed, so the load's cannot lie beyond an unused one. */
		if (!OidIsValid(entry->database))
			break;
	}
	if (!adds)
		return NULL;
	*stalest = (Entry){.database = database, .load_id = load_id, .as_of = NEVER_FRESH};
	return stalest;
}

/* Publishes what the runs have found, once others can see what they wrote. This cannot fail. */
static void
publish(void)
{
	LWLockAcquire(&anchor->lock, LW_EXCLUSIVE);
	each (Pending, item, pending)
	{
		Entry *entry = entry_of(item->entry.database, item->entry.load_id, true);

		item->entry.next = entry->next;
		if (entry->catalog != item->entry.catalog || entry->as_of < item->entry.as_of)
			*entry = item->entry;
	}
	LWLockRelease(&anchor->lock);
}

/* A prepared transaction publishes nothing, since it may yet be rolled back. */
static void
transaction_ends(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_COMMIT && pending)
		publish();
	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT || event == XACT_EVENT_PREPARE)
		pending = NIL;
}

static void
subtransaction_ends(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	while (event == SUBXACT_EVENT_ABORT_SUB && pending && ((Pending *) llast(pending))->subtransaction >= id)
		pending = list_delete_last(pending);
}

/* Makes this process ready to note freshness. A lack of shared memory is no reason for a run to fail. */
void
freshness_prepare(void)
{
	static bool tried;

	if (tried)
		return;

	ErrorData *error = try_unless_cancelled(attach_or_create, NULL);

	tried = true;
	RegisterXactCallback(transaction_ends, NULL);
	RegisterSubXactCallback(subtransaction_ends, NULL);
	if (entries == NULL)
		ereport(LOG, errmsg("delta_load has no shared memory in which idle runs could move fresh_as_of"),
				error ? errdetail_internal("%s", error->message) : 0);
}

/* Notes that the load's target has all that was committed before `as_of`, if the transaction commits. */
void
freshness_note_at_commit(const State *state, TimestampTz as_of)
{
	if (entries == NULL)
		return;

	Entry entry = {MyDatabaseId, state->load_id, catalog_relid("state"), 0, as_of, state->last_run};
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Pending *item = palloc(sizeof(Pending));

	*item = (Pending){GetCurrentSubTransactionId(), entry};
	pending = lappend(pending, item);
	MemoryContextSwitchTo(caller);
}

/*
 * Links the entries of the loads that a worker has found at rest in one turn. The scheduler knows only one
 * member of a group, and reaches the others by this ring.
 */
void
freshness_form_ring(const List *load_ids)
{
	int count = list_length(load_ids);

	if (entries == NULL)
		return;
	LWLockAcquire(&anchor->lock, LW_EXCLUSIVE);
	for (int i = 0; i < count; i++)
		entry_of(MyDatabaseId, list_nth_int(load_ids, i), true)->next =
			list_nth_int(load_ids, (i + 1) % count);
	LWLockRelease(&anchor->lock);
}

/*
 * Moves the time of all loads in a ring. The caller knows that nothing was committed from the start of the
 * turn that formed it until `as_of`.
 */
void
freshness_extend_ring(Oid database, int32 load_id, TimestampTz as_of)
{
	if (!attach())
		return;
	LWLockAcquire(&anchor->lock, LW_EXCLUSIVE);

	Entry *first = entry_of(database, load_id, false);
	Entry *entry = first;

	for (int steps = 0; entry && entry->next != 0 && steps < ENTRIES; steps++)
	{
		entry->as_of = Max(entry->as_of, as_of);
		entry = entry_of(database, entry->next, false);
		if (entry == first)
			break;
	}
	LWLockRelease(&anchor->lock);
}

/*
 * Returns the time that the runs of a load have noted, or NULL. The second argument is the last logged run
 * that the caller's snapshot shows. If the time rests on a later one, it is not true of the target as the
 * caller sees it.
 */
Datum
delta_load_checked_as_of(PG_FUNCTION_ARGS)
{
	Definition *def = PG_ARGISNULL(0) ? NULL : definition_by_id(PG_GETARG_INT32(0));
	TimestampTz last_run = PG_ARGISNULL(1) ? 0 : PG_GETARG_TIMESTAMPTZ(1);

	if (def == NULL || !(may_administer(def) || has_privs_of_role(GetUserId(), ROLE_PG_MONITOR)) || !attach())
		PG_RETURN_NULL();
	LWLockAcquire(&anchor->lock, LW_SHARED);

	Entry *shared = entry_of(MyDatabaseId, def->load_id, false);
	Entry entry = shared ? *shared : (Entry){0};

	LWLockRelease(&anchor->lock);
	if (entry.catalog != catalog_relid("state") || entry.last_run > last_run)
		PG_RETURN_NULL();
	PG_RETURN_TIMESTAMPTZ(entry.as_of);
}
