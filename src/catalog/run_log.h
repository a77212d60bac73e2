/* The log of runs. */
#ifndef DELTA_LOAD_CATALOG_RUN_LOG_H
#define DELTA_LOAD_CATALOG_RUN_LOG_H

#include "catalog/record.h"

/* A row of run_log, whose columns describe the fields. */
typedef struct RunRecord
{
	Stored stored;
	int64 run_id; /* 0 until something needs it */
	int32 load_id;
	const char *kind;
	const char *status;
	int64 rows_read;
	int64 rows_inserted;
	int64 rows_updated;
	int64 rows_deleted;
	int64 rows_rejected;
	char *mark_from;
	char *mark_to;
	TimestampTz started_at;
	char *duration;
	char *error;

	/* These are not stored. They tell of writes that the counts do not show. */
	bool command_ran;
	bool changed_rejects; /* a row has begun or ceased to wait */
	bool tracked_keys;    /* the tracking table was changed */
} RunRecord;

extern RunRecord *run_record_copy(const RunRecord *record);
extern void log_run(RunRecord *record);
extern char *elapsed_since(TimestampTz start);
extern int64 run_id_of(RunRecord *record);

#endif
