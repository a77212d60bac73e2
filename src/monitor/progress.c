/* Telling others about a run: the view "progress", notices during a long run, and NOTIFY after it. */
#include "delta_load.h"

#include "catalog/pg_authid.h"
#include "commands/async.h"
#include "storage/lwlock.h"
#include "storage/spin.h"
#include "utils/syscache.h"

#include "monitor/progress.h"
#include "monitor/segment.h"

PG_FUNCTION_INFO_V1(delta_load_running_loads);
PG_FUNCTION_INFO_V1(delta_load_count_written_row);

/* A change of the structs below needs a new name, since the old segment lasts until a restart. */
#define SEGMENT_NAME EXTENSION_NAME " progress 1"
#define MAX_RUNNING_LOADS 128

/* A row of the view "progress". */
typedef struct RunningLoad
{
	int pid; /* 0 if the entry is free */
	Oid database;
	Oid owner; /* its members may see the entry */
	int32 load_id;
	TimestampTz started_at;
	int64 rows_done;     /* in the current phase */
	int64 rows_expected; /* in the current phase; -1 if unknown */
	char phase[24];
} RunningLoad;

/* The segment in shared memory. */
typedef struct Shared
{
	slock_t lock; /* guards all but the counting of rows and the freeing of an entry */
	RunningLoad running[MAX_RUNNING_LOADS];
} Shared;

/* A NOTIFY that is to be sent when the transaction commits. */
typedef struct Notification
{
	SubTransactionId subtransaction; /* whose abort takes it back */
	char name[MAX_NAME_BYTES + 1];   /* of the load */
} Notification;

static RunningLoad *slot;                     /* the entry of this process's run; NULL outside a run */
static RunningLoad unshared;                  /* stands in if the shared entries are all taken */
static SubTransactionId slot_subtransaction;  /* whose abort ends the run */
static char running_name[MAX_NAME_BYTES + 1]; /* of the load, for notices */
static TimestampTz last_notice;
static List *notifications; /* Notification, in TopTransactionContext */

/* Returns the bytes of shared memory that a preloaded library has to ask for. */
size_t
progress_shared_size(void)
{
	return sizeof(Shared);
}

/* Returns the table of running loads. Without room in shared memory, this process sees only its own runs. */
static Shared *
shared_state(void)
{
	static Shared *shared;
	bool found;

	if (shared)
		return shared;
	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	shared = segment_find_or_allocate(SEGMENT_NAME, sizeof(Shared), &found);
	if (shared == NULL || !found)
	{
		if (shared == NULL)
			shared = MemoryContextAllocZero(TopMemoryContext, sizeof(Shared));
		SpinLockInit(&shared->lock);
	}
	LWLockRelease(AddinShmemInitLock);
	return shared;
}

static void
release_slot(void)
{
	if (slot)
		slot->pid = 0;
	slot = NULL;
}

/* Sends the notifications, which wait until now because PREPARE TRANSACTION would refuse them. */
static void
transaction_ends(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_PRE_COMMIT)
		each (Notification, notification, notifications)
			Async_Notify(EXTENSION_NAME, notification->name);
	notifications = NIL;
	release_slot();
}

static void
subtransaction_ends(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	if (event != SUBXACT_EVENT_ABORT_SUB)
		return;
	if (slot_subtransaction >= id)
		release_slot();
	while (notifications && ((Notification *) llast(notifications))->subtransaction >= id)
		notifications = list_delete_last(notifications);
}

/* Shows that this process is running the load, until progress_end() or the end of the transaction. */
void
progress_begin(const Definition *def)
{
	static bool registered;
	Shared *shared = shared_state();

	if (!registered)
	{
		RegisterXactCallback(transaction_ends, NULL);
		RegisterSubXactCallback(subtransaction_ends, NULL);
		registered = true;
	}

	/* A run that a command or trigger of another run starts reports nothing of its own. */
	if (slot)
		return;

	RunningLoad entry = {MyProcPid, MyDatabaseId, def->owner, def->load_id, GetCurrentTimestamp(),
						 0,         -1,           "starting"};

	slot = &unshared;
	SpinLockAcquire(&shared->lock);
	for (int i = 0; i < MAX_RUNNING_LOADS && slot == &unshared; i++)
		if (shared->running[i].pid == 0)
			slot = &shared->running[i];
	*slot = entry;
	SpinLockRelease(&shared->lock);
	slot_subtransaction = GetCurrentSubTransactionId();
	strlcpy(running_name, def->name, sizeof(running_name));

	/* The batches of one CALL count as one long run. */
	last_notice = Max(last_notice, GetCurrentStatementStartTimestamp());
}

/* Takes the load out of the view, unless its run was nested in another. */
void
progress_end(const Definition *def)
{
	if (slot && slot->load_id == def->load_id)
		release_slot();
}

/* Tells the client how far the run has come, once in each delta_load.notice_interval. */
static void
notice_if_due(void)
{
	TimestampTz now = GetCurrentTimestamp();

	if (MyBackendType == B_BG_WORKER || setting_notice_interval == 0 ||
		!TimestampDifferenceExceeds(last_notice, now, setting_notice_interval))
		return;
	last_notice = now;
	ereport(NOTICE,
			errmsg("load \"%s\": %s, %s%s rows", running_name, slot->phase, int_text(slot->rows_done),
				   slot->rows_expected >= 0 ? psprintf(" of about %s", int_text(slot->rows_expected)) : ""));
}

/* Starts a phase of the run, with a new count of rows. Pass -1 if their number is not known. */
void
progress_phase(const char *phase, int64 rows_expected)
{
	if (slot == NULL)
		return;

	/* A run that has only just begun, as one of many in a statement, has nothing to tell yet. */
	if (!same_text(slot->phase, "starting") ||
		TimestampDifferenceExceeds(slot->started_at, GetCurrentTimestamp(), setting_notice_interval))
		notice_if_due();
	SpinLockAcquire(&shared_state()->lock);
	strlcpy(slot->phase, phase, sizeof(slot->phase));
	slot->rows_done = 0;
	slot->rows_expected = rows_expected;
	SpinLockRelease(&shared_state()->lock);
}

/* Counts a row of the current phase. This takes no lock, so others may see it a little late. */
void
progress_count_row(void)
{
	/* Once a run has shown itself to be large, the clock is read less often. */
	if (slot && (++slot->rows_done < 10000 || slot->rows_done % 128 == 0))
		notice_if_due();
}

/* Lets a statement count the rows that it writes. */
Datum
delta_load_count_written_row(PG_FUNCTION_ARGS)
{
	progress_count_row();
	PG_RETURN_BOOL(true);
}

/* Returns the statistics' number of rows in a relation that the caller has locked, or -1. */
int64
estimated_rows(Oid relid)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for relation %u", relid);

	float4 rows = ((Form_pg_class) GETSTRUCT(tuple))->reltuples;

	ReleaseSysCache(tuple);
	return rows > 0 ? (int64) rows : -1;
}

/* Has listeners told that the load has run, if the transaction commits. Call it during the run. */
void
notify_at_commit(const char *load_name)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Notification *notification = palloc(sizeof(Notification));

	notification->subtransaction = GetCurrentSubTransactionId();
	strlcpy(notification->name, load_name, sizeof(notification->name));
	notifications = lappend(notifications, notification);
	MemoryContextSwitchTo(caller);
}

/* Has listeners told that the load has failed. Call it in the transaction that records the failure. */
void
notify_failure(const char *load_name)
{
	Async_Notify(EXTENSION_NAME "_failed", load_name);
}

/* Returns the runs in this database: the caller's own, or all of them for pg_monitor. */
Datum
delta_load_running_loads(PG_FUNCTION_ARGS)
{
	Shared *shared = shared_state();

	InitMaterializedSRF(fcinfo, 0);
	for (int i = 0; i < MAX_RUNNING_LOADS; i++)
	{
		SpinLockAcquire(&shared->lock);

		RunningLoad entry = shared->running[i];

		SpinLockRelease(&shared->lock);
		if (entry.pid == 0 || entry.database != MyDatabaseId ||
			!(has_privs_of_role(GetUserId(), entry.owner) || has_privs_of_role(GetUserId(), ROLE_PG_MONITOR)))
			continue;

		Datum values[] = {Int32GetDatum(entry.load_id),       Int32GetDatum(entry.pid),
						  CStringGetTextDatum(entry.phase),   Int64GetDatum(entry.rows_done),
						  Int64GetDatum(entry.rows_expected), TimestampTzGetDatum(entry.started_at)};
		bool nulls[] = {false, false, false, false, entry.rows_expected < 0, false};

		return_row((Row){values, nulls}, fcinfo->resultinfo);
	}
	return (Datum) 0;
}
