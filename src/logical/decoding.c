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
#include "logical/open_writers.h"

/*
 * sync() decodes a backlog larger than LARGE_BACKLOG_BYTES in steps. A step ends at the first commit after
 * STEP_MESSAGES messages.
 */
#define LARGE_BACKLOG_BYTES (UINT64CONST(256) * 1024 * 1024)
#define STEP_MESSAGES 1000000

/* What the runs of one scope have done with a feed. */
typedef struct Decoding
{
	bool has_tried_step;
	bool has_asked;           /* the questions for the next snapshot are queued */
	SourceSnapshot *snapshot; /* up to which all is decoded; NULL if that is still to do */
	bool has_awaited_all;     /* `resume_at` has been set since the last decode_to_snapshot() */
	List *new_stamps;         /* of the publications that may be unable to decode the log before... */
	XLogRecPtr resume_at;     /* ...this place, which the feed does not pass in this transaction */
	List *new_tables;         /* OIDs of the tables that have joined with those publications */
} Decoding;

/* What peek() is asked to do, and what came of it. */
typedef struct Peek
{
	LogEnd end;
	int limit;       /* unless 0, it may stop at the commit after so many messages */
	Spool *unstored; /* as in KeyQueue */

	XLogRecPtr reached; /* how far the feed may be moved */
	bool has_queued;
} Peek;

/*
 * Returns a row with the database's encoding and the present stamps of all publications, and then one for
 * each table in $1, with the tables whose changes count for it. Those that it is a partition of have a "^".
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
	"UNION ALL SELECT root, array_agg(relid)::text FROM (SELECT root, relid::text FROM down"
	"  UNION SELECT root, '^' || relid FROM up WHERE relid <> root) AS tree GROUP BY root";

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

/* A slot is told only of committed positions, so it cannot pass the older log within one transaction. */
static void
explain_missing_publication(void *arg)
{
	if (geterrcode() == ERRCODE_UNDEFINED_OBJECT)
		errhint(
			"If a load has brought this publication to the slot in this transaction, commit that run before "
			"the next one of its group.");
}

/*
 * Peeks at the slot. The messages come in the source's own encoding, and only keys are converted. Otherwise
 * one character that this database lacks, in any published column, would stop the feed for good.
 */
static void
fetch_messages(Stream *stream, const Source *source, const char *slot, const char *publication, int limit)
{
	bool differs = stream->encoding != GetDatabaseEncoding();
	const char *quoted = quote_identifier(publication);
	char *name = pg_server_to_any(quoted, (int) strlen(quoted), stream->encoding);
	ErrorContextCallback context = {.previous = error_context_stack, .callback = explain_missing_publication};

	if (differs)
		set_remote_encoding(source, stream->encoding);
	error_context_stack = &context;
	remote_copy_bytes(source,
					  psprintf("SELECT data FROM pg_logical_slot_peek_binary_changes(%s, '%X/%X', %d, "
							   "'proto_version', '1', 'publication_names', %s)",
							   quote_literal_cstr(slot), LSN_FORMAT_ARGS(stream->end.lsn), limit,
							   quote_literal_cstr(name)),
					  take_message, stream);
	error_context_stack = context.previous;
	if (differs)
		set_remote_encoding(source, GetDatabaseEncoding());
}

static List *
with_stamp(const List *interests, const char *stamp)
{
	List *found = NIL;

	each (Interest, interest, interests)
		if (same_text(interest->stamp, stamp))
			found = lappend(found, interest);
	return found;
}

/* Has the stream pass an interest's changes to `writer`. `relids` is the interest's row of routes_sql. */
static void
route_tables(Stream *stream, const Interest *interest, const List *relids, QueueWriter *writer)
{
	each (char, item, relids)
	{
		if (item == NULL)
			continue;

		bool is_above = item[0] == '^';
		Oid relid = atooid(is_above ? item + 1 : item);
		bool is_source = !is_above && relid == interest_table(interest);

		/*
		 * A change that is logged under a table above may be any partition's, so it is routed without a key.
		 */
		stream_route(stream, relid, is_above ? NIL : interest->key_names,
					 is_source ? interest->key_numbers : NIL, (XLogRecPtr) interest->queued_to, writer);
	}
}

/* Peeks for interests that have the same publication. `routes` is the answer to routes_sql. */
static void
peek_publication(Stream *stream, const Feed *feed, const Source *source, const List *interests,
				 const List *routes, Peek *request)
{
	List *writers = NIL;
	char *encoding = linitial(answer_for(routes, InvalidOid));

	each (Interest, interest, interests)
	{
		KeyQueue queue = {interest->load_id, interest->shard, request->unstored};

		writers = lappend(writers, queue_writer(queue, false));
		route_tables(stream, interest, answer_for(routes, interest_table(interest)), llast(writers));
	}
	stream->encoding = pg_valid_server_encoding(encoding ? encoding : "");
	if (stream->encoding < 0)
		stream->encoding = GetDatabaseEncoding();
	fetch_messages(stream, source, feed->row->slot_name, ((Interest *) linitial(interests))->publication,
				   request->limit);
	stream_finish(stream);
	each (QueueWriter, writer, writers)
		queue_flush(writer);
}

/*
 * Queues changes for the interests, in the open remote transaction, and sets the request's results.
 *
 * Each publication has a peek of its own. Together, one that publishes by root would decide the name and the
 * row filter of the others' partitions, and two column lists for any one table would be an error.
 *
 * A publication that has been dropped or altered is left out, since its peek could fail; its loads find that
 * gap themselves. So is one that is new to the feed.
 */
static void
peek(Feed *feed, const Source *source, const List *interests, Peek *request)
{
	List *routes = ask_routes(source, interests, source_catalog_query);
	List *stamps = answer_for(routes, InvalidOid);
	List *done = list_copy(decoding_of(feed)->new_stamps);
	List *ahead = NIL;

	request->reached = done ? Min(request->end.lsn, decoding_of(feed)->resume_at) : request->end.lsn;
	each (Interest, first, interests)
	{
		if (!has_text(stamps, first->stamp) || has_text(done, first->stamp))
			continue;
		done = lappend(done, first->stamp);

		Stream *stream = stream_create(feed->decoded_to, request->end);
		List *served = with_stamp(interests, first->stamp);
		XLogRecPtr reached = request->end.lsn;

		peek_publication(stream, feed, source, served, routes, request);
		if (request->limit > 0 && stream->messages >= request->limit)
			reached = Min(reached, stream->last_commit_end);
		request->reached = Min(request->reached, reached);
		request->has_queued |= stream->has_queued;
		each (Interest, interest, served)
			if (stream->has_queued && reached > (XLogRecPtr) interest->queued_to)
			{
				interest->queued_to = (int64) reached;
				ahead = lappend(ahead, interest);
			}
	}

	/* The next peek starts where the feed is, and must not queue a change twice. */
	each (Interest, interest, ahead)
		if (request->unstored == NULL && (XLogRecPtr) interest->queued_to > request->reached)
			interest_save(interest, NULL);
}

/*
 * Decodes a part of a large backlog, outside any snapshot of the scope. Returns whether it has; then the
 * caller commits, since the slot has to be told before the next peek can start further on.
 */
bool
decoding_step(Feed *feed, const Source *source)
{
	Decoding *decoding = decoding_of(feed);

	if (feed->decoded_to == InvalidXLogRecPtr || feed->has_moved || recall_of(feed)->has_caught_up ||
		decoding->has_tried_step)
		return false;
	decoding->has_tried_step = true;
	if (feed->row->wal_held < (int64) LARGE_BACKLOG_BYTES ||
		log_end_now(source) < feed->decoded_to + LARGE_BACKLOG_BYTES)
		return false;
	remote_begin(source->remote, NIL, NULL);

	Peek request = {.end = log_end_flushed(source), .limit = STEP_MESSAGES};

	peek(feed, source, interests_in(feed), &request);
	remote_end(source->remote);
	if (request.reached <= feed->decoded_to)
		return false;
	feed_set_decoded(feed, request.reached);
	recall_of(feed)->has_caught_up = request.reached == request.end.lsn;
	return true;
}

/*
 * Notes a publication with which the slot has not been read so far. pgoutput fails on a change to any table
 * that is older than the publication, even if it commits later. So all open writers have to end, and the slot
 * has to pass their commits before the first peek. The loads that join read their whole sources meanwhile.
 */
static void
admit_publication(Feed *feed, const Source *source, const Published *publication, const char *load_name)
{
	Decoding *decoding = decoding_of(feed);
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(feed));

	if (!decoding->has_awaited_all)
	{
		await_writers(source, NIL, load_name);
		decoding->resume_at = log_end_now(source);
		decoding->has_awaited_all = true;

		/* Loads that joined before an earlier snapshot of the scope now skip more of the log. */
		if (decoding->new_tables)
			await_writers(source, decoding->new_tables, load_name);
	}
	decoding->new_stamps = add_text_once(decoding->new_stamps, pstrdup(publication->stamp));
	decoding->new_tables = list_concat(decoding->new_tables, publication->relids);
	MemoryContextSwitchTo(caller);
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
	Interest *stored = interest_stored(def->load_id, source->relid);
	KeyQueue queue = {def->load_id, source->relid, NULL};
	bool was_served = stored && feed_gap(feed, def, source) == NULL;

	feed_subscribe(feed, def, source);

	Interest *wanted = interest_wanted(feed, def, source, publication);

	if (was_served && interest_goes_on(stored, wanted))
		queue_clear_netted(queue);
	else
	{
		if (!feed->has_new_slot)
		{
			if (has_text(decoding_of(feed)->new_stamps, wanted->stamp) ||
				with_stamp(interests_in(feed), wanted->stamp) == NIL)
				admit_publication(feed, source, publication, def->name);
			await_writers(source, publication->relids, def->name);
		}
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

	Peek request = {.end = end, .reached = end.lsn};
	bool has_new_publication = decoding_of(feed)->new_stamps != NIL;

	if (has_new_publication || !same_text(asked->data, recall->empty_peek))
		peek(feed, source, interests, &request);
	if (recall->empty_peek)
		pfree(recall->empty_peek);
	recall->empty_peek = NULL;
	if (request.has_queued || has_new_publication || feed_is_worth_moving(feed, end.lsn))
		feed_set_decoded(feed, request.reached);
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
			peek(feed, source, list_make1(own), &(Peek){.end = end, .unstored = looker->unstored});
	}
	else if (end.lsn > feed->decoded_to)
		decode_for_all(feed, source, end);
	MemoryContextDelete(MemoryContextSwitchTo(caller));
	recall_of(feed)->has_caught_up = false;
	decoding->has_awaited_all = false;
	decoding->snapshot = end.snapshot;
	return end.snapshot;
}
