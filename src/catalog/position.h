/* How far a load has read each shard of its source. */
#ifndef DELTA_LOAD_CATALOG_POSITION_H
#define DELTA_LOAD_CATALOG_POSITION_H

#include "catalog/record.h"

/*
 * What every position has. Each reader's own struct begins with this one, and its RecordType adds the columns
 * of shard_position that belong to that reader.
 */
typedef struct Position
{
	Stored stored;
	int32 load_id;
	Oid shard;
	bool started; /* the shard has been read */
	bool emptied; /* rows went without a trace, so the last batch has to compare keys */
	bool touched; /* not stored: something that belongs to the position has changed in another table */
} Position;

#define POSITION_FIELDS                                                                                      \
	FIELD(Position, INT4, load_id), FIELD(Position, OID, shard), FIELD(Position, BOOL, started),             \
		FIELD(Position, BOOL, emptied)

extern const RecordType position_type;

extern Position *position_create(const RecordType *type, int32 load_id, Oid shard);
extern List *positions_of(int32 load_id, const RecordType *type);
extern void forget_delivered_rows(int32 load_id);
extern void forget_position(Position *position);
extern void move_positions(int32 from, int32 to);
extern void forget_positions(int32 load_id);

#endif
