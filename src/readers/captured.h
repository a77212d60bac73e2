/* What has been captured in the tables of a view. */
#ifndef DELTA_LOAD_READERS_CAPTURED_H
#define DELTA_LOAD_READERS_CAPTURED_H

#include "readers/affected.h"

extern bool captured_to_values(Reading *reading, const List *changed, const List *horizons,
							   Affected *affected);
extern void captured_list(const Load *load, const List *horizons, Snapshot snapshot, RowCallback on_row,
						  void *arg);

#endif
