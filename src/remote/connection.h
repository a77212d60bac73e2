/* What the files of this folder share. Nothing outside it sees libpq. */
#ifndef DELTA_LOAD_CONNECTION_H
#define DELTA_LOAD_CONNECTION_H

#include "foreign/foreign.h"
#include "lib/ilist.h"
#include "libpq-fe.h"

#include "remote.h"

/* All that libpq allocates hangs on this struct, so closing it frees everything and no caller needs PG_TRY.
 */
struct Remote
{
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

/* options.c. Options are lists of DefElem; where a name is repeated, the last one counts. */
extern DefElem *find_option(const List *options, const char *name);
extern List *add_option(List *options, const char *name, const char *value);
extern List *libpq_options(const ForeignServer *server, const UserMapping *mapping);

/* credentials.c */
extern List *credentials_offer(List *options, const ForeignServer *server, const UserMapping *mapping);
extern void credentials_check_used(PGconn *conn, const List *options, const UserMapping *mapping);

/* hosts.c */
extern char *connection_option(PGconn *conn, const char *keyword);
extern List *options_for_current_host(const List *options, PGconn *conn);
extern List *options_without_current_host(const List *options, PGconn *conn);

/* connection.c */
extern bool remote_wait(Remote *remote, int socket_events, long timeout_ms);
extern void remote_note_idle_timeout(Remote *remote, const PGresult *message);
extern void remote_reconnect(Remote *remote);

/* farewell.c */
extern void end_transaction_quietly(PGconn *conn, const char *command);
extern void cancel_quietly(PGconn *conn);

/* literals.c */
extern const char *with_literals(const char *sql, int count, const char **texts);

/* query.c */
extern void remote_configure(Remote *remote);
extern void remote_start_copy(Remote *remote, const char *sql);
extern int remote_next_copy_data(Remote *remote);

#endif
