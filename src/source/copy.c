/*
 * Streaming a query's rows by binary COPY:
 *
 *     COPY (SELECT a::bigint, concat(b) FROM (<query>) q) TO STDOUT (FORMAT binary)
 *
 * A column that has no binary form in common travels like b, as the text of its output function, and is read
 * by the local type's input function, just as postgres_fdw does it. Input functions and domain checks run as
 * the load's owner.
 */
#include "delta_load.h"

#include "libpq/pqformat.h"
#include "mb/pg_wchar.h"
#include "port/pg_bswap.h"

#include "remote/link.h"
#include "remote/message.h"
#include "remote/query.h"
#include "source/copy.h"
#include "util/blame.h"

/* The signature, no flags and no extension. */
static const char copy_header[19] = "PGCOPY\n\377\r\n";

typedef enum Decoding
{
	DECODE_INT4,
	DECODE_INT8,
	DECODE_TIMESTAMP,
	DECODE_TEXT,
	DECODE_RECEIVE,
	DECODE_INPUT,
} Decoding;

typedef struct Decoder
{
	const Column *column;
	Decoding decoding;
	FmgrInfo function;
	Oid io_parameter;
	int32 typmod; /* of the base type */
	bool is_domain;
	void *domain_cache;
} Decoder;

typedef struct Copy
{
	const Source *source;
	int width;
	Decoder *decoders;
	bool has_domains;
	Decoder *current; /* NULL between fields */
	Row row;
	MemoryContext context;
	bool is_bytes; /* the one column is a bytea on the other server too */

	/* Only for remote_copy_all(). */
	Spool *encoded; /* gets the bytes of each row, which are decoded afterwards */
	Spool *decoded;
	Datum bytes;          /* of the row that is being decoded */
	StringInfoData field; /* of which one is tried alone */
	UndecodedCallback on_undecoded;
	void *arg;
	const Meanwhile *meanwhile; /* may be NULL */
} Copy;

static bool
is_string(Oid type)
{
	return type == TEXTOID || type == VARCHAROID || type == BPCHAROID;
}

/*
 * Does the binary form mean the same on every server? Not if it holds OIDs (reg*, records), depends on a
 * setting (money) or changed its meaning (interval, in 17). Nor if it holds text, which a receive function
 * would take to be in this session's client encoding.
 */
static bool
has_portable_binary(Oid type)
{
	static const Oid portable[] = {BOOLOID,    INT2OID,  INT4OID, INT8OID,   FLOAT4OID,    FLOAT8OID,
								   NUMERICOID, DATEOID,  TIMEOID, TIMETZOID, TIMESTAMPOID, TIMESTAMPTZOID,
								   UUIDOID,    BYTEAOID, INETOID, CIDROID,   MACADDROID};
	Oid element = get_element_type(type);

	for (size_t i = 0; i < lengthof(portable); i++)
		if (type == portable[i] || (element == portable[i] && type == get_array_type(element)))
			return true;
	return false;
}

/* Chooses how to read a binary value. The commonest types are read in place, without a function call. */
static Decoding
binary_decoding(Oid type, int32 typmod)
{
	if (type == INT4OID)
		return DECODE_INT4;
	if (type == INT8OID)
		return DECODE_INT8;
	return (type == TIMESTAMPOID || type == TIMESTAMPTZOID) && typmod < 0 ? DECODE_TIMESTAMP : DECODE_RECEIVE;
}

/*
 * Returns what to select for the column. The casts change no value; they make sure of the form on the wire.
 */
static char *
prepare_decoder(Decoder *decoder, const Copy *copy, const Column *column)
{
	const Source *source = copy->source;
	const char *name = quote_identifier(column->name);
	ColumnFacts *facts = column->plain ? source_facts(source, column->plain) : NULL;
	int32 typmod = column->typmod;
	Oid type = getBaseTypeAndTypmod(column->type, &typmod);
	bool same_type = facts ? facts->base_type == type : type == BOOLOID || copy->is_bytes;
	bool binary = same_type && has_portable_binary(type);
	Oid function;

	*decoder = (Decoder){.column = column, .typmod = typmod, .is_domain = type != column->type};
	if (binary)
	{
		decoder->decoding = binary_decoding(type, typmod);
		getTypeBinaryInputInfo(type, &function, &decoder->io_parameter);
	}
	else
	{
		decoder->decoding = is_string(type) && typmod < 0 ? DECODE_TEXT : DECODE_INPUT;
		getTypeInputInfo(type, &function, &decoder->io_parameter);
	}
	fmgr_info(function, &decoder->function);
	if (binary || (same_type && is_string(type)))
		return psprintf("%s::%s", name, sql_type(type, -1));

	/* A cast to text is not always the output function, and IS NULL would be true of a row of NULLs. */
	return psprintf("CASE WHEN %s IS DISTINCT FROM NULL THEN concat(%s) END", name, name);
}

static void
check_format(bool holds)
{
	if (unlikely(!holds))
		ereport(ERROR, errcode(ERRCODE_BAD_COPY_FILE_FORMAT),
				errmsg("the other server sent malformed COPY data"));
}

/* Returns the next bytes of a message, and moves past them. */
static inline char *
take_bytes(StringInfo data, int length)
{
	check_format(length >= 0 && length <= data->len - data->cursor);
	data->cursor += length;
	return data->data + data->cursor - length;
}

static inline int32
take_int32(StringInfo data)
{
	uint32 value;

	memcpy(&value, take_bytes(data, sizeof(value)), sizeof(value));
	return (int32) pg_ntoh32(value);
}

static inline int64
take_int64(StringInfo data)
{
	uint64 value;

	memcpy(&value, take_bytes(data, sizeof(value)), sizeof(value));
	return (int64) pg_ntoh64(value);
}

/*
 * Returns a field as text. The other server has converted it to this database's encoding, but is not trusted
 * to have.
 */
static inline char *
take_text(StringInfo field)
{
	pg_verifymbstr(field->data, field->len, false);
	return take_bytes(field, field->len);
}

static inline Datum
decode_value(Decoder *decoder, StringInfo field)
{
	Timestamp stamp;

	switch (decoder->decoding)
	{
		case DECODE_INT4:
			return Int32GetDatum(take_int32(field));
		case DECODE_INT8:
			return Int64GetDatum(take_int64(field));
		case DECODE_TIMESTAMP:
			stamp = take_int64(field);
			check_format(IS_VALID_TIMESTAMP(stamp) || TIMESTAMP_NOT_FINITE(stamp));
			return TimestampGetDatum(stamp);
		case DECODE_TEXT:
			return PointerGetDatum(cstring_to_text_with_len(take_text(field), field->len));
		case DECODE_RECEIVE:
			return ReceiveFunctionCall(&decoder->function, field, decoder->io_parameter, decoder->typmod);
		case DECODE_INPUT:
			return InputFunctionCall(&decoder->function, take_text(field), decoder->io_parameter,
									 decoder->typmod);
	}
	pg_unreachable();
}

/*
 * Reads the fields of one row into copy->row. Each is terminated in place, for the functions that expect
 * that; libpq leaves room after the last.
 */
static void
decode_row(Copy *copy, StringInfo message)
{
	for (int i = 0; i < copy->width; i++)
	{
		Decoder *decoder = &copy->decoders[i];
		int32 length = take_int32(message);

		copy->row.values[i] = (Datum) 0;
		copy->row.nulls[i] = length == -1;
		if (length == -1)
			continue;

		StringInfoData field = {.data = take_bytes(message, length), .len = length, .maxlen = length + 1};
		char following = field.data[length];

		copy->current = decoder;
		field.data[length] = '\0';
		copy->row.values[i] = decode_value(decoder, &field);
		field.data[length] = following;
		check_format(field.cursor == length);
	}
	copy->current = NULL;
}

/*
 * Checks the row's domain constraints. The row of a deleted key is NULL in all other columns, whatever their
 * domains say.
 */
static void
check_domains(Copy *copy)
{
	Row row = copy->row;
	bool absent = false;

	for (int i = 0; i < copy->width; i++)
		absent |= copy->decoders[i].column->marks_absence && !row.nulls[i] && DatumGetBool(row.values[i]);
	for (int i = 0; i < copy->width; i++)
	{
		Decoder *decoder = copy->current = &copy->decoders[i];

		if (decoder->is_domain && !(row.nulls[i] && (absent || decoder->column->plain == NULL)))
			domain_check(row.values[i], row.nulls[i], decoder->column->type, &decoder->domain_cache,
						 copy->context);
	}
	copy->current = NULL;
}

static void
name_column_in_errors(void *arg)
{
	const Copy *copy = arg;

	if (copy->current && copy->current->column->plain)
		errcontext("column \"%s\" of remote table %s", copy->current->column->plain, copy->source->name);
	else if (copy->current)
		errcontext("value computed from remote table %s", copy->source->name);
}

/* Keeps the bytes of the next row of a message. */
static void
keep_encoded(Copy *copy, StringInfo message)
{
	int start = message->cursor;

	for (int i = 0; i < copy->width; i++)
	{
		int32 length = take_int32(message);

		if (length != -1)
			(void) take_bytes(message, length);
	}

	Datum bytes = PointerGetDatum(cstring_to_text_with_len(message->data + start, message->cursor - start));

	spool_put(copy->encoded, (Row){&bytes, &(bool){false}});
}

/* Returns a copy of kept bytes, with the room after them that decode_row() needs. */
static StringInfo
message_of(Datum bytes)
{
	StringInfo message = makeStringInfo();

	appendBinaryStringInfo(message, VARDATA_ANY(DatumGetPointer(bytes)),
						   (int) VARSIZE_ANY_EXHDR(DatumGetPointer(bytes)));
	return message;
}

/* Decodes the kept rows from where the last call has stopped. */
static void
decode_rest(void *arg)
{
	Copy *copy = arg;
	MemoryContext row_context =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load decoded row", ALLOCSET_DEFAULT_SIZES);
	Row encoded;

	for (; spool_next(copy->encoded, &encoded); MemoryContextReset(row_context))
	{
		MemoryContext caller = MemoryContextSwitchTo(row_context);

		copy->bytes = encoded.values[0];
		decode_row(copy, message_of(copy->bytes));
		if (copy->has_domains)
			check_domains(copy);
		spool_put(copy->decoded, copy->row);
		MemoryContextSwitchTo(caller);
	}
}

/* Decodes copy->field, which has no data if it is NULL, into the current column. */
static void
decode_field(void *arg)
{
	Copy *copy = arg;
	Decoder *decoder = copy->current;
	ptrdiff_t index = decoder - copy->decoders;
	bool is_null = copy->field.data == NULL;
	Datum value = is_null ? (Datum) 0 : decode_value(decoder, &copy->field);

	if (decoder->is_domain && !(is_null && decoder->column->plain == NULL))
		domain_check(value, is_null, decoder->column->type, &decoder->domain_cache, copy->context);
	copy->row.values[index] = value;
	copy->row.nulls[index] = is_null;
}

/* Returns the value of a field as text, whatever the local type's modifier and domain would say of it. */
static char *
field_as_text(const Decoder *decoder, StringInfo field)
{
	Decoder lenient = *decoder;

	field->cursor = 0;
	if (decoder->decoding == DECODE_TEXT || decoder->decoding == DECODE_INPUT)
		return take_text(field);
	lenient.typmod = -1;
	return datum_to_text(decode_value(&lenient, field), getBaseType(decoder->column->type));
}

/* Decodes the row that has failed field by field, and passes it on. */
static void
pass_undecoded(Copy *copy, ErrorData *error)
{
	StringInfo message = message_of(copy->bytes);
	char **texts = palloc0(copy->width * sizeof(char *));
	bool *failed = palloc0(copy->width * sizeof(bool));

	for (int i = 0; i < copy->width; i++)
	{
		int32 length = take_int32(message);

		copy->field = (StringInfoData){0};
		if (length != -1)
		{
			initStringInfo(&copy->field);
			appendBinaryStringInfo(&copy->field, take_bytes(message, length), length);
		}
		copy->current = &copy->decoders[i];
		copy->row.nulls[i] = true;
		failed[i] = try_with_rows(decode_field, copy) != NULL;
		if (failed[i] && length != -1)
			texts[i] = field_as_text(copy->current, &copy->field);
	}
	copy->current = NULL;
	copy->on_undecoded(copy->row, texts, failed, error, copy->arg);
}

/* Decodes all kept rows. */
static void
decode_kept_rows(Copy *copy)
{
	MemoryContext try_context =
		AllocSetContextCreate(copy->context, "delta_load decoding", ALLOCSET_DEFAULT_SIZES);
	ErrorData *error;

	MemoryContextSwitchTo(try_context);
	for (; (error = try_with_rows(decode_rest, copy)) != NULL; MemoryContextReset(try_context))
		pass_undecoded(copy, error);
	MemoryContextSwitchTo(copy->context);
	spool_end(copy->encoded);
}

/*
 * Passes each row of the COPY to the callback. A row never spans two messages, and the header shares one
 * with the first row.
 */
static void
receive_rows(Copy *copy, RowCallback on_row, void *arg)
{
	Remote *remote = copy->source->remote;
	MemoryContext row_context =
		AllocSetContextCreate(copy->context, "delta_load remote row", ALLOCSET_DEFAULT_SIZES);
	int length;

	for (bool first = true; (length = remote_next_copy_data(remote)) > 0; first = false)
	{
		StringInfoData message = {.data = remote->copy_data, .len = length};

		if (first)
			check_format(
				memcmp(take_bytes(&message, sizeof(copy_header)), copy_header, sizeof(copy_header)) == 0);
		while (message.cursor < length)
		{
			int16 fields = (int16) pq_getmsgint(&message, sizeof(int16));

			if (fields == -1)
				break;
			check_format(fields == copy->width);
			CHECK_FOR_INTERRUPTS();
			MemoryContextSwitchTo(row_context);
			if (copy->encoded)
				keep_encoded(copy, &message);
			else
			{
				decode_row(copy, &message);
				if (copy->has_domains)
					check_domains(copy);
				on_row(copy->row, arg);
			}
			MemoryContextSwitchTo(copy->context);
			MemoryContextReset(row_context);
		}
	}
}

static void
run_copy(Copy copy, const char *sql, const List *columns, RowCallback on_row, void *arg)
{
	const Source *source = copy.source;
	ErrorContextCallback errors = {
		.previous = error_context_stack, .callback = name_column_in_errors, .arg = &copy};
	List *outputs = NIL;

	copy.context =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load remote copy", ALLOCSET_DEFAULT_SIZES);

	MemoryContext caller = MemoryContextSwitchTo(copy.context);

	copy.decoders = palloc(copy.width * sizeof(Decoder));
	copy.row = make_row(copy.width);
	each (Column, column, columns)
	{
		outputs = lappend(outputs, prepare_decoder(&copy.decoders[index_of(column)], &copy, column));
		copy.has_domains |= copy.decoders[index_of(column)].is_domain;
	}
	remote_start_copy(
		source->remote,
		psprintf("COPY (SELECT %s FROM (%s) q) TO STDOUT (FORMAT binary)", join_texts(outputs, ", "), sql),
		copy.meanwhile);
	error_context_stack = &errors;
	receive_rows(&copy, on_row, arg);
	if (copy.encoded)
		decode_kept_rows(&copy);
	error_context_stack = errors.previous;
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(copy.context);
}

/*
 * `sql` has no parameters and names its outputs like `columns`, whose order and local types the rows
 * get. The callback may overwrite the row and run local SQL, but must not use the connection.
 */
void
remote_copy(const Source *source, const char *sql, const List *columns, RowCallback on_row, void *arg)
{
	run_copy((Copy){.source = source, .width = list_length(columns)}, sql, columns, on_row, arg);
}

/* Does the same for a query whose only output is the bytea "data". */
void
remote_copy_bytes(const Source *source, const char *sql, RowCallback on_row, void *arg)
{
	run_copy((Copy){.source = source, .width = 1, .is_bytes = true}, sql,
			 list_make1(make_column("data", BYTEAOID)), on_row, arg);
}

/*
 * Does what remote_copy() does, and does `meanwhile`, if given, between sending the query and taking its
 * first row.
 */
void
remote_copy_during(const Source *source, const char *sql, const List *columns, RowCallback on_row, void *arg,
				   const Meanwhile *meanwhile)
{
	run_copy((Copy){.source = source, .width = list_length(columns), .meanwhile = meanwhile}, sql, columns,
			 on_row, arg);
}

/*
 * Does the same into a spool, and goes on after a row that cannot be decoded. The callback gets that instead.
 */
void
remote_copy_all(const Source *source, const char *sql, Spool *rows, UndecodedCallback on_undecoded, void *arg)
{
	run_copy((Copy){.source = source,
					.width = list_length(rows->columns),
					.encoded = spool_create(list_make1(make_column("bytes", BYTEAOID))),
					.decoded = rows,
					.on_undecoded = on_undecoded,
					.arg = arg},
			 sql, rows->columns, NULL, NULL);
}
