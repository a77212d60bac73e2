/* The pieces of the statements that change a target. */
#ifndef DELTA_LOAD_WRITERS_STATEMENTS_H
#define DELTA_LOAD_WRITERS_STATEMENTS_H

#include "load/row.h"
#include "writers/write.h"

/* They call the delta DELTA, and the target by its own name. */
#define DELTA "\"delta_load delta\""

#define KEYS "\"delta_load keys\""

#define DELTA_INPUT(spool) ((Input){"delta_load delta", spool})

#define KEYS_INPUT(spool) ((Input){"delta_load keys", spool})

typedef struct Change
{
	Write *write;
	Params *params;
	Spool *delta;
	Spool *keys;
} Change;

extern Change change_of(Write *write, Spool *keys);
extern char *write_label(const char *sql, const char *table);
extern int64 change_run(const Change *change, const char *sql);
extern void change_select(const Change *change, const char *sql, RowCallback on_row, void *arg);
extern char *delta_column(int index);
extern char *delta_extra(const Load *load, Extra extra);
extern char *target_column(const Load *load, const char *name);
extern char *target_item(const Load *load);
extern List *all_indexes(const Load *load);
extern List *repeatable_indexes(const Load *load, const List *indexes);
extern char *sql_key_match(const Write *write, const char *table, const char *rows);
extern char *sql_absent(const Write *write, const char *table);
extern char *sql_owned(const Load *load, const char *condition);
extern char *sql_current(const Load *load);
extern char *sql_unchanged(const Load *load, const List *indexes);
extern char *sql_row_text(const Load *load, const List *indexes, bool of_target);
extern char *sql_surplus(const Load *load, const char *a, const char *b);
extern char *sql_target_as_delta(const Load *load, const List *indexes, const char *condition);
extern char *sql_stamp(const Change *change);
extern char *sql_columns_set(const Load *load, const List *indexes);
extern char *sql_assignments(const Change *change, const List *indexes, const char *more);
extern int64 insert_columns(const Change *change, const List *indexes, const char *rows,
							const List *more_names, const List *more_values);
extern int64 insert_rows(const Change *change, const char *from, const char *condition,
						 const List *more_names, const List *more_values);
extern void remove_rows(Write *write, Spool *keys);

#endif
