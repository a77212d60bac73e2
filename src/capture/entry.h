/* What a shadow table holds. */
#ifndef DELTA_LOAD_CAPTURE_ENTRY_H
#define DELTA_LOAD_CAPTURE_ENTRY_H

#include "utils/array.h"

typedef enum Operation
{
	OP_INSERT = 'I',
	OP_UPDATE = 'U',
	OP_DELETE = 'D',
	OP_EMPTIED = 'T', /* rows went, and their keys are not recorded */
	OP_GAP = 'G',     /* keys holds the reason and, if it concerns only one, the reader */
} Operation;

/* A row of a shadow table. */
typedef struct Entry
{
	ItemPointerData tid;
	int64 era;
	uint64 xid;
	int64 seq;
	TimestampTz written_at;
	char operation;
	Datum keys; /* text[rows][key columns] */
} Entry;

#endif
