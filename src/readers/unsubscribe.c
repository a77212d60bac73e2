/*
 * Ending a trigger load's subscriptions. Another server is told over a connection of the load's owner. The
 * caller may hold exclusive locks, so no wait for that server is long, and a failure is only a warning.
 */
#include "delta_load.h"

#include "catalog/pg_inherits.h"
#include "foreign/fdwapi.h"

#include "capture/track.h"
#include "catalog/identity.h"
#include "readers/subscription.h"
#include "readers/unsubscribe.h"
#include "remote/options.h"
#include "remote/query.h"
#include "util/housekeeping.h"

#define ANSWER_TIMEOUT_MS 3000
#define LOCK_TIMEOUT_MS 1000

/* A subscriber that is to be removed from another server. */
typedef struct Farewell
{
	Definition *def;
	Oid relid;                       /* the foreign table */
	Oid server;                      /* its foreign server */
	char *table_name;                /* for messages, since the table may be gone by then */
	Source *source;                  /* connected as the load's owner */
	SubTransactionId subtransaction; /* whose rollback calls it off */
} Farewell;

/* All of these are in TopTransactionContext. */
static List *farewells; /* of dropped and detached tables; they wait for the commit */
static Connections *connections;
static List *stalled_servers; /* OIDs of the servers that kept this transaction waiting in vain */

/* Connects to the foreign table's server as the load's owner, and describes the table there. */
static void
connect_for_farewell(void *arg)
{
	Farewell *farewell = arg;
	Acting caller = act_as_owner(farewell->def);

	farewell->source = source_describe(farewell->relid, connections);
	act_end(caller);
}

/*
 * Has the other server remove the subscriber, acting as the load's owner. Version 0.1.0 of
 * capture_unsubscribe() waits for all who use the source. One of them may be this transaction's own
 * postgres_fdw session, a deadlock that neither server can see; hence the lock timeout.
 */
static void
send_farewell(void *arg)
{
	Farewell *farewell = arg;
	Source *source = farewell->source;
	Acting caller = act_as_owner(farewell->def);
	char *call = capture_call(farewell->def, source, source_params(source), "unsubscribe", 0, NULL);

	if (source->has_capture)
		remote_query(source->remote,
					 psprintf("SET LOCAL lock_timeout = %d; SELECT %s", LOCK_TIMEOUT_MS, call), 0, NULL);
	act_end(caller);
}

/*
 * Takes one step of a farewell, and returns whether it worked. A server that has failed after a wait is not
 * tried again in this transaction, or else the waits for its tables would add up. A prompt failure, such as
 * a refused login, says nothing about other tables and roles.
 */
static bool
try_step(void (*step)(void *), Farewell *farewell)
{
	const char *reason = "it has already failed to answer in time";

	if (!list_member_oid(stalled_servers, farewell->server))
	{
		MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
		TimestampTz start = GetCurrentTimestamp();
		ErrorData *error = try_housekeeping(step, farewell, NULL);

		if (error && TimestampDifferenceExceeds(start, GetCurrentTimestamp(), LOCK_TIMEOUT_MS))
			stalled_servers = lappend_oid(stalled_servers, farewell->server);
		MemoryContextSwitchTo(caller);
		if (error == NULL)
			return true;
		reason = error->message;
	}
	ereport(WARNING,
			errmsg("%s: the server of %s still keeps changes for it: %s",
				   may_administer(farewell->def) ? psprintf("load \"%s\"", farewell->def->name)
												 : "another role's load",
				   farewell->table_name, reason),
			errdetail("The id of its reader is %s.", farewell->def->reader_id),
			errhint("On that server, remove the reader with delta_load.untrack(source, reader)."));
	return false;
}

/* Sends the waiting farewells just before a commit, and forgets them however the transaction ends. */
static void
transaction_ends(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
		each (Farewell, farewell, farewells)
			try_step(send_farewell, farewell);
	farewells = stalled_servers = NIL;
	connections = NULL;
}

/*
 * Calls off the farewells of a subtransaction that is rolled back. Subtransaction ids only rise, so those
 * are the last in the list.
 */
static void
subtransaction_ends(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	if (event != SUBXACT_EVENT_ABORT_SUB)
		return;
	while (farewells && ((Farewell *) llast(farewells))->subtransaction >= id)
		farewells = list_delete_last(farewells);
}

/*
 * Connects to the server of a foreign table, and tells it to remove the subscriber: at once, or with
 * `at_commit` just before the commit.
 */
static void
unsubscribe_remote(const Definition *def, Oid relid, bool at_commit)
{
	static bool callbacks_registered;

	if (!callbacks_registered)
	{
		RegisterXactCallback(transaction_ends, NULL);
		RegisterSubXactCallback(subtransaction_ends, NULL);
		callbacks_registered = true;
	}

	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Farewell *farewell = palloc(sizeof(Farewell));

	if (connections == NULL)
		connections = connections_create();
	connections->patience_ms = ANSWER_TIMEOUT_MS;
	*farewell = (Farewell){.def = record_copy(&definition_type, def),
						   .relid = relid,
						   .server = GetForeignServerIdByRelId(relid),
						   .table_name = relation_label(relid),
						   .subtransaction = GetCurrentSubTransactionId()};
	if (try_step(connect_for_farewell, farewell))
	{
		if (at_commit)
			farewells = lappend(farewells, farewell);
		else
			try_step(send_farewell, farewell);
	}
	MemoryContextSwitchTo(caller);
}

/* Ends the subscriptions of a load that is dropped, or no longer reads this source. */
void
trigger_release(const Definition *def, bool source_is_gone)
{
	if (source_is_gone)
		capture_release(def->source, def->reader_id, true);
	else if (get_rel_name(def->source) == NULL)
	{
		/* A restore has left the source out, so the load and the capture refer to it by different OIDs. */
		each (Capture, capture, record_find(&capture_type, NULL, 0))
			if (get_rel_name(capture->source) == NULL)
				capture_release(capture->source, def->reader_id, true);
	}
	else
		foreach_oid (relid, find_all_inheritors(def->source, NoLock, NULL))
		{
			if (is_postgres_fdw_table(relid))
				unsubscribe_remote(def, relid, false);
			else
				capture_release(relid, def->reader_id, true);
		}
}

/*
 * Ends the subscription behind a foreign table that is about to be dropped or has been detached, or keeps it
 * if the table has returned. It connects now, while the catalogs still say how, and tells the server just
 * before the commit, so that a rollback costs no reload.
 */
void
trigger_follow_shard(const Definition *def, Oid relid, bool leaves)
{
	ListCell *cell;

	foreach (cell, farewells)
	{
		Farewell *farewell = lfirst(cell);

		if (farewell->relid == relid && farewell->def->load_id == def->load_id)
			farewells = foreach_delete_current(farewells, cell);
	}
	if (leaves && is_postgres_fdw_table(relid))
		unsubscribe_remote(def, relid, true);
}
