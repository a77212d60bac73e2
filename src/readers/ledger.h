/* The ledger. */
#ifndef DELTA_LOAD_READERS_LEDGER_H
#define DELTA_LOAD_READERS_LEDGER_H

#include "utils/uuid.h"

#include "catalog/position.h"

/* The position of a reader that goes through its source in the order of a value; see sweep.c. */
typedef struct SweptPosition
{
	Position base;
	List *mark;           /* all below it has been delivered; a text for each part of the value */
	bool mark_open;       /* rows equal to it may be undelivered */
	int64 ledger_rows;    /* the number of digests in the ledger */
	List *ledger_columns; /* the source columns that they were made from */
	bool swept;           /* a pass in batches has read all of this shard */
} SweptPosition;

#define SWEPT_FIELDS                                                                                         \
	POSITION_FIELDS, FIELD(SweptPosition, LIST, mark), FIELD(SweptPosition, BOOL, mark_open),                \
		FIELD(SweptPosition, INT8, ledger_rows), FIELD(SweptPosition, LIST, ledger_columns),                 \
		FIELD(SweptPosition, BOOL, swept)

#define swept_position(shard) ((SweptPosition *) (shard)->position)

typedef struct Digester Digester;

extern Digester *digester_create(const List *columns, List *indexes);
extern void digest_row(Digester *digester, Row row, uint8 flags, bool null_valued, pg_uuid_t *digest);
extern void digester_end(Digester *digester);
extern List *digest_columns(void);
extern Spool *ledger_read(const SweptPosition *position);
extern void ledger_forget(SweptPosition *position);
extern void ledger_write(SweptPosition *position, Spool *sorted_digests);
extern void ledger_keep_null_valued(SweptPosition *position);
extern bool ledger_uses_column(int32 load_id, const char *name);
extern void ledger_rename_column(int32 load_id, const char *old_name, const char *new_name);

#endif
