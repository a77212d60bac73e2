/*
 * Decoding a feed into the queues of its members. The slot is only peeked at. The keys and the feed's new
 * position commit together, and the slot is told afterwards, so no rollback or crash loses a change. The
 * caller has opened the feed, and acts as the owner of one of its loads.
 */
#include "delta_load.h"

#include "catalog/query.h"
#include "logical/decoding.h"
#include "logical/protocol.h"
#include "remote/query.h"
#include "source/copy.h"

/* sync decodes a backlog of more WAL than this in steps, each of which ends at the commit after so many
 * messages. */
#define LARGE_BACKLOG_BYTES (UINT64CONST(64) * 1024 * 1024)
#define STEP_MESSAGES 250000

/* What the runs of one scope have done with a feed. */
typedef struct Decoding
{
	bool has_tried_step;
	bool has_asked;           /* the questions for the next snapshot are queued */
	SourceSnapshot *snapshot; /* up to which all is decoded; NULL if that is still to do */
	List *joined;             /* Interest: those that have started in this scope, without a queue */
	XLogRecPtr skip_to;       /* if valid, the only interests have begun after this place in the log */
} Decoding;

/* Returns the present stamps of all publications, and the tables whose changes count for each table in $1. */
static const char *const routes_sql =
	"WITH RECURSIVE roots(root) AS (SELECT DISTINCT unnest($1::oid[])),"
	"  down(root, relid) AS (SELECT root, root FROM roots"
	"    UNION SELECT root, inhrelid FROM down, LATERAL (SELECT inhrelid FROM pg_inherits WHERE inhparent = relid"
	"      AND (SELECT relhassubclass FROM pg_class WHERE oid = relid) OFFSET 0) AS children),"
	"  up(root, relid) AS (SELECT root, root FROM roots"
	"    UNION SELECT root, inhparent FROM up, LATERAL (SELECT inhparent FROM pg_inherits WHERE inhrelid = relid"
	"      AND (SELECT relispartition FROM pg_class WHERE oid = relid) OFFSET 0) AS parents)"
	"SELECT 0::oid, ARRAY(SELECT oid || ':' || xmin::text FROM pg_publication)::text "
	"UNION ALL SELECT root, array_agg(relid)::text FROM (TABLE down UNION TABLE up) AS tree GROUP BY root";

/* The feeds whose last step in this process has caught up. Their next run goes ahead whatever is left. */
static List *caught_up_feeds;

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
		writers = lappend(writers, queue_writer((KeyQueue){interest->load_id, interest->shard, unstored}, false));
		each (char, relid, answer_for(routes, interest_table(interest)))
			stream_route(stream, relid ? atooid(relid) : InvalidOid, interest->key_names, llast(writers));
	}
	if (publications == NIL)
		return stream;
	remote_copy_bytes(source,
					  psprintf("SELECT data FROM pg_logical_slot_peek_binary_changes(%s, '%X/%X', %d, "
							   "'proto_version', '1', 'publication_names', %s)",
							   quote_literal_cstr(feed->row->slot_name), LSN_FORMAT_ARGS(end.lsn), limit,
							   quote_literal_cstr(join_texts(publications, ","))),
					  take_message, stream);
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
	int32 feed_id = feed->row->feed_id;

	if (feed->decoded_to == InvalidXLogRecPtr)
		return false;
	if (list_member_int(caught_up_feeds, feed_id))
		return false;

	bool has_to_catch_up = joining && lacks_publication(interests_in(feed), joining);

	if (!has_to_catch_up && decoding->has_tried_step)
		return false;
	decoding->has_tried_step = true;
	if (feed->has_moved || (!has_to_catch_up && log_end_now(source) < feed->decoded_to + LARGE_BACKLOG_BYTES))
		return false;
	remote_begin(source->remote, NIL, NULL);

	LogEnd end = log_end_flushed(source);
	Stream *stream = peek(feed, source, interests_in(feed), end, STEP_MESSAGES, NULL);
	XLogRecPtr reached = stream->messages < STEP_MESSAGES ? end.lsn : Min(stream->last_commit_end, end.lsn);

	remote_end(source->remote);
	if (reached <= feed->decoded_to)
		return false;
	feed_set_decoded(feed, reached);
	if (reached == end.lsn)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		caught_up_feeds = lappend_int(caught_up_feeds, feed_id);
		MemoryContextSwitchTo(caller);
	}
	return true;
}

static bool
has_just_joined(const Decoding *decoding, const Interest *interest)
{
	each (Interest, joined, decoding->joined)
		if (joined->load_id == interest->load_id && joined->shard == interest->shard)
			return true;
	return false;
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

	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(feed));
	Interest *wanted = interest_wanted(feed, def, source, publication);

	MemoryContextSwitchTo(caller);
	if (was_served && interest_goes_on(stored, wanted))
	{
		queue_clear_netted(queue);
		interest_save(wanted, stored);
		return;
	}

	List *earlier = NIL;
	bool is_alone = true;

	each (Interest, interest, interests_in(feed))
		if (!has_just_joined(decoding, interest))
		{
			earlier = lappend(earlier, interest);
			is_alone &= (interest->load_id == def->load_id && interest->shard == source->relid) ||
(same_text(interest->publication, wanted->publication) && !same_text(interest->stamp, wanted->stamp));
		}

	/* Nobody needs the older log, which the load's publication may not be able to decode. */
	if (earlier && is_alone && decoding->skip_to == InvalidXLogRecPtr && decoding->joined == NIL)
		decoding->skip_to = log_end_now(source);
	if (earlier || decoding->skip_to != InvalidXLogRecPtr)
		await_writers(source, publication->relids, def->name);
	queue_clear(queue);
	interest_save(wanted, stored);
	caller = MemoryContextSwitchTo(GetMemoryChunkContext(feed));
	decoding->joined = lappend(decoding->joined, wanted);
	MemoryContextSwitchTo(caller);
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
 * Queues all commits that the scope's snapshot of the server sees, unless another member has done so, and
 * returns that snapshot. While little WAL has been written, and none for the members, nothing is stored.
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
	else if (end.lsn > feed->decoded_to && (peek(feed, source, interests_in(feed), end, 0, NULL)->has_queued ||
											feed_is_worth_moving(feed, end.lsn)))
		feed_set_decoded(feed, end.lsn);
	MemoryContextDelete(MemoryContextSwitchTo(caller));
	caught_up_feeds = list_delete_int(caught_up_feeds, feed->row->feed_id);
	decoding->snapshot = end.snapshot;
	return end.snapshot;
}
