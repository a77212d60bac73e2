/*
 * Opening and closing connections. One lasts until remote_close(), the end of the transaction, the abort of
 * the subtransaction that opened it or the end of the memory context that it was opened in, whichever comes
 * first. After remote_close() its session may be kept for a later run; see kept.c.
 */
#include "delta_load.h"

#include "commands/defrem.h"
#include "storage/fd.h"
#include "storage/latch.h"
#include "utils/wait_event.h"

#include "remote/connection.h"
#include "remote/credentials.h"
#include "remote/farewell.h"
#include "remote/hosts.h"
#include "remote/kept.h"
#include "remote/link.h"
#include "remote/options.h"
#include "remote/session.h"

static dlist_head open_remotes = DLIST_STATIC_INIT(open_remotes);

/* Frees all that libpq has allocated but the connection itself, which the caller has closed or passed on. */
static void
let_go(Remote *remote)
{
	PQclear(remote->result);
	PQfreemem(remote->copy_data);
	remote->result = NULL;
	remote->copy_data = NULL;
	remote->conn = NULL;
	dlist_delete(&remote->link);
}

static void
hang_up(Remote *remote)
{
	Assert(remote->conn != NULL);
	PQfinish(remote->conn);
	ReleaseExternalFD();
	let_go(remote);
}

/*
 * Ends the remote transaction, if one is open. This runs during aborts, so it raises nothing. Hanging up
 * would end it too, but the server would log a complaint, and a pooler would have to throw its session away.
 */
static void
end_transaction(Remote *remote, const char *command)
{
	PGTransactionStatusType status = PQtransactionStatus(remote->conn);

	if (status == PQTRANS_INTRANS || status == PQTRANS_INERROR)
		end_transaction_quietly(remote->conn, command);
	else if (status == PQTRANS_ACTIVE && remote->facts.needs_cancel)
		cancel_quietly(remote->conn);
}

/* Closes a connection that its user has not closed, as after an error. Such a one is never kept. */
static void
abandon(Remote *remote)
{
	if (remote->conn == NULL)
		return;
	end_transaction(remote, "ROLLBACK");
	hang_up(remote);
}

/* Commits the remote transaction, if one is open, and keeps or closes the connection. */
static void
remote_close(Remote *remote)
{
	if (remote->conn == NULL)
		return;
	end_transaction(remote, "COMMIT");
	if (kept_put(remote))
		let_go(remote);
	else
		hang_up(remote);
}

static void
close_with_memory(void *remote)
{
	abandon(remote);
}

/*
 * Closes the connections of a subtransaction. Ids only rise, so this takes in those that have committed into
 * it.
 */
void
remotes_close_since(SubTransactionId first)
{
	dlist_mutable_iter iter;

	dlist_foreach_modify (iter, &open_remotes)
	{
		Remote *remote = dlist_container(Remote, link, iter.cur);

		if (remote->opened_in >= first)
			abandon(remote);
	}
}

static void
transaction_event(XactEvent event, void *arg)
{
	if (event != XACT_EVENT_PRE_COMMIT && event != XACT_EVENT_PARALLEL_PRE_COMMIT &&
		event != XACT_EVENT_PRE_PREPARE)
		remotes_close_since(InvalidSubTransactionId);
}

static void
subtransaction_event(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	if (event == SUBXACT_EVENT_ABORT_SUB)
		remotes_close_since(id);
}

/*
 * Waits until the socket is ready, and obeys cancel. Returns false if `timeout_ms` passes first; a negative
 * one is no limit. Raises an error if the patience of the connection's set runs out before that.
 */
bool
remote_wait(Remote *remote, int socket_events, long timeout_ms)
{
	int patience_ms = remote->connections->patience_ms;
	bool impatient = patience_ms > 0 && (timeout_ms < 0 || patience_ms < timeout_ms);
	long left = impatient ? patience_ms : timeout_ms;
	TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), left);

	while (left != 0)
	{
		int events = WL_LATCH_SET | WL_EXIT_ON_PM_DEATH | socket_events | (left > 0 ? WL_TIMEOUT : 0);
		int occurred = WaitLatchOrSocket(MyLatch, events, PQsocket(remote->conn), left, PG_WAIT_EXTENSION);

		if (occurred & WL_LATCH_SET)
			ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
		if (occurred & socket_events)
			return true;
		if (left > 0)
			left = TimestampDifferenceMilliseconds(GetCurrentTimestamp(), deadline);
	}
	if (impatient)
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("server \"%s\" did not answer within %d ms", remote->server_name, patience_ms));
	return false;
}

static void
cannot_connect(const Remote *remote, const char *reason)
{
	ereport(ERROR, errcode(ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION),
			errmsg("could not connect to server \"%s\"", remote->server_name),
			errdetail_internal("%s", pchomp(reason)));
}

/*
 * Notes whether the server has ended the session for being idle. It says so in a notice or in an error,
 * depending on when we read it.
 */
void
remote_note_idle_timeout(Remote *remote, const struct pg_result *message)
{
	if (same_text(PQresultErrorField(message, PG_DIAG_SQLSTATE),
				  unpack_sql_state(ERRCODE_IDLE_SESSION_TIMEOUT)))
		remote->idled_out = true;
}

/* Logs a notice of the server. libpq's own receiver would write past the logging settings, to stderr. */
static void
log_notice(void *remote, const PGresult *notice)
{
	remote_note_idle_timeout(remote, notice);

	/* It is no news that a server has ended a session which nobody was using. */
	if (!((Remote *) remote)->unproven)
		ereport(LOG, errmsg("message from server \"%s\": %s", ((Remote *) remote)->server_name,
							pchomp(PQresultErrorMessage(notice))));
}

/* Sees to it that an abort closes the connection that `remote` has just got. */
static void
adopt(Remote *remote)
{
	static bool callbacks_registered;

	dlist_push_tail(&open_remotes, &remote->link);
	PQsetNoticeReceiver(remote->conn, log_notice, remote);
	if (!callbacks_registered)
	{
		RegisterXactCallback(transaction_event, NULL);
		RegisterSubXactCallback(subtransaction_event, NULL);
		callbacks_registered = true;
	}
}

/* Begins a connection without waiting. */
static void
start_connecting(Remote *remote, const List *options)
{
	const char **keywords = palloc0((list_length(options) + 1) * sizeof(char *));
	const char **values = palloc0((list_length(options) + 1) * sizeof(char *));

	Assert(remote->conn == NULL);
	each (DefElem, option, options)
	{
		keywords[index_of(option)] = option->defname;
		values[index_of(option)] = defGetString(option);
	}
	if (!AcquireExternalFD() && (kept_close_all() == 0 || !AcquireExternalFD()))
		cannot_connect(remote, "There are too many open files on the local server.");

	/* Expanding dbname would let it smuggle in options that only superusers may set. */
	remote->conn = PQconnectStartParams(keywords, values, false);
	if (remote->conn == NULL)
	{
		ReleaseExternalFD();
		cannot_connect(remote, "Out of memory.");
	}
	adopt(remote);
}

/* Returns the connection's connect_timeout in seconds; 0 is no limit. */
static int
connect_timeout_of(PGconn *conn)
{
	long seconds = strtol(connection_option(conn, "connect_timeout"), NULL, 10);

	return (int) Max(Min(seconds, INT_MAX / 1000), 0);
}

static char *
current_address(PGconn *conn)
{
	return psprintf("%s %s %s", PQhost(conn), PQhostaddr(conn), PQport(conn));
}

/*
 * Waits for the login. Returns false if an address has used up connect_timeout, which libpq leaves to those
 * who poll.
 */
static bool
finish_connecting(Remote *remote)
{
	int seconds = connect_timeout_of(remote->conn);
	char *address = NULL;
	TimestampTz deadline = 0;
	PostgresPollingStatusType status =
		PQstatus(remote->conn) == CONNECTION_BAD ? PGRES_POLLING_FAILED : PGRES_POLLING_WRITING;

	while (status != PGRES_POLLING_OK && status != PGRES_POLLING_FAILED)
	{
		/* libpq moves on by itself from an address that refuses. The next one gets the full time. */
		if (!same_text(address, current_address(remote->conn)))
		{
			address = current_address(remote->conn);
			deadline = GetCurrentTimestamp() + seconds * USECS_PER_SEC;
		}

		long left = seconds > 0 ? TimestampDifferenceMilliseconds(GetCurrentTimestamp(), deadline) : -1;

		if (!remote_wait(remote, status == PGRES_POLLING_READING ? WL_SOCKET_READABLE : WL_SOCKET_WRITEABLE,
						 left))
			return false;
		status = PQconnectPoll(remote->conn);
	}
	if (status == PGRES_POLLING_FAILED || PQsetnonblocking(remote->conn, true) != 0)
		cannot_connect(remote, PQerrorMessage(remote->conn));
	return true;
}

/*
 * Connects to the first host that answers. libpq cannot be told to skip an address that is silent, so it is
 * started again without that one.
 */
static void
log_in(Remote *remote, const List *options)
{
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(remote));

	remote->idled_out = false;
	start_connecting(remote, options);
	while (!finish_connecting(remote))
	{
		options = options_without_current_host(options, remote->conn);
		if (options == NIL)
			cannot_connect(remote, psprintf("It did not answer within its connect_timeout of %d s.",
											connect_timeout_of(remote->conn)));
		hang_up(remote);
		start_connecting(remote, options);
	}
	credentials_check_used(remote->conn, options, remote->mapping);
	remote->host_options = options_for_current_host(options, remote->conn);
	MemoryContextSwitchTo(caller);
}

/*
 * Logs in again at the same host, because what a run has learned of one server says nothing about another.
 */
void
remote_reconnect(Remote *remote)
{
	hang_up(remote);
	log_in(remote, remote->host_options);
}

/* Replaces a kept connection that has turned out useless. The run knows nothing yet, so any host will do. */
void
remote_reopen(Remote *remote)
{
	abandon(remote);
	log_in(remote, remote->options);
	session_learn_facts(remote);
}

/* Takes a kept connection if there is one, and otherwise logs in. The rules for passwords hold either way. */
static void
take_or_log_in(Remote *remote)
{
	if (!kept_take(remote))
	{
		log_in(remote, remote->options);
		session_learn_facts(remote);
		return;
	}
	adopt(remote);
	remote->unproven = true;
	credentials_check_used(remote->conn, remote->options, remote->mapping);
	remote->host_options = options_for_current_host(remote->options, remote->conn);
}

/*
 * Returns a connection to a server. It logs in with the current role's user mapping, or else
 * the public one. Tables with the same role and mapping share one connection in `connections`.
 */
Remote *
remote_connect_to_server(Oid server_id, Connections *connections)
{
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(connections));
	uint64 generation = kept_generation();
	ForeignServer *server = GetForeignServer(server_id);
	UserMapping *mapping = GetUserMapping(GetUserId(), server->serverid);

	each (Remote, shared, connections->open)
		if (shared->mapping->umid == mapping->umid && shared->mapping->userid == mapping->userid &&
			shared->conn)
		{
			MemoryContextSwitchTo(caller);
			return shared;
		}

	Remote *remote = palloc0(sizeof(Remote));
	DefElem *keeps = find_option(server->options, "keep_connections");

	remote->connections = connections;
	remote->server_name = server->servername;
	remote->mapping = mapping;
	remote->options = credentials_offer(libpq_options(server, mapping), server, mapping);
	remote->login = nodeToString(remote->options);
	remote->may_be_kept = keeps == NULL || defGetBoolean(keeps);
	remote->generation = generation;
	remote->opened_in = GetCurrentSubTransactionId();
	remote->on_free = (MemoryContextCallback){.func = close_with_memory, .arg = remote};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &remote->on_free);
	take_or_log_in(remote);
	connections->open = lappend(connections->open, remote);
	MemoryContextSwitchTo(caller);
	return remote;
}

/* Does the same for the server of a foreign table. */
Remote *
remote_connect(Oid relid, Connections *connections)
{
	return remote_connect_to_server(GetForeignTable(relid)->serverid, connections);
}

/* Returns the name of the foreign server, for messages. */
const char *
remote_server_name(const Remote *remote)
{
	return remote->server_name;
}

/* Makes an empty set of connections in the current memory context. */
Connections *
connections_create(void)
{
	return palloc0(sizeof(Connections));
}

/* Closes all connections of the set, which can be used again. */
void
connections_close(Connections *connections)
{
	each (Remote, remote, connections->open)
		remote_close(remote);
	connections->open = NIL;
}
