/* What the files of this folder share. Nothing outside it sees libpq. */
#ifndef DELTA_LOAD_REMOTE_LINK_H
#define DELTA_LOAD_REMOTE_LINK_H

#include "foreign/foreign.h"
#include "lib/ilist.h"
#include "libpq-fe.h"

#include "remote/connection.h"

/* All that libpq allocates hangs on this struct, so closing it frees everything and no caller needs PG_TRY.
 */
struct Remote
{
	const Connections *connections; /* the set that it belongs to */
	char *server_name;
	UserMapping *mapping;
	List *options; /* what to log in with; once connected, they name only the host that answered */
	PGconn *conn;  /* NULL once closed */
	PGresult *result;
	char *copy_data;
	char *settings;    /* the SET LOCAL commands that each transaction starts with; NULL at first */
	int version;       /* its server_version_num */
	bool is_standby;   /* it refuses READ WRITE */
	bool needs_cancel; /* the server would not notice that we hung up */
	bool idled_out;    /* the server has ended the session for idle_session_timeout */
	SubTransactionId opened_in;
	dlist_node link;
	MemoryContextCallback on_free;
};

#endif
