/* What a run proves about the freshness of its target. */
#ifndef DELTA_LOAD_RUN_FRESHNESS_H
#define DELTA_LOAD_RUN_FRESHNESS_H

#include "run/run.h"

extern TimestampTz sources_seen_as_of(const Run *run);
extern void settle_freshness(Run *run);

#endif
