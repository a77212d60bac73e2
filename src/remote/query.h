/* Talking over an open connection. */
#ifndef DELTA_LOAD_REMOTE_QUERY_H
#define DELTA_LOAD_REMOTE_QUERY_H

#include "remote/connection.h"

extern List *remote_query(Remote *remote, const char *sql, int count, const char **texts);
extern void remote_configure(Remote *remote);
extern void remote_begin(Remote *remote, const List *tables, const char *snapshot_id);
extern void remote_end(Remote *remote);
extern void remote_start_copy(Remote *remote, const char *sql);
extern int remote_next_copy_data(Remote *remote);

#endif
