/* Streaming a query's rows by binary COPY. */
#ifndef DELTA_LOAD_SOURCE_COPY_H
#define DELTA_LOAD_SOURCE_COPY_H

#include "source/source.h"

/*
 * Takes a row of which the columns flagged in `failed` could not be decoded. They are NULL in the row, and
 * `texts` has what the other server holds there.
 */
typedef void (*UndecodedCallback)(Row row, char **texts, const bool *failed, ErrorData *error, void *arg);

extern void remote_copy_all(const Source *source, const char *sql, Spool *rows,
							UndecodedCallback on_undecoded, void *arg);
extern void remote_copy(const Source *source, const char *sql, const List *columns, RowCallback on_row,
						void *arg);
extern void remote_copy_bytes(const Source *source, const char *sql, RowCallback on_row, void *arg);
extern void remote_copy_during(const Source *source, const char *sql, const List *columns, RowCallback on_row,
							   void *arg, const Meanwhile *meanwhile);

#endif
