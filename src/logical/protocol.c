/*
 * Turning the messages of pgoutput, in version 1 of its protocol, into changed keys. That version sends whole
 * transactions in the order of their commits, without their aborted subtransactions, and a prepared one when
 * it commits. The server's own routines take the messages apart. They check lengths, but not that the
 * messages fit each other, and nothing that arrives is trusted.
 */
#include "delta_load.h"

#include "catalog/pg_class.h"
#include "common/string.h"
#include "libpq/pqformat.h"
#include "mb/pg_wchar.h"
#include "replication/logicalproto.h"

#include "logical/protocol.h"

/* The way from a table in the log to one queue. */
typedef struct Route
{
	const List *key_names;   /* NIL if any change is a gap */
	const List *key_numbers; /* as in Interest; NIL for a partition or child, which has its own */
	XLogRecPtr from;         /* commits that begin before this are in the queue already */
	QueueWriter *writer;
	int places[MAX_KEY_COLUMNS]; /* of the key's columns among the table's; -1 if the log lacks one */
	bool identifies;             /* updates and deletes come with the old key */
	bool has_whole_rows;         /* the replica identity is FULL, so the key may hold a NULL */
	uint64 gap_xid;              /* the last transaction for which a gap was queued */
} Route;

typedef struct LoggedTable
{
	Oid relid; /* the hash key */
	int width; /* -1 until the log has described it */
	List *routes;
} LoggedTable;

static void
check_message(bool holds)
{
	if (unlikely(!holds))
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("the other server sent a malformed logical replication message"));
}

Stream *
stream_create(XLogRecPtr from, LogEnd end)
{
	HASHCTL control = {
		.keysize = sizeof(Oid), .entrysize = sizeof(LoggedTable), .hcxt = CurrentMemoryContext};
	Stream *stream = palloc(sizeof(Stream));

	*stream = (Stream){.from = from, .end = end, .encoding = GetDatabaseEncoding()};
	stream->tables =
		hash_create("delta_load logged tables", 64, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	return stream;
}

/* Has the changes of a table of the other server queued. Those of all other tables are skipped. */
void
stream_route(Stream *stream, Oid relid, const List *key_names, const List *key_numbers, XLogRecPtr from,
			 QueueWriter *writer)
{
	bool found;
	LoggedTable *table = hash_search(stream->tables, &relid, HASH_ENTER, &found);
	Route *route = palloc(sizeof(Route));

	check_message(list_length(key_names) <= MAX_KEY_COLUMNS);
	if (!found)
		*table = (LoggedTable){.relid = relid, .width = -1};
	*route = (Route){.key_names = key_names, .key_numbers = key_numbers, .from = from, .writer = writer};
	table->routes = lappend(table->routes, route);
}

/* Returns the table whose OID comes next in the message, or NULL if it is not wanted. The cursor stays. */
static LoggedTable *
table_ahead(const Stream *stream, const StringInfoData *message)
{
	StringInfoData copy = *message;
	Oid relid = pq_getmsgint(&copy, sizeof(Oid));

	return hash_search(stream->tables, &relid, HASH_FIND, NULL);
}

/*
 * Reads a table's description. The server's routine takes its names to be in the encoding of our client.
 */
static LogicalRepRelation *
read_relation(const Stream *stream, StringInfo message)
{
	int client_encoding = pg_get_client_encoding();
	LogicalRepRelation *volatile relation = NULL;

	check_message(PrepareClientEncoding(stream->encoding) == 0);
	(void) SetClientEncoding(stream->encoding);
	PG_TRY();
	{
		relation = logicalrep_read_rel(message);
	}
	PG_FINALLY();
	{
		(void) SetClientEncoding(client_encoding);
	}
	PG_END_TRY();
	return relation;
}

/* The key's columns may have had each other's names at this place in the log, but never another order. */
static void
order_places(Route *route)
{
	Bitmapset *places = NULL;
	Bitmapset *numbers = NULL;

	each (char, number, route->key_numbers)
	{
		if (route->places[index_of(number)] < 0)
			return;
		places = bms_add_member(places, route->places[index_of(number)]);
		numbers = bms_add_member(numbers, (uint16) strtol(number, NULL, 10));
	}
	each (char, number, route->key_numbers)
	{
		int place = -1;

		for (int rank = bms_member_index(numbers, (uint16) strtol(number, NULL, 10));
			 rank >= 0 && place >= -1; rank--)
			place = bms_next_member(places, place);
		route->places[index_of(number)] = place;
	}
}

/*
 * Finds the key among the columns that a table had at this place in the log. If just one name is missing, and
 * just one column of the replica identity is left, that column has been renamed. Had it been replaced, the
 * load would notice that by its number.
 */
static void
place_key(Route *route, const LogicalRepRelation *relation)
{
	Bitmapset *left = bms_copy(relation->attkeys);
	List *missing = NIL;

	route->identifies = true;
	route->has_whole_rows = relation->replident == REPLICA_IDENTITY_FULL;
	each (char, name, route->key_names)
	{
		int place = relation->natts - 1;

		while (place >= 0 && strcmp(relation->attnames[place], name) != 0)
			place--;
		route->places[index_of(name)] = place;
		if (place < 0)
			missing = lappend_int(missing, index_of(name));
		else
		{
			route->identifies &= bms_is_member(place, left);
			left = bms_del_member(left, place);
		}
	}
	if (list_length(missing) == 1 && bms_num_members(left) == 1 && !route->has_whole_rows)
		route->places[linitial_int(missing)] = bms_singleton_member(left);
	if (list_length(route->key_numbers) == list_length(route->key_names))
		order_places(route);
}

static void
queue_change(Stream *stream, Route *route, KeyChange *change, ChangeKind kind)
{
	QueueWriter *writer = route->writer;

	if (stream->commit < route->from || (kind == CHANGE_GAP && route->gap_xid == stream->xid))
		return;
	if (kind == CHANGE_GAP)
		route->gap_xid = stream->xid;
	change->xid = stream->xid;
	change->kind = kind;
	writer->place = Max(writer->place, (int64) stream->commit);
	queue_add(writer, change);
	if (queue_entry_is_full(writer))
		queue_flush(writer);
	stream->has_queued = true;
}

/*
 * Takes the key from a row. A toasted value that an update has left alone is only in the row `before`, which
 * may be NULL. Returns false if a value is missing: the columns of an index that identifies rows are NOT
 * NULL, so a NULL there means that a partition had another replica identity than the table in whose name it
 * is sent.
 */
static bool
read_key(const Stream *stream, const Route *route, const LogicalRepTupleData *row,
		 const LogicalRepTupleData *before, KeyChange *key)
{
	key->width = list_length(route->key_names);
	for (int i = 0; i < key->width; i++)
	{
		int place = route->places[i];

		if (place < 0)
			return false;

		const LogicalRepTupleData *from =
			before && row->colstatus[place] == LOGICALREP_COLUMN_UNCHANGED ? before : row;

		check_message(from->colstatus[place] != LOGICALREP_COLUMN_BINARY);
		key->values[i] = NULL;
		key->lengths[i] = -1;
		if (from->colstatus[place] == LOGICALREP_COLUMN_NULL && route->has_whole_rows)
			continue;
		if (from->colstatus[place] != LOGICALREP_COLUMN_TEXT)
			return false;
		key->values[i] = from->colvalues[place].data;
		key->lengths[i] = from->colvalues[place].len;
		pg_verify_mbstr(stream->encoding, key->values[i], key->lengths[i], false);
		if (stream->encoding != GetDatabaseEncoding() && !pg_is_ascii(key->values[i]))
		{
			key->values[i] = pg_any_to_server(key->values[i], key->lengths[i], stream->encoding);
			key->lengths[i] = (int) strlen(key->values[i]);
		}
	}
	return true;
}

static bool
spelled_alike(const KeyChange *a, const KeyChange *b)
{
	for (int i = 0; i < a->width; i++)
		if (a->lengths[i] != b->lengths[i] ||
			(a->values[i] && memcmp(a->values[i], b->values[i], a->lengths[i]) != 0))
			return false;
	return true;
}

/* Queues the keys of a change. Either row may be NULL. A new key counts as a delete and an insert. */
static void
route_rows(Stream *stream, Route *route, ChangeKind kind, const LogicalRepTupleData *before,
		   const LogicalRepTupleData *after)
{
	KeyChange old_key;
	KeyChange new_key;

	if (route->key_names == NIL || (kind != CHANGE_INSERT && !route->identifies) ||
		(before && !read_key(stream, route, before, NULL, &old_key)) ||
		(after && !read_key(stream, route, after, before, &new_key)))
		queue_change(stream, route, &(KeyChange){0}, CHANGE_GAP);
	else if (before && after && !spelled_alike(&old_key, &new_key))
	{
		queue_change(stream, route, &old_key, CHANGE_DELETE);
		queue_change(stream, route, &new_key, CHANGE_INSERT);
	}
	else
		queue_change(stream, route, after ? &new_key : &old_key, kind);
}

/* Says whether the changes of the transaction that is being sent are to be queued. */
static bool
is_new(const Stream *stream)
{
	check_message(stream->commit != InvalidXLogRecPtr);
	return stream->commit >= stream->from && stream->commit < stream->end.lsn;
}

/*
 * A partition's changes may be sent in the name of its root, and then only its own description shows that its
 * replica identity lacks the key. A table is described just before a change to it.
 */
static void
take_relation(Stream *stream, StringInfo message)
{
	LoggedTable *table = table_ahead(stream, message);

	if (table == NULL)
		return;

	LogicalRepRelation *relation = read_relation(stream, message);

	table->width = relation->natts;
	each (Route, route, table->routes)
	{
		place_key(route, relation);
		if (!route->identifies && is_new(stream))
			queue_change(stream, route, &(KeyChange){0}, CHANGE_GAP);
	}
}

static void
take_rows(Stream *stream, StringInfo message, ChangeKind kind)
{
	LoggedTable *table = is_new(stream) ? table_ahead(stream, message) : NULL;
	LogicalRepTupleData before;
	LogicalRepTupleData after;
	bool has_before = kind == CHANGE_DELETE;
	bool has_after = kind != CHANGE_DELETE;

	if (table == NULL)
		return;
	if (kind == CHANGE_INSERT)
		(void) logicalrep_read_insert(message, &after);
	else if (kind == CHANGE_UPDATE)
		(void) logicalrep_read_update(message, &has_before, &before, &after);
	else
		(void) logicalrep_read_delete(message, &before);
	check_message((!has_before || before.ncols == table->width) &&
				  (!has_after || after.ncols == table->width));
	each (Route, route, table->routes)
		route_rows(stream, route, kind, has_before ? &before : NULL, has_after ? &after : NULL);
}

static void
take_truncate(Stream *stream, StringInfo message)
{
	bool cascades;
	bool restarts;

	if (!is_new(stream))
		return;

	List *relids = logicalrep_read_truncate(message, &cascades, &restarts);

	foreach_oid (relid, relids)
	{
		LoggedTable *table = hash_search(stream->tables, &relid, HASH_FIND, NULL);

		if (table)
			each (Route, route, table->routes)
				queue_change(stream, route, &(KeyChange){0}, CHANGE_TRUNCATE);
	}
}

static void
take_begin(Stream *stream, StringInfo message)
{
	LogicalRepBeginData begin;

	logicalrep_read_begin(message, &begin);
	check_message(stream->commit == InvalidXLogRecPtr && begin.final_lsn >= stream->last_commit_end &&
				  TransactionIdIsNormal(begin.xid));
	stream->commit = begin.final_lsn;
	stream->xid = snapshot_widen(stream->end.snapshot, begin.xid);
}

static void
take_commit(Stream *stream, StringInfo message)
{
	LogicalRepCommitData commit;

	logicalrep_read_commit(message, &commit);
	check_message(stream->commit != InvalidXLogRecPtr && commit.commit_lsn == stream->commit &&
				  commit.end_lsn > commit.commit_lsn);
	stream->commit = InvalidXLogRecPtr;
	stream->last_commit_end = commit.end_lsn;
}

/* Takes the next message, which has a zero byte after its end. The caller frees what this allocates. */
void
stream_take(Stream *stream, StringInfo message)
{
	stream->messages++;
	switch (pq_getmsgbyte(message))
	{
		case LOGICAL_REP_MSG_BEGIN:
			take_begin(stream, message);
			break;
		case LOGICAL_REP_MSG_COMMIT:
			take_commit(stream, message);
			break;
		case LOGICAL_REP_MSG_RELATION:
			take_relation(stream, message);
			break;
		case LOGICAL_REP_MSG_INSERT:
			take_rows(stream, message, CHANGE_INSERT);
			break;
		case LOGICAL_REP_MSG_UPDATE:
			take_rows(stream, message, CHANGE_UPDATE);
			break;
		case LOGICAL_REP_MSG_DELETE:
			take_rows(stream, message, CHANGE_DELETE);
			break;
		case LOGICAL_REP_MSG_TRUNCATE:
			take_truncate(stream, message);
			break;
		case LOGICAL_REP_MSG_TYPE:
		case LOGICAL_REP_MSG_ORIGIN:
			break;
		default:
			check_message(false);
	}
}

/* Checks that the messages have ended between two transactions. */
void
stream_finish(const Stream *stream)
{
	check_message(stream->commit == InvalidXLogRecPtr);
}
