/* The query that reads a delta. */
#ifndef DELTA_LOAD_SCAN_SCAN_H
#define DELTA_LOAD_SCAN_SCAN_H

#include "load/row.h"
#include "scan/reading.h"

/* A query on one source. Its SQL runs where the source lives, and knows the source's rows as load->alias. */
typedef struct SourceScan
{
	Source *source;
	Params *params;
	char *from; /* NULL for the source itself */
	char *where;
	List *values;   /* Column */
	List *identity; /* names of source columns */
	char *extras[SCAN_EXTRAS];
	bool ordered;   /* by the values */
	bool has_nulls; /* among the values; those rows come first */
	int64 limit;
	bool keys_only;
	bool unfiltered;
} SourceScan;

/* A scan as SQL. */
typedef struct Fetch
{
	Source *source;
	Params *params;
	List *inner; /* Column */
	char *inner_sql;
	List *outer;
	char *outer_sql; /* NULL if the inner query says it all */
} Fetch;

extern SourceScan scan_of(Source *source);
extern char *scan_from(const Load *load, const SourceScan *scan);
extern char *scan_free_name(const char *wanted, const List *taken, const char *expressions);
extern List *scan_columns(const Load *load, const SourceScan *scan);
extern void fetch_rows(const Fetch *fetch, Snapshot snapshot, RowCallback on_row, void *arg);
extern void scan_run(Reading *reading, const SourceScan *scan, RowCallback on_row, void *arg);
extern void scan_to_sink(Reading *reading, const SourceScan *scan);
extern bool scan_tuples_to_sink(Reading *reading, const SourceScan *scan);
extern void scan_all_to_sink(Reading *reading, const SourceScan *scan);

#endif
