/* What every file needs: common server headers, the limits, a loop over lists, and errors about a load. */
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

#include "util/compat.h"

#define EXTENSION_NAME "delta_load"

/* For a memory context that each member of a group has. Blocks that went on doubling would be half empty. */
#define STEADY_CONTEXT_SIZES 0, 1024, (16 * (Size) 1024)

/* Stated limits; docs/reference.md lists them. */
#define MAX_NAME_BYTES 200
#define MAX_OPTION_BYTES 262144
#define MAX_KEY_COLUMNS INDEX_MAX_KEYS
#define MAX_ROW_COLUMNS 1616 /* leaves room in a tuple for what a scan adds to them */
#define MAX_RANGE_WORKERS 32
#define MAX_PARTITION_BOUNDS 1000
#define MAX_LOAD_WORKERS 64
#define MIN_SCHEDULE_MS 100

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

/* The utilities that nearly every file uses. They rely on all of the above. */
#include "util/column.h"
#include "util/execute.h"
#include "util/settings.h"
#include "util/spool.h"
#include "util/sql.h"
#include "util/strings.h"
#include "util/types.h"

#endif
