/* Telling others about a run: the view "progress", notices during a long run, and NOTIFY after it. */
#include "delta_load.h"

#include "storage/lwlock.h"
#include "storage/spin.h"

#include "catalog/pg_authid.h"
#include "commands/async.h"
#include "storage/ipc.h"
#include "utils/syscache.h"

#include "monitor/progress.h"
#include "monitor/segment.h"

PG_FUNCTION_INFO_V1(delta_load_running_loads);
PG_FUNCTION_INFO_V1(delta_load_count_written_row);

/* A change of the structs below needs a new name, since the old segment lasts until a restart. */
#define SEGMENT_NAME EXTENSION_NAME " progress 1"
#define MAX_RUNNING_LOADS 128

typedef struct RunningLoad
{
	int pid; /* 0 if the entry is free */
	Oid database;
	Oid owner;
	int32 load_id;
	TimestampTz started_at;
	int64 rows_done;
	int64 rows_expected;
	char phase[24];
} RunningLoad;

typedef struct Shared
{
	slock_t lock;
	RunningLoad running[MAX_RUNNING_LOADS];
} Shared;

typedef struct Notification
{
	SubTransactionId subtransaction;
	char name[MAX_NAME_BYTES + 1];
} Notification;

/* A run that a command or trigger of another starts reports nothing of its own. */
static RunningLoad *slot;
static RunningLoad unshared;
static SubTransactionId slot_subtransaction;
static char running_name[MAX_NAME_BYTES + 1];
static TimestampTz last_notice;
static List *notifications;

size_t
progress_shared_size(void)
{
	return sizeof(Shared);
}

/* Without room in shared memory, this process sees only its own runs. */
static Shared *
shared_state(void)
{
	static Shared *shared;
	bool found = false;

	if (shared)
		return shared;
	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	shared = segment_find_or_allocate(SEGMENT_NAME, sizeof(Shared), &found);
	if (shared == NULL)
	{
		shared = MemoryContextAlloc(TopMemoryContext, sizeof(Shared));
		found = false;
	}
	if (!found)
	{
		memset(shared, 0, sizeof(Shared));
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

/* NOTIFY waits until now because PREPARE TRANSACTION would refuse it. */
static void
transaction_ends(XactEvent event, void *arg)
{
	each (Notification, notification, event == XACT_EVENT_PRE_COMMIT ? notifications : NIL)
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

void
progress_end(const Definition *def)
{
	if (slot && slot->load_id == def->load_id)
		release_slot();
}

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

/* Pass -1 if the number of rows is not known. */
void
progress_phase(const char *phase, int64 rows_expected)
{
	if (slot == NULL)
		return;
	notice_if_due();
	SpinLockAcquire(&shared_state()->lock);
	strlcpy(slot->phase, phase, sizeof(slot->phase));
	slot->rows_done = 0;
	slot->rows_expected = rows_expected;
	SpinLockRelease(&shared_state()->lock);
}

/* The count is written without the lock; a reader may see it a little late. */
void
progress_count_row(void)
{
	if (slot && (++slot->rows_done < 10000 || slot->rows_done % 128 == 0))
		notice_if_due();
}

Datum
delta_load_count_written_row(PG_FUNCTION_ARGS)
{
	progress_count_row();
	PG_RETURN_BOOL(true);
}

int64
estimated_rows(Oid relid)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	float4 rows = ((Form_pg_class) GETSTRUCT(tuple))->reltuples;

	ReleaseSysCache(tuple);
	return rows > 0 ? (int64) rows : -1;
}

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

Datum
delta_load_running_loads(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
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

		tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	}
	return (Datum) 0;
}
