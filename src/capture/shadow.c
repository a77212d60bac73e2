/*
 * Writing and scanning shadow tables. It uses them directly, so it checks no rights and switches no role.
 */
#include "delta_load.h"

#include "access/genam.h"
#include "access/heapam.h"
#include "access/relscan.h"
#include "catalog/pg_am.h"
#include "executor/executor.h"
#include "utils/fmgroids.h"
#include "utils/syscache.h"
#include "utils/xid8.h"

#include "capture/shadow.h"

/* The columns of a shadow table, counted from 0. */
enum
{
	AT_ERA,
	AT_XID,
	AT_SEQ,
	AT_WRITTEN,
	AT_OPERATION,
	AT_KEYS,
	SHADOW_COLUMNS
};

/* The number of this backend's last entry. It orders the entries of one transaction. */
static int64 last_seq;

/* Returns the number of the last entry that this backend has written to any shadow table. */
int64
shadow_last_seq(void)
{
	return last_seq;
}

/* Inserts a row as the executor would, since an administrator may have added indexes of any kind. */
static void
insert_row(Relation table, const Datum *values)
{
	EState *estate = CreateExecutorState();
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	ResultRelInfo *info = makeNode(ResultRelInfo);
	TupleTableSlot *slot = ExecStoreAllNullTuple(table_slot_create(table, &estate->es_tupleTable));

	Assert(RelationGetDescr(table)->natts >= SHADOW_COLUMNS);
	for (int i = 0; i < SHADOW_COLUMNS; i++)
	{
		slot->tts_values[i] = values[i];
		slot->tts_isnull[i] = false;
	}
	InitResultRelInfo(info, table, 0, NULL, 0);
	ExecOpenIndices(info, false);
	simple_table_tuple_insert(table, slot);
	if (info->ri_NumIndices > 0)
		insert_index_entries(info, slot, estate, false, ALL_INDEXES);
	ExecCloseIndices(info);
	ExecResetTupleTable(estate->es_tupleTable, false);
	MemoryContextSwitchTo(caller);
	FreeExecutorState(estate);
}

/* Writes an entry. It does nothing if the table is gone, because capture must not make a write fail. */
void
shadow_write(Oid shadow, Operation operation, Datum keys)
{
	Relation table = try_table_open(shadow, RowExclusiveLock);

	if (table == NULL)
		return;

	Datum values[SHADOW_COLUMNS] = {
		Int64GetDatum(era_of(shadow)), FullTransactionIdGetDatum(GetTopFullTransactionId()),
		Int64GetDatum(++last_seq),     TimestampTzGetDatum(GetCurrentTimestamp()),
		CharGetDatum(operation),       keys};

	/* At commit there is no snapshot, and the server wants one for any table that can have TOAST values. */
	PushActiveSnapshot(ActiveSnapshotSet() ? GetActiveSnapshot() : GetTransactionSnapshot());
	insert_row(table, values);
	PopActiveSnapshot();
	table_close(table, NoLock);
}

/*
 * Writes an entry without keys. Both texts may be NULL. The reason is shown to pg_monitor, so it must hold
 * no row values.
 */
void
shadow_write_note(Oid shadow, Operation operation, const char *reason, const char *reader_id)
{
	shadow_write(shadow, operation, texts_to_array(list_make2((char *) reason, (char *) reader_id)));
}

/* Returns the id of the one subscriber that a gap concerns, or NULL if the entry concerns all. */
char *
entry_addressee(const Entry *entry)
{
	return entry->operation == OP_GAP ? lsecond(array_to_texts(entry->keys)) : NULL;
}

/* Says whether the entry is meant for this subscriber. */
bool
entry_concerns(const Entry *entry, const char *reader_id)
{
	return entry_addressee(entry) == NULL || same_text(entry_addressee(entry), reader_id);
}

/* Returns how many changes an entry stands for. One without keys counts as one. */
int64
entry_changes(const Entry *entry)
{
	return entry_has_keys(entry) ? ARR_DIMS(DatumGetArrayTypeP(entry->keys))[0] : 1;
}

/* Says whether an index is a valid, complete, ascending b-tree on (era, xid) in their usual order. */
static bool
index_serves_scans(Oid index)
{
	HeapTuple tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(index));

	if (!HeapTupleIsValid(tuple))
		return false;

	Form_pg_index form = (Form_pg_index) GETSTRUCT(tuple);
	bool fits = form->indisvalid && form->indnkeyatts >= 2 && form->indkey.values[0] == AT_ERA + 1 &&
				form->indkey.values[1] == AT_XID + 1 && heap_attisnull(tuple, Anum_pg_index_indpred, NULL);

	ReleaseSysCache(tuple);
	if (!fits)
		return false;

	Relation opened = index_open(index, AccessShareLock);

	fits = opened->rd_rel->relam == BTREE_AM_OID;
	for (int i = 0; i < 2 && fits; i++)
		fits = opened->rd_opfamily[i] < FirstGenbkiObjectId && !(opened->rd_indoption[i] & INDOPTION_DESC);
	index_close(opened, AccessShareLock);
	return fits;
}

/*
 * Returns a valid index that has all entries in the order of era and xid, or InvalidOid. There is none during
 * a restore, and a cancelled REINDEX CONCURRENTLY leaves an invalid one. The caller has locked the table.
 */
Oid
shadow_index(Relation shadow)
{
	foreach_oid (index, RelationGetIndexList(shadow))
		if (index_serves_scans(index))
			return index;
	return InvalidOid;
}

/* A reading of a shadow table, which may take several passes over its index. */
typedef struct ShadowScan
{
	Relation table;
	Oid index; /* InvalidOid if the table has to be read whole */
	Snapshot snapshot;
	const Horizon *skipped; /* if set, the entries that it has had are left out */
	VisitCallback visit;    /* NULL to fetch all entries */
	EntryCallback callback;
	void *arg;
} ShadowScan;

/* Passes the entry in a slot to the callback, in a context that is reset afterwards. Returns its answer. */
static bool
pass_entry(const ShadowScan *scan, TupleTableSlot *slot, MemoryContext scratch)
{
	MemoryContext caller = MemoryContextSwitchTo(scratch);

	slot_getsomeattrs(slot, SHADOW_COLUMNS);

	Entry entry = {.tid = slot->tts_tid,
				   .era = DatumGetInt64(slot->tts_values[AT_ERA]),
				   .xid = DatumGetUInt64(slot->tts_values[AT_XID]),
				   .seq = DatumGetInt64(slot->tts_values[AT_SEQ]),
				   .written_at = DatumGetTimestampTz(slot->tts_values[AT_WRITTEN]),
				   .operation = DatumGetChar(slot->tts_values[AT_OPERATION]),
				   .keys = slot->tts_values[AT_KEYS]};
	bool going = (scan->skipped && horizon_has(scan->skipped, &entry)) || scan->callback(&entry, scan->arg);

	MemoryContextSwitchTo(caller);
	MemoryContextReset(scratch);
	return going;
}

/* Passes all entries in any order, whatever the callback returns. */
static void
scan_table(const ShadowScan *scan)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load entry", ALLOCSET_DEFAULT_SIZES);
	TableScanDesc cursor = table_beginscan(scan->table, scan->snapshot, 0, NULL);
	TupleTableSlot *slot = table_slot_create(scan->table, NULL);

	while (table_scan_getnextslot(cursor, ForwardScanDirection, slot))
	{
		CHECK_FOR_INTERRUPTS();
		pass_entry(scan, slot, scratch);
	}
	ExecDropSingleTupleTableSlot(slot);
	table_endscan(cursor);
	MemoryContextDelete(scratch);
}

/* Asks the visit callback about the item that the cursor stands on, and stores its transaction in *xid. */
static Visit
visit_item(const ShadowScan *scan, IndexScanDesc cursor, uint64 *xid)
{
	bool null;
	int64 era = DatumGetInt64(index_getattr(cursor->xs_itup, AT_ERA + 1, cursor->xs_itupdesc, &null));

	*xid = DatumGetUInt64(index_getattr(cursor->xs_itup, AT_XID + 1, cursor->xs_itupdesc, &null));
	return scan->visit(era, *xid, scan->arg);
}

/*
 * Passes the entries that match two keys, in index order. Returns false if a callback has ended the scan.
 * Transactions can be skipped only if the second key is on the xid.
 */
static bool
scan_index(const ShadowScan *scan, ScanKeyData *keys)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load entry", ALLOCSET_DEFAULT_SIZES);
	Relation index = index_open(scan->index, AccessShareLock);
	IndexScanDesc cursor = begin_index_scan(scan->table, index, scan->snapshot, 2);
	TupleTableSlot *slot = table_slot_create(scan->table, NULL);
	bool going = true;

	CHECK_FOR_INTERRUPTS();
	cursor->xs_want_itup = scan->visit != NULL;
	index_rescan(cursor, keys, 2, NULL, 0);
	while (going && index_getnext_tid(cursor, ForwardScanDirection))
	{
		uint64 xid = 0;
		Visit visit = scan->visit ? visit_item(scan, cursor, &xid) : VISIT_ENTRY;

		CHECK_FOR_INTERRUPTS();
		if (visit == VISIT_ENTRY)
			going = !index_fetch_heap(cursor, slot) || pass_entry(scan, slot, scratch);
		else if (visit == SKIP_ERA || keys[1].sk_strategy == BTEqualStrategyNumber)
			going = false;
		else
		{
			Assert(keys[1].sk_attno == AT_XID + 1);
			keys[1].sk_argument = UInt64GetDatum(xid + 1);
			index_rescan(cursor, keys, 2, NULL, 0);
		}
	}
	ExecDropSingleTupleTableSlot(slot);
	index_endscan(cursor);
	index_close(index, AccessShareLock);
	MemoryContextDelete(scratch);
	return going;
}

/* Passes the entries of transaction `xid`, and with `and_later` those of all later ones in its era. */
static void
scan_transaction(const ShadowScan *scan, int64 era, uint64 xid, bool and_later)
{
	ScanKeyData keys[2];

	ScanKeyInit(&keys[0], AT_ERA + 1, BTEqualStrategyNumber, F_INT8EQ, Int64GetDatum(era));
	ScanKeyInit(&keys[1], AT_XID + 1, and_later ? BTGreaterEqualStrategyNumber : BTEqualStrategyNumber,
				and_later ? F_XID8GE : F_XID8EQ, UInt64GetDatum(xid));
	scan_index(scan, keys);
}

/* The search for the eras of a shadow table's entries. */
typedef struct OtherEras
{
	int64 present;         /* the era that is not looked for */
	int64 last;            /* that of the entry seen last */
	MemoryContext context; /* holds the result */
	NumberSet found;
} OtherEras;

/* Notes an era. One item is enough for that, so it ends a scan of the index. */
static Visit
collect_item_era(int64 era, uint64 xid, void *arg)
{
	OtherEras *eras = arg;
	MemoryContext caller = MemoryContextSwitchTo(eras->context);

	if (era != eras->present)
		number_set_add(&eras->found, era);
	MemoryContextSwitchTo(caller);
	eras->last = era;
	return SKIP_ERA;
}

/* Does the same for a visible entry. */
static bool
collect_era(const Entry *entry, void *arg)
{
	collect_item_era(entry->era, entry->xid, arg);
	return false;
}

/* Hops through the index from era to era, above `start` and below `end`. */
static void
collect_eras_between(const ShadowScan *scan, OtherEras *eras, int64 start, int64 end)
{
	ScanKeyData keys[2];

	eras->last = start;
	do
	{
		ScanKeyInit(&keys[0], AT_ERA + 1, BTGreaterStrategyNumber, F_INT8GT, Int64GetDatum(eras->last));
		ScanKeyInit(&keys[1], AT_ERA + 1, BTLessStrategyNumber, F_INT8LT, Int64GetDatum(end));
	} while (!scan_index(scan, keys));
}

/*
 * Returns the eras of the entries that came with a restore. The search keeps out of the present era, whose
 * part of the index starts with all that was trimmed since the last vacuum. With `even_trimmed` it
 * goes by the index alone, and so does not walk past the trimmed entries of other eras either.
 */
static NumberSet
shadow_other_eras(Relation table, Snapshot snapshot, bool even_trimmed)
{
	OtherEras eras = {.present = era_of(RelationGetRelid(table)), .context = CurrentMemoryContext};
	ShadowScan scan = {
		table, shadow_index(table), snapshot, NULL, even_trimmed ? collect_item_era : NULL, collect_era,
		&eras};

	if (OidIsValid(scan.index))
	{
		collect_eras_between(&scan, &eras, PG_INT64_MIN, eras.present);
		collect_eras_between(&scan, &eras, eras.present, PG_INT64_MAX);
	}
	else
		scan_table(&scan);
	return eras.found;
}

/* Looks up what a horizon lacks: other eras, the transactions that were open, and all later ones. */
static void
scan_unread_by_index(const ShadowScan *scan, const Horizon *horizon)
{
	NumberSet eras = shadow_other_eras(scan->table, scan->snapshot, scan->visit != NULL);

	number_set_add(&eras, era_of(RelationGetRelid(scan->table)));
	for (int i = 0; i < eras.count; i++)
	{
		int64 era = (int64) eras.numbers[i];

		if (era != horizon->era && !number_set_has(&horizon->done_eras, era))
			scan_transaction(scan, era, 0, true);
	}
	for (int i = 0; i < horizon->open.count && horizon->open.numbers[i] < horizon->xmax; i++)
		scan_transaction(scan, horizon->era, horizon->open.numbers[i], false);
	scan_transaction(scan, horizon->era, horizon->xmax, true);
}

/*
 * Passes the entries that `horizon` has not had. The index spares it those kept only for slower subscribers.
 */
void
shadow_scan_after(Oid shadow, const Horizon *horizon, Snapshot snapshot, EntryCallback callback, void *arg)
{
	shadow_walk_after(shadow, horizon, snapshot, NULL, callback, arg);
}

/* Does the same, but lets `visit` steer the way through the index, if the table has one. */
void
shadow_walk_after(Oid shadow, const Horizon *horizon, Snapshot snapshot, VisitCallback visit,
				  EntryCallback callback, void *arg)
{
	Relation table = table_open(shadow, AccessShareLock);
	ShadowScan scan = {table, shadow_index(table), snapshot, horizon, visit, callback, arg};

	if (OidIsValid(scan.index))
		scan_unread_by_index(&scan, horizon);
	else
		scan_table(&scan);
	table_close(table, AccessShareLock);
}

/* Passes the entries of the present era from transaction `xid` on. Without an index it passes none. */
void
shadow_walk_from(Oid shadow, uint64 xid, Snapshot snapshot, VisitCallback visit, EntryCallback callback,
				 void *arg)
{
	Relation table = table_open(shadow, AccessShareLock);
	ShadowScan scan = {table, shadow_index(table), snapshot, NULL, visit, callback, arg};

	if (OidIsValid(scan.index))
		scan_transaction(&scan, era_of(shadow), xid, true);
	table_close(table, AccessShareLock);
}

/*
 * Returns the horizon of a subscriber that has had every entry that the snapshot sees. The caller has
 * flushed its buffers before taking the snapshot.
 */
Horizon *
horizon_of_snapshot(const Capture *capture, Snapshot snapshot)
{
	Horizon *horizon = horizon_of_ended(capture, snapshot);
	Relation table = table_open(capture->shadow, AccessShareLock);

	horizon->own_xid = U64FromFullTransactionId(GetTopFullTransactionIdIfAny());
	horizon->own_seq = shadow_last_seq();
	horizon->done_eras = shadow_other_eras(table, snapshot, false);
	horizon->chunks = chunk_tally(capture->source, snapshot);
	table_close(table, AccessShareLock);
	return horizon;
}
