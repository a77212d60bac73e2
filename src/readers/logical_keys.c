/*
 * Netting the queued changes of a logical load, and sending the keys back to the source in pages.
 *
 * A key must not come in two pages, or its row would be delivered twice. Equal values may be spelled
 * differently, as 1.0 and 1.00 are, so the changes are sorted by values that are equal just when they are on
 * the source. Where this server cannot tell that, all keys go in one page and the source nets them again.
 */
#include "delta_load.h"

#include "catalog/pg_collation.h"
#include "utils/datum.h"

#include "catalog/query.h"
#include "readers/logical_keys.h"

#define PAGE_BYTES (8 * 1024 * 1024)

/* Returns whether the collation of that qualified name takes different strings for equal. */
static const char *const is_loose_sql =
	"SELECT bool_or(to_jsonb(c) ->> 'collisdeterministic' = 'false') FROM pg_collation c"
	"  WHERE format('%s.%I', collnamespace::regnamespace, collname) = $1";

/* How one column of the key is sorted. */
typedef struct KeyPart
{
	int place;      /* among the values of a change */
	Column *column; /* of the sort */
	int spelled_at; /* the column of the sort that has its text; -1 for an integer */
	FmgrInfo input; /* if that is not its own column */
	Oid io_parameter;
} KeyPart;

/*
 * A row of the sort has the key's values, the net count, and then spellings. A NULL count leaves a key out.
 */
struct KeyList
{
	const Netting *netting;
	int width;
	KeyPart *parts;
	bool is_exact; /* keys that differ here differ on the source */
	Spool *sorted;
	Row row; /* the one that is being added */

	bool is_reading;
	bool has_ahead;
	Row ahead; /* the first row of the next key */
	bool has_key;
	KeyChange key;             /* the next netted key, if has_key */
	MemoryContext key_context; /* holds its values */
};

static bool
has_loose_collation(const Source *source, const ColumnFacts *facts, bool may_ask)
{
	if (facts->collation == NULL)
		return false;
	return !may_ask || is_true(source_catalog_fact(source, is_loose_sql, TEXTS(facts->collation)));
}

/* Returns a type of this server that compares the column's values as the source does, or InvalidOid. */
static Oid
comparing_type(const Netting *netting, const char *name, bool may_ask)
{
	static const Oid spelled_one_way[] = {TEXTOID, VARCHAROID,   UUIDOID,        DATEOID,      TIMEOID,
										  BOOLOID, TIMESTAMPOID, TIMESTAMPTZOID, BYTEAOID,     OIDOID,
										  NAMEOID, CHAROID,      INETOID,        CIDROID,      MACADDROID,
										  BITOID,  VARBITOID,    INT4ARRAYOID,   INT8ARRAYOID, TEXTARRAYOID};
	static const Oid compared_alike[] = {NUMERICOID, FLOAT4OID, FLOAT8OID, INTERVALOID, BPCHAROID, JSONBOID};
	ColumnFacts *facts = source_facts(netting->source, name);
	Oid local = getBaseType(find_column(netting->load->source.columns, name)->type);
	const char *unqualified = strrchr(facts->type_name, '.');

	if (has_loose_collation(netting->source, facts, may_ask))
		return InvalidOid;
	if (type_is_integer(facts->base_type))
		return INT8OID;
	for (size_t i = 0; i < lengthof(spelled_one_way); i++)
		if (facts->is_enum || facts->base_type == spelled_one_way[i])
			return TEXTOID;
	for (size_t i = 0; i < lengthof(compared_alike); i++)
		if (facts->base_type == compared_alike[i])
			return facts->base_type;

	/* This takes for granted that the two databases fold case alike. */
	if (same_text(unqualified, ".citext") && same_text(strrchr(sql_type(local, -1), '.'), ".citext"))
		return local;
	return InvalidOid;
}

/* Begins an empty list. Unless it `may_be_split`, the source is not asked anything to make that possible. */
KeyList *
keys_begin(const Netting *netting, bool may_be_split)
{
	KeyList *keys = palloc0(sizeof(KeyList));
	List *columns = NIL;
	List *order = NIL;
	List *spellings = NIL;

	keys->netting = netting;
	keys->width = list_length(netting->key);
	keys->parts = palloc0(keys->width * sizeof(KeyPart));
	keys->is_exact = true;
	each (char, name, netting->key)
	{
		KeyPart *part = &keys->parts[index_of(name)];
		Oid type = comparing_type(netting, name, may_be_split);
		Oid input;

		keys->is_exact &= OidIsValid(type);
		part->place = text_position_in(netting->source->tracked_key, name);
		part->column = make_column(name, OidIsValid(type) ? type : TEXTOID);
		part->column->collation = type_is_collatable(part->column->type) ? C_COLLATION_OID : InvalidOid;
		part->spelled_at = type == INT8OID ? -1 : index_of(name);
		if (part->column->type != INT8OID && part->column->type != TEXTOID)
		{
			getTypeInputInfo(type, &input, &part->io_parameter);
			fmgr_info(input, &part->input);
			spellings = lappend(spellings, make_column("spelling", TEXTOID));
			part->spelled_at = keys->width + list_length(spellings);
		}
		columns = lappend(columns, part->column);
		order = lappend_int(order, index_of(name));
	}
	columns = list_concat(lappend(columns, make_column("net", INT8OID)), spellings);
	keys->sorted = spool_create_sorted(columns, order);
	keys->row = make_row(list_length(columns));
	keys->key_context = AllocSetContextCreate(CurrentMemoryContext, "delta_load key", ALLOCSET_SMALL_SIZES);
	return keys;
}

static void
put_change(KeyList *keys, const KeyChange *change, bool is_left_out)
{
	/* A netted key has only the columns that it was netted by. */
	bool is_whole = change->width == list_length(keys->netting->source->tracked_key);

	if (change->kind == CHANGE_TRUNCATE || change->kind == CHANGE_GAP)
		return;
	if (!is_whole && change->width != keys->width)
		load_error(keys->netting->load->name, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
				   "Call run with reload => true.", "its queued keys do not fit its present key");
	for (int i = 0; i < keys->width; i++)
	{
		KeyPart *part = &keys->parts[i];
		int place = change->kind == CHANGE_NETTED && change->width == keys->width ? i : part->place;

		keys->row.nulls[i] = keys->row.nulls[Max(i, part->spelled_at)] = change->values[place] == NULL;
		if (change->values[place] == NULL)
			continue;

		char *spelling = pnstrdup(change->values[place], change->lengths[place]);

		if (part->spelled_at < 0)
			row_set(keys->row, i, Int64GetDatum(pg_strtoint64(spelling)));
		else
			row_set(keys->row, part->spelled_at, CStringGetTextDatum(spelling));
		if (part->spelled_at > i)
			row_set(keys->row, i, InputFunctionCall(&part->input, spelling, part->io_parameter, -1));
	}
	keys->row.values[keys->width] = Int64GetDatum(change->net);
	keys->row.nulls[keys->width] = is_left_out;
	spool_put(keys->sorted, keys->row);
}

/* Adds a change to a KeyList. */
void
keys_add(const KeyChange *change, void *list)
{
	put_change(list, change, false);
}

/* Keeps a change's key out of a KeyList, which has to be one that can be split. */
void
keys_leave_out(const KeyChange *change, void *list)
{
	put_change(list, change, true);
}

/* Says whether the row that has been read ahead has the key of `first`. */
static bool
is_same_key(const KeyList *keys, Row first)
{
	for (int i = 0; i < keys->width; i++)
		if (keys->parts[i].spelled_at < 0 && !first.nulls[i] && !keys->ahead.nulls[i]
				? DatumGetInt64(first.values[i]) != DatumGetInt64(keys->ahead.values[i])
				: compare_values(keys->parts[i].column, first, keys->ahead, i) != 0)
			return false;
	return true;
}

/* Sums up the rows of the next key in keys->key. Returns false if that key is left out. */
static bool
net_next_key(KeyList *keys)
{
	KeyChange *key = &keys->key;
	bool is_wanted = true;

	MemoryContextReset(keys->key_context);

	MemoryContext caller = MemoryContextSwitchTo(keys->key_context);

	key->kind = CHANGE_NETTED;
	key->width = keys->width;
	key->net = 0;
	for (int i = 0; i < keys->width; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(keys->sorted->desc, i);
		int spelled_at = keys->parts[i].spelled_at;

		key->values[i] = NULL;
		key->lengths[i] = 0;
		keys->row.nulls[i] = keys->ahead.nulls[i];
		if (keys->ahead.nulls[i])
			continue;

		char *spelling =
			spelled_at < 0 ? palloc(MAXINT8LEN + 1) : TextDatumGetCString(keys->ahead.values[spelled_at]);

		keys->row.values[i] = datumCopy(keys->ahead.values[i], attribute->attbyval, attribute->attlen);
		key->values[i] = spelling;
		key->lengths[i] = spelled_at < 0 ? pg_lltoa(DatumGetInt64(keys->ahead.values[i]), spelling)
										 : (int) strlen(spelling);
	}
	MemoryContextSwitchTo(caller);
	for (bool is_same = true; is_same;)
	{
		is_wanted &= !keys->ahead.nulls[keys->width];
		key->net += is_wanted ? DatumGetInt64(keys->ahead.values[keys->width]) : 0;
		keys->has_ahead = spool_next(keys->sorted, &keys->ahead);
		is_same = keys->has_ahead && is_same_key(keys, keys->row);
	}
	return is_wanted;
}

/* Says whether the list has another key. Nothing can be added from now on. */
bool
keys_are_left(KeyList *keys)
{
	if (!keys->is_reading)
		keys->has_ahead = spool_next(keys->sorted, &keys->ahead);
	keys->is_reading = true;
	while (!keys->has_key && keys->has_ahead)
		keys->has_key = net_next_key(keys);
	return keys->has_key;
}

static void
append_item(StringInfo array, const char *value, int length, bool is_number)
{
	appendStringInfoCharMacro(array, array->len == 0 ? '{' : ',');
	if (value == NULL || is_number)
	{
		appendBinaryStringInfo(array, value ? value : "NULL", value ? length : (int) strlen("NULL"));
		return;
	}
	appendStringInfoCharMacro(array, '"');
	for (int i = 0; i < length; i++)
	{
		if (value[i] == '"' || value[i] == '\\')
			appendStringInfoCharMacro(array, '\\');
		appendStringInfoCharMacro(array, value[i]);
	}
	appendStringInfoCharMacro(array, '"');
}

/* Takes keys off the list until there are *count of them or `bytes`, sets *count, and returns their query. */
static char *
take_page(KeyList *keys, Params *params, int64 *count, int64 bytes)
{
	const Netting *netting = keys->netting;
	StringInfoData *items = palloc((keys->width + 1) * sizeof(StringInfoData));
	List *arrays = NIL;
	int64 most = *count;

	for (int i = 0; i <= keys->width; i++)
		initStringInfo(&items[i]);
	for (*count = 0; *count < most && bytes > 0 && keys_are_left(keys); ++*count)
	{
		char net[MAXINT8LEN + 1];

		for (int i = 0; i < keys->width; i++)
		{
			append_item(&items[i], keys->key.values[i], keys->key.lengths[i], keys->parts[i].spelled_at < 0);
			bytes -= keys->key.lengths[i];
		}

		/* A writer that finds rows by key has no use for the counts. */
		if (!netting->load->policy.finds_by_key)
			append_item(&items[keys->width], net, pg_lltoa(keys->key.net, net), true);
		keys->has_key = false;
	}
	for (int i = 0; i <= keys->width; i++)
	{
		appendStringInfoString(&items[i], items[i].len == 0 ? "{}" : "}");
		arrays = lappend(arrays, items[i].data);
	}

	char *listed = listed_keys(netting, params, arrays);
	char *names = sql_names(netting->changed, NULL);

	if (keys->is_exact)
		return listed;
	return psprintf("SELECT %s, pg_catalog.sum(%s) AS %s FROM (%s) AS spellings\n    GROUP BY %s", names,
					netting->net, netting->net, listed, names);
}

/* Takes all keys off the list, and returns a query like changed_keys() for them. */
char *
keys_in_one_page(KeyList *keys, Params *params)
{
	return take_page(keys, params, &(int64){PG_INT64_MAX}, PG_INT64_MAX);
}

/* Does the same for the next page, whose keys are subtracted from the budget if the list can be split. */
char *
keys_next_page(KeyList *keys, Params *params, int64 *budget)
{
	int64 count = Min(*budget, PAGE_KEYS);

	if (!keys->is_exact)
		return keys_in_one_page(keys, params);

	char *sql = take_page(keys, params, &count, PAGE_BYTES);

	*budget -= count;
	return sql;
}

/* Queues the rest of the list for later batches. An entry ends wherever one of those will. */
void
keys_put_back(KeyList *keys, KeyQueue queue, int64 batch_size)
{
	QueueWriter *writer = queue_writer(queue, true);

	for (int64 count = 1; keys_are_left(keys); count++)
	{
		queue_add(writer, &keys->key);
		keys->has_key = false;
		if (queue_entry_is_full(writer) || count % batch_size == 0)
			queue_flush(writer);
	}
	queue_flush(writer);
}

void
keys_end(KeyList *keys)
{
	spool_end(keys->sorted);
	MemoryContextDelete(keys->key_context);
}
