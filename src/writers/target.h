/* Creating and altering targets and tracking tables. */
#ifndef DELTA_LOAD_WRITERS_TARGET_H
#define DELTA_LOAD_WRITERS_TARGET_H

#include "load/load.h"

extern Oid target_lookup(const char *load_name, const char *option, const char *name);
extern void target_create(Load *load, const char *name);
extern void target_add_column(const Load *load, const Column *source_column);
extern void target_widen_column(const Load *load, const Column *column);
extern void tracking_table_widen(const Load *load);
extern void tracking_table_create(Load *load, const char *name);

#endif
