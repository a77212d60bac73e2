/*
 * The open transactions that could still commit rows below a value that is visible now. One statement asks
 * each server, and needs no privilege there.
 *
 * A blocker is stored as the number of its server, a letter for its kind, and the details:
 *
 *     v pid vxid   A session's transaction. When it leaves the session, it may have been prepared.
 *
 *     s pid time   All that a session had begun by that time. That can be several transactions: those of
 *                  a procedure share statement_timestamp(), and those of one message share now() too.
 *
 *     h pid time   The same for a session whose start times are hidden. It is followed until it is seen
 *                  outside a transaction, or until that time, when it turns into a "v".
 *
 *     p xid        A prepared transaction.
 *
 *     t time       A standby sees no transaction before its first write. So it first waits until it has
 *                  replayed a commit of that time, when the blocker turns into an "x".
 *
 *     x xid        All of the primary's transactions below this id.
 *
 * A Citus cluster counts as one server. A pid or an id of another node includes that node's number, and a
 * time is by that node's clock.
 */
#include "delta_load.h"

#include "pgstat.h"

#include "catalog/query.h"
#include "neighbours/citus.h"
#include "readers/activity.h"
#include "readers/local_activity.h"

#define MAX_NAMED_BLOCKERS 3

/* A session that is in a transaction, or between two transactions of one statement. */
typedef struct Session
{
	int64 pid;
	TimestampTz clock; /* of its node, at the look */
	char *transaction; /* as a blocker; NULL between two */
	bool hidden;
	TimestampTz began; /* the start of its transaction or statement, whichever is earlier; unless hidden */
} Session;

/* A server, and the relations on it that matter. */
typedef struct Place
{
	const Source *source; /* NULL for this server */
	char *relations;      /* as an array literal */
	bool writers_only;    /* only transactions that write to them count */
	bool has_nodes;       /* Citus manages some of them, so other nodes take writes too */

	/* The rest is what the latest look found. */
	bool standby;
	TimestampTz clock;
	TimestampTz replayed_to; /* the time of the last commit that a standby has replayed, or DT_NOBEGIN */
	int64 xmin;              /* all transactions below this id have ended */
	int64 next_xid;
	List *open;     /* all transactions, as blockers */
	List *sessions; /* Session: those of this database that may still write */
	List *blocking; /* those of the transactions that are in the way, as blockers */
} Place;

/*
 * Follows the CTE "behind", and returns a row for each open transaction or running statement.
 *
 * Sessions are read before locks: a transaction that is prepared in between then shows in one of the two.
 *
 * A hidden session that holds no lock may be just between two transactions of one statement, so if $2 is set
 * the locks are read again after a moment. A WAL sender's statement never ends, and writes no rows.
 *
 * Only a replayed commit shows how far a standby has come. That it has replayed all it received shows
 * nothing, because the server that feeds it may be another standby that has lost the primary.
 */
static const char *const activity_sql =
	", above(relid) AS (SELECT relid FROM behind UNION SELECT inhparent FROM above, pg_inherits WHERE inhrelid = relid),"
	"  here AS (SELECT oid FROM pg_database WHERE datname = current_database()),"
	"  sessions AS (SELECT pid, xact_start IS NULL AND coalesce(state, 'disabled') = 'disabled' AS hidden,"
	"      least(xact_start, CASE WHEN state = 'active' AND pid NOT IN (SELECT pid FROM pg_stat_get_wal_senders())"
	"        THEN query_start END) AS began"
	"    FROM pg_stat_get_activity(NULL) WHERE datid = (TABLE here) AND usesysid IS NOT NULL),"
	"  open AS (SELECT pid, coalesce('v ' || pid || ' ' || virtualtransaction, 'p ' || min(transactionid::text)) AS name,"
	"      bool_or(writing AND relation IN (TABLE above)) AS writes, bool_or(writing) AS writes_any"
	"    FROM (SELECT *, database = (TABLE here)"
	"        AND mode IN ('RowExclusiveLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock') AS writing"
	"      FROM pg_locks) AS locks WHERE mode <> 'SIReadLock' AND (SELECT count(*) FROM sessions) >= 0"
	"    GROUP BY pid, virtualtransaction HAVING bool_or(locktype IN ('virtualxid', 'transactionid'))),"
	"  again AS (SELECT pid FROM pg_locks WHERE locktype = 'virtualxid' AND (SELECT pg_sleep(0.001)) IS NOT NULL),"
	"  busy AS (SELECT name, writes, writes_any, sessions.pid, began, hidden, sessions.pid = pg_backend_pid() AS self"
	"    FROM open FULL JOIN sessions ON open.pid = sessions.pid"
	"    WHERE CASE WHEN name IS NOT NULL OR began IS NOT NULL THEN true"
	"      WHEN hidden AND $2::bool THEN sessions.pid IN (TABLE again) END)"
	"SELECT now(), clock_timestamp(), pg_is_in_recovery(),"
	"    CASE WHEN pg_is_in_recovery() THEN coalesce(pg_last_xact_replay_timestamp(), '-infinity')"
	"      ELSE clock_timestamp() END,"
	"    low, low + age((low % 4294967296)::text::xid), busy.*"
	"  FROM txid_snapshot_xmin(txid_current_snapshot()) AS low LEFT JOIN busy ON true";

/*
 * Adds the server of `source`, or this one if that is NULL, to those that are asked. `relations` are names
 * or OIDs on that server. With `writers_only`, only the transactions that write to them count there.
 */
void
activity_watch(Activity *activity, const Source *source, List *relations, bool writers_only)
{
	Place *place = palloc(sizeof(Place));

	*place =
		(Place){.source = source, .relations = texts_to_literal(relations), .writers_only = writers_only};
	if (source)
		place->has_nodes = source->is_distributed;
	else
	{
		List *relids = NIL;

		each (char, relation, relations)
			relids = lappend_oid(relids, atooid(relation));
		place->has_nodes = citus_manages_any(relations_behind(relids, false));
	}
	activity->places = lappend(activity->places, place);
}

/* Says whether a Citus cluster is among the servers that are asked. */
bool
activity_spans_nodes(const Activity *activity)
{
	each (Place, place, activity->places)
		if (place->has_nodes)
			return true;
	return false;
}

static TimestampTz
to_time(const char *text)
{
	return DatumGetTimestampTz(text_to_datum(text, TIMESTAMPTZOID));
}

static bool
is_remote(const Place *place)
{
	return place->source && place->source->remote;
}

/* Says whether the blocker, given without its server's number, has a pid as its first detail. */
static bool
names_session(const char *blocker)
{
	return blocker[0] == 'v' || blocker[0] == 's' || blocker[0] == 'h';
}

/* Returns a blocker, given without its server's number, in words for the user. */
static char *
describe_one(const Place *place, const char *blocker)
{
	const char *where =
		is_remote(place) ? psprintf(" on the server of %s", relation_label(place->source->relid)) : "";
	int64 number = strtoi64(blocker + 2, NULL, 10);

	if (number >= CITUS_NODE_FACTOR)
		where = psprintf(" on Citus node %s%s", int_text(number / CITUS_NODE_FACTOR), where);
	if (names_session(blocker))
		return psprintf("open transaction of pid %s%s", int_text(number % CITUS_NODE_FACTOR), where);
	if (blocker[0] == 'p')
		return psprintf("prepared transaction %s%s", int_text(number % CITUS_NODE_FACTOR), where);
	return psprintf("transactions that may be open on the primary%s",
					is_remote(place) ? psprintf(" of %s", relation_label(place->source->relid)) : "");
}

/* Lowers the earliest start to `start`. The blocker that began then is NULL if it is the run itself. */
static void
note_start(Activity *activity, const Place *place, TimestampTz start, const char *blocker)
{
	if (place->writers_only || start >= activity->earliest_start)
		return;
	activity->earliest_start = start;
	activity->oldest = blocker ? describe_one(place, blocker) : NULL;
}

/* Returns the time to allow for what a server does not show, in microseconds. */
static int64
unseen_margin(void)
{
	return setting_standby_margin * USECS_PER_SEC;
}

/*
 * Records the session in a row of activity_sql. Returns the blocker that stands for it, or NULL if it is in
 * the way only when it writes to the source.
 */
static char *
note_session(Activity *activity, Place *place, char **row)
{
	Session *session = palloc0(sizeof(Session));
	bool self = is_true(row[AT_SELF]);

	session->pid = strtoi64(row[AT_PID], NULL, 10);
	session->clock = session->pid < CITUS_NODE_FACTOR ? place->clock : to_time(row[AT_CLOCK]);
	session->transaction = row[AT_NAME];
	if (self)
		session->began = activity->own_start;
	else if (row[AT_BEGAN])
		session->began = to_time(row[AT_BEGAN]);
	else if (is_true(row[AT_HIDDEN]))
		session->hidden = true;
	else
		return NULL; /* It was idle a moment ago, after the highest value was read. */

	char *blocker = psprintf("%c %s %s", session->hidden ? 'h' : 's', row[AT_PID],
							 int_text(session->clock + (session->hidden ? unseen_margin() : 0)));

	if (!session->hidden)
		note_start(activity, place, session->began, self ? NULL : blocker);
	if (self && !activity->self_blocks)
		return NULL;
	place->sessions = lappend(place->sessions, session);

	/* Without its start, nothing says which times the session may still write. */
	if (session->hidden && activity->uses_clock)
	{
		activity->starts_suffice = false;
		return blocker;
	}
	return activity->all_block ? blocker : NULL;
}

/* Records a row of activity_sql, and adds it to the place's blockers if it is in the way. */
static void
note_transaction(Activity *activity, Place *place, char **row)
{
	char *name = row[AT_NAME];
	char *blocker = NULL;

	/* Our own connection to another server only reads. */
	if (is_true(row[AT_SELF]) && is_remote(place))
		return;
	if (name)
		place->open = lappend(place->open, name);
	if (row[AT_PID] && !place->writers_only)
		blocker = note_session(activity, place, row);

	/* A prepared transaction can write no more, but it may have written to a table that a function reads. */
	if (is_true(row[AT_WRITES]) || (activity->indirect && is_true(row[AT_WRITES_ANY]) && name[0] == 'p'))
	{
		activity->starts_suffice = false;
		if (blocker == NULL)
			blocker = name;
	}
	if (blocker)
		place->blocking = lappend(place->blocking, blocker);
}

/*
 * Records the one blocker of a standby. All that is visible there was committed by the time of the last
 * commit that it has replayed, so the transactions that matter had begun by then.
 */
static void
note_standby(Activity *activity, Place *place)
{
	TimestampTz visible_to = TIMESTAMP_NOT_FINITE(place->replayed_to) ? place->clock : place->replayed_to;

	place->blocking = list_make1(psprintf("t %s", int_text(visible_to + unseen_margin())));
	note_start(activity, place, visible_to + CLOCK_MARGIN, linitial(place->blocking));
	activity->starts_suffice = false;
}

/* Returns the rows of activity_sql for this server. */
static List *
look_here(const Place *place, const char *sql, const char *follows_sessions)
{
	/* The list of sessions would otherwise stay as this transaction first saw it. */
	pgstat_clear_backend_activity_snapshot();

	List *rows = local_activity_rows(literal_to_texts(place->relations));

	return rows ? rows : catalog_query(sql, TEXTS(place->relations, follows_sessions));
}

/*
 * Adds the transactions of a place's other Citus nodes. They are asked twice, because they answer in no
 * order: a transaction whose session is gone in the first round has been prepared by the second.
 */
static void
look_at_nodes(Activity *activity, Place *place)
{
	for (int round = 0; round < 2 && activity->unseen == NULL; round++)
		each (char *, row,
			  is_remote(place) ? source_catalog_query(place->source, citus_activity_sql, 0, NULL)
							   : catalog_query(citus_activity_sql, 0, NULL))
		{
			if (row[AT_PROBLEM])
				activity->unseen = row[AT_PROBLEM];
			if (row[AT_START])
				note_start(activity, place, to_time(row[AT_START]), NULL);
			note_transaction(activity, place, row);
		}
}

/* Asks each watched server for its open transactions, and replaces what an earlier look found. */
void
activity_look(Activity *activity)
{
	char *sql = psprintf("WITH %s%s", relations_behind_sql, activity_sql);
	const char *follows_sessions = activity->all_block || activity->uses_clock ? "t" : "f";

	activity->earliest_start = DT_NOEND;
	activity->starts_suffice = activity->uses_clock;
	each (Place, place, activity->places)
	{
		List *rows = is_remote(place)
						 ? source_catalog_query(place->source, sql, TEXTS(place->relations, follows_sessions))
						 : look_here(place, sql, follows_sessions);
		char **first = linitial(rows);

		place->standby = is_true(first[AT_STANDBY]);
		place->clock = to_time(first[AT_CLOCK]);
		place->replayed_to = to_time(first[AT_REPLAYED]);
		place->xmin = strtoi64(first[AT_XMIN], NULL, 10);
		place->next_xid = strtoi64(first[AT_NEXT_XID], NULL, 10);
		place->open = place->sessions = place->blocking = NIL;
		note_start(activity, place, to_time(first[AT_START]), NULL);
		if (place->standby)
			note_standby(activity, place);
		else
		{
			each (char *, row, rows)
				note_transaction(activity, place, row);
		}
		if (place->has_nodes)
			look_at_nodes(activity, place);
	}
}

/* Returns the blockers that the latest look found, in their stored form. */
List *
activity_blockers(const Activity *activity)
{
	List *blockers = NIL;

	each (Place, place, activity->places)
		each (char, blocker, place->blocking)
			blockers = lappend(blockers, psprintf("%d %s", index_of(place), blocker));
	return blockers;
}

/* Returns what a blocker of kind "s" or "h" has become, or NULL if its session has moved on. */
static char *
follow_session(const Place *place, char *blocker)
{
	char *rest;
	int64 pid = strtoi64(blocker + 2, &rest, 10);
	TimestampTz time = strtoi64(rest, NULL, 10);

	each (Session, session, place->sessions)
	{
		if (session->pid != pid)
			continue;
		if (!session->hidden)
			return session->began <= time ? blocker : NULL;
		return session->clock < time || session->transaction == NULL ? blocker : session->transaction;
	}
	return NULL;
}

/*
 * Returns the blockers that still have to end before an earlier one counts as ended. That is the blocker
 * itself if nothing has changed, and NIL if it is gone.
 */
static List *
successors(const Place *place, char *blocker)
{
	int64 number = strtoi64(blocker + 2, NULL, 10);

	if (blocker[0] == 't')
		return place->replayed_to < number ? list_make1(blocker)
										   : successors(place, psprintf("x %s", int_text(place->next_xid)));
	/* An id from the future comes from another cluster. */
	if (blocker[0] == 'x')
		return place->xmin < number && number <= place->next_xid ? list_make1(blocker) : NIL;

	/* A server that has become a standby cannot show how the old primary's transactions ended. */
	if (place->standby)
		return place->blocking;
	if (has_text(place->open, blocker))
		return list_make1(blocker);
	if (!names_session(blocker))
		return NIL;

	char *successor = blocker[0] == 'v' ? NULL : follow_session(place, blocker);

	if (same_text(successor, blocker))
		return list_make1(blocker);

	/* A transaction that has left its session may have been prepared. */
	List *prepared = successor ? list_make1(successor) : NIL;

	each (char, other, place->blocking)
		if (other[0] == 'p')
			prepared = lappend(prepared, other);
	return prepared;
}

/*
 * Splits a stored blocker into its server's number and the rest, and returns that server. The number is
 * clamped because the load may have watched more servers when the blocker was stored.
 */
static Place *
place_of(const Activity *activity, const char *blocker, int *number, char **rest)
{
	Assert(activity->places != NIL);
	*number = Min((int) strtol(blocker, rest, 10), list_length(activity->places) - 1);
	(*rest)++;
	return list_nth(activity->places, *number);
}

/* Returns what is left of earlier blockers at the latest look. */
List *
activity_remaining(const Activity *activity, const List *blockers)
{
	List *remaining = NIL;

	each (char, blocker, blockers)
	{
		int number;
		char *rest;
		Place *place = place_of(activity, blocker, &number, &rest);

		each (char, successor, successors(place, rest))
			remaining = add_text_once(remaining, psprintf("%d %s", number, successor));
	}
	return remaining;
}

/* Says whether a stored blocker is the run's own session. */
static bool
is_own(const Activity *activity, const char *blocker)
{
	int number;
	char *rest;
	Place *place = place_of(activity, blocker, &number, &rest);

	return !is_remote(place) && names_session(rest) && strtoi64(rest + 2, NULL, 10) == MyProcPid;
}

/*
 * Says whether there are blockers, and all are other sessions, which may well end within milliseconds. A look
 * at a Citus cluster takes longer than that.
 */
bool
activity_worth_polling(const Activity *activity, const List *blockers)
{
	each (char, blocker, blockers)
		if (!names_session(strchr(blocker, ' ') + 1) || is_own(activity, blocker))
			return false;
	return blockers != NIL && !activity_spans_nodes(activity);
}

/*
 * Names the blockers for status.held_by. The run's own transaction is named only if no other is in the way.
 */
char *
activity_describe(const Activity *activity, const List *blockers)
{
	List *words = NIL;

	each (char, blocker, blockers)
	{
		int number;
		char *rest;
		Place *place = place_of(activity, blocker, &number, &rest);

		if (!is_own(activity, blocker))
			words = add_text_once(words, describe_one(place, rest));
	}
	if (words == NIL)
		return "the transaction that called the run";

	int unnamed = list_length(words) - MAX_NAMED_BLOCKERS;

	if (unnamed > 0)
		words = lappend(list_truncate(words, MAX_NAMED_BLOCKERS), psprintf("%d more", unnamed));
	return join_texts(words, ", ");
}
