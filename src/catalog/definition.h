/* A load's options as they are stored. */
#ifndef DELTA_LOAD_CATALOG_DEFINITION_H
#define DELTA_LOAD_CATALOG_DEFINITION_H

#include "catalog/record.h"

/* Options that only some delta types or write modes accept. Each of those lists the groups that it does. */
typedef enum OptionGroup
{
	FOR_ALL = 0,
	FOR_DELTA_COLUMN = 1 << 0,   /* readers that go by a column's value */
	FOR_SECOND_COLUMN = 1 << 1,  /* ...which a second column can complete; needs a delta_column too */
	FOR_COMPUTED_VALUE = 1 << 2, /* ...or which an expression can give or limit */
	FOR_MARK = 1 << 3,           /* readers whose position is a mark */
	FOR_PERIODS = 1 << 4,        /* readers of a table that keeps its old versions */
	FOR_ANNOUNCEMENTS = 1 << 5,  /* readers that can wait until a batch is announced */
	FOR_COMMAND = 1 << 6,        /* writers that run the user's SQL */
	FOR_COMPARING = 1 << 7,      /* writers that compare a row with the target's */
	FOR_VERSIONS = 1 << 8,       /* writers that keep a version for each change */
	FOR_VIEWS = 1 << 9,          /* readers that capture the tables of a view */
	FOR_PUBLICATIONS = 1 << 10,  /* readers of another server's write-ahead log */
} OptionGroup;

/* What changing an option means for a load that has run. */
typedef enum OptionEffect
{
	CHANGES_OPERATION,  /* nothing; it can be changed even while source or target is out of order */
	CHANGES_LATER_RUNS, /* the load is checked again, and what it has loaded stays right */
	MAY_CHANGE_ROWS,    /* it needs a reload in the cases that api/consequences.c lists */
	CHANGES_ROWS,       /* it needs a reload */
	CHANGES_POSITION,   /* it needs a reload, and its position is void */
} OptionEffect;

/* A line of option_list.h. */
typedef struct OptionRule
{
	const Field *field;   /* its member of Definition */
	const char *fallback; /* the value in place of NULL, if there is a fixed one */
	const char *choices;  /* the values that it may have, with commas between; NULL for any */
	OptionGroup group;
	OptionEffect effect;
} OptionRule;

/* A load's options, with the defaults filled in. */
typedef struct Definition
{
	Stored stored;
#define OPTION(name, kind, fallback, choices, group, effect) FIELD_TYPE_##kind name;
#include "catalog/option_list.h"
#undef OPTION
	int32 load_id;
	char *reader_id; /* its name as a subscriber to captured changes, unique across servers */

	/* What a later create_load() needs to tell a default from a choice; see api/redeploy.c. */
	List *given_options; /* of those whose default depends on the tables, the ones that the user has set */
	bool made_target;    /* the load has created its target */

	/* With by_name, how its tables are found; see catalog/binding.c. */
	List *source_binding;
	List *history_binding;
	List *target_binding;
} Definition;

extern const RecordType definition_type;

extern List *option_rules(void);
extern bool may_administer(const Definition *definition);
extern List *all_definitions(void);
extern List *definitions_using(Oid relid);
extern Definition *definition_by_id(int32 load_id);
extern Definition *definition_named(const char *name);
extern void report_missing_load(const char *name);
extern Definition *definition_if_exists(const char *name);
extern Definition *definition_by_name(const char *name);
extern Definition *definition_locked(const Definition *definition, bool wait);
extern const char *load_label(const Definition *def);

#endif
