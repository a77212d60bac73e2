/* What the local catalogs say about a foreign table, read the way postgres_fdw reads it. */
#ifndef DELTA_LOAD_REMOTE_OPTIONS_H
#define DELTA_LOAD_REMOTE_OPTIONS_H

#include "foreign/foreign.h"

extern DefElem *find_option(const List *options, const char *name);
extern List *add_option(List *options, const char *name, const char *value);
extern bool is_postgres_fdw_server(Oid server);
extern bool is_postgres_fdw_table(Oid relid);
extern char *remote_table_name(Oid relid);
extern List *remote_column_names(Oid relid, List **local_names);
extern List *libpq_options(const ForeignServer *server, const UserMapping *mapping);

#endif
