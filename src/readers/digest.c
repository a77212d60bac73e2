/*
 * A digest is SHA-256 of a row's delta value and identity, cut to 16 bytes. Ledgers outlive dumps and
 * upgrades, so what goes into a digest is part of the stored format.
 */
#include "delta_load.h"

#include "common/cryptohash.h"
#include "common/sha2.h"
#include "libpq/pqformat.h"
#include "utils/fmgroids.h"

#include "readers/digest.h"

/* Shorter values are collected, and hashed in one call. */
#define PIECE_BYTES 8192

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

static void
check_hashing(const Digester *digester, int outcome)
{
	if (outcome < 0)
		elog(ERROR, "could not compute a digest: %s", pg_cryptohash_error(digester->hash));
}

/* Hashes the bytes that have been collected. */
static void
flush_bytes(Digester *digester)
{
	check_hashing(digester,
				  pg_cryptohash_update(digester->hash, (uint8 *) digester->bytes.data, digester->bytes.len));
	resetStringInfo(&digester->bytes);
}

/* Adds bytes piece by piece, so that a large value is not copied. */
static void
add_bytes(Digester *digester, const char *data, size_t length, bool in_hex)
{
	StringInfo bytes = &digester->bytes;

	for (size_t at = 0; at < length; at += PIECE_BYTES)
	{
		int piece = (int) Min(length - at, PIECE_BYTES);

		if (in_hex)
		{
			enlargeStringInfo(bytes, 2 * piece);
			bytes->len += (int) hex_encode(data + at, piece, bytes->data + bytes->len);
		}
		else
			appendBinaryStringInfo(bytes, data + at, piece);
		if (bytes->len >= PIECE_BYTES)
		{
			flush_bytes(digester);
			CHECK_FOR_INTERRUPTS();
		}
	}
}

/* Adds what the output function prints, and a zero byte. Strings and bytea need not be printed for that. */
static void
add_printed(Digester *digester, Datum value, FmgrInfo *output)
{
	Oid function = output->fn_oid;

	if (function == F_TEXTOUT || function == F_VARCHAROUT || function == F_BPCHAROUT ||
		function == F_JSON_OUT || function == F_BYTEAOUT)
	{
		struct varlena *plain = PG_DETOAST_DATUM_PACKED(value);

		/* A run sets bytea_output to hex. */
		if (function == F_BYTEAOUT)
			appendStringInfoString(&digester->bytes, "\\x");
		add_bytes(digester, VARDATA_ANY(plain), VARSIZE_ANY_EXHDR(plain), function == F_BYTEAOUT);
		if ((Pointer) plain != DatumGetPointer(value))
			pfree(plain);
	}
	else
	{
		char *text = OutputFunctionCall(output, value);

		add_bytes(digester, text, strlen(text), false);
	}
	appendStringInfoChar(&digester->bytes, '\0');
}

/* Appends a value in a form that stays the same when its column is widened, and in every time zone. */
static void
add_value(Digester *digester, Datum value, Oid type, FmgrInfo *output)
{
	StringInfo bytes = &digester->bytes;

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
			add_printed(digester, value, output);
	}
}

void
digest_row(Digester *digester, Row row, uint8 flags, bool null_valued, pg_uuid_t *digest)
{
	StringInfo bytes = &digester->bytes;
	uint8 hash[PG_SHA256_DIGEST_LENGTH];

	check_hashing(digester, pg_cryptohash_init(digester->hash));
	pq_sendbyte(bytes, flags);
	for (int i = 0; i < list_length(digester->indexes); i++)
	{
		int index = list_nth_int(digester->indexes, i);

		pq_sendbyte(bytes, row.nulls[index]);
		if (!row.nulls[index])
			add_value(digester, row.values[index], digester->types[i], &digester->outputs[i]);
	}
	flush_bytes(digester);
	check_hashing(digester, pg_cryptohash_final(digester->hash, hash, sizeof(hash)));
	memcpy(digest->data, hash, UUID_LEN);
	digest->data[0] = (digest->data[0] & ~DIGEST_NULL_VALUED) | (null_valued ? DIGEST_NULL_VALUED : 0);
}

void
digester_end(Digester *digester)
{
	pg_cryptohash_free(digester->hash);
}
