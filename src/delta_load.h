/* What every file needs: the common server headers, settings, errors and lists of strings. */
#ifndef DELTA_LOAD_H
#define DELTA_LOAD_H

#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "executor/tuptable.h"
#include "fmgr.h"
#include "funcapi.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "nodes/pg_list.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "compat.h"

#define EXTENSION_NAME "delta_load"

/* Stated limits; docs/reference.md lists them. */
#define MAX_NAME_BYTES 200
#define MAX_OPTION_BYTES 262144
#define MAX_KEY_COLUMNS INDEX_MAX_KEYS
#define MAX_ROW_COLUMNS 1616 /* leaves room in a tuple for what a scan adds to them */
#define MAX_RANGE_WORKERS 32
#define MAX_PARTITION_BOUNDS 1000
#define MAX_LOAD_WORKERS 64
#define MIN_SCHEDULE_MS 100

/* module.c */
extern bool setting_fast_paths;
extern bool setting_paused;
extern int setting_max_workers;
extern int setting_run_timeout;
extern int setting_keep_runs;
extern int setting_standby_margin;
extern int setting_notice_interval;

/* Loops over a list of pointers; index_of(var) counts from 0. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define each(type, var, list)                                                                                \
	for (type *var = NULL, *var##_once = (void *) &var; var##_once != NULL; var##_once = NULL)               \
		for (ForEachState var##_state = {(list), 0}; var##_state.i < list_length(var##_state.l) &&           \
													 (var = list_nth(var##_state.l, var##_state.i), true);   \
			 var##_state.i++)
/* NOLINTEND(bugprone-macro-parentheses) */
#define index_of(var) (var##_state.i)

/* An error or warning about the load called `name`. */
#define load_report(level, name, code, hint, ...)                                                            \
	ereport(level, errcode(code), errmsg("load \"%s\": %s", name, psprintf(__VA_ARGS__)), errhint("%s", hint))
#define load_error(name, code, hint, ...) load_report(ERROR, name, code, hint, __VA_ARGS__)
#define option_error(name, hint, ...) load_error(name, ERRCODE_INVALID_PARAMETER_VALUE, hint, __VA_ARGS__)

/* strings.c. A NULL string is SQL's NULL, in lists too. */
extern bool same_text(const char *a, const char *b);
extern bool same_texts(const List *a, const List *b);
extern int text_position_in(const List *list, const char *text);
#define has_text(list, text) (text_position_in(list, text) >= 0)
extern bool has_all_texts(const List *list, const List *wanted);
extern List *add_text_once(List *list, const char *text);
extern List *copy_texts(const List *list);
extern char *join_texts(const List *list, const char *separator);
extern char *trimmed(const char *text);
extern char *int_text(int64 number);
extern Datum texts_to_array(const List *list);
extern List *array_to_texts(Datum array);
extern char *texts_to_literal(const List *list);
extern List *literal_to_texts(const char *literal);
extern char *datum_to_text(Datum value, Oid type);
extern Datum text_to_datum(const char *text, Oid type);
extern char *required_text_arg(FunctionCallInfo fcinfo, int number, const char *name);
extern int64 interval_microseconds(const Interval *interval);

#endif
