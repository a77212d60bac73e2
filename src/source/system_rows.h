/* Reading a few rows of this server's system catalogs without a statement. */
#ifndef DELTA_LOAD_SOURCE_SYSTEM_ROWS_H
#define DELTA_LOAD_SOURCE_SYSTEM_ROWS_H

extern List *system_tuples(Oid catalog, Oid index_id, Oid first, Oid second, Snapshot snapshot);
extern List *system_rows(Oid catalog, Oid index_id, Oid first, Oid second, Snapshot snapshot);

#endif
