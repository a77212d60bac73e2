/*
 * Decoding a feed into the queues of its members. The slot is only peeked at. The keys and the feed's new
 * position commit together, and the slot is told afterwards, so no rollback or crash loses a change. The
 * caller has opened the feed, and acts as the owner of one of its loads.
 */
#include "delta_load.h"

#include "mb/pg_wchar.h"

#include "catalog/query.h"
#include "logical/decoding.h"
#include "logical/protocol.h"
#include "remote/query.h"
#include "source/copy.h"

/* sync decodes a backlog of more WAL than this in steps, each of which ends at the commit after so many
 * messages. */
#define LARGE_BACKLOG_BYTES (UINT64CONST(256) * 1024 * 1024)
#define STEP_MESSAGES 1000000

/* What the runs of one scope have done with a feed. */
typedef struct Decoding
{
	bool has_tried_step;
	char *known_stamp;        /* of a publication for which the feed need not catch up */
	bool has_asked;           /* the questions for the next snapshot are queued */
	SourceSnapshot *snapshot; /* up to which all is decoded; NULL if that is still to do */
	bool has_joiners;         /* a load has joined without a queue since that was last done */
	bool joiners_wait;        /* the feed has passed commits without them */
	XLogRecPtr skip_to;       /* if valid, all interests have begun after this place in the log */
} Decoding;

/*
 * Returns a row with the database's encoding and the present stamps of all publications, and then one for
 * each table in $1, with the tables whose changes count for it.
 */
static const char *const routes_sql =
	"WITH RECURSIVE roots(root) AS (SELECT DISTINCT unnest($1::oid[])),"
	"  down(root, relid) AS (SELECT root, root FROM roots"
	"    UNION SELECT root, inhrelid FROM down, LATERAL (SELECT inhrelid FROM pg_inherits WHERE inhparent = relid"
	"      AND (SELECT relhassubclass FROM pg_class WHERE oid = relid) OFFSET 0) AS children),"
	"  up(root, relid) AS (SELECT root, root FROM roots"
	"    UNION SELECT root, inhparent FROM up, LATERAL (SELECT inhparent FROM pg_inherits WHERE inhrelid = relid"
	"      AND (SELECT relispartition FROM pg_class WHERE oid = relid) OFFSET 0) AS parents)"
	"SELECT 0::oid, (current_setting('server_encoding') ||"
	"  ARRAY(SELECT oid || ':' || xmin::text FROM pg_publication))::text "
	"UNION ALL SELECT root, array_agg(relid)::text FROM (TABLE down UNION TABLE up) AS tree GROUP BY root";

/* What this process remembers of a feed from one transaction to the next. It only saves work. */
typedef struct Recall
{
	int32 feed_id;
	bool has_caught_up; /* by its last step, so its next run goes ahead whatever is left */
	char *empty_peek;   /* describes the last peek if that found nothing and was not stored; else NULL */
} Recall;

static List *recalls; /* in TopMemoryContext */

static Recall *
recall_of(const Feed *feed)
{
	each (Recall, recall, recalls)
		if (recall->feed_id == feed->row->feed_id)
			return recall;

	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	Recall *added = palloc(sizeof(Recall));

	*added = (Recall){.feed_id = feed->row->feed_id};
	recalls = lappend(recalls, added);
	MemoryContextSwitchTo(caller);
	return added;
}

static Decoding *
decoding_of(Feed *feed)
{
	if (feed->decoding == NULL)
		feed->decoding = MemoryContextAllocZero(GetMemoryChunkContext(feed), sizeof(Decoding));
	return feed->decoding;
}

static List *
ask_routes(const Source *source, const List *interests, Asker ask)
{
	List *roots = NIL;

	each (Interest, interest, interests)
		roots = lappend(roots, psprintf("%u", interest_table(interest)));
	return roots ? ask(source, routes_sql, TEXTS(texts_to_literal(roots))) : NIL;
}

/* Returns the items of the row of routes_sql that is about `root`. */
static List *
answer_for(const List *rows, Oid root)
{
	each (char *, row, rows)
		if (row[0] && row[1] && atooid(row[0]) == root)
			return literal_to_texts(row[1]);
	return NIL;
}

static void
take_message(Row row, void *stream)
{
	if (row.nulls[0])
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION), errmsg("the other server sent an empty message"));

	/* The routines that read strings rely on a zero byte after the message. */
	bytea *bytes = DatumGetByteaPP(row.values[0]);
	int length = (int) VARSIZE_ANY_EXHDR(bytes);
	StringInfoData message = {.data = palloc(length + 1), .len = length, .maxlen = length + 1};

	memcpy(message.data, VARDATA_ANY(bytes), length);
	message.data[length] = '\0';
	stream_take(stream, &message);
}

static void
set_remote_encoding(const Source *source, int encoding)
{
	(void) remote_query(source->remote,
						psprintf("SET LOCAL client_encoding = '%s'", pg_encoding_to_char(encoding)), 0, NULL);
}

/*
 * Peeks at the slot. The messages come in the source's own encoding, and only keys are converted. Otherwise
 * one character that this database lacks, in any published column, would stop the feed for good.
 */
static void
fetch_messages(Stream *stream, const Source *source, const char *slot, const char *publications, int limit)
{
	bool differs = stream->encoding != GetDatabaseEncoding();
	char *names = pg_server_to_any(publications, (int) strlen(publications), stream->encoding);

	if (differs)
		set_remote_encoding(source, stream->encoding);
	remote_copy_bytes(source,
					  psprintf("SELECT data FROM pg_logical_slot_peek_binary_changes(%s, '%X/%X', %d, "
							   "'proto_version', '1', 'publication_names', %s)",
							   quote_literal_cstr(slot), LSN_FORMAT_ARGS(stream->end.lsn), limit,
							   quote_literal_cstr(names)),
					  take_message, stream);
	if (differs)
		set_remote_encoding(source, GetDatabaseEncoding());
}

/*
 * Queues the changes up to `end` for the interests, in the open remote transaction. With a `limit` it may
 * stop at an earlier commit. An interest whose publication has been dropped or altered is left out, since it
 * could fail the peek for all; its load finds that gap itself.
 */
static Stream *
peek(const Feed *feed, const Source *source, const List *interests, LogEnd end, int limit, Spool *unstored)
{
	Stream *stream = stream_create(feed->decoded_to, end);
	List *routes = ask_routes(source, interests, source_catalog_query);
	List *stamps = answer_for(routes, InvalidOid);
	List *publications = NIL;
	List *writers = NIL;

	each (Interest, interest, interests)
	{
		if (!has_text(stamps, interest->stamp))
			continue;
		publications = add_text_once(publications, quote_identifier(interest->publication));
		writers =
			lappend(writers, queue_writer((KeyQueue){interest->load_id, interest->shard, unstored}, false));
		each (char, relid, answer_for(routes, interest_table(interest)))
			stream_route(stream, relid ? atooid(relid) : InvalidOid, interest->key_names, llast(writers));
	}
	if (publications == NIL)
		return stream;
	stream->encoding = pg_valid_server_encoding(linitial(stamps) ? linitial(stamps) : "");
	if (stream->encoding < 0)
		stream->encoding = GetDatabaseEncoding();
	fetch_messages(stream, source, feed->row->slot_name, join_texts(publications, ","), limit);
	stream_finish(stream);
	each (QueueWriter, writer, writers)
		queue_flush(writer);
	return stream;
}

/* Says whether the feed is decoded with other publications only. */
static bool
lacks_publication(const List *interests, const Published *publication)
{
	each (Interest, interest, interests)
		if (same_text(interest->stamp, publication->stamp))
			return false;
	return interests != NIL;
}

/*
 * Decodes a part of a large backlog, outside any snapshot of the scope. Returns whether it has; then the
 * caller commits, since the slot has to be told before the next peek can start further on.
 *
 * pgoutput fails on changes that are older than one of its publications. So the feed also catches up before a
 * load joins it with the new publication `joining`, which may be NULL.
 */
bool
decoding_step(Feed *feed, const Source *source, const Published *joining)
{
	Decoding *decoding = decoding_of(feed);

	if (feed->decoded_to == InvalidXLogRecPtr || feed->has_moved || recall_of(feed)->has_caught_up)
		return false;

	bool has_to_catch_up = joining && !same_text(joining->stamp, decoding->known_stamp) &&
						   lacks_publication(interests_in(feed), joining);
	bool may_be_large = !decoding->has_tried_step && feed->row->wal_held >= (int64) LARGE_BACKLOG_BYTES;

	decoding->has_tried_step = true;
	decoding->known_stamp = joining ? joining->stamp : decoding->known_stamp;
	if (!has_to_catch_up && !(may_be_large && log_end_now(source) >= feed->decoded_to + LARGE_BACKLOG_BYTES))
		return false;
	remote_begin(source->remote, NIL, NULL);

	LogEnd end = log_end_flushed(source);
	Stream *stream = peek(feed, source, interests_in(feed), end, STEP_MESSAGES, NULL);
	XLogRecPtr reached = stream->messages < STEP_MESSAGES ? end.lsn : Min(stream->last_commit_end, end.lsn);

	remote_end(source->remote);
	if (reached <= feed->decoded_to)
		return false;
	feed_set_decoded(feed, reached);
	recall_of(feed)->has_caught_up = reached == end.lsn;
	return true;
}

/* Looks at the interests that the first load to join finds. `wanted` is its own. */
static void
note_first_joiner(Feed *feed, const Source *source, const Interest *wanted)
{
	Decoding *decoding = decoding_of(feed);
	bool is_alone = true;

	each (Interest, interest, interests_in(feed))
		is_alone &= (interest->load_id == wanted->load_id && interest->shard == wanted->shard) ||
					(same_text(interest->publication, wanted->publication) &&
					 !same_text(interest->stamp, wanted->stamp));
	decoding->has_joiners = true;
	decoding->joiners_wait = !feed->has_new_slot;

	/* Nobody needs the older log, which the load's publication may not be able to decode. */
	if (!feed->has_new_slot && is_alone)
		decoding->skip_to = log_end_now(source);
}

/*
 * Has the feed queue the source's changes for a load that starts from scratch, before the snapshots.
 *
 * A commit may have been decoded without this load and yet not be visible to its first snapshot. Such a
 * transaction still holds its locks, so the load waits for those that have written to its tables. That is
 * needless if its queue has been kept all along, or if nothing has been decoded from this slot.
 */
void
decoding_join(Feed *feed, const Definition *def, const Source *source, const Published *publication)
{
	Decoding *decoding = decoding_of(feed);
	Interest *stored = interest_stored(def->load_id, source->relid);
	KeyQueue queue = {def->load_id, source->relid, NULL};
	bool was_served = stored && feed_gap(feed, def, source) == NULL;

	feed_subscribe(feed, def, source);

	Interest *wanted = interest_wanted(feed, def, source, publication);

	if (was_served && interest_goes_on(stored, wanted))
		queue_clear_netted(queue);
	else
	{
		if (!decoding->has_joiners)
			note_first_joiner(feed, source, wanted);
		if (decoding->joiners_wait)
			await_writers(source, publication->relids, def->name);
		queue_clear(queue);
	}
	interest_save(wanted, stored);
}

/* Is called for each member whenever the scope has begun a new snapshot. Only the first call asks. */
void
decoding_ask_ahead(Feed *feed, const Source *source)
{
	Decoding *decoding = decoding_of(feed);

	if (decoding->has_asked || feed->decoded_to == InvalidXLogRecPtr)
		return;
	decoding->has_asked = true;
	decoding->snapshot = NULL;
	log_end_ask_ahead(source);
	(void) ask_routes(source, interests_in(feed), source_ask_ahead);
}

/*
 * Queues the commits up to `end` for all members. While little WAL has been written, and none for them,
 * nothing is stored. The same peek is not repeated then, since each leaves lines in the source's server log.
 */
static void
decode_for_all(Feed *feed, const Source *source, LogEnd end)
{
	Recall *recall = recall_of(feed);
	List *interests = interests_in(feed);
	StringInfo asked = makeStringInfo();

	appendStringInfo(asked, "%s %s %X/%X", feed->row->slot_name, feed->row->decoded_to,
					 LSN_FORMAT_ARGS(end.lsn));
	each (Interest, interest, interests)
		appendStringInfo(asked, " %s %s", interest->origin, interest->stamp);

	bool has_queued = !same_text(asked->data, recall->empty_peek) &&
					  peek(feed, source, interests, end, 0, NULL)->has_queued;

	if (recall->empty_peek)
		pfree(recall->empty_peek);
	recall->empty_peek = NULL;
	if (has_queued || feed_is_worth_moving(feed, end.lsn))
		feed_set_decoded(feed, end.lsn);
	else
		recall->empty_peek = MemoryContextStrdup(TopMemoryContext, asked->data);
}

/*
 * Queues all commits that the scope's snapshot of the server sees, unless another member has done so, and
 * returns that snapshot.
 *
 * A run that only looks passes its queue, and finds the new changes in the spool of that.
 */
const SourceSnapshot *
decode_to_snapshot(Feed *feed, const Source *source, KeyQueue *looker)
{
	Decoding *decoding = decoding_of(feed);

	Assert(feed->decoded_to != InvalidXLogRecPtr);
	decoding->has_asked = false;
	if (decoding->snapshot && looker == NULL)
		return decoding->snapshot;

	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(feed));
	LogEnd end = log_end_flushed(source);
	Interest *own = looker ? interest_stored(looker->load_id, looker->shard) : NULL;

	MemoryContextSwitchTo(AllocSetContextCreate(caller, "delta_load decoding", ALLOCSET_DEFAULT_SIZES));
	if (looker)
	{
		if (own && end.lsn > feed->decoded_to)
			(void) peek(feed, source, list_make1(own), end, 0, looker->unstored);
	}
	else if (decoding->skip_to != InvalidXLogRecPtr)
	{
		/* All members read their whole sources now, so their first peek can wait until the slot has moved. */
		if (decoding->skip_to > feed->decoded_to)
			feed_set_decoded(feed, decoding->skip_to);
	}
	else if (end.lsn > feed->decoded_to)
		decode_for_all(feed, source, end);
	MemoryContextDelete(MemoryContextSwitchTo(caller));
	recall_of(feed)->has_caught_up = false;
	decoding->has_joiners = false;
	decoding->snapshot = end.snapshot;
	return end.snapshot;
}
