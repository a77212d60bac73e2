/*
 * Reading a table behind postgres_fdw over a libpq connection of our own, which gives COPY and control over
 * snapshots. The caller acts as the load's owner. Every wait obeys cancel, and an aborted (sub)transaction
 * closes the connections that were opened in it.
 */
#ifndef DELTA_LOAD_REMOTE_CONNECTION_H
#define DELTA_LOAD_REMOTE_CONNECTION_H

typedef struct Remote Remote;
struct pg_result;

/* The connections that some loads share. They last no longer than the memory context of this struct. */
typedef struct Connections
{
	List *open;      /* the connections, as Remote */
	int patience_ms; /* how long a server may be silent, at login or later; 0 for no limit */
} Connections;

/* Work for this server while another is busy with a query. It must not use that connection. */
typedef struct Meanwhile
{
	void (*action)(void *arg);
	void *arg;
} Meanwhile;

extern const char *remote_server_name(const Remote *remote);
extern void remotes_close_since(SubTransactionId first);
extern bool remote_wait(Remote *remote, int socket_events, long timeout_ms);
extern void remote_note_idle_timeout(Remote *remote, const struct pg_result *message);
extern TimestampTz remote_replayed_to(const Remote *remote);
extern void remote_reconnect(Remote *remote);
extern void remote_reopen(Remote *remote);
extern Remote *remote_connect_to_server(Oid server_id, Connections *connections);
extern Remote *remote_connect(Oid relid, Connections *connections);
extern Connections *connections_create(void);
extern void connections_close(Connections *connections);

#endif
