/* Finding the rows of a relation that have one of many values. */
#ifndef DELTA_LOAD_READERS_SEARCH_H
#define DELTA_LOAD_READERS_SEARCH_H

typedef struct Search
{
	const char *from;      /* the relation, as a FROM item */
	const char *condition; /* that the rows have to meet as well, or NULL */
	List *columns;         /* Column: those that have the values, in base types */
	List *outputs;         /* Column: what on_row is given */
	int64 limit;           /* it gives up once it has fetched so many rows; 0 for never */
	bool is_distributed;   /* the rows are on other nodes, which cannot look values up one by one */
	Snapshot snapshot;
	RowCallback on_row;
	void *arg;

	/* These are counted on, so a Search may be used for several sets of values. */
	int32 queries; /* how many have been begun; none of them finds a row twice */
	int64 fetched; /* the rows that they have returned */
} Search;

#define search_gave_up(search) ((search)->limit > 0 && (search)->fetched >= (search)->limit)

extern Spool *search_values_of(Spool *rows);
extern void search_run(Search *search, Spool *values);
extern bool search_try(Search *search, Spool *values);
extern Statement search_sample(const Search *search);

#endif
