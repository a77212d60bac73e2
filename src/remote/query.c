/*
 * Talking over an open connection. Each function here is at most one round trip, and libpq never blocks in
 * it.
 *
 * The session keeps nothing between transactions, because a pooler may lend it to someone else and give us
 * another. So each transaction begins with its settings, in the same message as its first statement. The one
 * exception is client_encoding, which poolers know from the login and restore for each client.
 */
#include "delta_load.h"

#include "access/parallel.h"
#include "mb/pg_wchar.h"
#include "storage/latch.h"

#include "remote/farewell.h"
#include "remote/link.h"
#include "remote/literals.h"
#include "remote/query.h"

#define OLDEST_SERVER 100000
#define WORKER_PATIENCE_MS 2000

/*
 * The source's limits are meant for statements that fetch a few rows each, as postgres_fdw's do, and not for
 * one that streams a whole table at the pace of the target. Like pg_dump we lift them; the local limits bound
 * the run. This one comes first, since it also applies to the other SET commands.
 */
#define NO_STATEMENT_TIMEOUT "SET LOCAL statement_timeout = 0"

/*
 * Values print as they do for the load's owner here, but in GMT, the one zone that needs no zone files. A
 * policy that would hide rows is an error.
 */
static const char *const settings_sql =
	"SET LOCAL lock_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0; "
	"SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL TimeZone = 'GMT'; SET LOCAL DateStyle = ISO; "
	"SET LOCAL IntervalStyle = postgres; SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex; "
	"SET LOCAL standard_conforming_strings = on; SET LOCAL array_nulls = on; "
	"SET LOCAL transform_null_equals = off; SET LOCAL quote_all_identifiers = off; SET LOCAL row_security = off";

/* The version is asked for, because the one that libpq was told at the login may be a pooler's. */
static const char *const facts_sql = NO_STATEMENT_TIMEOUT
	"; SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL search_path = pg_catalog, pg_temp; "
	"SELECT current_setting('server_version_num'), pg_is_in_recovery()";

/* One more column for facts_sql: NULL if the server lacks the setting, and an error if its platform does. */
static const char *const polling_sql = "CASE WHEN current_setting('server_version_num')::int >= 140000 "
									   "THEN set_config('client_connection_check_interval', '500', true) END";

/* Raises the server's error as our own. Without a SQLSTATE, it is libpq that has failed. */
static void
report_failure(const Remote *remote)
{
	const char *state = PQresultErrorField(remote->result, PG_DIAG_SQLSTATE);
	const char *message = PQresultErrorField(remote->result, PG_DIAG_MESSAGE_PRIMARY);
	const char *detail = PQresultErrorField(remote->result, PG_DIAG_MESSAGE_DETAIL);
	const char *hint = PQresultErrorField(remote->result, PG_DIAG_MESSAGE_HINT);
	const char *context = PQresultErrorField(remote->result, PG_DIAG_CONTEXT);

	if (state == NULL || strlen(state) != 5 || message == NULL)
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("connection to server \"%s\" failed", remote->server_name),
				errdetail_internal("%s", pchomp(PQerrorMessage(remote->conn))));
	ereport(ERROR, errcode(MAKE_SQLSTATE(state[0], state[1], state[2], state[3], state[4])),
			errmsg_internal("%s", message), detail ? errdetail_internal("%s", detail) : 0,
			hint ? errhint("%s", hint) : 0, context ? errcontext("%s", context) : 0,
			errcontext("statement on server \"%s\"", remote->server_name));
}

/* Sends a message in full. Returns false if the connection has failed. */
static bool
send_message(Remote *remote, const char *sql)
{
	int unsent;

	PQclear(remote->result);
	remote->result = NULL;
	if (!PQsendQuery(remote->conn, sql))
		return false;
	while ((unsent = PQflush(remote->conn)) > 0)
		if (remote_wait(remote, WL_SOCKET_READABLE | WL_SOCKET_WRITEABLE, -1) &&
			!PQconsumeInput(remote->conn))
			return false;
	return unsent == 0;
}

/*
 * Waits for more of an answer. Returns false if the connection has failed.
 *
 * A pooler lets a client log in and then keeps it waiting for a free session. The leader of a parallel read
 * holds one until its workers are done, so if that is the pool's only one they would wait for ever. A worker
 * therefore gives up on its first answer, with the error code that makes the leader read alone.
 */
static bool
receive_more(Remote *remote)
{
	bool may_lack_session = IsParallelWorker() && remote->settings == NULL;

	if (!remote_wait(remote, WL_SOCKET_READABLE, may_lack_session ? WORKER_PATIENCE_MS : -1))
		ereport(ERROR, errcode(ERRCODE_INVALID_TRANSACTION_STATE),
				errmsg("server \"%s\" has no session free for a worker", remote->server_name));
	return PQconsumeInput(remote->conn);
}

/*
 * Waits for the answer to a message. It keeps the last result in remote->result, or else the first error,
 * because a server that shuts down says why before libpq finds it gone.
 */
static ExecStatusType
await_outcome(Remote *remote)
{
	for (;;)
	{
		while (PQisBusy(remote->conn))
			if (!receive_more(remote))
				return PGRES_FATAL_ERROR;

		PGresult *next = PQgetResult(remote->conn);

		if (next == NULL)
			return PQresultStatus(remote->result);

		ExecStatusType status = PQresultStatus(next);

		/* The COMMIT that message_for() may add must not hide the rows before it. */
		if (PQresultErrorField(remote->result, PG_DIAG_SQLSTATE) ||
			(remote->result && same_text(PQcmdStatus(next), "COMMIT")))
			PQclear(next);
		else
		{
			PQclear(remote->result);
			remote->result = next;
		}
		if (status != PGRES_COMMAND_OK && status != PGRES_TUPLES_OK && status != PGRES_FATAL_ERROR)
			return status;
		if (PQstatus(remote->conn) == CONNECTION_BAD)
			return PGRES_FATAL_ERROR;
	}
}

static bool
is_between_transactions(const Remote *remote)
{
	return PQtransactionStatus(remote->conn) == PQTRANS_IDLE;
}

/*
 * Sends one message and waits for its outcome. idle_session_timeout strikes between transactions, where SET
 * LOCAL cannot reach. The server has then run nothing of the message, so it is safe to send it again.
 */
static ExecStatusType
exchange(Remote *remote, const char *sql)
{
	ExecStatusType status = PGRES_FATAL_ERROR;

	if (remote->conn == NULL)
		elog(ERROR, "connection to server \"%s\" is closed", remote->server_name);

	bool begins_transaction = is_between_transactions(remote);

	/* This passes what the server has said meanwhile to the notice receiver. */
	if (begins_transaction && PQconsumeInput(remote->conn))
		(void) PQisBusy(remote->conn);
	if (!remote->idled_out && send_message(remote, sql))
	{
		status = await_outcome(remote);
		remote_note_idle_timeout(remote, remote->result);
	}
	if (begins_transaction && PQtransactionStatus(remote->conn) == PQTRANS_INERROR)
		end_transaction_quietly(remote->conn, "ROLLBACK");
	if (!begins_transaction || !remote->idled_out)
		return status;
	remote_reconnect(remote);
	return send_message(remote, sql) ? await_outcome(remote) : PGRES_FATAL_ERROR;
}

/*
 * Makes `sql` fit to be sent. The statements of one message are one transaction, which the server ends by
 * itself, also after an error. It is READ WRITE whatever the role's default, because a trigger load has to
 * tell the source its position.
 */
static const char *
message_for(const Remote *remote, const char *sql, int count, const char **texts)
{
	sql = with_literals(sql, count, texts);
	if (!is_between_transactions(remote))
		return sql;

	const char *mode =
		remote->is_standby ? "ISOLATION LEVEL READ COMMITTED" : "ISOLATION LEVEL READ COMMITTED, READ WRITE";

	/* Before version 13, a new statement_timeout counts within a message only after a transaction command. */
	if (remote->version < 130000)
		return psprintf(NO_STATEMENT_TIMEOUT "; START TRANSACTION %s; %s; %s\n; COMMIT", mode,
						remote->settings, sql);
	return psprintf(NO_STATEMENT_TIMEOUT "; SET TRANSACTION %s; %s; %s", mode, remote->settings, sql);
}

/* Sends a message that is ready as it stands, and raises the server's error if it fails. */
static void
execute(Remote *remote, const char *message)
{
	ExecStatusType status = exchange(remote, message);

	if (status != PGRES_COMMAND_OK && status != PGRES_TUPLES_OK)
		report_failure(remote);
}

/*
 * Runs `sql` with the texts as $1, $2 and so on, and returns a char *[] for each row, so it is only for few
 * rows. `sql` may be several statements: they take one round trip, and the last gives the rows. Outside
 * remote_begin() they are one transaction, which may write and commits at once. Nothing may be left in the
 * session, since a pooler can give the next transaction another one.
 */
List *
remote_query(Remote *remote, const char *sql, int count, const char **texts)
{
	List *rows = NIL;

	execute(remote, message_for(remote, sql, count, texts));

	PGresult *result = remote->result;

	for (int number = 0; number < PQntuples(result); number++)
	{
		char **row = palloc0(PQnfields(result) * sizeof(char *));

		for (int i = 0; i < PQnfields(result); i++)
		{
			if (PQgetisnull(result, number, i))
				continue;
			row[i] = pstrdup(PQgetvalue(result, number, i));
			pg_verifymbstr(row[i], (int) strlen(row[i]), false);
		}
		rows = lappend(rows, row);
	}
	return rows;
}

/*
 * Finds out which settings the server's transactions need.
 *
 * A statement that waits for a lock outlives its client, unless the server polls the socket. That takes
 * version 14 and is refused on some platforms, which cost a second try. A server that does not poll is sent a
 * cancel request when we hang up.
 */
void
remote_configure(Remote *remote)
{
	bool accepted = exchange(remote, psprintf("%s, %s", facts_sql, polling_sql)) == PGRES_TUPLES_OK;

	if (!accepted && PQstatus(remote->conn) == CONNECTION_BAD)
		report_failure(remote);
	if (!accepted)
		execute(remote, facts_sql);
	if (PQntuples(remote->result) != 1 || PQnfields(remote->result) < 2)
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("server \"%s\" did not tell its version", remote->server_name));

	int version = pg_strtoint32(PQgetvalue(remote->result, 0, 0));

	if (version < OLDEST_SERVER)
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("server \"%s\" is older than PostgreSQL %d", remote->server_name, OLDEST_SERVER / 10000),
			errhint("Load from a local view on the foreign table."));
	remote->version = version;
	remote->is_standby = is_true(PQgetvalue(remote->result, 0, 1));
	remote->needs_cancel = !accepted || PQgetisnull(remote->result, 0, 2);

	remote->settings = pstrdup(settings_sql);
	if (!remote->needs_cancel)
		remote->settings = psprintf("SET LOCAL client_connection_check_interval = 500; %s", remote->settings);
	if (version >= 110000)
		remote->settings = psprintf("SET LOCAL jit = off; %s", remote->settings);
	if (version >= 170000)
		remote->settings = psprintf("SET LOCAL transaction_timeout = 0; %s", remote->settings);
}

/*
 * Starts a read-only transaction unless one is open. It locks `tables`, which takes no snapshot, and then
 * takes or imports one. Whoever exported a snapshot holds the same locks and waits for us, so waiting behind
 * a third party would be a deadlock that neither server can see; like pg_dump's workers, we fail instead.
 */
void
remote_begin(Remote *remote, const List *tables, const char *snapshot_id)
{
	if (PQtransactionStatus(remote->conn) == PQTRANS_INTRANS)
		return;

	char *lock = psprintf("LOCK TABLE %s IN ACCESS SHARE MODE%s; ", join_texts(tables, ", "),
						  snapshot_id ? " NOWAIT" : "");
	char *snapshot =
		snapshot_id ? psprintf("SET TRANSACTION SNAPSHOT %s", quote_literal_cstr(snapshot_id)) : "SELECT";

	execute(remote, psprintf(NO_STATEMENT_TIMEOUT
							 "; START TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; %s; %s%s",
							 remote->settings, tables ? lock : "", snapshot));
}

/* Commits the transaction of remote_begin(), if one is open. */
void
remote_end(Remote *remote)
{
	if (PQtransactionStatus(remote->conn) == PQTRANS_INTRANS)
		execute(remote, "COMMIT");
}

/* Starts a COPY TO STDOUT, whose data remote_next_copy_data() then fetches. */
void
remote_start_copy(Remote *remote, const char *sql)
{
	if (exchange(remote, message_for(remote, sql, 0, NULL)) != PGRES_COPY_OUT)
		report_failure(remote);
}

/*
 * Puts the next message in remote->copy_data and returns its length, or 0 once the COPY has succeeded. The
 * socket is read only when libpq's buffer has run dry, so a slow consumer holds the server back instead of
 * filling memory.
 */
int
remote_next_copy_data(Remote *remote)
{
	int length;

	PQfreemem(remote->copy_data);
	remote->copy_data = NULL;
	for (bool has_read = false; (length = PQgetCopyData(remote->conn, &remote->copy_data, true)) == 0;
		 has_read = true)
	{
		if (!(has_read ? receive_more(remote) : PQconsumeInput(remote->conn)))
			report_failure(remote);
	}
	if (length > 0)
		return length;
	if (length != -1 || await_outcome(remote) != PGRES_COMMAND_OK)
		report_failure(remote);
	return 0;
}
