/* The ledger. */
#ifndef DELTA_LOAD_READERS_LEDGER_H
#define DELTA_LOAD_READERS_LEDGER_H

#include "utils/uuid.h"

#include "catalog/position.h"
#include "util/column.h"
#include "util/spool.h"

typedef struct Digester Digester;

extern Digester *digester_create(const List *columns, List *indexes);
extern void digest_row(Digester *digester, Row row, uint8 flags, bool null_valued, pg_uuid_t *digest);
extern void digester_end(Digester *digester);
extern List *digest_columns(void);
extern Spool *ledger_read(const Position *position);
extern void ledger_forget(Position *position);
extern void ledger_write(Position *position, Spool *sorted_digests);
extern void ledger_keep_null_valued(Position *position);

#endif
