/* What a shadow table holds. */
#ifndef DELTA_LOAD_CAPTURE_ENTRY_H
#define DELTA_LOAD_CAPTURE_ENTRY_H

#include "utils/array.h"

typedef enum Operation
{
	OP_INSERT = 'I',
	OP_UPDATE = 'U',
	OP_DELETE = 'D',
	OP_EMPTIED = 'T', /* rows went, or in a watch came or changed, and their keys are not recorded */
	OP_GAP = 'G',     /* keys holds the reason and, if it concerns only one, the subscriber */
} Operation;

/* The reason of a gap that the load of a view can bridge. Stored entries are compared with this text. */
#define GAP_LARGE_PARTITION "a large partition was attached to the source"

/* A row of a shadow table. */
typedef struct Entry
{
	ItemPointerData tid; /* where the row is */
	int64 era;           /* says in which cluster and table the xid was given */
	uint64 xid;          /* the top-level transaction that wrote it */
	int64 seq;           /* orders the entries of that transaction */
	TimestampTz written_at;
	char operation; /* an Operation */
	Datum keys;     /* text[rows][key columns] */
} Entry;

#define entry_has_keys(entry) ((entry)->operation != OP_EMPTIED && (entry)->operation != OP_GAP)

#endif
