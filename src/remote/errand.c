/*
 * Statements for another server that are sent when a transaction here has ended: they do what cannot be taken
 * back, or take back what that server has committed. No error may be raised by then, the catalogs cannot be
 * read and cancel is not obeyed. So an errand has its own connection and little time, and can only warn.
 */
#include "delta_load.h"

#include "commands/defrem.h"

#include "remote/credentials.h"
#include "remote/errand.h"
#include "remote/link.h"
#include "remote/options.h"
#include "remote/farewell.h"

#define CONNECT_TIMEOUT "3"
#define PATIENCE_MS 3000
#define RETRY_MS 50

struct Login
{
	Oid server_id;
	const char **keywords;
	const char **values;
	bool needs_password; /* the server has to ask for it; see credentials.c */
};

typedef struct Waiting
{
	Errand errand;
	SubTransactionId subtransaction;
} Waiting;

/* Both are in TopTransactionContext. */
static List *waiting;
static List *silent_servers; /* OIDs of those that could not be reached, so that the waits do not add up */

/* Works out how `role` logs in to a server. Raises an error if it has no user mapping or no password. */
Login *
login_prepare(Oid server_id, Oid role)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	ForeignServer *server = GetForeignServer(server_id);
	UserMapping *mapping = GetUserMapping(role, server_id);
	List *options = credentials_offer(libpq_options(server, mapping), server, mapping);
	Login *login = palloc(sizeof(Login));
	int count = list_length(options);

	*login = (Login){.server_id = server_id,
					 .keywords = palloc0((count + 2) * sizeof(char *)),
					 .values = palloc0((count + 2) * sizeof(char *)),
					 .needs_password = !credentials_are_waived(options, mapping)};
	each (DefElem, option, options)
	{
		login->keywords[index_of(option)] = pstrdup(option->defname);
		login->values[index_of(option)] = pstrdup(defGetString(option));
	}

	/* Of two values for one keyword, libpq takes the later. */
	login->keywords[count] = "connect_timeout";
	login->values[count] = CONNECT_TIMEOUT;
	MemoryContextSwitchTo(caller);
	return login;
}

static bool
is_in_use(const PGresult *result)
{
	return same_text(PQresultErrorField(result, PG_DIAG_SQLSTATE), unpack_sql_state(ERRCODE_OBJECT_IN_USE));
}

/*
 * Runs the statement, and returns why it has failed, or NULL. It is repeated while its object is in use,
 * since a session that we have just hung up on takes a moment to end.
 */
static char *
send_errand(PGconn *conn, const char *sql)
{
	TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), PATIENCE_MS);
	char *message = psprintf("SET LOCAL search_path = pg_catalog, pg_temp; %s", sql);
	PGresult *result = exchange_quietly(conn, message, deadline);
	char *problem = NULL;

	while (is_in_use(result) && TimestampDifferenceExceeds(GetCurrentTimestamp(), deadline, 10 * RETRY_MS))
	{
		PQclear(result);
		pg_usleep(RETRY_MS * 1000L);
		result = exchange_quietly(conn, message, deadline);
	}
	if (PQresultStatus(result) != PGRES_TUPLES_OK)
		problem = result ? pchomp(PQresultErrorMessage(result)) : "The server did not answer.";
	else if (!PQgetisnull(result, 0, 0))
		problem = pstrdup(PQgetvalue(result, 0, 0));
	PQclear(result);
	return problem;
}

static void
ignore_notice(void *arg, const PGresult *notice)
{
}

/* Logs in and runs the errand. Returns why it has failed, or NULL. */
static char *
try_errand(const Errand *errand)
{
	const Login *login = errand->login;
	char *problem;

	if (list_member_oid(silent_servers, login->server_id))
		return "The server could not be reached.";

	/* Expanding dbname would let it smuggle in options that only superusers may set. */
	PGconn *conn = PQconnectdbParams(login->keywords, login->values, false);

	PQsetNoticeReceiver(conn, ignore_notice, NULL);
	if (PQstatus(conn) != CONNECTION_OK)
	{
		silent_servers = lappend_oid(silent_servers, login->server_id);
		problem = pchomp(PQerrorMessage(conn));
	}
	else if (login->needs_password && !PQconnectionUsedPassword(conn))
		problem = "Non-superusers cannot connect if the server does not request a password.";
	else
		problem = send_errand(conn, errand->sql);
	PQfinish(conn);
	return problem;
}

static void
warn(const Errand *errand, const char *problem)
{
	if (problem && errand->message)
		ereport(WARNING, errmsg_internal("%s", errand->message), errdetail_internal("%s", problem),
				errhint("%s", errand->hint));
}

/*
 * Runs or calls off the errands of a subtransaction that has ended. Ids only rise, so those are the last in
 * the list. The connections of the subtransaction go first, since they may hold what an errand is about.
 */
static void
settle_since(SubTransactionId first, bool committed)
{
	while (waiting && ((Waiting *) llast(waiting))->subtransaction >= first)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
		Errand *errand = &((Waiting *) llast(waiting))->errand;

		waiting = list_delete_last(waiting);
		if (errand->on_commit == committed)
		{
			remotes_close_since(first);
			warn(errand, try_errand(errand));
		}
		MemoryContextSwitchTo(caller);
	}
}

/* Nobody will tell this process how a prepared transaction ends. */
static void
give_up_for_prepare(void)
{
	each (Waiting, entry, waiting)
		if (!entry->errand.on_commit)
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("cannot PREPARE a transaction in which a load has made a replication slot"),
					errhint("Do the load's first run in a transaction of its own."));
	each (Waiting, entry, waiting)
		warn(&entry->errand, "It cannot be done for a prepared transaction. Wait until that is committed.");
}

static void
transaction_ends(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_PRE_PREPARE)
		give_up_for_prepare();
	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT)
		settle_since(InvalidSubTransactionId, event == XACT_EVENT_COMMIT);
	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT || event == XACT_EVENT_PREPARE)
		waiting = silent_servers = NIL;
}

static void
subtransaction_ends(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	if (event == SUBXACT_EVENT_ABORT_SUB)
		settle_since(id, false);
}

/* Has the errand run when this transaction ends that way, while it still holds its locks. */
void
errand_schedule(Errand errand)
{
	static bool callbacks_registered;

	if (!callbacks_registered)
	{
		RegisterXactCallback(transaction_ends, NULL);
		RegisterSubXactCallback(subtransaction_ends, NULL);
		callbacks_registered = true;
	}

	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Waiting *entry = palloc(sizeof(Waiting));

	*entry = (Waiting){errand, GetCurrentSubTransactionId()};
	entry->errand.sql = pstrdup(errand.sql);
	entry->errand.message = errand.message ? pstrdup(errand.message) : NULL;
	entry->errand.hint = pstrdup(errand.hint);
	waiting = lappend(waiting, entry);
	MemoryContextSwitchTo(caller);

	/* A crash must not take back a commit that the other server has acted on. */
	if (errand.on_commit)
		ForceSyncCommit();
}
