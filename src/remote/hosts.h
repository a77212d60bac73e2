/* Narrowing the list of hosts in a connection's options. */
#ifndef DELTA_LOAD_REMOTE_HOSTS_H
#define DELTA_LOAD_REMOTE_HOSTS_H

#include "libpq-fe.h"

extern char *connection_option(PGconn *conn, const char *keyword);
extern List *options_for_current_host(const List *options, PGconn *conn);
extern List *options_without_current_host(const List *options, PGconn *conn);

#endif
