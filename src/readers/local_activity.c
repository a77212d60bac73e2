/*
 * The open transactions of this server, read from shared memory. The result is that of activity_sql, and the
 * two have to be kept alike. Starting that statement takes longer than merging a hundred rows.
 */
#include "delta_load.h"

#include "access/xlog.h"
#include "pgstat.h"

#include "readers/local_activity.h"
#include "source/behind.h"

#define WRITING_MODES                                                                                        \
	(LOCKBIT_ON(RowExclusiveLock) | LOCKBIT_ON(ShareRowExclusiveLock) | LOCKBIT_ON(ExclusiveLock) |          \
	 LOCKBIT_ON(AccessExclusiveLock))

/* A session of this database. */
typedef struct LocalSession
{
	int pid;
	TimestampTz began; /* its transaction or running statement, whichever is earlier; 0 if it has neither */
	bool listed;       /* a row has been made for its transaction */
} LocalSession;

/* What the locks of one transaction show. */
typedef struct Holder
{
	bool is_transaction; /* it has more than a session's locks */
	char *xid;           /* the first of its ids in the order of text, if it is prepared */
	bool writes;         /* to one of the relations */
	bool writes_any;     /* to anything in this database */
} Holder;

static char *
time_text(TimestampTz time)
{
	return datum_to_text(TimestampTzGetDatum(time), TIMESTAMPTZOID);
}

/* Lists the sessions of this database. Returns false if one of them does not report what it does. */
static bool
read_sessions(List **sessions)
{
	int count = pgstat_fetch_stat_numbackends();

	for (int i = 1; i <= count; i++)
	{
		const PgBackendStatus *status = &backend_status_at(i)->backendStatus;

		if (status->st_databaseid != MyDatabaseId || !OidIsValid(status->st_userid))
			continue;
		if (status->st_state == STATE_DISABLED || status->st_state == STATE_UNDEFINED)
			return false;

		LocalSession *session = palloc0(sizeof(LocalSession));

		session->pid = status->st_procpid;
		*sessions = lappend(*sessions, session);
		if (status->st_backendType == B_WAL_SENDER)
			continue;
		session->began = status->st_xact_start_timestamp;
		if (status->st_state == STATE_RUNNING && status->st_activity_start_timestamp != 0 &&
			(session->began == 0 || status->st_activity_start_timestamp < session->began))
			session->began = status->st_activity_start_timestamp;
	}
	return true;
}

/* Orders locks by the transaction that holds them or waits for them. */
static int
by_holder(const void *a, const void *b)
{
	const LockInstanceData *one = a;
	const LockInstanceData *other = b;

	if (one->pid != other->pid)
		return one->pid < other->pid ? -1 : 1;
	if (lock_backend(one) != lock_backend(other))
		return lock_backend(one) < lock_backend(other) ? -1 : 1;
	return (lock_local_xid(one) > lock_local_xid(other)) - (lock_local_xid(one) < lock_local_xid(other));
}

/* Adds what one lock shows to its holder. `relids` is sorted. */
static void
note_lock(Holder *holder, const LockInstanceData *lock, const List *relids)
{
	const LOCKTAG *tag = &lock->locktag;
	LockTagType type = tag->locktag_type;
	bool on_relation = type == LOCKTAG_RELATION || type == LOCKTAG_RELATION_EXTEND || type == LOCKTAG_PAGE ||
					   type == LOCKTAG_TUPLE;

	if (type == LOCKTAG_TRANSACTION && lock->pid == 0)
	{
		char *xid = int_text(tag->locktag_field1);

		if (holder->xid == NULL || strcmp(xid, holder->xid) < 0)
			holder->xid = xid;
	}
	if (type == LOCKTAG_TRANSACTION || type == LOCKTAG_VIRTUALTRANSACTION)
		holder->is_transaction = true;
	else if (tag->locktag_field1 == MyDatabaseId &&
			 ((lock->holdMask | LOCKBIT_ON(lock->waitLockMode)) & WRITING_MODES) != 0)
	{
		ListCell relid = {.oid_value = tag->locktag_field2};

		holder->writes_any = true;
		holder->writes |=
			on_relation && bsearch(&relid, list_head(relids), list_length(relids), sizeof(ListCell),
								   (int (*)(const void *, const void *)) list_oid_cmp) != NULL;
	}
}

/* Returns a row that describes the session, which is NULL for one of another database. */
static char **
row_for(LocalSession *session)
{
	char **row = palloc0((AT_SELF + 1) * sizeof(char *));

	if (session == NULL)
		return row;
	session->listed = true;
	row[AT_PID] = int_text(session->pid);
	row[AT_BEGAN] = session->began != 0 ? time_text(session->began) : NULL;
	row[AT_SELF] = session->pid == MyProcPid ? "t" : "f";
	return row;
}

static LocalSession *
session_with_pid(const List *sessions, int pid)
{
	each (LocalSession, session, sessions)
		if (session->pid == pid)
			return session;
	return NULL;
}

/* Returns a row for each open transaction, prepared ones included. */
static List *
read_transactions(const List *sessions, const List *relids)
{
	LockData *data = GetLockStatusData();
	Holder holder = {0};
	List *rows = NIL;

	qsort(data->locks, data->nelements, sizeof(LockInstanceData), by_holder);
	for (int i = 0; i < data->nelements; i++)
	{
		const LockInstanceData *lock = &data->locks[i];

		note_lock(&holder, lock, relids);
		if (i + 1 < data->nelements && by_holder(lock, lock + 1) == 0)
			continue;
		if (holder.is_transaction && (lock->pid != 0 || holder.xid))
		{
			char **row = row_for(session_with_pid(sessions, lock->pid));

			row[AT_NAME] = lock->pid == 0
							   ? psprintf("p %s", holder.xid)
							   : psprintf("v %d %d/%u", lock->pid, lock_backend(lock), lock_local_xid(lock));
			row[AT_WRITES] = holder.writes ? "t" : "f";
			row[AT_WRITES_ANY] = holder.writes_any ? "t" : "f";
			rows = lappend(rows, row);
		}
		holder = (Holder){0};
	}
	pfree(data->locks);
	return rows;
}

/* Fills in the columns that describe the server. Only the first row needs them. */
static void
describe_server(char **row)
{
	TransactionId xmin = GetTransactionSnapshot()->xmin;
	FullTransactionId next = ReadNextFullTransactionId();
	int64 next_xid = (int64) U64FromFullTransactionId(next);

	row[AT_START] = time_text(GetCurrentTransactionStartTimestamp());
	row[AT_CLOCK] = row[AT_REPLAYED] = time_text(GetCurrentTimestamp());
	row[AT_XMIN] = int_text(next_xid - (uint32) (XidFromFullTransactionId(next) - xmin));
	row[AT_NEXT_XID] = int_text(next_xid);
}

/*
 * Returns the rows of activity_sql for the relations, whose OIDs are given as texts. Returns NIL if the
 * statement has to be used: on a standby, and beside a session that has track_activities off. The caller has
 * cleared the transaction's snapshot of the sessions.
 */
List *
local_activity_rows(const List *relations)
{
	List *relids = NIL;
	List *sessions = NIL;

	/*
	 * Sessions are read before locks: a transaction that is prepared in between then shows in one of the two.
	 */
	if (!setting_fast_paths || RecoveryInProgress() || !read_sessions(&sessions))
		return NIL;
	each (char, relation, relations)
		relids = lappend_oid(relids, atooid(relation));

	List *rows = read_transactions(sessions, relations_around(relids));

	each (LocalSession, session, sessions)
		if (!session->listed && session->began != 0)
			rows = lappend(rows, row_for(session));

	/* The run's own transaction is always among them. */
	describe_server(linitial(rows));
	return rows;
}
