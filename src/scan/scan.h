/* The query that reads a delta. */
#ifndef DELTA_LOAD_SCAN_SCAN_H
#define DELTA_LOAD_SCAN_SCAN_H

#include "load/row.h"
#include "scan/reading.h"

/* A query on one source. Its SQL runs where the source lives, and calls its rows load->source.alias. */
typedef struct SourceScan
{
	Source *source;
	Params *params;
	char *from;                /* NULL for the source itself */
	Input input;               /* rows of this process that `from` reads, if any */
	bool with_xids;            /* the source itself has to show ctid and xmin */
	char *where;               /* the reader's condition, or NULL */
	List *values;              /* Column: the parts of the delta value */
	List *carried;             /* Column: what else the reader wants to know of each row */
	List *identity;            /* names of the source columns that go into a digest */
	char *extras[SCAN_EXTRAS]; /* SQL for each Extra; NULL if it is not wanted */
	bool ordered;              /* by the values */
	List *then_by;             /* Column: the order of rows whose values are equal, or not ordered */
	bool has_nulls;            /* among the values; those rows come first */
	int64 limit;               /* 0 if there is none */
	bool keys_only;            /* mapped columns outside the key come as NULL */
	bool unfiltered;           /* the load's filter does not apply */
} SourceScan;

/* A scan as SQL. */
typedef struct Fetch
{
	Source *source;
	Params *params;
	Input input;     /* as in the scan */
	List *inner;     /* Column: the outputs of inner_sql */
	char *inner_sql; /* runs where the source lives */
	List *outer;     /* Column: the outputs of outer_sql */
	char *outer_sql; /* NULL if the inner query says it all */
} Fetch;

extern SourceScan scan_of(Source *source);
extern char *scan_from(const Load *load, const SourceScan *scan);
extern char *scan_free_name(const char *wanted, const List *taken, const char *expressions);
extern List *scan_columns(const Load *load, const SourceScan *scan);
extern char *scan_select(const Load *load, const SourceScan *scan, const char *outputs);
extern void fetch_rows(const Fetch *fetch, Snapshot snapshot, RowCallback on_row, void *arg);
extern void scan_run(Reading *reading, const SourceScan *scan, RowCallback on_row, void *arg);
extern void scan_to_sink(Reading *reading, const SourceScan *scan);
extern bool scan_tuples_to_sink(Reading *reading, const SourceScan *scan);
extern void scan_all_to_sink(Reading *reading, const SourceScan *scan);

#endif
