/*
 * Reading a table behind postgres_fdw over a libpq connection of our own, which gives COPY and control over
 * snapshots. The caller acts as the load's owner. Every wait obeys cancel, and an aborted (sub)transaction
 * closes the connections that were opened in it.
 */
#ifndef DELTA_LOAD_REMOTE_H
#define DELTA_LOAD_REMOTE_H

#include "source.h"

/* options.c: what the local catalogs say. */
extern bool is_postgres_fdw_table(Oid relid);
/* Qualified and quoted. */
extern char *remote_table_name(Oid relid);
/* The other server's names of the foreign table's columns, in step with `local_names`. */
extern List *remote_column_names(Oid relid, List **local_names);

/* connection.c. Tables with one server and user mapping share the connection in `remotes`. */
extern Remote *remote_connect(Oid relid, List **remotes);
extern void remote_close(Remote *remote);

/*
 * query.c. A list of char *[], so only for few rows. `sql` may be several statements: one round trip, and the
 * rows of the last. Outside remote_begin() they are one transaction, which may write and commits at once.
 * Nothing may be left in the session, since a pooler can give the next transaction another one.
 */
extern List *remote_query(Remote *remote, const char *sql, int count, const char **texts);
/* Unless one is open, starts a read-only transaction: locks `tables`, then takes or imports a snapshot. */
extern void remote_begin(Remote *remote, const List *tables, const char *snapshot_id);
/* Does nothing if no transaction is open. */
extern void remote_end(Remote *remote);

/*
 * copy.c. `sql` has no parameters and names its outputs like `columns`, whose order and local types the rows
 * get. The callback may overwrite the row and run local SQL, but must not use the connection.
 */
extern void remote_copy(const Source *source, const char *sql, const List *columns, RowCallback on_row,
						void *arg);

/* filter.c. Sets source->shipped_filter, under the remote column names, and source->filter_is_shipped. */
extern void remote_ship_filter(Source *source, const char *alias, const char *filter);

#endif
