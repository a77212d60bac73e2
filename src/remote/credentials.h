/* Making sure that a role which is no superuser logs in with credentials of its own. */
#ifndef DELTA_LOAD_REMOTE_CREDENTIALS_H
#define DELTA_LOAD_REMOTE_CREDENTIALS_H

#include "foreign/foreign.h"
#include "libpq-fe.h"

extern bool credentials_are_waived(const List *options, const UserMapping *mapping);
extern List *credentials_offer(List *options, const ForeignServer *server, const UserMapping *mapping);
extern void credentials_check_used(PGconn *conn, const List *options, const UserMapping *mapping);

#endif
