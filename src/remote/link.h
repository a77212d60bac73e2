/* What the files of this folder share. Nothing outside it sees libpq. */
#ifndef DELTA_LOAD_REMOTE_LINK_H
#define DELTA_LOAD_REMOTE_LINK_H

#include "foreign/foreign.h"
#include "lib/ilist.h"
#include "libpq-fe.h"

#include "remote/connection.h"

/* What a server is asked after the login. */
typedef struct ServerFacts
{
	int version;             /* its server_version_num; 0 until it has answered */
	bool is_standby;         /* it refuses READ WRITE */
	bool needs_cancel;       /* it would not notice that we hung up */
	TimestampTz replayed_to; /* see remote_replayed_to(); each run learns it anew */
} ServerFacts;

/* A connection. All that libpq allocates hangs on it, so closing it frees that and no caller needs PG_TRY. */
struct Remote
{
	const Connections *connections; /* the set that it belongs to */
	char *server_name;
	UserMapping *mapping; /* its userid is the role that connects, also for a public mapping */
	List *options;        /* what to log in with */
	List *host_options;   /* the same, naming only the host that answered */
	PGconn *conn;         /* NULL once closed */
	PGresult *result;     /* the one that is being read */
	char *copy_data;      /* the last message of a COPY */
	ServerFacts facts;
	bool idled_out; /* the server has ended the session for idle_session_timeout */

	/* Keeping it between runs; see kept.c. */
	char *login;       /* `options` as one text */
	bool may_be_kept;  /* the server's keep_connections option */
	uint64 generation; /* kept_generation() when it was opened */
	bool unproven;     /* it was kept, and has not answered since */

	/* The conversation; see query.c. */
	List *questions;         /* those that were asked ahead and not yet collected, in order */
	bool in_snapshot;        /* between remote_begin() and remote_end() */
	struct Failure *failure; /* what has ended that transaction or the connection; NULL if nothing has */

	SubTransactionId opened_in;    /* whose abort closes it */
	dlist_node link;               /* in the list of open connections */
	MemoryContextCallback on_free; /* closes it with its memory */
};

#endif
