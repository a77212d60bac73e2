/*
 * Waiting for the open transactions of a source's server. A new slot waits there for all that have written. A
 * load that joins an existing slot waits here, and polls.
 *
 * One of them may be the postgres_fdw session of this very transaction. Neither server could see that
 * deadlock, so both waits have a limit whenever that is possible.
 */
#include "delta_load.h"

#include "access/xlog.h"
#include "storage/proc.h"

#include "catalog/query.h"
#include "logical/open_writers.h"
#include "remote/query.h"
#include "util/pause.h"

#define MAX_NAMED_BLOCKERS 5
#define LONGEST_PAUSE_MS 100
#define QUIET_WAIT_MS 1000
#define OWN_WRITES_PATIENCE_MS 2000

/*
 * The transactions that have written, whether each could be a postgres_fdw session of ours, and whether the
 * server started at $1 with the identifier $2.
 */
static const char *const writers_sql =
	"SELECT transactionid, coalesce('process ' || pid, 'a prepared one'), "
	"usename = session_user OR application_name = 'postgres_fdw', "
	"(SELECT system_identifier::text FROM pg_control_system()) = $2 AND pg_postmaster_start_time() = $1::timestamptz "
	"FROM pg_locks LEFT JOIN pg_stat_activity USING (pid) "
	"WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' AND granted ORDER BY pid";

enum
{
	WRITER_XID,
	WRITER_NAME,
	WRITER_MAY_BE_OURS,
	WRITER_IS_HERE
};

/*
 * Returns the transactions that may write to the tables $1, or to any if that is empty, and are among $2
 * unless that is NULL. The source may be this database, so our own is left out: $3 is its process and its id.
 */
static const char *const table_writers_sql =
	"SELECT array_agg(DISTINCT transactionid::text) FROM pg_locks"
	"  WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' AND granted"
	"    AND ($2::text[] IS NULL OR transactionid::text = ANY ($2::text[]))"
	"    AND concat(pid, ' ', transactionid) <> $3::text"
	"    AND virtualtransaction IN (SELECT virtualtransaction FROM pg_locks"
	"      WHERE (relation = ANY ($1::oid[]) OR $1::oid[] = '{}')"
	"        AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')"
	"        AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))";

/*
 * Says whether this transaction may have written through postgres_fdw. If so, its remote session stays open
 * until the commit.
 */
static bool
may_have_written_remotely(void)
{
	const char *sql =
		"SELECT 1 FROM pg_locks JOIN pg_foreign_table ON ftrelid = relation WHERE pid = pg_backend_pid() "
		"AND mode IN ('RowShareLock', 'RowExclusiveLock', 'AccessExclusiveLock')";

	return catalog_query(sql, 0, NULL) != NIL;
}

/* Returns the rows of writers_sql. */
static List *
open_writers(Remote *remote)
{
	return remote_query(remote, writers_sql,
						TEXTS(datum_to_text(TimestampTzGetDatum(PgStartTime), TIMESTAMPTZOID),
							  int_text((int64) GetSystemIdentifier())));
}

/*
 * Waits for the writers of a source in this very cluster. One of them may be waiting for our locks, and only
 * a wait in this process lets the server detect that deadlock. After a long wait there may be new ones.
 */
static void
await_writers_here(Remote *remote, const List *writers)
{
	while (writers)
	{
		TimestampTz start = GetCurrentTimestamp();

		each (char *, writer, writers)
			XactLockTableWait(DatumGetTransactionId(text_to_datum(writer[WRITER_XID], XIDOID)), NULL, NULL,
							  XLTW_None);
		writers = TimestampDifferenceExceeds(start, GetCurrentTimestamp(), DeadlockTimeout)
					  ? open_writers(remote)
					  : NIL;
	}
}

/* Says which transactions a new slot will wait for, and refuses to wait for the caller's own. */
static void
announce_wait(Remote *remote, const List *writers, const char *load)
{
	List *names = NIL;
	bool is_this_server = is_true(((char **) linitial(writers))[WRITER_IS_HERE]);

	if (is_this_server && TransactionIdIsValid(GetTopTransactionIdIfAny()))
		load_error(
			load, ERRCODE_ACTIVE_SQL_TRANSACTION,
			"Commit first, and then CALL delta_load.sync(). For a reload, set enable_reload before that.",
			"its new replication slot would wait for this very transaction, which has written, since server "
			"\"%s\" is in the same cluster",
			remote_server_name(remote));
	each (char *, writer, writers)
		names =
			add_text_once(names, list_length(names) < MAX_NAMED_BLOCKERS ? writer[WRITER_NAME] : "and more");
	load_report(NOTICE, load, ERRCODE_SUCCESSFUL_COMPLETION,
				"The wait holds nobody up on that server, and can be cancelled.",
				"its new replication slot waits for the open transactions of server \"%s\" (%s)",
				remote_server_name(remote), join_texts(names, ", "));
	if (is_this_server)
		await_writers_here(remote, writers);
}

/* Says whether one of the writers may be such a session. */
static bool
may_include_own_session(const List *writers)
{
	each (char *, writer, writers)
		if (is_true(writer[WRITER_MAY_BE_OURS]))
			return may_have_written_remotely();
	return false;
}

/*
 * Precedes the making of a slot: tells the user whom that will wait for. Returns whether one of them may be
 * this transaction's own remote session.
 */
bool
announce_writers(Remote *remote, const char *load)
{
	List *writers = open_writers(remote);

	if (writers)
		announce_wait(remote, writers, load);
	return may_include_own_session(writers);
}

/* Waits until the transactions that have written to these tables, or with NIL to any, have ended. */
void
await_writers(const Source *source, const List *relids, const char *load_name)
{
	List *texts = NIL;
	char *awaited = NULL; /* those that were open at the last look; later ones do not count */
	long waited = 0;

	foreach_oid (relid, relids)
		texts = lappend(texts, psprintf("%u", relid));

	char *tables = texts_to_literal(texts);
	char *own = psprintf("%d %u", MyProcPid, GetTopTransactionIdIfAny());

	for (long pause = 1;; pause = Min(2 * pause, LONGEST_PAUSE_MS))
	{
		char *writers = source_catalog_fact(source, table_writers_sql, TEXTS(tables, awaited, own));

		if (writers == NULL)
			return;
		if (waited < QUIET_WAIT_MS && waited + pause >= QUIET_WAIT_MS)
			load_report(NOTICE, load_name, ERRCODE_SUCCESSFUL_COMPLETION, "This can be cancelled.",
						"waiting for transactions %s, which have written to %s, before it joins the slot",
						writers, relids ? source->name : "the source's database");

		/* Neither server could see a deadlock with our own remote session. */
		if (waited < OWN_WRITES_PATIENCE_MS && waited + pause >= OWN_WRITES_PATIENCE_MS &&
			may_have_written_remotely())
			load_error(load_name, ERRCODE_LOCK_NOT_AVAILABLE, "Commit first, and then run the load.",
					   "it may be waiting for what this transaction has written through a foreign table");
		pause_for(pause);
		waited += pause;
		awaited = writers;
	}
}
