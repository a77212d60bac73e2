/*
 * The changed keys that have been decoded for a load and not yet delivered. Whoever decodes a feed adds
 * entries for all its members, under the feed's lock; only a load's own runs delete its entries. They are
 * read as last committed, like the feed's position, whatever the transaction's isolation level.
 *
 * An entry has a line for each change: its kind, for a netted key the net count and ";", and then each value
 * as its length in bytes, ":" and its text, or as "-" for NULL. A line of "x" and an id names the
 * transaction of those that follow.
 */
#include "delta_load.h"

#include "access/genam.h"
#include "catalog/indexing.h"
#include "utils/fmgroids.h"

#include "logical/key_queue.h"

#define ENTRY_BYTES 32768

/* The columns of the table "queued_keys". All but the last are those of its index. */
enum
{
	AT_LOAD_ID,
	AT_SHARD,
	AT_NETTED,
	AT_PLACE,
	AT_CHANGES,
	QUEUE_COLUMNS
};

/* A scan of the entries of one queue, in order. */
typedef struct EntryScan
{
	Relation table;
	SysScanDesc scan;
	HeapTuple tuple;
	MemoryContext context; /* is current during the scan, and reset for each entry */
	MemoryContext caller;
} EntryScan;

/* A place within an entry. */
typedef struct Cursor
{
	const char *next;
	const char *end;
	KeyChange change;
} Cursor;

/* Returns a spool for KeyQueue.unstored. Several queues of one load can share it. */
Spool *
queue_spool(void)
{
	return spool_create(list_make2(make_column("shard", OIDOID), make_column("changes", TEXTOID)));
}

QueueWriter *
queue_writer(KeyQueue queue, bool netted)
{
	QueueWriter *writer = palloc(sizeof(QueueWriter));

	*writer = (QueueWriter){.queue = queue, .netted = netted};
	initStringInfo(&writer->entry);
	return writer;
}

static void
append_number(StringInfo entry, int64 number, char end)
{
	enlargeStringInfo(entry, MAXINT8LEN + 1);
	entry->len += pg_lltoa(number, entry->data + entry->len);
	appendStringInfoCharMacro(entry, end);
}

/* Adds a change to the writer's entry. The caller decides where that ends. */
void
queue_add(QueueWriter *writer, const KeyChange *change)
{
	StringInfo entry = &writer->entry;

	if (change->xid != writer->xid)
	{
		appendStringInfoCharMacro(entry, 'x');
		append_number(entry, (int64) change->xid, '\n');
		writer->xid = change->xid;
	}
	appendStringInfoCharMacro(entry, (char) change->kind);
	if (change->kind == CHANGE_NETTED)
		append_number(entry, change->net, ';');
	for (int i = 0; i < change->width; i++)
	{
		if (change->values[i] == NULL)
		{
			appendStringInfoCharMacro(entry, '-');
			continue;
		}
		append_number(entry, change->lengths[i], ':');
		appendBinaryStringInfo(entry, change->values[i], change->lengths[i]);
	}
	appendStringInfoCharMacro(entry, '\n');
}

bool
queue_entry_is_full(const QueueWriter *writer)
{
	return writer->entry.len >= ENTRY_BYTES;
}

/* Stores the writer's entry, unless it is empty, and begins the next. */
void
queue_flush(QueueWriter *writer)
{
	if (writer->entry.len == 0)
		return;

	MemoryContext caller = MemoryContextSwitchTo(
		AllocSetContextCreate(CurrentMemoryContext, "delta_load entry", ALLOCSET_DEFAULT_SIZES));
	text *changes = cstring_to_text_with_len(writer->entry.data, writer->entry.len);
	Datum shard = ObjectIdGetDatum(writer->queue.shard);
	bool nulls[QUEUE_COLUMNS] = {0};

	if (writer->queue.unstored)
		spool_put(writer->queue.unstored, (Row){(Datum[]){shard, PointerGetDatum(changes)}, nulls});
	else
	{
		Relation table = catalog_open("queued_keys", RowExclusiveLock);
		Datum values[] = {Int32GetDatum(writer->queue.load_id), shard, BoolGetDatum(writer->netted),
						  Int64GetDatum(writer->place++), PointerGetDatum(changes)};
		HeapTuple tuple = heap_form_tuple(RelationGetDescr(table), values, nulls);

		CatalogTupleInsert(table, tuple);
		table_close(table, NoLock);
		CommandCounterIncrement();
	}
	MemoryContextDelete(MemoryContextSwitchTo(caller));
	resetStringInfo(&writer->entry);
	writer->xid = NO_TRANSACTION;
}

static void
check_entry(bool holds)
{
	if (unlikely(!holds))
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("an entry of delta_load.queued_keys is damaged"));
}

static int64
take_number(Cursor *cursor, char end)
{
	bool is_negative = cursor->next < cursor->end && *cursor->next == '-';
	uint64 number = 0;

	for (cursor->next += is_negative; cursor->next < cursor->end && *cursor->next != end; cursor->next++)
		number = 10 * number + (*cursor->next - '0');
	check_entry(cursor->next++ < cursor->end);
	return (int64) (is_negative ? -number : number);
}

static Cursor
cursor_on(Datum changes)
{
	text *entry = DatumGetTextPP(changes);

	return (Cursor){.next = VARDATA_ANY(entry), .end = VARDATA_ANY(entry) + VARSIZE_ANY_EXHDR(entry)};
}

/* Reads the next change into cursor->change. Returns false at the end of the entry. */
static bool
next_change(Cursor *cursor)
{
	KeyChange *change = &cursor->change;

	if (cursor->next < cursor->end && *cursor->next == 'x')
	{
		cursor->next++;
		change->xid = take_number(cursor, '\n');
	}
	if (cursor->next == cursor->end)
		return false;
	change->kind = (unsigned char) *cursor->next++;
	change->net = change->kind == CHANGE_NETTED
					  ? take_number(cursor, ';')
					  : (change->kind == CHANGE_INSERT) - (change->kind == CHANGE_DELETE);
	for (change->width = 0; cursor->next < cursor->end && *cursor->next != '\n'; change->width++)
	{
		bool is_null = *cursor->next == '-';
		int64 length = is_null ? 1 : take_number(cursor, ':');

		check_entry(change->width < MAX_KEY_COLUMNS && length >= 0 && length < cursor->end - cursor->next);
		change->values[change->width] = is_null ? NULL : cursor->next;
		change->lengths[change->width] = (int) length;
		cursor->next += length;
	}
	check_entry(cursor->next++ < cursor->end);
	return true;
}

static EntryScan
begin_entries(KeyQueue queue, bool netted, LOCKMODE lock)
{
	EntryScan scan = {.table = catalog_open("queued_keys", lock)};
	ScanKeyData keys[3];

	ScanKeyInit(&keys[0], AT_LOAD_ID + 1, BTEqualStrategyNumber, F_INT4EQ, Int32GetDatum(queue.load_id));
	ScanKeyInit(&keys[1], AT_SHARD + 1, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(queue.shard));
	ScanKeyInit(&keys[2], AT_NETTED + 1, BTEqualStrategyNumber, F_BOOLEQ, BoolGetDatum(netted));
	scan.scan = systable_beginscan(scan.table, catalog_relid("queued_keys_order"), true, NULL, 3, keys);
	scan.context = AllocSetContextCreate(CurrentMemoryContext, "delta_load entry", ALLOCSET_DEFAULT_SIZES);
	scan.caller = CurrentMemoryContext;
	return scan;
}

static bool
next_entry(EntryScan *scan)
{
	CHECK_FOR_INTERRUPTS();
	MemoryContextSwitchTo(scan->caller);
	MemoryContextReset(scan->context);
	scan->tuple = systable_getnext(scan->scan);
	MemoryContextSwitchTo(scan->context);
	return scan->tuple != NULL;
}

static Cursor
open_entry(const EntryScan *scan)
{
	bool is_null;

	return cursor_on(heap_getattr(scan->tuple, AT_CHANGES + 1, RelationGetDescr(scan->table), &is_null));
}

static void
end_entries(EntryScan *scan)
{
	MemoryContextSwitchTo(scan->caller);
	MemoryContextDelete(scan->context);
	systable_endscan(scan->scan);
	table_close(scan->table, NoLock);
}

static void
pass_window(Cursor cursor, const SourceSnapshot *from, const SourceSnapshot *to, ChangeCallback on_change,
			void *arg)
{
	while (next_change(&cursor))
		if (cursor.change.xid == NO_TRANSACTION ||
			(snapshot_sees(to, cursor.change.xid) && !snapshot_sees(from, cursor.change.xid)))
			on_change(&cursor.change, arg);
}

/* Passes on the changes that the snapshot `to` sees and `from` did not. Netted keys are not among them. */
void
queue_read(KeyQueue queue, const SourceSnapshot *from, const SourceSnapshot *to, ChangeCallback on_change,
		   void *arg)
{
	EntryScan scan = begin_entries(queue, false, AccessShareLock);
	Row row;

	while (next_entry(&scan))
		pass_window(open_entry(&scan), from, to, on_change, arg);
	if (queue.unstored)
	{
		for (MemoryContextSwitchTo(scan.caller); spool_next(queue.unstored, &row);)
		{
			CHECK_FOR_INTERRUPTS();
			MemoryContextSwitchTo(scan.context);
			if (DatumGetObjectId(row.values[0]) == queue.shard)
				pass_window(cursor_on(row.values[1]), from, to, on_change, arg);
			MemoryContextSwitchTo(scan.caller);
			MemoryContextReset(scan.context);
		}
		spool_rewind(queue.unstored);
	}
	end_entries(&scan);
}

/* Says whether an earlier batch has left netted keys. */
bool
queue_has_netted(KeyQueue queue)
{
	EntryScan scan = begin_entries(queue, true, AccessShareLock);
	bool found = next_entry(&scan);

	end_entries(&scan);
	return found;
}

/*
 * Passes on netted keys, by whole entries until there are `most`, and returns their number. The entries are
 * deleted, unless the queue is only looked at.
 */
int64
queue_take_netted(KeyQueue queue, int64 most, ChangeCallback on_change, void *arg)
{
	EntryScan scan = begin_entries(queue, true, queue.unstored ? AccessShareLock : RowExclusiveLock);
	int64 count = 0;

	while (count < most && next_entry(&scan))
	{
		for (Cursor cursor = open_entry(&scan); next_change(&cursor); count++)
			on_change(&cursor.change, arg);
		if (queue.unstored == NULL)
			CatalogTupleDelete(scan.table, &scan.tuple->t_self);
	}
	end_entries(&scan);
	CommandCounterIncrement();
	return count;
}

static bool
sees_all(const SourceSnapshot *horizon, Cursor cursor)
{
	while (next_change(&cursor))
		if (!snapshot_sees(horizon, cursor.change.xid))
			return false;
	return true;
}

/* Deletes the entries of which a snapshot sees all changes, or all entries if that is NULL. */
static void
delete_entries(KeyQueue queue, bool netted, const SourceSnapshot *horizon)
{
	EntryScan scan = begin_entries(queue, netted, RowExclusiveLock);

	while (next_entry(&scan))
		if (horizon == NULL || sees_all(horizon, open_entry(&scan)))
			CatalogTupleDelete(scan.table, &scan.tuple->t_self);
	end_entries(&scan);
	CommandCounterIncrement();
}

/* Deletes what the load no longer needs once its horizon is that snapshot. Netted keys stay. */
void
queue_trim(KeyQueue queue, const SourceSnapshot *horizon)
{
	delete_entries(queue, false, horizon);
}

void
queue_clear(KeyQueue queue)
{
	delete_entries(queue, false, NULL);
	delete_entries(queue, true, NULL);
}

/* Deletes the netted keys, which a load that starts from scratch does not need. */
void
queue_clear_netted(KeyQueue queue)
{
	delete_entries(queue, true, NULL);
}
