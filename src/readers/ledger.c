/*
 * The ledger: a sorted multiset of 16-byte digests, one for each delivered row of the open tail, stored in
 * chunks. A digest is SHA-256 of the row's identity, cut short; its first bit says that the row's delta value
 * is NULL. Ledgers outlive dumps and upgrades, so what goes into a digest is part of the stored format.
 */
#include "delta_load.h"

#include "common/cryptohash.h"
#include "common/sha2.h"
#include "libpq/pqformat.h"

#include "catalog/query.h"
#include "readers/ledger.h"

#define CHUNK_DIGESTS 4096
#define NULL_VALUED 0x80
#define OF_POSITION "load_id = $1::int AND shard = $2::oid"
#define POSITION_TEXTS(position) TEXTS(int_text((position)->base.load_id), int_text((position)->base.shard))

struct Digester
{
	List *indexes;
	Oid *types;
	FmgrInfo *outputs;
	StringInfoData bytes;
	pg_cryptohash_ctx *hash;
};

/* Prepares to digest rows that have `columns`, by the values at `indexes`. */
Digester *
digester_create(const List *columns, List *indexes)
{
	Digester *digester = palloc(sizeof(Digester));

	digester->indexes = indexes;
	digester->types = palloc(list_length(indexes) * sizeof(Oid));
	digester->outputs = palloc(list_length(indexes) * sizeof(FmgrInfo));
	digester->hash = pg_cryptohash_create(PG_SHA256);
	initStringInfo(&digester->bytes);
	each (Column, column, columns_at(columns, indexes))
	{
		Oid output;
		bool is_varlena;

		digester->types[index_of(column)] = getBaseType(column->type);
		getTypeOutputInfo(column->type, &output, &is_varlena);
		fmgr_info(output, &digester->outputs[index_of(column)]);
	}
	return digester;
}

/* Appends a value in a form that stays the same when its column is widened, and in every time zone. */
static void
add_value(StringInfo bytes, Datum value, Oid type, FmgrInfo *output)
{
	switch (type)
	{
		case INT2OID:
			pq_sendint64(bytes, DatumGetInt16(value));
			break;
		case INT4OID:
		case DATEOID:
			pq_sendint64(bytes, DatumGetInt32(value));
			break;
		case INT8OID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			pq_sendint64(bytes, DatumGetInt64(value));
			break;
		case FLOAT4OID:
			pq_sendfloat8(bytes, DatumGetFloat4(value));
			break;
		case FLOAT8OID:
			pq_sendfloat8(bytes, DatumGetFloat8(value));
			break;
		default:
			appendStringInfoString(bytes, OutputFunctionCall(output, value));
			appendStringInfoChar(bytes, '\0');
	}
}

void
digest_row(Digester *digester, Row row, uint8 flags, bool null_valued, pg_uuid_t *digest)
{
	StringInfo bytes = &digester->bytes;
	uint8 hash[PG_SHA256_DIGEST_LENGTH];

	resetStringInfo(bytes);
	pq_sendbyte(bytes, flags);
	for (int i = 0; i < list_length(digester->indexes); i++)
	{
		int index = list_nth_int(digester->indexes, i);

		pq_sendbyte(bytes, row.nulls[index]);
		if (!row.nulls[index])
			add_value(bytes, row.values[index], digester->types[i], &digester->outputs[i]);
	}
	if (pg_cryptohash_init(digester->hash) < 0 ||
		pg_cryptohash_update(digester->hash, (uint8 *) bytes->data, bytes->len) < 0 ||
		pg_cryptohash_final(digester->hash, hash, sizeof(hash)) < 0)
		elog(ERROR, "could not compute a digest: %s", pg_cryptohash_error(digester->hash));
	memcpy(digest->data, hash, UUID_LEN);
	digest->data[0] = (digest->data[0] & ~NULL_VALUED) | (null_valued ? NULL_VALUED : 0);
}

void
digester_end(Digester *digester)
{
	pg_cryptohash_free(digester->hash);
}

/* Returns the column of a spool of digests. uuid is the server's type for 16 bytes that sort as bytes. */
List *
digest_columns(void)
{
	return list_make1(make_column("digest", UUIDOID));
}

static void
unpack_chunk(Row row, void *spool)
{
	bytea *chunk = DatumGetByteaP(row.values[0]);
	Row digest = make_row(1);

	for (size_t at = 0; at < VARSIZE(chunk) - VARHDRSZ; at += UUID_LEN)
	{
		row_set(digest, 0, PointerGetDatum(VARDATA(chunk) + at));
		spool_put(spool, digest);
	}
}

/* Returns the position's stored digests, in order. */
Spool *
ledger_read(const SweptPosition *position)
{
	Spool *digests = spool_create(digest_columns());
	Statement statement =
		catalog_statement("SELECT digests FROM delta_load.ledger WHERE " OF_POSITION " ORDER BY chunk",
						  POSITION_TEXTS(position));

	statement.keep_plan = true;
	statement.on_row = unpack_chunk;
	statement.arg = digests;
	catalog_run(statement);
	return digests;
}

void
ledger_forget(SweptPosition *position)
{
	if (position->ledger_rows > 0)
		catalog_query("DELETE FROM delta_load.ledger WHERE " OF_POSITION, POSITION_TEXTS(position));
	position->ledger_rows = 0;
	position->ledger_columns = NIL;
}

/* Replaces the position's stored digests. */
void
ledger_write(SweptPosition *position, Spool *sorted_digests)
{
	ledger_forget(position);
	position->base.touched = true;
	if (sorted_digests->count == 0)
		return;

	Spool *chunks = spool_create(list_make2(make_column("chunk", INT4OID), make_column("digests", BYTEAOID)));
	bytea *bytes = palloc(VARHDRSZ + CHUNK_DIGESTS * UUID_LEN);
	Row chunk = make_row(2);
	Row digest;

	while (spool_next(sorted_digests, &digest))
	{
		int64 place = position->ledger_rows++ % CHUNK_DIGESTS;

		memcpy(VARDATA(bytes) + place * UUID_LEN, DatumGetPointer(digest.values[0]), UUID_LEN);
		if (place < CHUNK_DIGESTS - 1 && position->ledger_rows < sorted_digests->count)
			continue;
		SET_VARSIZE(bytes, VARHDRSZ + (place + 1) * UUID_LEN);
		row_set(chunk, 0, Int32GetDatum((int32) chunks->count));
		row_set(chunk, 1, PointerGetDatum(bytes));
		spool_put(chunks, chunk);
	}

	Statement statement =
		catalog_statement("INSERT INTO delta_load.ledger SELECT $1::int, $2::oid, chunk, digests FROM chunks",
						  POSITION_TEXTS(position));

	statement.inputs[0] = (Input){"chunks", chunks};
	catalog_run(statement);
	spool_end(chunks);
}

/* Keeps only the digests of rows whose value is NULL, since those are in the tail of every mark. */
void
ledger_keep_null_valued(SweptPosition *position)
{
	Spool *all = ledger_read(position);
	Spool *kept = spool_create(digest_columns());
	List *columns = position->ledger_columns;
	Row digest;

	while (spool_next(all, &digest))
		if (DatumGetUUIDP(digest.values[0])->data[0] & NULL_VALUED)
			spool_put(kept, digest);
	ledger_write(position, kept);
	position->ledger_columns = kept->count > 0 ? columns : NIL;
	spool_end(all);
	spool_end(kept);
}

/* Does a ledger of the load hold digests that were made from this source column? */
bool
ledger_uses_column(int32 load_id, const char *name)
{
	return catalog_query("SELECT FROM delta_load.shard_position WHERE load_id = $1::int AND ledger_rows > 0 "
						 "AND $2 = ANY (ledger_columns)",
						 TEXTS(int_text(load_id), name)) != NIL;
}

/* Follows the rename of a source column. It has to come before the positions are read. */
void
ledger_rename_column(int32 load_id, const char *old_name, const char *new_name)
{
	catalog_query(
		"UPDATE delta_load.shard_position SET ledger_columns = array_replace(ledger_columns, $2, $3) "
		"WHERE load_id = $1::int AND $2 = ANY (ledger_columns)",
		TEXTS(int_text(load_id), old_name, new_name));
	CommandCounterIncrement();
}
