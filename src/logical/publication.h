/* What a publication on another server says about one source. Publications are only ever read. */
#ifndef DELTA_LOAD_LOGICAL_PUBLICATION_H
#define DELTA_LOAD_LOGICAL_PUBLICATION_H

#include "source/source.h"

/* What publication_require() raises if the problem lies with one source, and others may do. */
#define ERRCODE_UNFIT_FOR_PUBLICATION ERRCODE_INVALID_TABLE_DEFINITION

/* The source, or one of its partitions or children. */
typedef struct PublishedTable
{
	Oid relid;
	char *name; /* qualified and quoted */
	char kind;  /* its relkind */
	bool is_partition;
	bool is_logged;
	char *links;     /* the xmin of each row of pg_inherits above it */
	char *file;      /* its relfilenode */
	char *toast;     /* the OID of its TOAST table, or "0" */
	char *width;     /* the highest number that a column of it has had */
	bool logs_all;   /* its replica identity is FULL */
	List *identity;  /* else the columns of its replica identity */
	List *generated; /* its generated columns, which the log lacks */

	/* What the publication says about it. */
	List *routes;        /* texts: the reasons why it is published. One that has ended never returns. */
	bool is_named;       /* the publication names this very table, which then cannot be made unlogged */
	bool is_above;       /* the publication covers a table of which the source is a partition */
	char *filtered;      /* the table whose row filter applies to it, or NULL */
	List *left_out;      /* the columns that a column list leaves out */
	bool hides_truncate; /* the log may not show its truncation */
	bool is_blank;       /* it hides that, but has no pages and so nothing to lose */
	bool is_recent;      /* a transaction is open that is older than a link or a route */
} PublishedTable;

/* The server has taken the name Publication for its own. */
typedef struct Published
{
	char *name;       /* as the server has it, unquoted; as it was typed if there is none */
	char *stamp;      /* NULL if there is none. Once this has changed, older WAL may fail to decode. */
	List *relids;     /* OIDs on that server: the source, and its partitions and children at all levels */
	List *above;      /* OIDs of the tables of which the source is a partition */
	List *key;        /* the server's names of the columns that the log has for each change; may be NIL */
	char *problem;    /* why the log cannot serve this source, or NULL. `key` is then only a guess. */
	char *remedy;     /* a hint for that, with the statement to run */
	bool is_unusable; /* the problem lies in the publication, and no other source could use it either */
	List *tables;     /* PublishedTable: those that hold rows, by OID */
} Published;

/* A load's key_columns, which need not be columns of the source. */
typedef struct OwnKey
{
	List *columns;
	bool is_needed; /* a delete has to come with them */
} OwnKey;

/* The source need not be described yet for asking. `typed` is the option as the user gave it. */
extern void publication_ask_ahead(const Source *source, const char *typed);
extern Published *publication_describe(const Source *source, const char *typed);
extern Published *publication_describe_for(const Source *source, const char *typed, OwnKey own);
extern List *publication_key_numbers(const Published *publication, const Source *source);
extern void publication_require(const Published *publication, const char *load_name);

#endif
