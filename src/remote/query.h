/* Asking another server questions, as many as possible in one message. */
#ifndef DELTA_LOAD_REMOTE_QUERY_H
#define DELTA_LOAD_REMOTE_QUERY_H

#include "remote/connection.h"

extern void remote_ask_ahead(Remote *remote, Oid subject, const char *sql, int count, const char **texts);
extern void remote_ask_alike(Remote *remote, Oid subject, const char *sql, int count, const char **texts);
extern List *remote_answer(Remote *remote, Oid subject, const char *sql, int count, const char **texts);
extern List *remote_query(Remote *remote, const char *sql, int count, const char **texts);
extern void remote_send_queued(Remote *remote);
extern bool remote_has_begun(const Remote *remote);
extern void remote_begin(Remote *remote, const List *tables, const char *snapshot_id);
extern void remote_end(Remote *remote);
extern void remote_start_copy(Remote *remote, const char *sql, const Meanwhile *meanwhile);

#endif
