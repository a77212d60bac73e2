/*
 * The values that a distinct or run_id load has stored in known_value. They are stored as text, and only
 * text passes through the statements that run as the catalog's owner. They are converted and compared as the
 * load's owner, because their type may be anyone's.
 */
#include "delta_load.h"

#include "catalog/query.h"
#include "load/expression.h"
#include "readers/known.h"

#define OF_SHARD "load_id = $1::int AND shard = $2::oid"

/* The condition by which the index on the start of the text finds the row `k` for a value of the input. */
#define SAME_TEXT OF_SHARD " AND left(k.value, 200) = left(input.value, 200) AND k.value = input.value"

/* Looking up one value costs about as much as reading this many. */
#define READS_PER_LOOKUP 4

/* Creates a spool of values of the type of `value`, with the first `width` columns of such spools. */
Spool *
value_spool(const Column *value, int width)
{
	List *columns = list_make4(copy_column(value), make_column("replayed", BOOLOID),
							   make_column("loaded", BOOLOID), make_column("row", TIDOID));

	((Column *) linitial(columns))->name = "value";
	return spool_create(list_truncate(columns, width));
}

/* Runs a statement as the catalog's owner. It may read the spool "input", and its rows go to `output`. */
static void
run_on(Statement statement, Spool *input, Spool *output)
{
	statement.inputs[0] = (Input){"input", input};
	statement.on_row = output ? spool_row : NULL;
	statement.arg = output;
	catalog_run(statement);
}

/* Creates a spool of values in their stored form, which is text. */
static Spool *
text_spool(int width)
{
	return value_spool(make_column("", TEXTOID), width);
}

/* Returns a copy of a spool in which the values are turned into text, or back into the type of `value`. */
static Spool *
convert(Spool *from, const Column *value, bool to_text)
{
	Spool *to = to_text ? text_spool(from->desc->natts) : value_spool(value, from->desc->natts);
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load value", ALLOCSET_DEFAULT_SIZES);
	Row row;

	for (spool_rewind(from); spool_next(from, &row); MemoryContextReset(scratch))
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);

		if (!row.nulls[AT_VALUE])
			row.values[AT_VALUE] =
				to_text ? CStringGetTextDatum(datum_to_text(row.values[AT_VALUE], value->type))
						: text_to_datum(TextDatumGetCString(row.values[AT_VALUE]), value->type);
		spool_put(to, row);
		MemoryContextSwitchTo(caller);
	}
	MemoryContextDelete(scratch);
	return to;
}

typedef struct Trial
{
	Datum text;
	Oid type;
} Trial;

/* Reads a text as a value of its type, only to see whether that raises an error. */
static void
try_value(void *arg)
{
	Trial *trial = arg;

	text_to_datum(TextDatumGetCString(trial->text), trial->type);
}

/*
 * Says whether the text of a value that waits is valid for the column's type. An id may have been announced
 * before any load could check it, or stored before the column changed its type.
 */
static bool
is_readable(Row row, const Column *value)
{
	if (row.nulls[AT_VALUE] || row_flag(row, AT_LOADED))
		return true;

	ErrorData *error = try_in_subtransaction(try_value, &(Trial){row.values[AT_VALUE], value->type});

	if (error && ERRCODE_TO_CATEGORY(error->sqlerrcode) != ERRCODE_DATA_EXCEPTION)
		ReThrowError(error);
	return error == NULL;
}

/*
 * Runs a query for stored values, and returns them in their own type. It passes over those that no row can
 * have, and with `discards` deletes them too.
 */
static Spool *
read_stored(const Column *value, Statement statement, bool discards)
{
	Spool *texts = text_spool(KNOWN_COLUMNS);
	Spool *readable = text_spool(KNOWN_COLUMNS);
	Row row;

	run_on(statement, statement.inputs[0].spool, texts);
	for (spool_rewind(texts); spool_next(texts, &row);)
	{
		if (is_readable(row, value))
			spool_put(readable, row);
		else if (discards)
			catalog_query("DELETE FROM delta_load.known_value WHERE ctid = $1::tid",
						  TEXTS(datum_to_text(row.values[AT_ROW], TIDOID)));
	}

	Spool *typed = convert(readable, value, false);

	spool_end(texts);
	spool_end(readable);
	return typed;
}

/*
 * Says whether to read as if no value were loaded. A reload forgets all values, but only a run that moves
 * the position stores that.
 */
static bool
pretends_to_forget(const Reading *reading)
{
	return !reading->sink->moves_position && reading->outline.reloading && !reading->outline.resumed;
}

/*
 * Fills known->stored. With `only_waiting` it leaves out the values that are loaded. A run that stores
 * nothing cannot copy announcements, so `with_announced` reads them where they are.
 */
void
known_read(Known *known, bool only_waiting, bool with_announced)
{
	Reading *reading = known->reading;
	bool as_if_forgotten = pretends_to_forget(reading);
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfo(
		&sql, "SELECT value, state = 'forgotten', %s, ctid\nFROM delta_load.known_value WHERE " OF_SHARD,
		as_if_forgotten ? "false" : "state = 'loaded'");
	if (only_waiting && !as_if_forgotten)
		appendStringInfoString(&sql, " AND state IN ('waiting', 'forgotten')");
	if (with_announced)
		appendStringInfoString(
			&sql, "\nUNION ALL SELECT value, false, false, NULL\n"
				  "FROM delta_load.announcement WHERE source = $2::oid AND coalesce(id_column = $3, true)");
	known->stored =
		read_stored(known->value,
					catalog_statement(sql.data, TEXTS(int_text(reading->load->def->load_id),
													  int_text(known->shard), known->value->plain)),
					reading->sink->moves_position);
}

/* Says whether values of the column are equal only if their texts are. */
static bool
has_one_spelling(const Column *value)
{
	if (value->type == TEXTOID || value->type == VARCHAROID)
		return get_collation_isdeterministic(value->collation);
	return type_is_integer(value->type) || value->type == UUIDOID || value->type == DATEOID;
}

/* Says whether the shard has more than `count` stored values, and reads no more than that. */
static bool
has_more_than(const Known *known, int64 count)
{
	return catalog_query("SELECT FROM delta_load.known_value WHERE " OF_SHARD " OFFSET $3::bigint LIMIT 1",
						 TEXTS(int_text(known->reading->load->def->load_id), int_text(known->shard),
							   int_text(count))) != NIL;
}

/*
 * Fills known->stored with at least the values that wait and those among `present` that are loaded. A source
 * that is emptied now and then has few of the values that were ever loaded, and then those are looked up.
 */
void
known_read_for(Known *known, Spool *present)
{
	if (!has_one_spelling(known->value) || pretends_to_forget(known->reading) ||
		!has_more_than(known, READS_PER_LOOKUP * (present->count + 1)))
	{
		known_read(known, false, false);
		return;
	}

	Spool *texts = convert(present, known->value, true);
	Statement statement =
		catalog_statement("SELECT value, state = 'forgotten', false, ctid FROM delta_load.known_value\n"
						  "WHERE " OF_SHARD " AND state IN ('waiting', 'forgotten')\n"
						  "UNION ALL SELECT k.value, false, true, k.ctid FROM input, LATERAL (\n"
						  "  SELECT value, ctid FROM delta_load.known_value k\n"
						  "  WHERE " SAME_TEXT " AND state || '' = 'loaded' LIMIT 1) AS k\n"
						  "UNION ALL SELECT value, false, true, ctid FROM delta_load.known_value\n"
						  "WHERE " OF_SHARD " AND left(value, 200) IS NULL AND state || '' = 'loaded'",
						  TEXTS(int_text(known->reading->load->def->load_id), int_text(known->shard)));

	statement.inputs[0] = (Input){"input", texts};
	known->stored = read_stored(known->value, statement, known->reading->sink->moves_position);
	spool_end(texts);
}

/*
 * Returns a copy of the waiting values in known->stored, in which those that were announced again after they
 * had been loaded count as loaded. Each is looked up by the index on the start of its text, so the cost does
 * not grow with the number of old ids. The `|| ''` keeps the planner from choosing an index on the state.
 */
Spool *
known_look_up(const Known *known)
{
	Spool *texts = convert(known->stored, known->value, true);
	Spool *found = text_spool(KNOWN_COLUMNS);
	const char *loaded = "coalesce((SELECT true FROM delta_load.known_value k WHERE " SAME_TEXT "\n"
						 "  AND state || '' = 'loaded' LIMIT 1), false)";
	char *sql = psprintf("SELECT value, replayed, %s, \"row\"\nFROM input",
						 pretends_to_forget(known->reading) ? "false" : loaded);

	if (texts->count > 0)
		run_on(catalog_statement(sql,
								 TEXTS(int_text(known->reading->load->def->load_id), int_text(known->shard))),
			   texts, found);

	Spool *typed = convert(found, known->value, false);

	spool_end(found);
	spool_end(texts);
	return typed;
}

/*
 * Deletes the rows of known->stored that are not loaded. If `among` is given, it deletes only those whose
 * value is in that spool.
 */
static void
delete_waiting(const Known *known, Spool *among)
{
	Spool *rows = spool_create(list_make1(make_column("row", TIDOID)));
	const char *sql = "SELECT \"row\" FROM stored WHERE NOT loaded";

	if (among)
		sql = psprintf("%s AND EXISTS (SELECT FROM chosen WHERE %s)", sql,
					   sql_equal("chosen.value", "stored.value", known->value->type, true));
	sql_run((Statement){.sql = sql,
						.inputs = {{"stored", known->stored}, {"chosen", among}},
						.on_row = spool_row,
						.arg = rows});
	if (rows->count > 0)
		run_on((Statement){.sql = "DELETE FROM delta_load.known_value WHERE ctid = ANY (ARRAY(TABLE input))"},
			   rows, NULL);
	spool_end(rows);
}

/* Stores the `chosen` values as loaded by the run of `record`. */
void
known_store(const Known *known, Spool *chosen, RunRecord *record)
{
	Reading *reading = known->reading;

	/* The last batch clears all that wait, or a forgotten value that the source no longer has would stay. */
	if (known->stored->count > 0 && !known->partial)
		delete_waiting(known, reading->more ? chosen : NULL);
	if (chosen->count == 0)
		return;

	Spool *texts = convert(chosen, known->value, true);

	/*
	 * A row that waits under another spelling stays until the last batch, and loses against the loaded one.
	 */
	if (known->partial)
		run_on(catalog_statement(
				   "DELETE FROM delta_load.known_value WHERE ctid = ANY (ARRAY(\n"
				   "  SELECT k.ctid FROM input, LATERAL (SELECT ctid FROM delta_load.known_value k\n"
				   "    WHERE " SAME_TEXT " AND state || '' <> 'loaded' OFFSET 0) AS k))",
				   TEXTS(int_text(reading->load->def->load_id), int_text(known->shard))),
			   texts, NULL);
	run_on(
		catalog_statement(
			"INSERT INTO delta_load.known_value SELECT $1::int, $2::oid, value, 'loaded', $3::bigint FROM input",
			TEXTS(int_text(reading->load->def->load_id), int_text(known->shard),
				  int_text(run_id_of(record)))),
		texts, NULL);
	spool_end(texts);
	reading->took_batches = true;
}

/* Makes one loaded value new again. `typed` is the value as the user gave it. */
void
known_forget(const Load *load, const char *typed)
{
	Column *value = linitial(load->map.value);
	char *text = typed ? canonical_value(load->name, "value", typed, value->type) : NULL;
	Spool *stored = read_stored(
		value,
		catalog_statement(
			"SELECT value, false, state = 'loaded', ctid FROM delta_load.known_value WHERE load_id = $1::int",
			TEXTS(int_text(load->def->load_id))),
		false);
	Params *params = make_params(false);
	List *rows = sql_rows(
		(Statement){.sql = psprintf("SELECT \"row\" FROM stored WHERE %s",
									sql_equal("value", param(params, text, value->type), value->type, true)),
					.params = params,
					.inputs = {{"stored", stored}}});

	spool_end(stored);
	if (rows == NIL)
		load_error(load->name, ERRCODE_NO_DATA_FOUND, "delta_load.batches lists the loaded values.",
				   "value %s has not been loaded", text ? quote_literal_cstr(text) : "NULL");
	each (char *, row, rows)
		catalog_query(
			"UPDATE delta_load.known_value SET state = 'forgotten' WHERE ctid = $1::tid AND state = 'loaded'",
			TEXTS(row[0]));
}
