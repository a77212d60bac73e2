/* The pieces of the statements that change a target. */
#ifndef DELTA_LOAD_WRITERS_STATEMENTS_H
#define DELTA_LOAD_WRITERS_STATEMENTS_H

#include "load/row.h"
#include "writers/matching.h"
#include "writers/write.h"

/* The name of the delta in a statement, unless delta_alias() has to add a suffix. */
#define DELTA "delta"

#define delta_alias(load) free_alias(load, DELTA)
#define keys_alias(load) free_alias(load, "keys")

#define MICROSECOND "interval '1 us'"

/* What one statement reads besides the target. */
typedef struct Change
{
	Write *write;
	Params *params;
	Spool *delta;    /* read as delta_alias(); write->rows, unless the caller replaces it */
	Spool *keys;     /* read as keys_alias(); it has at least the key's columns, or is NULL */
	bool as_written; /* as in a Statement */
} Change;

extern Change change_of(Write *write, Spool *keys);
extern bool has_work(const Write *write, const Spool *rows);
extern List *tables_of(Oid relid);
extern int64 change_run(const Change *change, const char *sql);
extern int64 change_run_alone(const Change *change, const char *sql, const char *table);
extern void change_returning(const Change *change, const char *sql, RowCallback on_row, void *arg);
extern void change_select(const Change *change, const char *sql, RowCallback on_row, void *arg);
extern bool change_finds_row(const Change *change, const char *from, const char *condition);
extern void append_clause(StringInfo sql, const char *keyword, const char *text);
extern char *delta_column(const Load *load, int index);
extern char *delta_extra(const Load *load, Extra extra);
extern char *sql_live(const Load *load);
extern char *sql_key_list(const Load *load, const char *rows);
extern char *target_column(const Load *load, const char *name);
extern char *target_item(const Load *load);
extern List *all_indexes(const Load *load);
extern List *repeatable_indexes(const Load *load, const List *indexes);
extern char *sql_exists(const char *from, const char *condition);
extern char *sql_none(const char *from, const char *condition);
extern char *sql_absent(const Write *write, const char *table);
extern char *sql_owned(const Load *load, const char *condition);
extern char *sql_current(const Load *load);
extern char *sql_unchanged(const Load *load, const List *indexes);
extern char *sql_row_text(const Load *load, const List *indexes, bool of_target);
extern char *sql_surplus(const Load *load, const char *a, const char *b);
extern char *sql_target_as_delta(const Load *load, const List *indexes, const char *condition);
extern char *sql_delta_as_target(const Load *load, const List *indexes);
extern char *sql_stamp(const Change *change);
extern char *sql_run_id(const Write *write, Params *params);
extern char *sql_columns_set(const Load *load, const List *indexes);
extern char *sql_assignments(const Change *change, const List *indexes, const char *more);
extern bool overrides_deleted_at(const Load *load);
extern int64 insert_columns(const Change *change, const List *indexes, const char *rows,
							const List *more_names, const List *more_values);
extern int64 insert_rows(const Change *change, const char *from, const char *condition,
						 const List *more_names, const List *more_values);
extern int64 insert_live_rows(Write *write);
extern int64 insert_versions(Write *write, Spool *versions, const char *condition);
extern void report_remote_children(const Load *load, int level);
extern int64 update_where(const Change *change, const char *assignments, const char *join,
						  const char *condition);
extern int64 update_from_delta(const Change *change, const List *indexes, const char *more,
							   const char *condition);
extern void delete_where(const Change *change, const char *join, const char *condition);
extern void remove_rows(Write *write, Spool *keys);

#endif
