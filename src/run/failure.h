/* Recording that a run has failed. */
#ifndef DELTA_LOAD_RUN_FAILURE_H
#define DELTA_LOAD_RUN_FAILURE_H

extern void count_failure(int32 load_id, TimestampTz started_at, const char *message, bool logs);
extern void count_group_failure(const char *group, int32 culprit, TimestampTz started_at,
								const char *message);
extern void record_failure(int32 load_id, TimestampTz started_at, const char *message);

#endif
