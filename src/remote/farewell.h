/* What is sent before hanging up. */
#ifndef DELTA_LOAD_REMOTE_FAREWELL_H
#define DELTA_LOAD_REMOTE_FAREWELL_H

#include "libpq-fe.h"

extern PGresult *exchange_quietly(PGconn *conn, const char *sql, TimestampTz deadline);
extern void end_transaction_quietly(PGconn *conn, const char *command);
extern void cancel_quietly(PGconn *conn);

#endif
