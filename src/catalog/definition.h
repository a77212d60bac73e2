/* A load's options as they are stored. */
#ifndef DELTA_LOAD_CATALOG_DEFINITION_H
#define DELTA_LOAD_CATALOG_DEFINITION_H

#include "catalog/record.h"

/* A load's options, with the defaults filled in. Numbers and intervals are in text form, so that NULL is
 * NULL. */
typedef struct Definition
{
	Stored stored;
	int32 load_id;
	char *name;
	Oid source;
	Oid target;
	char *delta_type;
	char *write_mode;
	List *key_columns;
	char *delta_column;
	char *aux_column;
	char *alternate_column;
	char *delta_expression;
	char *max_expression;
	char *lookback;
	Oid history_table;
	List *period_columns;
	bool queued_only;
	bool skip_initial_load;
	char *filter;
	char *subset;
	char *target_filter;
	char *columns;
	List *ignore_changes;
	char *order_by;
	char *deletes;
	char *max_delete_fraction;
	char *run_id_column;
	Oid tracking_table;
	char *command;
	char *batch_size;
	char *workers;
	char *partition_column;
	List *partition_bounds;
	char *on_schema_change;
	bool enable_reload;
	char *schedule;
	bool active;
	Oid owner;
	char *search_path;
	char *time_zone;
	char *date_order;
	char *reader_id; /* its name as a reader of captured changes, unique across servers */
} Definition;

extern const RecordType definition_type;

extern bool may_administer(const Definition *definition);
extern List *all_definitions(void);
extern List *definitions_using(Oid relid);
extern Definition *definition_by_id(int32 load_id);
extern void report_missing_load(const char *name);
extern Definition *definition_by_name(const char *name);
extern Definition *definition_locked(const Definition *definition, bool wait);

#endif
