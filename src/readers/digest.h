/* The hashes by which the delivered rows of the tail are known. */
#ifndef DELTA_LOAD_READERS_DIGEST_H
#define DELTA_LOAD_READERS_DIGEST_H

#include "utils/uuid.h"

/* This bit of a digest's first byte says that the row's delta value is NULL. */
#define DIGEST_NULL_VALUED 0x80

typedef struct Digester Digester;

extern Digester *digester_create(const List *columns, List *indexes);
extern void digest_row(Digester *digester, Row row, uint8 flags, bool null_valued, pg_uuid_t *digest);
extern void digester_end(Digester *digester);

#endif
