/*
 * The dates that a history load has received, and that its target does not show.
 *
 * A row that repeats the values before it begins no version. But if a different row is later dated between
 * the two, the repeated values hold again from their date. So the private table version_date has an entry for
 * each date that is not the start of a version, under a hash of the key as that version spells it.
 *
 * Entries are read and written directly, as in record.c, under the load's lock. One write may change an entry
 * only once.
 */
#include "delta_load.h"

#include "access/genam.h"
#include "catalog/indexing.h"
#include "utils/fmgroids.h"

#include "catalog/query.h"
#include "catalog/record.h"
#include "writers/dates.h"

/* The columns of version_date. */
enum
{
	ENTRY_LOAD_ID = 1,
	ENTRY_DIGEST,
	ENTRY_DATE,
	ENTRY_IS_FIRST,
};

Dates
dates_open(int32 load_id)
{
	return (Dates){load_id, catalog_open("version_date", RowExclusiveLock),
				   index_open(catalog_relid("version_date_pkey"), AccessShareLock)};
}

void
dates_close(const Dates *dates)
{
	index_close(dates->index, NoLock);
	table_close(dates->table, NoLock);
	CommandCounterIncrement();
}

/* Begins a scan of one key's entries from one date on and before another, in their order. */
static SysScanDesc
scan_between(const Dates *dates, Datum digest, TimestampTz from, TimestampTz before)
{
	ScanKeyData keys[4];

	ScanKeyInit(&keys[0], ENTRY_LOAD_ID, BTEqualStrategyNumber, F_INT4EQ, Int32GetDatum(dates->load_id));
	ScanKeyInit(&keys[1], ENTRY_DIGEST, BTEqualStrategyNumber, F_UUID_EQ, digest);
	ScanKeyInit(&keys[2], ENTRY_DATE, BTGreaterEqualStrategyNumber, F_TIMESTAMPTZ_GE,
				TimestampTzGetDatum(from));
	ScanKeyInit(&keys[3], ENTRY_DATE, BTLessStrategyNumber, F_TIMESTAMPTZ_LT, TimestampTzGetDatum(before));
	return systable_beginscan_ordered(dates->table, dates->index, SnapshotSelf, lengthof(keys), keys);
}

/* Returns a key's earliest entry from one date on and before another. */
DateEntry
dates_first(const Dates *dates, Datum digest, TimestampTz from, TimestampTz before)
{
	SysScanDesc scan = scan_between(dates, digest, from, before);
	HeapTuple tuple = systable_getnext_ordered(scan, ForwardScanDirection);
	TupleDesc desc = RelationGetDescr(dates->table);
	DateEntry entry = {DT_NOEND, false};
	bool null;

	if (tuple)
		entry = (DateEntry){DatumGetTimestampTz(heap_getattr(tuple, ENTRY_DATE, desc, &null)),
							DatumGetBool(heap_getattr(tuple, ENTRY_IS_FIRST, desc, &null))};
	systable_endscan_ordered(scan);
	return entry;
}

/* Deletes a key's entries from one date on and before another. */
void
dates_forget(const Dates *dates, Datum digest, TimestampTz from, TimestampTz before)
{
	if (from >= before)
		return;

	SysScanDesc scan = scan_between(dates, digest, from, before);
	HeapTuple tuple;

	while ((tuple = systable_getnext_ordered(scan, ForwardScanDirection)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		CatalogTupleDelete(dates->table, &tuple->t_self);
	}
	systable_endscan_ordered(scan);
}

/* Stores an entry. If it is there already, nothing is written. */
void
dates_remember(const Dates *dates, Datum digest, DateEntry entry)
{
	DateEntry old = dates_first(dates, digest, entry.date, entry.date + 1);
	Datum values[] = {Int32GetDatum(dates->load_id), digest, TimestampTzGetDatum(entry.date),
					  BoolGetDatum(entry.is_first)};
	bool nulls[lengthof(values)] = {0};

	Assert(RelationGetDescr(dates->table)->natts == lengthof(values));
	if (old.date == entry.date && old.is_first == entry.is_first)
		return;
	if (old.date == entry.date)
		dates_forget(dates, digest, entry.date, entry.date + 1);
	CatalogTupleInsert(dates->table, heap_form_tuple(RelationGetDescr(dates->table), values, nulls));
}

void
dates_forget_all(int32 load_id)
{
	if (catalog_is_updated())
		catalog_query("DELETE FROM delta_load.version_date WHERE load_id = $1::int",
					  TEXTS(int_text(load_id)));
}
