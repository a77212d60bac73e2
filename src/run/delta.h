/* The way from a scan to a writer. */
#ifndef DELTA_LOAD_RUN_DELTA_H
#define DELTA_LOAD_RUN_DELTA_H

#include "scan/reading.h"

typedef struct Delta Delta;

extern void delta_cast(Delta *delta, Row row, bool key_only);
extern Delta *delta_begin(const Load *load, RowCallback deliver, void *arg, bool *wants_order);
extern Delta *delta_begin_casting(const Load *load);
extern bool delta_has_casts(const Delta *delta);
extern bool delta_changes_nothing(const Delta *delta);
extern bool delta_admits(const Reading *reading, Row row);
extern void delta_put(Delta *delta, Row row);
extern void delta_put_bad(Delta *delta, Row row, bool has_key);
extern void delta_finish(Delta *delta);

#endif
