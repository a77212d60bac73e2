/* What the files of this folder share. Nothing outside it sees libpq. */
#ifndef DELTA_LOAD_REMOTE_LINK_H
#define DELTA_LOAD_REMOTE_LINK_H

#include "foreign/foreign.h"
#include "lib/ilist.h"
#include "libpq-fe.h"

#include "remote/connection.h"

/* A connection. All that libpq allocates hangs on it, so closing it frees that and no caller needs PG_TRY. */
struct Remote
{
	const Connections *connections; /* the set that it belongs to */
	char *server_name;
	UserMapping *mapping;
	List *options;     /* what to log in with; once connected, they name only the host that answered */
	PGconn *conn;      /* NULL once closed */
	PGresult *result;  /* of the last message */
	char *copy_data;   /* the last message of a COPY */
	char *settings;    /* the SET LOCAL commands that each transaction starts with; NULL at first */
	int version;       /* its server_version_num */
	bool is_standby;   /* it refuses READ WRITE */
	bool needs_cancel; /* the server would not notice that we hung up */
	bool idled_out;    /* the server has ended the session for idle_session_timeout */
	SubTransactionId opened_in;    /* whose abort closes it */
	dlist_node link;               /* in the list of open connections */
	MemoryContextCallback on_free; /* closes it with its memory */
};

#endif
