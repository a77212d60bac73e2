/* Comparing whole rows, where there is no key. */
#ifndef DELTA_LOAD_RUN_SURPLUS_H
#define DELTA_LOAD_RUN_SURPLUS_H

#include "scan/reading.h"
#include "writers/write.h"

extern void delete_copies(Write *write, Spool *extra, const char *among);
extern void write_rows(Write *write, Spool *rows, bool gone);
extern int64 count_differing_rows(Reading *reading);
extern void write_differing_rows(Reading *reading, Write *write);

#endif
