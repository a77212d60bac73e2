/* Comparing some columns of the loaded rows with the whole source, and setting them. */
#ifndef DELTA_LOAD_RUN_FILL_H
#define DELTA_LOAD_RUN_FILL_H

#include "run/drift.h"

extern List *columns_reading(const Load *load, const List *source_names);
extern bool loaded_values_differ(Drift *drift, const List *indexes);
extern void fill_columns(Drift *drift, const List *indexes);

#endif
