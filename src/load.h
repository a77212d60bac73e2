/* A definition resolved against today's source and target. */
#ifndef DELTA_LOAD_LOAD_H
#define DELTA_LOAD_LOAD_H

#include "source.h"

#define DELETED_AT "_deleted_at"
#define VALID_FROM "_valid_from"
#define VALID_TO "_valid_to"

typedef struct Reader Reader;
typedef struct Writer Writer;

typedef struct Load
{
	Definition *def;
	char *name;
	const Reader *reader;
	const Writer *writer;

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

/* load.c */
extern Load *load_open(Definition *def);
extern Load *load_open_source(Definition *def);
extern void load_close(Load *load);
extern void load_check_source_rights(const Load *load);

/* mapping.c */
extern void load_map(Load *load);
extern void load_match_target(Load *load);
extern Column *match_column(const List *columns, const char *name, const char *load_name, const char *option);
extern Column *require_column(const Load *load, const List *columns, const char *name, const char *option,
							  const char *place);
extern Column *source_column(const Load *load, const char *name, const char *option);
extern List *managed_columns(const Load *load);
extern List *columns_at(const List *columns, const List *indexes);
extern List *columns_read_by(const List *columns);
extern List *columns_of_relation(Oid relid);

/* expression.c */
extern Column *parse_expression(const Load *load, const char *option, const char *text, Oid relid,
								List **relations);
extern Column *parse_condition(const Load *load, const char *option, const char *text, Oid relid);
extern List *parse_order_by(const Load *load);
extern char *parse_single_value(const Load *load, const char *option, const char *text, Oid *type);
extern List *scan_tokens(const char *text);
extern void with_option_errors(const char *load_name, const char *option, void (*action)(void *), void *arg);
extern char *canonical_value(const char *load_name, const char *option, const char *text, Oid type);

typedef struct Token
{
	int kind;
	int start;
} Token;

/* target.c */
extern Oid target_lookup(const char *load_name, const char *option, const char *name);
extern void target_create(Load *load, const char *name);
extern void target_add_column(const Load *load, const Column *column);
extern void target_widen_column(const Load *load, const Column *column);
extern void target_check(Load *load);
extern void tracking_table_create(Load *load, const char *name);
extern void tracking_table_widen(const Load *load);

/* options.c */
extern void options_normalize(Definition *def);
extern void options_fill_defaults(Load *load);
extern void options_check(const Definition *def);
extern void options_check_operation(const Definition *def);

/* graph.c */
extern List *upstream_of(const Definition *def, const List *candidates);
extern void refuse_cycles(const Load *load);

/* define.c */
extern char *session_date_order(void);
extern Definition *lock_for_change(const Definition *def);
extern void remove_load(Definition *def, bool source_is_gone);

#endif
