/*
 * Turning rows of the delta into waiting rows, and back. A row that the target has refused is stored with the
 * target's columns, and one that could not be computed with the source's. Values are stored as text and found
 * by name, so they outlast a dump and a change of type. They are printed and read as the load's owner.
 */
#include "delta_load.h"

#include "common/jsonapi.h"
#include "utils/datum.h"
#include "utils/json.h"

#include "run/reject_rows.h"
#include "util/blame.h"

/* The arguments and the result of revive(). */
typedef struct Revival
{
	const Load *load;
	Delta *casts;
	const Reject *reject;
	bool key_only;
	Row row;
	MemoryContext context; /* gets the row's values */
	List *computed;        /* Column: the expressions that are being computed */
	List *places;          /* the index in the row of each */
} Revival;

/* Returns a JSON object. Numbers and booleans are bare, and all other values are strings. */
static char *
as_json(const List *columns, const List *texts)
{
	StringInfo json = makeStringInfo();

	appendStringInfoChar(json, '{');
	each (Column, column, columns)
	{
		const char *text = list_nth(texts, index_of(column));
		Oid type = getBaseType(column->type);
		bool is_number =
			type_is_integer(type) || type == NUMERICOID || type == FLOAT4OID || type == FLOAT8OID;

		if (index_of(column) > 0)
			appendStringInfoChar(json, ',');
		escape_json(json, column->name);
		appendStringInfoChar(json, ':');
		if (text == NULL)
			appendStringInfoString(json, "null");
		else if (type == BOOLOID && (same_text(text, "t") || same_text(text, "f")))
			appendStringInfoString(json, is_true(text) ? "true" : "false");
		else if (is_number && IsValidJsonNumber(text, (int) strlen(text)))
			appendStringInfoString(json, text);
		else
			escape_json(json, text);
	}
	appendStringInfoChar(json, '}');
	return datum_to_text(text_to_datum(json->data, JSONBOID), JSONBOID);
}

static List *
texts_at(const List *columns, const List *indexes, Row row)
{
	List *texts = NIL;

	each (Column, column, columns_at(columns, indexes))
	{
		int index = list_nth_int(indexes, index_of(column));

		texts = lappend(texts, row.nulls[index] ? NULL : datum_to_text(row.values[index], column->type));
	}
	return texts;
}

/* Returns the indexes of what places a row among its key's: the period, and the order. */
static List *
rank_indexes(const Load *load)
{
	List *indexes = list_make2_int(extra_at(load, EXTRA_VALID_FROM), extra_at(load, EXTRA_VALID_TO));

	for (int i = list_length(load->map.mapped); i < extra_at(load, 0); i++)
		indexes = lappend_int(indexes, i);
	return indexes;
}

/* Returns what stands for a key that cannot be computed: the source columns that it is made from. */
char *
bad_row_key(const Load *load, const BadRow *bad)
{
	List *read = columns_read_by(columns_at(load->map.mapped, load->map.key));
	List *columns = NIL;
	List *texts = NIL;

	each (Column, column, bad->columns)
		if (has_text(read, column->name))
		{
			columns = lappend(columns, column);
			texts = lappend(texts, list_nth(bad->texts, index_of(column)));
		}
	return as_json(columns, texts);
}

/* Returns what rejects shows as the data of a row that cannot be computed. */
char *
bad_row_data(const BadRow *bad)
{
	return as_json(bad->columns, bad->texts);
}

/* Returns a Reject that is not stored yet. `bad` is given if the row is what the sieve has left of one. */
Reject *
reject_of_row(const Load *load, Row row, const BadRow *bad, char *error)
{
	const Mapping *map = &load->map;
	List *columns = delta_columns(load);
	Reject *reject = palloc(sizeof(Reject));
	List *indexes = NIL;

	*reject = (Reject){.load_id = load->def->load_id,
					   .error = error,
					   .rejected_at = GetCurrentTimestamp(),
					   .is_delete = row_flag(row, extra_at(load, EXTRA_GONE)),
					   .is_computed = bad == NULL,
					   .is_unfiltered = bad && bad->is_unfiltered,
					   .ranks = texts_at(columns, rank_indexes(load), row)};
	for (int i = 0; i < list_length(map->stored); i++)
		if (!reject->is_delete || list_member_int(map->key, i))
			indexes = lappend_int(indexes, i);

	List *shown = bad ? bad->columns : columns_at(map->stored, indexes);

	reject->names = column_names(shown);
	reject->texts = bad ? bad->texts : texts_at(columns, indexes, row);
	if (!reject->is_delete)
		reject->data = as_json(shown, reject->texts);
	if (map->key)
		reject->key = bad && !bad->has_key
						  ? bad_row_key(load, bad)
						  : as_json(columns_at(map->stored, map->key), texts_at(columns, map->key, row));
	return reject;
}

/* Reads a text as the column's type, with its modifier and its domain's constraints. */
static void
read_text(char *text, const Column *column, Row row, int index)
{
	Oid function;
	Oid parameter;

	getTypeInputInfo(column->type, &function, &parameter);
	row.values[index] = OidInputFunctionCall(function, text, parameter, column->typmod);
	row.nulls[index] = text == NULL;
}

/* Puts the stored value of that name into a row. */
static void
read_stored(const Revival *revival, const char *name, const Column *column, Row row, int index)
{
	int place = text_position_in(revival->reject->names, name);

	if (place < 0)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("the row was rejected before the load needed column \"%s\"", name),
				errdetail("A reload or a later version of the row brings it."));
	read_text(list_nth(revival->reject->texts, place), column, row, index);
}

static void
keep_computed(Row row, void *arg)
{
	Revival *revival = arg;
	MemoryContext caller = MemoryContextSwitchTo(revival->context);

	each (Column, column, revival->computed)
	{
		int index = list_nth_int(revival->places, index_of(column));

		revival->row.nulls[index] = row.nulls[index_of(column)];
		if (!revival->row.nulls[index])
			revival->row.values[index] = datumTransfer(row.values[index_of(column)],
													   get_typbyval(column->type), get_typlen(column->type));
	}
	MemoryContextSwitchTo(caller);
}

/* Runs SELECT <expressions> FROM <the stored row> AS <source>. */
static void
compute_expressions(Revival *revival)
{
	const Load *load = revival->load;
	List *read = columns_read_by(revival->computed);
	List *columns = NIL;
	List *outputs = NIL;

	each (Column, column, load->source.columns)
		if (has_text(read, column->name))
			columns = lappend(columns, column);

	Spool *source = spool_create(columns);
	Row row = make_row(list_length(columns));

	each (Column, column, columns)
		read_stored(revival, column->name, column, row, index_of(column));
	spool_put(source, row);
	each (Column, column, revival->computed)
		outputs = lappend(outputs, column->sql);
	sql_run((Statement){.sql = psprintf("SELECT %s\nFROM \"" FETCHED_ROWS "\" AS %s",
										join_texts(outputs, ", "), quote_identifier(load->source.alias)),
						.inputs = {{FETCHED_ROWS, source}},
						.on_row = keep_computed,
						.arg = revival,
						.expects = revival->computed});
	spool_end(source);
}

/* Computes the row from the stored source columns, as a scan would, and casts it. */
static void
compute_row(Revival *revival)
{
	const Mapping *map = &revival->load->map;

	each (Column, column, list_concat_copy(map->mapped, map->order))
	{
		int index = index_of(column);

		if (column->sql == NULL || (revival->key_only && !list_member_int(map->key, index)))
			continue;
		if (column->plain)
			read_stored(revival, column->plain, column, revival->row, index);
		else
		{
			revival->computed = lappend(revival->computed, column);
			revival->places = lappend_int(revival->places, index);
		}
	}
	if (revival->computed)
		compute_expressions(revival);
	delta_cast(revival->casts, revival->row, revival->key_only);
}

/* Sets EXTRA_OUTSIDE as a scan would. Of a row outside the filter no more than the key is computed. */
static void
apply_filter(Revival *revival)
{
	const Load *load = revival->load;
	Column *outside = make_column("outside", BOOLOID);

	outside->sql = psprintf("%s IS NOT TRUE", load->map.filter->sql);
	outside->reads = load->map.filter->reads;
	revival->computed = list_make1(outside);
	revival->places = list_make1_int(extra_at(load, EXTRA_OUTSIDE));
	compute_expressions(revival);
	revival->computed = revival->places = NIL;
	revival->key_only = row_flag(revival->row, extra_at(load, EXTRA_OUTSIDE));
}

static void
revive(void *arg)
{
	Revival *revival = arg;
	const Load *load = revival->load;
	const Reject *reject = revival->reject;
	List *columns = delta_columns(load);
	List *ranks = rank_indexes(load);

	if (reject->is_unfiltered && load->map.filter && !revival->key_only)
		apply_filter(revival);
	if (reject->is_computed)
	{
		each (Column, column, load->map.stored)
			if (!revival->key_only || list_member_int(load->map.key, index_of(column)))
				read_stored(revival, column->name, column, revival->row, index_of(column));
	}
	else
		compute_row(revival);

	/* The order is needed only where it dates the versions, and then a change of it takes a reload. */
	each (char, text, reject->ranks)
	{
		int index = index_of(text) < list_length(ranks) ? list_nth_int(ranks, index_of(text)) : -1;

		if (text && index >= 0 && revival->row.nulls[index] && version_index(load) >= 0)
			read_text(text, list_nth(columns, index), revival->row, index);
	}
	row_set(revival->row, extra_at(load, EXTRA_GONE), BoolGetDatum(reject->is_delete));
}

/*
 * Makes a row of the delta, or only its key and rank, from a waiting row and the load as it is now. Returns
 * the error that prevents that, or NULL. A row that proves to be outside the filter has EXTRA_OUTSIDE set.
 */
char *
reject_to_row(const Load *load, Delta *casts, const Reject *reject, bool key_only, Row *row)
{
	Revival revival = {.load = load,
					   .casts = casts,
					   .reject = reject,
					   .key_only = key_only || reject->is_delete,
					   .row = make_row(extra_at(load, DELTA_EXTRAS)),
					   .context = CurrentMemoryContext};
	ErrorData *error = try_with_rows(revive, &revival);

	*row = revival.row;
	return error ? error_text(error) : NULL;
}
