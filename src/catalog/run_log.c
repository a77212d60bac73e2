/* The log of runs. */
#include "delta_load.h"

#include "catalog/query.h"
#include "catalog/run_log.h"

static const Field run_fields[] = {
	FIELD(RunRecord, INT8, run_id),       FIELD(RunRecord, INT4, load_id),
	FIELD(RunRecord, TEXT, kind),         FIELD(RunRecord, TEXT, status),
	FIELD(RunRecord, INT8, rows_read),    FIELD(RunRecord, INT8, rows_inserted),
	FIELD(RunRecord, INT8, rows_updated), FIELD(RunRecord, INT8, rows_deleted),
	FIELD(RunRecord, TEXT, mark_from),    FIELD(RunRecord, TEXT, mark_to),
	FIELD(RunRecord, TIME, started_at),   FIELD(RunRecord, TEXT, duration),
	FIELD(RunRecord, TEXT, error),        {NULL, 0, 0},
};

static const RecordType run_type = {"run_log", sizeof(RunRecord), run_fields};

/* Stores a run, and prunes the load's old ones. The caller holds the load's lock. */
void
log_run(RunRecord *record)
{
	(void) run_id_of(record);
	if (setting_keep_runs > 0)
		catalog_query("DELETE FROM delta_load.run_log WHERE load_id = $1::int "
					  "AND started_at < statement_timestamp() - make_interval(secs => $2::int)",
					  TEXTS(int_text(record->load_id), int_text(setting_keep_runs)));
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
