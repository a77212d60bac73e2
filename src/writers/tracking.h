/* The tracking table. */
#ifndef DELTA_LOAD_WRITERS_TRACKING_H
#define DELTA_LOAD_WRITERS_TRACKING_H

#include "run/run.h"
#include "util/column.h"
#include "util/spool.h"

extern void tracking_note(Run *run, Row row);
extern void tracking_finish(Run *run, Spool *keys);

#endif
