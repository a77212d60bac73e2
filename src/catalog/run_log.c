/* The log of runs. */
#include "delta_load.h"

#include "access/genam.h"
#include "catalog/indexing.h"
#include "utils/fmgroids.h"

#include "catalog/query.h"
#include "catalog/run_log.h"

static const Field run_fields[] = {
	FIELD(RunRecord, INT8, run_id),
	FIELD(RunRecord, INT4, load_id),
	FIELD(RunRecord, TEXT, kind),
	FIELD(RunRecord, TEXT, status),
	FIELD(RunRecord, INT8, rows_read),
	FIELD(RunRecord, INT8, rows_inserted),
	FIELD(RunRecord, INT8, rows_updated),
	FIELD(RunRecord, INT8, rows_deleted),
	FIELD(RunRecord, TEXT, mark_from),
	FIELD(RunRecord, TEXT, mark_to),
	FIELD(RunRecord, TIME, started_at),
	FIELD(RunRecord, TEXT, duration),
	FIELD(RunRecord, TEXT, error),
	FIELD(RunRecord, INT8, rows_rejected),
	{NULL, 0, 0},
};

static const RecordType run_type = {"run_log", sizeof(RunRecord), run_fields};

/* Deletes the load's runs that started before `limit`. A statement would cost a small run too much. */
static void
prune_runs(int32 load_id, TimestampTz limit)
{
	Relation table = catalog_open(run_type.table, RowExclusiveLock);
	ScanKeyData keys[2];
	HeapTuple tuple;

	ScanKeyInit(&keys[0], get_attnum(RelationGetRelid(table), "load_id"), BTEqualStrategyNumber, F_INT4EQ,
				Int32GetDatum(load_id));
	ScanKeyInit(&keys[1], get_attnum(RelationGetRelid(table), "started_at"), BTLessStrategyNumber,
				F_TIMESTAMPTZ_LT, TimestampTzGetDatum(limit));

	SysScanDesc scan =
		systable_beginscan(table, catalog_relid("run_log_load"), true, NULL, lengthof(keys), keys);

	while ((tuple = systable_getnext(scan)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		CatalogTupleDelete(table, &tuple->t_self);
	}
	systable_endscan(scan);
	table_close(table, NoLock);
}

/* Stores a run, and prunes the load's old ones. The caller holds the load's lock. */
void
log_run(RunRecord *record)
{
	(void) run_id_of(record);
	if (setting_keep_runs > 0)
		prune_runs(record->load_id, GetCurrentStatementStartTimestamp() - setting_keep_runs * USECS_PER_SEC);
	record_save(&run_type, record);
}

/* Returns the time since `start`, as the text of an interval. */
char *
elapsed_since(TimestampTz start)
{
	Interval elapsed = {.time = Max(GetCurrentTimestamp() - start, 0)};

	return datum_to_text(IntervalPGetDatum(&elapsed), INTERVALOID);
}

/* Returns the run's id. It is drawn only when needed, since that writes WAL and an idle run writes none. */
int64
run_id_of(RunRecord *record)
{
	if (record->run_id == 0)
		record->run_id = catalog_next("run_ids");
	return record->run_id;
}

/* Returns a copy that shares no memory with the record. */
RunRecord *
run_record_copy(const RunRecord *record)
{
	return record_copy(&run_type, record);
}
