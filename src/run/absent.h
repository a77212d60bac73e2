/* Finding the keys of the target that the source lacks. */
#ifndef DELTA_LOAD_RUN_ABSENT_H
#define DELTA_LOAD_RUN_ABSENT_H

#include "scan/reading.h"
#include "writers/write.h"

extern bool absent_keys_can_be_summed(const Reading *reading);
extern int64 count_pending_losses(Reading *reading);
extern void write_keys_not_among(Write *write, Spool *keys);
extern bool write_absent_keys(Reading *reading, Write *write, Spool *arrived);
extern void write_forgotten_keys(Reading *reading, Write *write, Spool *arrived);

#endif
