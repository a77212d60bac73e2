/*
 * What each transaction on another server begins with.
 *
 * The session keeps nothing between transactions, because a pooler may lend it to someone else and give us
 * another. So each transaction begins with its settings, in the same message as its first statement. The one
 * exception is client_encoding, which poolers know from the login and restore for each client.
 */
#include "delta_load.h"

#include "remote/link.h"
#include "remote/message.h"
#include "remote/session.h"

#define OLDEST_SERVER 100000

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
#define CHECK_SQL                                                                                            \
	"SELECT current_setting('server_version_num'), pg_is_in_recovery(), "                                    \
	"(extract(epoch FROM pg_last_xact_replay_timestamp()) * 1000000)::bigint, "                              \
	"(extract(epoch FROM clock_timestamp()) * 1000000)::bigint"

/* The columns of CHECK_SQL, and then that of polling_sql. */
enum
{
	AT_VERSION,
	AT_IS_STANDBY,
	AT_REPLAYED_TO,
	AT_CLOCK,
	AT_POLLING
};

const char *const session_check_sql = CHECK_SQL;

static const char *const facts_sql = NO_STATEMENT_TIMEOUT
	"; SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL search_path = pg_catalog, pg_temp; " CHECK_SQL;

/* One more column for facts_sql: NULL if the server lacks the setting, and an error if its platform does. */
static const char *const polling_sql = "CASE WHEN current_setting('server_version_num')::int >= 140000 "
									   "THEN set_config('client_connection_check_interval', '500', true) END";

/* Converts microseconds since 1970. */
static TimestampTz
time_of(const char *microseconds)
{
	return strtoi64(microseconds, NULL, 10) - (POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE) * USECS_PER_DAY;
}

/*
 * Works out ServerFacts.replayed_to from a row that has just arrived. A clock that is ahead is allowed for.
 */
static TimestampTz
replayed_to(char **row)
{
	if (!is_true(row[AT_IS_STANDBY]))
		return DT_NOEND;
	if (row[AT_REPLAYED_TO] == NULL)
		return DT_NOBEGIN;

	int64 ahead = time_of(row[AT_CLOCK]) - GetCurrentTimestamp();

	return time_of(row[AT_REPLAYED_TO]) - Max(ahead, 0);
}

/*
 * Returns the time of the last commit that a standby had replayed when this run first spoke to it, or
 * -infinity if there was none. For a primary it returns infinity.
 */
TimestampTz
remote_replayed_to(const Remote *remote)
{
	return remote->facts.replayed_to;
}

/*
 * Finds out which settings the server's transactions need.
 *
 * A statement that waits for a lock outlives its client, unless the server polls the socket. That takes
 * version 14 and is refused on some platforms, which cost a second try. A server that does not poll is sent a
 * cancel request when we hang up.
 */
void
session_learn_facts(Remote *remote)
{
	Reply reply = message_exchange(remote, psprintf("%s, %s", facts_sql, polling_sql));
	bool accepted = reply.failure == NULL;

	if (!accepted && PQstatus(remote->conn) != CONNECTION_BAD)
		reply = message_exchange(remote, facts_sql);
	failure_raise(remote, reply.failure);

	List *rows = reply.row_sets ? linitial(reply.row_sets) : NIL;
	char **row = rows ? linitial(rows) : NULL;

	if (row == NULL || row[AT_VERSION] == NULL)
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("server \"%s\" did not tell its version", remote->server_name));

	int version = pg_strtoint32(row[AT_VERSION]);

	if (version < OLDEST_SERVER)
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("server \"%s\" is older than PostgreSQL %d", remote->server_name, OLDEST_SERVER / 10000),
			errhint("Load from a local view on the foreign table."));
	remote->facts = (ServerFacts){.version = version,
								  .is_standby = is_true(row[AT_IS_STANDBY]),
								  .needs_cancel = !accepted || row[AT_POLLING] == NULL,
								  .replayed_to = replayed_to(row)};
}

/*
 * Takes in the rows of session_check_sql. Returns false unless they agree with what was learned at the login:
 * a standby may have been promoted since, and a pooler may have turned to another server.
 */
bool
session_renew_facts(Remote *remote, const List *rows)
{
	char **row = rows ? linitial(rows) : NULL;

	if (row == NULL || !same_text(row[AT_VERSION], int_text(remote->facts.version)) ||
		is_true(row[AT_IS_STANDBY]) != remote->facts.is_standby)
		return false;
	remote->facts.replayed_to = replayed_to(row);
	return true;
}

static char *
settings_for(const ServerFacts *facts)
{
	return psprintf("%s%s%s%s", facts->version >= 170000 ? "SET LOCAL transaction_timeout = 0; " : "",
					facts->version >= 110000 ? "SET LOCAL jit = off; " : "",
					facts->needs_cancel ? "" : "SET LOCAL client_connection_check_interval = 500; ",
					settings_sql);
}

/*
 * Returns a message that runs `sql` as one transaction, in which each statement takes a new snapshot. It is
 * READ WRITE whatever the role's default, because a trigger load has to tell the source its position.
 */
char *
session_own_transaction(const Remote *remote, const char *sql)
{
	const ServerFacts *facts = &remote->facts;
	const char *mode =
		facts->is_standby ? "ISOLATION LEVEL READ COMMITTED" : "ISOLATION LEVEL READ COMMITTED, READ WRITE";

	/* Before version 13, a new statement_timeout counts within a message only after a transaction command. */
	if (facts->version < 130000)
		return psprintf(NO_STATEMENT_TIMEOUT "; START TRANSACTION %s; %s; %s\n; COMMIT", mode,
						settings_for(facts), sql);
	return psprintf(NO_STATEMENT_TIMEOUT "; SET TRANSACTION %s; %s; %s", mode, settings_for(facts), sql);
}

/* Returns the commands that start a read-only transaction with one snapshot, which they do not yet take. */
char *
session_begin_snapshot(const Remote *remote)
{
	return psprintf(NO_STATEMENT_TIMEOUT "; START TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; %s",
					settings_for(&remote->facts));
}
