/* Reading so that a row which cannot be decoded, computed or cast does not end the scan. */
#ifndef DELTA_LOAD_SCAN_SIEVE_H
#define DELTA_LOAD_SCAN_SIEVE_H

#include "scan/scan.h"

/* A source row that could not be turned into a row of the delta. */
typedef struct BadRow
{
	char *error;
	List *columns;      /* Column: the source columns that the mapping and the outer query's filter read */
	List *texts;        /* their values */
	bool has_key;       /* the load has a key, and this row's could be computed and cast */
	bool is_unfiltered; /* it is not known whether the row is within the filter */
} BadRow;

/* The scans of a ReadScope that has one of these go on after a bad row. */
typedef struct Sieve
{
	const Load *load;
	MemoryContext context; /* lasts as long as the run */
	List *bad_rows;        /* BadRow: all that any scan has met */
	Spool *set_aside;      /* the bad rows that were read to be compared, as rows of the delta */

	/* Raises the error that casting a row or its key would. NULL if the load has no casts. */
	void (*try_casts)(Row row, bool key_only, void *arg);
	void *casts;
} Sieve;

/* What an outer query computes. Each step leaves out more, and has NULL in its place. */
typedef enum Effort
{
	COMPUTE_ALL,
	COMPUTE_RANK, /* the filter, the key and the order */
	COMPUTE_KEY,
	COMPUTE_NOTHING,
	EFFORTS
} Effort;

/* The outer queries read the inner one's rows under this name, which is unlikely to hide a user's table. */
#define FETCHED_ROWS "delta_load remote"

/* A scan whose outer query gives one row for each of the inner one's, in their order. */
typedef struct SievedScan
{
	const SourceScan *scan;
	const Fetch *fetch;
	char *outer_sql[EFFORTS];
	Column *filter;    /* NULL unless the outer query has to apply the load's filter */
	const int *origin; /* for each of scan_columns(), its place in the outer query, or -1 */
} SievedScan;

extern void sieve_fetch(Sieve *sieve, const SievedScan *sieved, Snapshot snapshot, RowCallback on_row,
						void *arg);
extern const BadRow *sieve_bad_row(const Sieve *sieve, Row row);

#endif
