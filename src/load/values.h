/* The table of readers, and what several of them need. */
#ifndef DELTA_LOAD_LOAD_VALUES_H
#define DELTA_LOAD_LOAD_VALUES_H

#include "load/load.h"

extern Column *value_column(const Column *column, const char *alias);
extern Column *required_delta_column(const Load *load);
extern List *delta_values(const Load *load, const Source *source);
extern char *source_match(const Source *source, const char *a, const char *b, const Column *column,
						  bool nullable);
extern List *batch_order(const Load *load, const Source *source, const List *names);

#endif
