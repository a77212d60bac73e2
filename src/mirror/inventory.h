/* What a mirror's source schema holds: its tables, and the types that those use. */
#ifndef DELTA_LOAD_MIRROR_INVENTORY_H
#define DELTA_LOAD_MIRROR_INVENTORY_H

#include "mirror/mirror.h"

/* Besides the values of pg_type.typtype, a RemoteType can be of these kinds. */
#define KIND_ARRAY 'a'
#define KIND_TABLE_ROW 't'

/* A column of a table, a field of a composite type, or what another type is built on. */
typedef struct RemoteColumn
{
	char *number;
	char *name;
	struct RemoteType *type;
	int32 typmod;
	char *collation_schema; /* NULL for the database's default collation */
	char *collation_name;
	char *type_label; /* as format_type() prints it there; never part of a statement */
	bool readable;
} RemoteColumn;

typedef struct RemoteType
{
	Oid id; /* on the source's server */
	char *schema;
	char *name;
	char kind;
	char *extension;   /* that it belongs to, or NULL */
	RemoteColumn base; /* of an array, domain, range or multirange */
	List *fields;      /* RemoteColumn */
	List *labels;      /* of an enum, in their order */
	List *label_ids;   /* what tells each of them after a rename */

	/* Once mirror/types.c has dealt with the type, one of these is set. */
	Oid local;
	char *problem;
} RemoteType;

typedef struct RemoteTable
{
	char *name;
	char *origin;    /* the cluster, the database and the table, as in a Source */
	char *obstacle;  /* why its rows cannot be read, or NULL */
	bool shows_xids; /* the role may read its rows' system columns */
	bool is_tracked;
	char *publishing; /* changes when the mirror's publication may begin or cease to serve it; or NULL */
	List *columns;    /* RemoteColumn */
	List *keys;       /* a List of column names for each, the primary key first */
} RemoteTable;

typedef struct Inventory
{
	char *hash;
	bool is_known; /* it has the hash that the caller knew, and the lists are left empty */
	bool has_schema;
	bool is_this_database;
	List *tables; /* RemoteTable, by name */
	List *types;  /* RemoteType */
} Inventory;

extern Inventory *inventory_take(const Mirror *mirror, const char *known_hash);
extern List *readable_columns(const RemoteTable *table);

#endif
