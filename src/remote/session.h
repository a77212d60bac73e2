/* What each transaction on another server begins with. Only this folder needs that. */
#ifndef DELTA_LOAD_REMOTE_SESSION_H
#define DELTA_LOAD_REMOTE_SESSION_H

#include "remote/connection.h"

extern const char *const session_check_sql;

extern void session_learn_facts(Remote *remote);
extern bool session_renew_facts(Remote *remote, const List *rows);
extern char *session_own_transaction(const Remote *remote, const char *sql);
extern char *session_begin_snapshot(const Remote *remote);

#endif
