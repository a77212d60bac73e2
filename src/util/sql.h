/*
 * Building SQL.
 *
 * Statements run under the load owner's search_path, so builders quote every name, qualify every operator,
 * function and type, and pass every value through param().
 */
#ifndef DELTA_LOAD_UTIL_SQL_H
#define DELTA_LOAD_UTIL_SQL_H

#include "util/column.h"

/* The values of a statement, collected while its text is built. */
typedef struct Params
{
	bool as_literals; /* for another server, whose COPY takes no parameters */
	List *texts;      /* the values of $1, $2 and so on, as text */
	List *types;      /* the OIDs of their types */
} Params;

extern Params *make_params(bool as_literals);
extern char *param(Params *params, const char *text, Oid type);
extern char *sql_relation(Oid relid);
extern char *relation_label(Oid relid);
extern char *sql_column(const char *alias, const char *name);
extern char *sql_names(const List *names, const char *alias);
extern char *sql_type(Oid type, int32 typmod);
extern char *sql_column_type(const Column *column);
extern char *sql_operator(Oid type, const char *symbol);
extern char *sql_equal(const char *a, const char *b, Oid type, bool nullable);
extern char *sql_same_image(const List *a, const List *b);
extern char *sql_and(const char *a, const char *b);
extern char *sql_where(const char *condition);
extern char *private_name(int number);
extern char *sql_any_null(const List *columns);

#endif
