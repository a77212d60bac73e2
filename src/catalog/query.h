/* Fixed statements that run as the owner of the private tables. */
#ifndef DELTA_LOAD_CATALOG_QUERY_H
#define DELTA_LOAD_CATALOG_QUERY_H

/* Passes its arguments as the text parameters $1, $2 and so on. */
#define TEXTS(...) lengthof(((const char *[]){__VA_ARGS__})), ((const char *[]){__VA_ARGS__})

extern Statement catalog_statement(const char *sql, int count, const char **texts);
extern List *catalog_query(const char *sql, int count, const char **texts);
extern List *system_query(const char *sql, int count, const char **texts);
extern uint64 catalog_run(Statement statement);
extern int64 catalog_next(const char *sequence);

#endif
