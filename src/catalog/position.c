/* How far a load has read each shard of its source. */
#include "delta_load.h"

#include "catalog/position.h"
#include "catalog/query.h"
#include "catalog/reject.h"

static const Field position_fields[] = {POSITION_FIELDS, {NULL, 0, 0}};

/* This type is good for reading and deleting. Saving with it would wipe out the reader's part. */
const RecordType position_type = {"shard_position", sizeof(Position), position_fields};

/* Makes an empty position of a reader's type, without storing it. */
Position *
position_create(const RecordType *type, int32 load_id, Oid shard)
{
	Position *position = palloc0(type->size);

	position->load_id = load_id;
	position->shard = shard;
	return position;
}

/* Returns the stored positions of a load, as records of a reader's type. */
List *
positions_of(int32 load_id, const RecordType *type)
{
	return record_find(type, "shard_position_pkey", Int32GetDatum(load_id));
}

/* Deletes the ledgers, the keys that a command has been given, and the rejects that would come twice. */
static void
forget_ledgers(int32 load_id)
{
	rejects_forget(load_id, true);
	if (catalog_is_updated())
		catalog_query("DELETE FROM delta_load.known_key WHERE load_id = $1::int", TEXTS(int_text(load_id)));
	catalog_query("DELETE FROM delta_load.ledger WHERE load_id = $1::int", TEXTS(int_text(load_id)));
}

/*
 * Makes the rows and values that the load knows count as new again. The values stay on record as forgotten.
 */
void
forget_delivered_rows(int32 load_id)
{
	forget_ledgers(load_id);
	catalog_query(
		"UPDATE delta_load.known_value SET state = 'forgotten' WHERE load_id = $1::int AND state = 'loaded'",
		TEXTS(int_text(load_id)));
}

/* Deletes one shard's position, with its ledger. */
void
forget_position(Position *position)
{
	record_delete(&position_type, position);
	catalog_query("DELETE FROM delta_load.ledger WHERE load_id = $1::int AND shard = $2::oid",
				  TEXTS(int_text(position->load_id), int_text(position->shard)));
}

/* Deletes all that says how far the load has come. */
void
forget_positions(int32 load_id)
{
	each (Position, position, positions_of(load_id, &position_type))
		record_delete(&position_type, position);
	forget_ledgers(load_id);
	catalog_query("DELETE FROM delta_load.known_value WHERE load_id = $1::int", TEXTS(int_text(load_id)));
}

/* Gives all that forget_positions() would delete another load id. The tables are those of this release. */
void
move_positions(int32 from, int32 to)
{
	static const char *const tables[] = {"shard_position", "ledger", "known_key", "known_value"};

	for (size_t i = 0; i < lengthof(tables); i++)
		catalog_query(
			psprintf("UPDATE delta_load.%s SET load_id = $2::int WHERE load_id = $1::int", tables[i]),
			TEXTS(int_text(from), int_text(to)));
	catalog_query("UPDATE delta_load.reject SET load_id = $2::int WHERE load_id = $1::int AND key IS NULL",
				  TEXTS(int_text(from), int_text(to)));
	CommandCounterIncrement();
}
