/* Users' SQL fragments. */
#ifndef DELTA_LOAD_LOAD_EXPRESSION_H
#define DELTA_LOAD_LOAD_EXPRESSION_H

#include "load/load.h"

typedef struct Token
{
	int kind;
	int start;
} Token;

extern void with_option_errors(const char *load_name, const char *option, void (*action)(void *), void *arg);
extern char *canonical_value(const char *load_name, const char *option, const char *text, Oid type);
extern List *scan_tokens(const char *text);
extern Column *parse_expression(const Load *load, const char *option, const char *text, Oid relid,
								List **relations);
extern Node *parse_expression_tree(const char *load_name, const char *option, const char *text, Oid relid);
extern List *add_columns_read(List *names, Node *expression, Oid relid);
extern Column *parse_condition(const Load *load, const char *option, const char *text, Oid relid);
extern List *parse_order_by(const Load *load);
extern char *parse_single_value(const Load *load, const char *option, const char *text, Oid *type);
extern void check_query_rights(const Load *load, const char *option, char *sql);

#endif
