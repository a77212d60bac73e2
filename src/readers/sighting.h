/* The position of an xmin load. */
#ifndef DELTA_LOAD_READERS_SIGHTING_H
#define DELTA_LOAD_READERS_SIGHTING_H

#include "readers/ledger.h"
#include "source/census.h"

/* The rows that one snapshot showed: those written below its floor, and those whose places the ledger has. */
typedef struct Sighting
{
	Census census;
	int64 rows;     /* how many there were */
	int64 sum;      /* of the hashes of the ledger's places */
	uint64 covered; /* the ledger has all of them that were written from the floor up to here */
	uint64 expiry;  /* once the counter has passed this, new rows cannot be told from old ones */
	bool is_mixed;  /* rows that come later may have the xmin of one in the ledger */
} Sighting;

/* The rows of the last sighting that batches have yet to deliver. None of them is in its ledger. */
typedef struct Remainder
{
	uint64 from;       /* those written from this transaction on, unless it is 0 */
	List *tables;      /* and all of these tables */
	char *after_tid;   /* the place at which the last batch ended; NULL before the first */
	char *after_table; /* the table of that place */
} Remainder;

typedef struct XminPosition
{
	SweptPosition sweep; /* only its ledger is used */
	List *sighting;
	List *remainder;
} XminPosition;

#define xmin_position(shard) ((XminPosition *) (shard)->position)

extern const RecordType xmin_position_type;

extern Sighting *sighting_of(const XminPosition *position);
extern void sighting_keep(XminPosition *position, const Sighting *sighting);
extern Remainder *remainder_of(const XminPosition *position);
extern void remainder_keep(XminPosition *position, const Remainder *remainder);

#endif
