/* One place that rows come from: a relation here, or a table behind postgres_fdw that is read over libpq. */
#ifndef DELTA_LOAD_SOURCE_SOURCE_H
#define DELTA_LOAD_SOURCE_SOURCE_H

#include "remote/connection.h"
#include "source/behind.h"

/* What the server that holds the rows says about a column. */
typedef struct ColumnFacts
{
	char *name;      /* in the local relation; NULL if a foreign table leaves the column out */
	char *real_name; /* on the server that holds the rows */
	char *number;    /* its attnum there */
	Oid base_type;   /* an OID of that server */
	char *type_name; /* as that server prints it */
	char *collation; /* qualified and quoted; NULL if it has none, or the database's default */
	bool is_enum;
	bool not_null;  /* no row that a scan returns can have NULL here */
	bool readable;  /* the role may select it */
	char *sequence; /* the qualified name of the sequence behind its default or identity */
	bool sequence_readable;
	bool sequence_cached; /* it has CACHE above 1 */
	bool sequence_falls;  /* it descends or cycles */
} ColumnFacts;

typedef struct Source
{
	Oid relid;      /* the local relation */
	Remote *remote; /* NULL unless the rows come over a connection of our own */
	char *name;     /* qualified, on the server that holds the rows */
	char *origin;   /* changes when the table is restored or made anew */
	bool lockable;  /* LOCK TABLE accepts it from this role */
	bool is_view;
	bool has_children;  /* it may have partitions or child tables */
	bool shows_xids;    /* the role can read the ctid and xmin of all its rows; see xids.c */
	bool in_hypertable; /* it is a hypertable of TimescaleDB, or a chunk of one */
	bool
		may_read_chunks; /* it is in a hypertable, or a view beside TimescaleDB; known only if it is remote */
	bool is_distributed; /* Citus manages it, or a table behind it */
	bool has_periods;    /* the periods extension is installed beside it */
	bool has_capture;    /* delta_load is installed there, and the role can use it */
	List *facts;         /* ColumnFacts */
	List *primary_key;   /* local column names */
	List *unique_keys;   /* lists of names; only those that admit no NULL */
	List *indexed;       /* the leading columns of b-tree indexes */
	bool has_expression_index;
	List *tracked_key;      /* set by the readers that learn of changed keys */
	char *shipped_filter;   /* the part of the filter that its server applies; see filter.c */
	bool filter_is_shipped; /* that part is the whole filter */
} Source;

/* source_catalog_query() or source_ask_ahead(), so that one function can build a query for both. */
typedef List *(*Asker)(const Source *source, const char *sql, int count, const char **texts);

/* The CTE "behind(relid)": the relations in the text[] $1, and the tables and sequences that they draw on. */
extern const char *const relations_behind_sql;

extern void source_ask_about(const Source *source);
extern Source *source_ask_description(Oid relid, Connections *connections);
extern Source *source_describe(Oid relid, Connections *connections);
extern Source *source_describe_beside(const Source *source, const char *name);
extern ColumnFacts *source_facts(const Source *source, const char *name);
extern char *source_local_name(const Source *source, const char *real_name);
extern bool source_is_unique(const Source *source, const List *names);
extern bool source_may_be_null(const Source *source, const char *name);
extern char *source_relation(const Source *source);
extern char *source_relation_with(const Source *source, const List *system_columns);
extern bool source_holds_as_shown(const Source *source, const Column *column);
extern char *source_comparable(const Source *source, const char *alias, const Column *column);
extern char *source_operator(const Source *source, Oid type, const char *symbol);
extern Params *source_params(const Source *source);
extern List *source_rows(const Source *source, Statement statement);
extern List *source_ask_ahead(const Source *source, const char *sql, int count, const char **texts);
extern List *source_ask_alike(const Source *source, const char *sql, int count, const char **texts);
extern List *source_catalog_query(const Source *source, const char *sql, int count, const char **texts);
extern char *source_catalog_fact(const Source *source, const char *sql, int count, const char **texts);

#endif
