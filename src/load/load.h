/* A definition resolved against today's source and target. */
#ifndef DELTA_LOAD_LOAD_LOAD_H
#define DELTA_LOAD_LOAD_LOAD_H

#include "catalog/definition.h"
#include "source/source.h"
#include "util/column.h"

#define DELETED_AT "_deleted_at"
#define VALID_FROM "_valid_from"
#define VALID_TO "_valid_to"

typedef struct Load
{
	Definition *def;
	char *name;
	const struct Reader *reader;
	const struct Writer *writer;

	/* The source; see load_open_source(). */
	char *alias; /* its name in users' expressions */
	List *source_columns;
	List *shards; /* Source: one, or each partition if some are foreign */
	bool sharded;
	List *remotes;   /* open connections */
	List *watched;   /* Source: tables on other servers that are read through postgres_fdw itself */
	List *relations; /* OIDs of the source and of the tables that the delta value draws on */
	bool blind;      /* some rows come through a wrapper that cannot show open transactions */
	Source *history; /* of a temporal source */

	/* Reading; see load_map(). */
	List *value;   /* Column: the parts of the delta value */
	List *period;  /* Column: start and end, or one range */
	List *tracked; /* names of the source columns by which changes are captured */
	char *max_query;
	Column *filter;
	List *wanted;       /* Column: what the source offers the target */
	List *order;        /* Column; those without SQL are the parts of the delta value, in turn */
	bool deletes_rows;  /* a delete removes a row or closes a version */
	bool marks_deletes; /* a delete sets _deleted_at */
	bool compares_keys; /* on every run */
	bool general;       /* an absent key is a deleted key */
	bool keeps_periods; /* history from a temporal source */
	int64 batch_size;   /* 0 if none */
	int workers;

	/* Writing; see load_match_target(). */
	char *target;       /* qualified name */
	char *target_alias; /* its name in target_filter */
	List *target_columns;
	List *mapped;   /* Column: the wanted ones that the target takes, under its names */
	List *stored;   /* Column: the same, with the target's types */
	List *key;      /* indexes into both */
	List *compared; /* indexes of the columns whose change is a change */
	List *updated;  /* indexes of the columns that an update sets */
	bool key_is_unique;
	Column *target_filter;
	List *needed;   /* names of the source columns that a run reads */
	List *premises; /* Premise: what their values depend on */
} Load;

extern void load_check_source_rights(const Load *load);
extern Load *load_open_source(Definition *def);
extern Load *load_open(Definition *def);
extern void load_close(Load *load);

#endif
