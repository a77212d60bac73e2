/* When a load is due. */
#ifndef DELTA_LOAD_WORKER_TIMING_H
#define DELTA_LOAD_WORKER_TIMING_H

#include "catalog/state.h"

/* Microseconds on a clock that is never set. */
typedef int64 Instant;

#define NEVER PG_INT64_MAX
#define MILLISECONDS(count) ((count) *INT64CONST(1000))
#define SECONDS(count) ((count) *USECS_PER_SEC)

extern Instant instant_now(void);
extern Instant instant_after(int64 wait, int64 period);
extern int64 period_of(const Definition *def);
extern int64 time_until_due(int64 period, const State *state);
extern bool is_overdue(int64 period, const State *state);

#endif
