/* Writing and scanning shadow tables. Direct access, so no rights are checked and no role is
 * switched. */
#include "delta_load.h"

#include "access/genam.h"
#include "access/heapam.h"
#include "catalog/pg_am.h"
#include "executor/executor.h"
#include "utils/fmgroids.h"
#include "utils/syscache.h"
#include "utils/xid8.h"

#include "capture/shadow.h"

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

/* Orders the entries of one transaction. */
static int64 last_seq;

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

/* Does nothing if the table is gone: capture must not make a write fail. */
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

/* An entry without keys. Both texts may be NULL. The reason is shown to pg_monitor, so it holds no row
 * values. */
void
shadow_write_note(Oid shadow, Operation operation, const char *reason, const char *reader_id)
{
	shadow_write(shadow, operation, texts_to_array(list_make2((char *) reason, (char *) reader_id)));
}

/* The one reader that a gap concerns; NULL if it concerns all. */
char *
entry_addressee(const Entry *entry)
{
	return entry->operation == OP_GAP ? lsecond(array_to_texts(entry->keys)) : NULL;
}

bool
entry_concerns(const Entry *entry, const char *reader_id)
{
	return entry_addressee(entry) == NULL || same_text(entry_addressee(entry), reader_id);
}

int64
entry_changes(const Entry *entry)
{
	return entry->operation == OP_EMPTIED || entry->operation == OP_GAP
			   ? 1
			   : ARR_DIMS(DatumGetArrayTypeP(entry->keys))[0];
}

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
	ListCell *cell;

	foreach (cell, RelationGetIndexList(shadow))
		if (index_serves_scans(lfirst_oid(cell)))
			return lfirst_oid(cell);
	return InvalidOid;
}

typedef struct ShadowScan
{
	Relation table;
	Oid index; /* InvalidOid if the table has to be read whole */
	Snapshot snapshot;
	EntryCallback callback;
	void *arg;
} ShadowScan;

static ShadowScan
open_scan(Oid shadow, Snapshot snapshot, EntryCallback callback, void *arg)
{
	Relation table = table_open(shadow, AccessShareLock);

	return (ShadowScan){table, shadow_index(table), snapshot, callback, arg};
}

/*
 * With two keys, passes the matching entries in index order, and returns false if the callback ended the
 * scan. With none, passes all entries in any order, whatever the callback returns.
 */
static bool
scan_entries(const ShadowScan *scan, ScanKeyData *keys)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load entry", ALLOCSET_DEFAULT_SIZES);
	HeapTuple tuple;
	bool going = true;

	Assert((keys != NULL) == OidIsValid(scan->index));
	CHECK_FOR_INTERRUPTS();

	SysScanDesc cursor =
		systable_beginscan(scan->table, scan->index, keys != NULL, scan->snapshot, keys ? 2 : 0, keys);

	while ((going || keys == NULL) && (tuple = systable_getnext(cursor)) != NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);
		Row row = make_row(RelationGetDescr(scan->table)->natts);

		CHECK_FOR_INTERRUPTS();
		heap_deform_tuple(tuple, RelationGetDescr(scan->table), row.values, row.nulls);
		going = scan->callback(&(Entry){tuple->t_self, DatumGetInt64(row.values[AT_ERA]),
										DatumGetUInt64(row.values[AT_XID]), DatumGetInt64(row.values[AT_SEQ]),
										DatumGetTimestampTz(row.values[AT_WRITTEN]),
										DatumGetChar(row.values[AT_OPERATION]), row.values[AT_KEYS]},
							   scan->arg);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	systable_endscan(cursor);
	MemoryContextDelete(scratch);
	return going;
}

/* The entries of transaction `xid`, and with `and_later` those of all later ones in its era. */
static void
scan_transaction(const ShadowScan *scan, int64 era, uint64 xid, bool and_later)
{
	ScanKeyData keys[2];

	ScanKeyInit(&keys[0], AT_ERA + 1, BTEqualStrategyNumber, F_INT8EQ, Int64GetDatum(era));
	ScanKeyInit(&keys[1], AT_XID + 1, and_later ? BTGreaterEqualStrategyNumber : BTEqualStrategyNumber,
				and_later ? F_XID8GE : F_XID8EQ, UInt64GetDatum(xid));
	scan_entries(scan, keys);
}

static bool
take_era(const Entry *entry, void *era)
{
	*(int64 *) era = entry->era;
	return false;
}

static void
add_eras_between(NumberSet *eras, ShadowScan scan, int64 era, int64 end)
{
	ScanKeyData keys[2];

	scan.callback = take_era;
	scan.arg = &era;
	for (;;)
	{
		ScanKeyInit(&keys[0], AT_ERA + 1, BTGreaterStrategyNumber, F_INT8GT, Int64GetDatum(era));
		ScanKeyInit(&keys[1], AT_ERA + 1, BTLessStrategyNumber, F_INT8LT, Int64GetDatum(end));
		if (scan_entries(&scan, keys))
			return;
		number_set_add(eras, era);
	}
}

typedef struct OtherEras
{
	int64 present;
	MemoryContext context;
	NumberSet found;
} OtherEras;

static bool
collect_era(const Entry *entry, void *arg)
{
	OtherEras *eras = arg;
	MemoryContext caller = MemoryContextSwitchTo(eras->context);

	if (entry->era != eras->present)
		number_set_add(&eras->found, entry->era);
	MemoryContextSwitchTo(caller);
	return true;
}

/* Keeps out of the present era, where the index starts with all that was trimmed since the last vacuum. */
NumberSet
shadow_other_eras(Oid shadow, Snapshot snapshot)
{
	OtherEras eras = {.present = era_of(shadow), .context = CurrentMemoryContext};
	ShadowScan scan = open_scan(shadow, snapshot, collect_era, &eras);

	if (OidIsValid(scan.index))
	{
		add_eras_between(&eras.found, scan, PG_INT64_MIN, eras.present);
		add_eras_between(&eras.found, scan, eras.present, PG_INT64_MAX);
	}
	else
		scan_entries(&scan, NULL);
	table_close(scan.table, AccessShareLock);
	return eras.found;
}

typedef struct Unread
{
	const Horizon *horizon;
	EntryCallback callback;
	void *arg;
} Unread;

static bool
pass_unread(const Entry *entry, void *arg)
{
	Unread *unread = arg;

	return horizon_has(unread->horizon, entry) || unread->callback(entry, unread->arg);
}

static void
scan_unread_by_index(const ShadowScan *scan, const Horizon *horizon)
{
	Oid shadow = RelationGetRelid(scan->table);
	NumberSet eras = shadow_other_eras(shadow, scan->snapshot);

	number_set_add(&eras, era_of(shadow));
	for (int i = 0; i < eras.count; i++)
	{
		int64 era = (int64) eras.numbers[i];

		if (era != horizon->era && !horizon_has(horizon, &(Entry){.era = era}))
			scan_transaction(scan, era, 0, true);
	}
	for (int i = 0; i < horizon->open.count && horizon->open.numbers[i] < horizon->xmax; i++)
		scan_transaction(scan, horizon->era, horizon->open.numbers[i], false);
	scan_transaction(scan, horizon->era, horizon->xmax, true);
}

/* Passes the entries that `horizon` has not had. The index spares it those kept only for slower readers. */
void
shadow_scan_after(Oid shadow, const Horizon *horizon, Snapshot snapshot, EntryCallback callback, void *arg)
{
	Unread unread = {horizon, callback, arg};
	ShadowScan scan = open_scan(shadow, snapshot, pass_unread, &unread);

	if (OidIsValid(scan.index))
		scan_unread_by_index(&scan, horizon);
	else
		scan_entries(&scan, NULL);
	table_close(scan.table, AccessShareLock);
}
