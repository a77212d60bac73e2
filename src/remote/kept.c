/*
 * The connections that this process keeps between runs. None is in a transaction, and none is in use: a run
 * takes one out, and puts it back only if it ends without an error.
 *
 * A connection serves only the role and the user mapping that opened it, and only while they would log in
 * with the very same options.
 */
#include "delta_load.h"

#include "access/parallel.h"
#include "storage/fd.h"
#include "storage/ipc.h"
#include "utils/syscache.h"

#include "remote/kept.h"
#include "remote/link.h"

#define MAX_KEPT 32

/*
 * Firewalls forget a silent connection after a few minutes without telling either end, and the next message
 * then waits for TCP to give up. A login costs little at such intervals.
 */
#define MAX_UNUSED_MS (2 * SECS_PER_MINUTE * 1000)

typedef struct Kept
{
	Oid role;
	Oid mapping;
	char *login; /* as Remote.login, in TopMemoryContext */
	PGconn *conn;
	ServerFacts facts;
	TimestampTz since;
} Kept;

/* The one that has been unused for longest comes first. */
static Kept kept[MAX_KEPT];
static int kept_count;

/* Counts the times that all were closed. A connection that was in use at such a time is not kept either. */
static uint64 generation;

/* Takes an entry off the list, and returns its connection. */
static PGconn *
remove_at(int index)
{
	PGconn *conn = kept[index].conn;

	Assert(index >= 0 && index < kept_count);
	pfree(kept[index].login);
	kept_count--;
	memmove(&kept[index], &kept[index + 1], (kept_count - index) * sizeof(Kept));
	return conn;
}

static void
close_at(int index)
{
	PQfinish(remove_at(index));
	ReleaseExternalFD();
}

/*
 * Closes all kept connections, and returns how many there were. Those in use are closed when their runs end.
 */
int
kept_close_all(void)
{
	int count = kept_count;

	generation++;
	while (kept_count > 0)
		close_at(kept_count - 1);
	return count;
}

/*
 * Closes the kept connections that are too old to be used. Returns the milliseconds until the next one
 * expires, or -1 if none is left.
 */
long
kept_close_unused(void)
{
	while (kept_count > 0)
	{
		long left = TimestampDifferenceMilliseconds(
			GetCurrentTimestamp(), TimestampTzPlusMilliseconds(kept[0].since, MAX_UNUSED_MS));

		if (left > 0)
			return left;
		close_at(0);
	}
	return -1;
}

/* Servers and user mappings change too rarely for it to matter which one has. */
static void
definition_changed(Datum arg, int cache_id, uint32 hash)
{
	(void) kept_close_all();
}

static void
process_exits(int code, Datum arg)
{
	(void) kept_close_all();
}

/* Returns the value for Remote.generation. Call this before looking up the server and the user mapping. */
uint64
kept_generation(void)
{
	static bool callbacks_registered;

	if (!callbacks_registered)
	{
		CacheRegisterSyscacheCallback(FOREIGNSERVEROID, definition_changed, 0);
		CacheRegisterSyscacheCallback(USERMAPPINGOID, definition_changed, 0);
		on_proc_exit(process_exits, 0);
		callbacks_registered = true;
	}
	return generation;
}

/* Returns the index of the entry for this role and user mapping, or -1. */
static int
index_for(const UserMapping *mapping)
{
	for (int i = 0; i < kept_count; i++)
		if (kept[i].role == mapping->userid && kept[i].mapping == mapping->umid)
			return i;
	return -1;
}

/* Gives `remote` a kept connection, which may have died meanwhile. Returns false if none suits it. */
bool
kept_take(Remote *remote)
{
	Assert(remote->conn == NULL);
	(void) kept_close_unused();

	int index = index_for(remote->mapping);

	if (index < 0 || !same_text(kept[index].login, remote->login))
		return false;
	remote->facts = kept[index].facts;
	remote->conn = remove_at(index);
	return true;
}

/* Keeps the connection of `remote` if it is fit for another run. If so, the caller has to let go of it. */
bool
kept_put(Remote *remote)
{
	if (!remote->may_be_kept || remote->generation != generation || remote->idled_out || IsParallelWorker() ||
		PQtransactionStatus(remote->conn) != PQTRANS_IDLE)
		return false;

	char *login = MemoryContextStrdup(TopMemoryContext, remote->login);
	int twin = index_for(remote->mapping);

	if (twin >= 0 || kept_count == MAX_KEPT)
		close_at(Max(twin, 0));
	kept[kept_count++] = (Kept){.role = remote->mapping->userid,
								.mapping = remote->mapping->umid,
								.login = login,
								.conn = remote->conn,
								.facts = remote->facts,
								.since = GetCurrentTimestamp()};
	return true;
}

PG_FUNCTION_INFO_V1(delta_load_disconnect);

/* Needs no right, since it concerns only the caller's session and costs no more than a login. */
Datum
delta_load_disconnect(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT32(kept_close_all());
}
