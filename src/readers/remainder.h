/* Delivering the rows of one sighting in batches. */
#ifndef DELTA_LOAD_READERS_REMAINDER_H
#define DELTA_LOAD_READERS_REMAINDER_H

#include "readers/places.h"

extern char *sql_in_remainder(const char *alias, const Remainder *remainder, const Sighting *sighting,
							  uint64 ceiling);
extern bool remainder_read(Reading *reading, Shard *shard, Remainder *remainder, const Sighting *sighting,
						   uint64 ceiling);

#endif
