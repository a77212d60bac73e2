/* How far a load has read each shard of its source. */
#include "delta_load.h"

#include "catalog/position.h"
#include "catalog/query.h"
#include "catalog/record.h"
#include "util/strings.h"

static const Field position_fields[] = {
	FIELD(Position, INT4, load_id),
	FIELD(Position, OID, shard),
	FIELD(Position, BOOL, started),
	FIELD(Position, LIST, mark),
	FIELD(Position, BOOL, mark_open),
	FIELD(Position, LIST, highest),
	FIELD(Position, LIST, replay_until),
	FIELD(Position, LIST, candidate),
	FIELD(Position, BOOL, candidate_open),
	FIELD(Position, LIST, blockers),
	FIELD(Position, TIME, listed_at),
	FIELD(Position, LIST, stamp),
	FIELD(Position, INT8, ledger_rows),
	FIELD(Position, LIST, ledger_columns),
	FIELD(Position, TEXT, capture_from),
	FIELD(Position, TEXT, capture_to),
	FIELD(Position, BOOL, capture_inexact),
	FIELD(Position, BOOL, queue_copied),
	FIELD(Position, BOOL, swept),
	FIELD(Position, BOOL, emptied),
	{NULL, 0, 0},
};

const RecordType position_type = {"shard_position", sizeof(Position), position_fields};

List *
positions_of(int32 load_id)
{
	return record_find(&position_type, "shard_position_pkey", Int32GetDatum(load_id));
}

/* A rewind remembers how far the load had come, so that `history` can tell a replay from a change. */
void
forget_positions(int32 load_id, bool rewind)
{
	char *id = int_text(load_id);

	each (Position, position, positions_of(load_id))
	{
		Position blank = {.stored = position->stored,
						  .load_id = load_id,
						  .shard = position->shard,
						  .replay_until = position->highest ? position->highest : position->replay_until};

		if (rewind && get_rel_name(position->shard) != NULL)
			record_save(&position_type, &blank);
		else
			record_delete(&position_type, position);
	}
	catalog_query("DELETE FROM delta_load.ledger WHERE load_id = $1::int", TEXTS(id));
	catalog_query(
		rewind
			? "UPDATE delta_load.known_value SET state = 'forgotten' WHERE load_id = $1::int AND state = 'loaded'"
			: "DELETE FROM delta_load.known_value WHERE load_id = $1::int",
		TEXTS(id));
}
