/* What the files that make and alter a mirror's objects have in common. */
#ifndef DELTA_LOAD_MIRROR_DDL_H
#define DELTA_LOAD_MIRROR_DDL_H

#define run_ddl(...) ((void) sql_run((Statement){.sql = psprintf(__VA_ARGS__)}))

extern char *sql_new_name(const char *name);
extern char *name_with_suffix(const char *name, const char *suffix, int attempt);
extern Oid provide_schema(const char *name);
extern char *problem_in(ErrorData *error);
extern char *problem_of(void (*action)(void *), void *arg);
extern char *problem_of_ddl(char *sql);

#endif
