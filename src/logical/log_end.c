/*
 * Relating a snapshot of another server to its log. The two disagree both ways: a commit can be logged and
 * not yet visible, as while it waits for a synchronous standby, or visible and not yet flushed, as under
 * synchronous_commit = off. Only what is flushed can be decoded, and only that outlasts a crash.
 */
#include "delta_load.h"

#include "utils/pg_lsn.h"

#include "catalog/query.h"
#include "logical/log_end.h"
#include "remote/query.h"
#include "util/housekeeping.h"
#include "util/pause.h"

/* A busy server flushes by itself within this time. */
#define FLUSH_GRACE_MS 2
#define LONGEST_PAUSE_MS 100

/* A pooler may have no second session to give. */
#define FLUSHER_PATIENCE_MS 2000

/*
 * The snapshot is taken before the statement reads the insert position. After a record that ends with its
 * page, that position lies behind the next page's header, which no flush reaches until more is written.
 */
static const char *const log_end_sql =
	"SELECT txid_current_snapshot(),"
	"  written - CASE WHEN written % pg_size_bytes(current_setting('wal_segment_size')) = 40 THEN 40"
	"    WHEN written % current_setting('wal_block_size')::int = 24 THEN 24 ELSE 0 END,"
	"  pg_current_wal_flush_lsn() - '0/0'"
	"  FROM (SELECT pg_current_wal_insert_lsn() - '0/0' OFFSET 0) AS log(written)";

/* A commit flushes all that precedes it, if its transaction has an id and has written something. */
static const char *const force_flush_sql =
	"SET LOCAL synchronous_commit = local; SELECT pg_logical_emit_message(true, 'delta_load', ''::text)";

static void
check_answer(bool holds)
{
	if (!holds)
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("the other server sent an invalid snapshot or log position"));
}

/* Reads a number that ends at one of the characters `ends` or with the text, and moves past both. */
static uint64
take_number(const char **cursor, const char *ends)
{
	char *end;

	check_answer(isdigit((unsigned char) **cursor));

	uint64 number = strtou64(*cursor, &end, 10);

	check_answer(strchr(ends, *end) != NULL);
	*cursor = end + (*end != '\0');
	return number;
}

SourceSnapshot *
snapshot_from_text(const char *text)
{
	SourceSnapshot *snapshot = palloc0(sizeof(SourceSnapshot));
	const char *cursor = text;

	snapshot->xmin = take_number(&cursor, ":");
	snapshot->xmax = take_number(&cursor, ":");
	snapshot->text = pstrdup(text);
	snapshot->open = palloc((strlen(cursor) / 2 + 1) * sizeof(uint64));
	for (uint64 last = 0; *cursor != '\0'; last = snapshot->open[snapshot->count++])
	{
		snapshot->open[snapshot->count] = take_number(&cursor, ",");
		check_answer(snapshot->open[snapshot->count] >= last);
	}
	return snapshot;
}

static int
compare_xids(const void *a, const void *b)
{
	return (*(const uint64 *) a > *(const uint64 *) b) - (*(const uint64 *) a < *(const uint64 *) b);
}

/* Says whether the snapshot shows the work of a transaction that is known to have committed. */
bool
snapshot_sees(const SourceSnapshot *snapshot, uint64 xid)
{
	if (xid < snapshot->xmin || xid >= snapshot->xmax)
		return xid < snapshot->xmin;
	return bsearch(&xid, snapshot->open, snapshot->count, sizeof(uint64), compare_xids) == NULL;
}

/* Gives an id from the log its epoch. The slot's catalog_xmin keeps it within 2^31 of any new snapshot. */
uint64
snapshot_widen(const SourceSnapshot *snapshot, TransactionId xid)
{
	return snapshot->xmax + (int64) (int32) (xid - (TransactionId) snapshot->xmax);
}

void
log_end_ask_ahead(const Source *source)
{
	(void) source_ask_ahead(source, log_end_sql, 0, NULL);
}

/* Asks for the snapshot and the end of the log, and sets *flushed to how far that is on disk. */
static LogEnd
ask_log_end(const Source *source, XLogRecPtr *flushed)
{
	List *rows = source_catalog_query(source, log_end_sql, 0, NULL);
	const char *answer[3];

	for (size_t i = 0; i < lengthof(answer); i++)
		answer[i] = rows && ((char **) linitial(rows))[i] ? ((char **) linitial(rows))[i] : "";
	*flushed = take_number(&answer[2], "");
	return (LogEnd){snapshot_from_text(answer[0]), take_number(&answer[1], "")};
}

/* Returns the end of the log, which may not be flushed yet. */
XLogRecPtr
log_end_now(const Source *source)
{
	XLogRecPtr flushed;

	return ask_log_end(source, &flushed).lsn;
}

/* The run's own connection is in the transaction of its snapshot, so this takes another. */
static void
force_flush(void *source)
{
	Connections *connections = connections_create();

	connections->patience_ms = FLUSHER_PATIENCE_MS;
	(void) remote_query(remote_connect(((Source *) source)->relid, connections), force_flush_sql, 0, NULL);
	connections_close(connections);
}

/*
 * Returns the snapshot of the open remote transaction, once all commits that it sees are flushed. If a flush
 * cannot be forced, it waits: the server flushes all by itself within about 15 seconds.
 */
LogEnd
log_end_flushed(const Source *source)
{
	XLogRecPtr flushed;
	LogEnd end = ask_log_end(source, &flushed);
	long pause = FLUSH_GRACE_MS;

	Assert(remote_has_begun(source->remote));
	for (int round = 0; flushed < end.lsn; round++)
	{
		if (round == 1)
		{
			ErrorData *error = try_unless_cancelled(force_flush, unconstify(Source *, source));

			if (error)
				ereport(LOG, errmsg("could not make the source flush its log: %s", error->message));
		}
		else
		{
			pause_for(pause);
			pause = Min(2 * pause, LONGEST_PAUSE_MS);
		}
		(void) ask_log_end(source, &flushed);
	}
	return end;
}
