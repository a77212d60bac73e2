/* Narrowing a comparison of keys with another server to those that may have gone. */
#ifndef DELTA_LOAD_RUN_KEY_SUMS_H
#define DELTA_LOAD_RUN_KEY_SUMS_H

#include "run/buckets.h"
#include "scan/reading.h"
#include "writers/write.h"

extern bool keys_can_be_summed(const Load *load);
extern Suspects suspect_keys(Reading *reading, Write *comparing, Spool *arrived);

#endif
