/* What a snapshot shows of a source's tables and of the transactions that wrote their rows. */
#ifndef DELTA_LOAD_SOURCE_CENSUS_H
#define DELTA_LOAD_SOURCE_CENSUS_H

#include "source/xids.h"

/* One snapshot of a source. Ids have 64 bits here. */
typedef struct Census
{
	char *origin;   /* the source's own */
	char *recovery; /* changes when another server recovers, and so may have lost transactions */
	char *start;    /* changes when another server is restarted */
	List *tables;   /* texts: the OIDs of the tables that hold the rows */
	List *files;    /* texts: the file of each */
	XidView view;   /* the reading transaction counts as open; the storage is not set */
	uint64 floor;   /* all transactions below it had ended */
	uint64 ceiling; /* none from this one on had written a row that the snapshot shows */
} Census;

/* A number of rows, and the sum of the hashes of their places. */
typedef struct Tally
{
	int64 rows;
	int64 sum;
} Tally;

/* What a count of the source's rows is to watch: those written from `from` on, and at least up to `to`. */
typedef struct Watch
{
	uint64 from; /* 0 watches no row */
	uint64 to;
	bool sums; /* their places are to be summed */
} Watch;

/* The rows of one table. */
typedef struct TableCount
{
	char *table;
	int64 rows;
	Tally watched;
} TableCount;

extern void census_ask_ahead(const Source *source, const Watch *watch);
extern Census *census_take(const Source *source, Snapshot snapshot);
extern List *census_count(const Source *source, Snapshot snapshot, const Census *census, Watch watch);
extern List *census_rewritten(const Census *then, const Census *now);
extern bool census_may_be_renumbered(const Source *source, Snapshot snapshot, const List *tables, uint64 from,
									 uint64 to);
extern uint64 census_next_frozen(const Source *source, Snapshot snapshot, uint64 from, uint64 to);
extern uint64 census_checkpoint_xid(const Source *source);
extern char *sql_place(const char *alias);
extern char *sql_in_tables(const char *alias, const List *tables);

#endif
