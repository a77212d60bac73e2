/* The tracking table. */
#ifndef DELTA_LOAD_WRITERS_TRACKING_H
#define DELTA_LOAD_WRITERS_TRACKING_H

#include "writers/write.h"

extern void tracking_note(Write *write, Row row);
extern void tracking_finish(Write *write, Spool *keys);

#endif
