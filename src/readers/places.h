/* The ledger of an xmin load. */
#ifndef DELTA_LOAD_READERS_PLACES_H
#define DELTA_LOAD_READERS_PLACES_H

#include "readers/sighting.h"
#include "scan/scan.h"

/* How much of a place in the ledger still identifies a row. */
typedef enum Recall
{
	RECALL_NOTHING,
	RECALL_WRITER, /* its xmin and its table: a rewrite has moved the rows */
	RECALL_PLACE,
} Recall;

/* What places_survey() finds. */
typedef struct Survey
{
	int64 known;   /* how many rows the stored ledger knows */
	Spool *ledger; /* the ledger of the new sighting */
} Survey;

extern SourceScan scan_with_places(const Load *load, Source *source, const List *tables);
extern void select_where_it_lives(Reading *reading, const Source *source, char *sql, List *columns,
								  RowCallback on_row, void *arg);
extern Survey places_survey(Reading *reading, Shard *shard, const Sighting *then, Recall recall,
							Sighting *now);
extern void places_deliver(Reading *reading, Shard *shard, SourceScan scan, Recall recall);

#endif
