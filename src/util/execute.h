/* Running a statement on this server, as the current role. */
#ifndef DELTA_LOAD_UTIL_EXECUTE_H
#define DELTA_LOAD_UTIL_EXECUTE_H

#include "nodes/parsenodes.h"
#include "tcop/dest.h"

#include "util/spool.h"
#include "util/sql.h"
#include "util/strings.h"

/* A spool that a statement reads as a relation. */
typedef struct Input
{
	const char *name;
	Spool *spool;
} Input;

/* A statement, and where its rows go. Only `sql` is required. */
typedef struct Statement
{
	const char *sql;
	const char *label; /* if set, it stands for the text of `sql` in the context of an error */
	const Params *params;
	Input inputs[2];
	Snapshot snapshot;      /* makes it read-only; NULL takes a new one */
	bool keep_plan;         /* for short statements that recur */
	bool hold_triggers;     /* AFTER triggers are left to the caller; no rows come back */
	bool as_written;        /* it is never taken apart; see neighbours/split.c */
	bool needs_error_code;  /* its errors must keep their SQLSTATE, even if they come from another node */
	RowCallback on_row;     /* takes each row */
	TupleCallback on_tuple; /* instead, for rows that need not be taken apart */
	void *arg;              /* passed to the callback */
	const List *expects;    /* Column: what on_row takes the rows for; spool_row() needs none */
} Statement;

/* What the planner expects of a query. */
typedef struct Estimate
{
	double cost;
	double rows;
} Estimate;

#define is_true(text) same_text(text, "t")

/* Is offered each statement that has inputs, and returns whether it has run it. */
extern bool (*statement_hook)(const Statement *statement, DestReceiver *receiver, uint64 *processed);

extern uint64 sql_run(Statement statement);
extern List *sql_rows(Statement statement);
extern char *first_value(const List *rows);
extern char *sql_value(Statement statement);
extern List *sql_analyze(Statement statement);
extern Query *sql_parse(const Statement *statement);
extern uint64 sql_run_tree(const Statement *statement, Query *tree, const List *inputs,
						   DestReceiver *receiver);
extern Estimate sql_estimate(Statement statement);
extern ErrorData *try_in_subtransaction(void (*action)(void *), void *arg);
extern void return_row(Row row, void *result);
extern void spool_row(Row row, void *spool);

#endif
