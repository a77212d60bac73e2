/* What a load wants of its feed. It is stored, since others decode for the load while it does not run. */
#ifndef DELTA_LOAD_LOGICAL_INTEREST_H
#define DELTA_LOAD_LOGICAL_INTEREST_H

#include "logical/feed.h"
#include "logical/publication.h"

/* A row of the table "feed_interest". It is written under the feed's lock. */
typedef struct Interest
{
	Stored stored;
	int32 load_id;
	Oid shard;
	int32 feed_id;
	int64 era;         /* of that feed */
	char *origin;      /* as in Source; it ends with the table's OID on its server */
	char *publication; /* the name on that server */
	char *stamp;       /* the version of that publication */
	List *key_names;   /* the server's names of the key's columns */
	List *key_numbers; /* their numbers, which a new name does not change */
	int64 queued_to;   /* the LSN before which commits are queued, even if the feed is further back */
} Interest;

extern Interest *interest_wanted(const Feed *feed, const Definition *def, const Source *source,
								 const Published *publication);
extern Interest *interest_stored(int32 load_id, Oid shard);
extern bool interest_goes_on(const Interest *stored, const Interest *wanted);
extern void interest_save(Interest *wanted, const Interest *stored);
extern Oid interest_table(const Interest *interest);
extern List *interests_in(const Feed *feed);
extern void interests_forget_unused(int32 load_id);

#endif
