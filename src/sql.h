/*
 * Building and running SQL.
 *
 * Statements run under the load owner's search_path, so builders quote every name, qualify every operator,
 * function and type, and pass every value through param().
 */
#ifndef DELTA_LOAD_SQL_H
#define DELTA_LOAD_SQL_H

#include "spool.h"

typedef struct Params
{
	bool as_literals; /* for another server, whose COPY takes no parameters */
	List *texts;
	List *types;
} Params;

/* A spool that a statement reads as a relation. */
typedef struct Input
{
	const char *name;
	Spool *spool;
} Input;

/* Called in a memory context that is reset after each row. */
typedef void (*RowCallback)(Row row, void *arg);

typedef void (*TupleCallback)(TupleTableSlot *slot, void *arg);

typedef struct Statement
{
	const char *sql;
	const char *label; /* if set, it stands for the text of `sql` in the context of an error */
	const Params *params;
	Input inputs[2];
	Snapshot snapshot;  /* makes it read-only; NULL takes a new one */
	bool keep_plan;     /* for short statements that recur */
	bool hold_triggers; /* AFTER triggers are left to the caller; no rows come back */
	RowCallback on_row;
	TupleCallback on_tuple; /* instead, for rows that need not be taken apart */
	void *arg;
	const List *expects; /* Column: what on_row takes the rows for; spool_row() needs none */
} Statement;

/* execute.c */
extern uint64 sql_run(Statement statement);
/* A list of char *[], so only for few rows. */
extern List *sql_rows(Statement statement);
extern char *sql_value(Statement statement);
extern char *first_value(const List *rows);
extern List *sql_analyze(Statement statement);
extern ErrorData *try_in_subtransaction(void (*action)(void *), void *arg);
extern void return_row(Row row, void *result);
extern void spool_row(Row row, void *spool);
#define is_true(text) same_text(text, "t")

/* sql.c */
extern Params *make_params(bool as_literals);
extern char *param(Params *params, const char *text, Oid type);
extern char *sql_relation(Oid relid);
extern char *relation_label(Oid relid);
extern char *sql_names(const List *names, const char *alias);
extern char *sql_column(const char *alias, const char *name);
extern char *sql_type(Oid type, int32 typmod);
extern char *sql_column_type(const Column *column);
extern char *sql_operator(Oid type, const char *symbol);
extern char *sql_equal(const char *a, const char *b, Oid type, bool nullable);
extern char *sql_same_image(const List *a, const List *b);
extern char *sql_and(const char *a, const char *b);
extern char *sql_where(const char *condition);
extern char *private_name(int number);
extern char *sql_any_null(const List *columns);
extern bool parse_known_type(const char *name, Oid *type, int32 *typmod);
extern bool type_is_sortable(Oid type);
extern bool type_has_equality(Oid type);
extern bool type_is_integer(Oid type);
extern bool type_is_clock(Oid type);
extern bool type_widens(const Column *from, const Column *to);

#endif
