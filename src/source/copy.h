/* Streaming a query's rows by binary COPY. */
#ifndef DELTA_LOAD_SOURCE_COPY_H
#define DELTA_LOAD_SOURCE_COPY_H

#include "source/source.h"

extern void remote_copy(const Source *source, const char *sql, const List *columns, RowCallback on_row,
						void *arg);

#endif
