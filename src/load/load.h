/* A definition resolved against today's source and target. */
#ifndef DELTA_LOAD_LOAD_LOAD_H
#define DELTA_LOAD_LOAD_LOAD_H

#include "catalog/state.h"
#include "load/policy.h"
#include "source/source.h"

#define DELETED_AT "_deleted_at"
#define VALID_FROM "_valid_from"
#define VALID_TO "_valid_to"

/* Where the rows come from. load_open_source() fills it in, and the reader adds what it needs. */
typedef struct LoadSource
{
	char *alias;       /* the source's name in users' expressions */
	List *columns;     /* Column */
	List *shards;      /* Source: the source itself, or each partition if some are foreign */
	bool sharded;      /* the shards are partitions */
	List *relations;   /* OIDs of the source and of the tables that the delta value draws on */
	Source *history;   /* the table of old versions, if the reader has periods */
	List *period;      /* Column: then the start and end of a version, or one range */
	List *change_key;  /* names of the columns by which the reader learns of changed rows, if any */
	List *needed;      /* names of the columns that a run reads */
	List *premises;    /* Premise: what the values of those columns depend on; use load_premises() */
	bool has_premises; /* they have been found */

	Connections *connections; /* of the caller that resolved the load; a cached load has none */
	bool has_remotes;         /* the load uses any of them */
} LoadSource;

/* What becomes of a source row on its way to the target. */
typedef struct Mapping
{
	List *value;        /* Column: the parts of the delta value */
	Column *filter;     /* NULL if all rows are wanted */
	List *wanted;       /* Column: what the source offers the target */
	List *named;        /* names of those that an entry of the option "columns" gives */
	List *left_out;     /* names that the option leaves out, as they were typed */
	List *order;        /* Column; those without SQL are the parts of the delta value, in turn */
	Column *date;       /* the last of those, if it is the option valid_from; else NULL */
	List *mapped;       /* Column: the wanted ones that the target takes, under its names */
	List *stored;       /* Column: the same, with the target's types */
	List *key;          /* indexes into both lists */
	List *compared;     /* indexes of the columns whose change counts as a change of the row */
	List *updated;      /* indexes of the columns that an update sets */
	bool key_is_unique; /* no two rows of the source have the same key */
} Mapping;

/* Where the rows go. All is empty if the writer does not write a target itself. */
typedef struct Target
{
	char *name;     /* qualified and quoted */
	char *alias;    /* its name in target_filter and in the generated statements */
	List *columns;  /* Column */
	Column *filter; /* NULL if the load owns all rows */
} Target;

/* A load may be cached and used by many runs, so nothing about a single run belongs here. */
typedef struct Load
{
	Definition *def;
	char *name;
	const struct Reader *reader;
	const struct Writer *writer;
	Policy policy;
	LoadSource source;
	Mapping map;
	Target target;
	int64 batch_size; /* 0 if there is none */
	int workers;
	bool distrusts_constraints; /* a run may not let the planner skip a table because of its constraints */
	void *reader_data;          /* what the reader's resolve() keeps for its other callbacks */

} Load;

extern void load_lock_relation(const Definition *def, Oid relid, const char *option);
extern void load_check_source_rights(const Load *load);
extern Source *load_describe(Load *load, Oid relid, bool directly);
extern List *load_ask_descriptions(Definition *def, Connections *connections);
extern Load *load_open_source(Definition *def, Connections *connections);
extern void load_lose_position(const Load *load, State *state, const char *reason);

#endif
