/* Sending one message and reading its reply. libpq never blocks here, and every wait obeys cancel. */
#include "delta_load.h"

#include "access/parallel.h"
#include "mb/pg_wchar.h"
#include "storage/latch.h"

#include "remote/link.h"
#include "remote/message.h"

#define WORKER_PATIENCE_MS 2000

static char *
error_field(const PGresult *result, int field)
{
	const char *text = PQresultErrorField(result, field);

	return text ? pstrdup(text) : NULL;
}

/* Describes the error in `result`. If that is NULL or has no SQLSTATE, it is libpq that has failed. */
static Failure *
failure_of(const Remote *remote, const PGresult *result)
{
	Failure *failure = palloc(sizeof(Failure));
	const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
	char *message = error_field(result, PG_DIAG_MESSAGE_PRIMARY);

	if (state == NULL || strlen(state) != 5 || message == NULL)
		*failure = (Failure){.code = ERRCODE_CONNECTION_FAILURE,
							 .message = psprintf("connection to server \"%s\" failed", remote->server_name),
							 .detail = pchomp(PQerrorMessage(remote->conn))};
	else
		*failure = (Failure){.code = MAKE_SQLSTATE(state[0], state[1], state[2], state[3], state[4]),
							 .message = message,
							 .detail = error_field(result, PG_DIAG_MESSAGE_DETAIL),
							 .hint = error_field(result, PG_DIAG_MESSAGE_HINT),
							 .context = error_field(result, PG_DIAG_CONTEXT),
							 .from_server = true};
	return failure;
}

/* Raises the failure as our own error, unless it is NULL. */
void
failure_raise(const Remote *remote, const Failure *failure)
{
	if (failure)
		ereport(ERROR, errcode(failure->code), errmsg_internal("%s", failure->message),
				failure->detail ? errdetail_internal("%s", failure->detail) : 0,
				failure->hint ? errhint("%s", failure->hint) : 0,
				failure->context ? errcontext("%s", failure->context) : 0,
				failure->from_server ? errcontext("statement on server \"%s\"", remote->server_name) : 0);
}

/* Sends a message in full. Returns false if the connection has failed. */
static bool
send_message(Remote *remote, const char *sql)
{
	int unsent;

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
	bool may_lack_session = IsParallelWorker() && remote->facts.version == 0;

	if (!remote_wait(remote, WL_SOCKET_READABLE, may_lack_session ? WORKER_PATIENCE_MS : -1))
		ereport(ERROR, errcode(ERRCODE_INVALID_TRANSACTION_STATE),
				errmsg("server \"%s\" has no session free for a worker", remote->server_name));
	return PQconsumeInput(remote->conn);
}

/* Returns a char *[] for each row of the result. */
static List *
rows_of(const PGresult *result)
{
	List *rows = NIL;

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
 * Notes why the reply fails. A server that shuts down says why before libpq finds it gone, so the server's
 * message is kept in place of libpq's.
 */
static void
note_failure(Remote *remote, Reply *reply, const PGresult *result)
{
	remote_note_idle_timeout(remote, result);
	if (reply->failure == NULL || !reply->failure->from_server)
		reply->failure = failure_of(remote, result);
}

/* Reads the reply to its end, or to the start of a COPY's data. */
static Reply
await_reply(Remote *remote)
{
	Reply reply = {0};

	for (;;)
	{
		while (PQisBusy(remote->conn))
			if (!receive_more(remote))
			{
				note_failure(remote, &reply, NULL);
				return reply;
			}
		PQclear(remote->result);
		remote->result = PQgetResult(remote->conn);
		if (remote->result == NULL)
			return reply;

		ExecStatusType status = PQresultStatus(remote->result);

		reply.copies = status == PGRES_COPY_OUT;
		if (reply.copies)
			return reply;
		if (status == PGRES_TUPLES_OK)
			reply.row_sets = lappend(reply.row_sets, rows_of(remote->result));
		if (status == PGRES_TUPLES_OK || status == PGRES_COMMAND_OK)
		{
			reply.began = true;
			continue;
		}
		note_failure(remote, &reply, remote->result);
		if (status != PGRES_FATAL_ERROR || PQstatus(remote->conn) == CONNECTION_BAD)
			return reply;
	}
}

static Reply
send_and_await(Remote *remote, const char *sql)
{
	if (remote->idled_out || !send_message(remote, sql))
		return (Reply){.failure = failure_of(remote, NULL)};
	return await_reply(remote);
}

/*
 * Sends one message and waits for its reply. idle_session_timeout strikes between transactions, where SET
 * LOCAL cannot reach. The server has then run nothing of the message, so it is safe to send it again. An
 * unproven connection is left to the caller, who may replace it with one to another host.
 */
Reply
message_exchange(Remote *remote, const char *sql)
{
	if (remote->conn == NULL)
		elog(ERROR, "connection to server \"%s\" is closed", remote->server_name);

	bool begins_transaction = PQtransactionStatus(remote->conn) == PQTRANS_IDLE;

	/* This passes what the server has said meanwhile to the notice receiver. */
	if (begins_transaction && PQconsumeInput(remote->conn))
		(void) PQisBusy(remote->conn);

	Reply reply = send_and_await(remote, sql);

	if (!begins_transaction || !remote->idled_out || remote->unproven)
		return reply;
	remote_reconnect(remote);
	return send_and_await(remote, sql);
}

/* Does the same within a transaction, and does other work between sending and waiting. */
Reply
message_exchange_during(Remote *remote, const char *sql, const Meanwhile *meanwhile)
{
	if (PQtransactionStatus(remote->conn) != PQTRANS_INTRANS)
		elog(ERROR, "server \"%s\" is not ready for a statement", remote->server_name);
	if (!send_message(remote, sql))
		return (Reply){.failure = failure_of(remote, NULL)};
	meanwhile->action(meanwhile->arg);
	return await_reply(remote);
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
			failure_raise(remote, failure_of(remote, NULL));
	}
	if (length > 0)
		return length;
	failure_raise(remote, length == -1 ? await_reply(remote).failure : failure_of(remote, NULL));
	return 0;
}
