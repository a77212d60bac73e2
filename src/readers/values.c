/*
 * Delta types distinct and run_id: the rows whose value has not been loaded. Values are stored as text and
 * compared in their own type, by the load's owner. Under queued_only they are kept once for the whole source,
 * else per shard.
 */
#include "delta_load.h"

#include "catalog/announcement.h"
#include "catalog/lock.h"
#include "catalog/query.h"
#include "load/expression.h"
#include "load/values.h"
#include "readers/values.h"
#include "scan/scan.h"
#include "source/copy.h"

#define MAX_CHUNK_BYTES ((size_t) 256 * 1024)
#define OF_SHARD "load_id = $1::int AND shard = $2::oid"

/* The columns of a spool of values. Only stored values have the last two. */
enum
{
	AT_VALUE,
	AT_REPLAYED,
	AT_LOADED,
	AT_ROW
};

typedef struct Choice
{
	Reading *reading;
	Oid shard;
	Column *value;
	Spool *stored;  /* value, forgotten, loaded, ctid */
	Spool *chosen;  /* value, replayed; in order */
	bool takes_all; /* every value of the source was chosen, and none is a replay */
	bool unlimited; /* the size of a batch does not apply */
} Choice;

typedef struct ValuesPosition
{
	Position base;
	bool queue_copied; /* the announcements that came before the load have been copied to its waiting ids */
} ValuesPosition;

#define values_position(shard) ((ValuesPosition *) (shard)->position)

static const Field values_fields[] = {
	POSITION_FIELDS, FIELD(ValuesPosition, BOOL, queue_copied), {NULL, 0, 0}};
static const RecordType values_position_type = {"shard_position", sizeof(ValuesPosition), values_fields};

/* Copies what was announced before announcers could see the load, until no such announcer can be left. */
static void
catch_up_on_announcements(const Load *load, ValuesPosition *position)
{
	const Definition *def = load->def;

	if (position->queue_copied)
		return;
	position->queue_copied = !IsolationUsesXactSnapshot() &&
							 !TransactionIdIsCurrentTransactionId(def->stored.xmin) &&
							 catalog_lock_is_free(LOCK_ANNOUNCEMENT, def->source);
	copy_announcements(def);
}

/* When queued_only is switched on or off. */
static void
forget_announcements(const Definition *def)
{
	catalog_query("DELETE FROM delta_load.known_value WHERE load_id = $1::int AND state = 'waiting'",
				  TEXTS(int_text(def->load_id)));
	each (ValuesPosition, position, positions_of(def->load_id, &values_position_type))
	{
		position->queue_copied = false;
		record_save(&values_position_type, position);
	}
	copy_announcements(def);
}

static void
values_resolve(Load *load)
{
	Column *column = required_delta_column(load);
	bool ordered = load->policy.has_batch_ids;

	if (ordered ? !type_is_sortable(column->type) : !type_has_equality(column->type))
		load_error(load->name, ERRCODE_DATATYPE_MISMATCH, "Choose another column, or another delta_type.",
				   "delta_column \"%s\" is of type %s, which has no %s", column->name,
				   format_type_be(column->type), ordered ? "order" : "equality");
	load->map.value = list_make1(value_column(column, load->source.alias));
}

static void
run_id_define(Load *load)
{
	copy_announcements(load->def);
}

static void
run_id_edited(const Definition *def, const Definition *before)
{
	if (before->queued_only != def->queued_only)
		forget_announcements(def);
}

static Spool *
value_spool(const Column *value, int width)
{
	List *columns = list_make4(copy_column(value), make_column("replayed", BOOLOID),
							   make_column("loaded", BOOLOID), make_column("row", TIDOID));

	((Column *) linitial(columns))->name = "value";
	return spool_create(list_truncate(columns, width));
}

static void
run_on(Statement statement, Spool *input, Spool *output)
{
	statement.inputs[0] = (Input){"input", input};
	statement.on_row = output ? spool_row : NULL;
	statement.arg = output;
	catalog_run(statement);
}

static Spool *
text_spool(int width)
{
	return value_spool(make_column("", TEXTOID), width);
}

/* Turns the values of a spool into text, or back. As the owner, since the type may be anyone's. */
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

static void
try_value(void *arg)
{
	Trial *trial = arg;

	text_to_datum(TextDatumGetCString(trial->text), trial->type);
}

/* An id may have been announced before any load could check it, or stored before the column changed its type.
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

/* The stored values that a query returns as text, in their own type. With `discards`, it deletes what no row
 * can have. */
static Spool *
read_stored(const Load *load, Statement statement, bool discards)
{
	Column *value = linitial(load->map.value);
	Spool *texts = text_spool(4);
	Spool *readable = text_spool(4);
	Row row;

	run_on(statement, NULL, texts);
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

#define SHARD_TEXTS(choice) TEXTS(int_text((choice)->reading->load->def->load_id), int_text((choice)->shard))

/* Only a run that moves the position stores that a reload forgets all values. Others read as if it had. */
static bool
pretends_to_forget(const Reading *reading)
{
	return !reading->sink->moves_position && reading->outline.reloading && !reading->outline.resumed;
}

/* A run that stores nothing cannot copy announcements, so it reads them where they are. */
static void
load_stored(Choice *choice, const ValuesPosition *position, bool queued)
{
	Reading *reading = choice->reading;
	bool as_if_forgotten = pretends_to_forget(reading);
	char *sql = psprintf(
		"SELECT value, state = 'forgotten', state = 'loaded' AND %s, ctid FROM delta_load.known_value WHERE " OF_SHARD
		"%s",
		as_if_forgotten ? "false" : "true",
		queued && !as_if_forgotten ? " AND state IN ('waiting', 'forgotten')" : "");

	if (queued && !reading->sink->moves_position && !position->queue_copied)
		sql = psprintf(
			"%s UNION ALL SELECT value, false, false, NULL FROM delta_load.announcement WHERE source = $2::oid AND coalesce(id_column = $3, true)",
			sql);
	choice->stored = read_stored(reading->load,
								 catalog_statement(sql, TEXTS(int_text(reading->load->def->load_id),
															  int_text(choice->shard), choice->value->plain)),
								 reading->sink->moves_position);
}

static void
choose_row(Row row, void *arg)
{
	Choice *choice = arg;
	Reading *reading = choice->reading;
	bool replayed = row_flag(row, AT_REPLAYED);

	/* The versions of a key are replayed together; see history.c. */
	if (reading->outline.limited && !choice->unlimited && choice->chosen->count >= reading->budget &&
		!(replayed && reading->load->policy.replay_matters))
	{
		reading->more = true;
		choice->takes_all = false;
		return;
	}
	choice->takes_all &= !replayed;
	spool_put(choice->chosen, row);
}

/* Chooses, in order and as far as the batch has room, the `offered` values that are not among the loaded
 * `known`. */
static void
choose(Choice *choice, Spool *offered, Spool *known)
{
	char *order = type_is_sortable(choice->value->type) ? " ORDER BY 1 NULLS FIRST" : "";

	choice->chosen = value_spool(choice->value, 2);
	if (offered->count == 0)
		return;
	sql_run((Statement){
		.sql = psprintf(
			"SELECT value, pg_catalog.bool_or(replayed) FROM ("
			"SELECT value, false AS replayed, false AS loaded, true AS offered FROM \"delta_load offered\" UNION ALL "
			"SELECT value, replayed, loaded, false FROM \"delta_load known\") AS v "
			"GROUP BY value HAVING pg_catalog.bool_or(offered) AND NOT pg_catalog.bool_or(loaded)%s",
			order),
		.inputs = {{"delta_load offered", offered}, {"delta_load known", known}},
		.on_row = choose_row,
		.arg = choice});
}

/* An id may be announced again after it was loaded. Looking those up by their text keeps old ids out of the
 * cost. */
static void
choose_announced(Choice *choice)
{
	Reading *reading = choice->reading;
	Spool *texts = convert(choice->stored, choice->value, true);
	Spool *known = text_spool(4);

	if (texts->count > 0)
		run_on(
			catalog_statement(
				psprintf(
					"SELECT value, replayed, %s AND coalesce((SELECT true FROM delta_load.known_value k WHERE " OF_SHARD
					" AND left(k.value, 200) = left(input.value, 200) AND k.value = input.value AND state || '' = 'loaded' LIMIT 1), false), \"row\" FROM input",
					pretends_to_forget(reading) ? "false" : "true"),
				SHARD_TEXTS(choice)),
			texts, known);

	Spool *typed = convert(known, choice->value, false);

	choose(choice, choice->stored, typed);
	spool_end(typed);
	spool_end(known);
	spool_end(texts);
}

/* With an index, hops from one value to the next instead of reading the rows. */
static char *
present_values_sql(const Load *load, const SourceScan *scan)
{
	Column *value = linitial(scan->values);
	char *from = scan_from(load, scan);
	char *name = psprintf("\"%s\"", private_name(0));
	bool with_null = !load->policy.has_batch_ids;

	if (!has_text(scan->source->indexed, value->plain) ||
		(scan->source->remote && !same_text(value->sql, sql_column(load->source.alias, value->plain))))
		return psprintf("SELECT DISTINCT %s AS %s FROM %s%s", value->sql, name, from,
						sql_where(with_null ? NULL : psprintf("%s IS DISTINCT FROM NULL", value->sql)));
	return psprintf(
		"WITH RECURSIVE \"delta_load hop\" (v) AS ((SELECT %s FROM %s ORDER BY 1 LIMIT 1) UNION ALL "
		"SELECT (SELECT %s FROM %s WHERE %s %s \"delta_load hop\".v ORDER BY 1 LIMIT 1) FROM \"delta_load hop\" WHERE v IS DISTINCT FROM NULL) "
		"SELECT v AS %s FROM \"delta_load hop\" WHERE v IS DISTINCT FROM NULL%s",
		value->sql, from, value->sql, from, value->sql, source_operator(scan->source, value->type, ">"), name,
		with_null ? psprintf(" UNION ALL (SELECT %s FROM %s WHERE %s IS NOT DISTINCT FROM NULL LIMIT 1)",
							 value->sql, from, value->sql)
				  : "");
}

static SourceScan
value_scan(const Reading *reading, Source *source)
{
	SourceScan scan = scan_of(source);

	scan.values = delta_values(reading->load, source);
	scan.ordered = reading->sink->wants_order;
	return scan;
}

/* Adds to scan->where that the value is one of `texts`. */
static void
restrict_to(SourceScan *scan, List *texts)
{
	Column *value = linitial(scan->values);
	char *equals = source_operator(scan->source, value->type, "=");
	Oid array_type = get_array_type(value->type);

	if (linitial(texts) == NULL)
		scan->where = psprintf("%s IS NOT DISTINCT FROM NULL", value->sql);
	else if (list_length(texts) == 1)
		scan->where =
			psprintf("%s %s %s", value->sql, equals, param(scan->params, linitial(texts), value->type));
	else
		scan->where = psprintf("%s %s ANY (%s)", value->sql, equals,
							   param(scan->params, texts_to_literal(texts), array_type));
}

/* Reads the rows of the given values, a chunk of values at a time. NULL and arrays cannot go into an array.
 */
static void
scan_chunks(const Choice *choice, Source *source, Spool *values, bool keys_only, RowCallback on_row,
			void *arg)
{
	Reading *reading = choice->reading;
	MemoryContext chunk_context =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load values", ALLOCSET_DEFAULT_SIZES);
	bool one_by_one = !OidIsValid(get_array_type(choice->value->type));
	Row row;

	spool_rewind(values);
	for (bool has_row = spool_next(values, &row); has_row; MemoryContextReset(chunk_context))
	{
		MemoryContext caller =
			MemoryContextSwitchTo(reading->sink->explanation ? CurrentMemoryContext : chunk_context);
		SourceScan scan = value_scan(reading, source);
		bool replayed = row_flag(row, AT_REPLAYED);
		List *texts = NIL;
		size_t bytes = 0;

		do
		{
			texts = lappend(
				texts, row.nulls[AT_VALUE] ? NULL : datum_to_text(row.values[AT_VALUE], choice->value->type));
			bytes += llast(texts) ? strlen(llast(texts)) + 1 : MAX_CHUNK_BYTES;
			has_row = spool_next(values, &row);
		} while (has_row && !one_by_one && bytes < MAX_CHUNK_BYTES && !row.nulls[AT_VALUE] &&
				 row_flag(row, AT_REPLAYED) == replayed);
		restrict_to(&scan, texts);
		scan.extras[EXTRA_REPLAYED] = replayed ? "true" : NULL;
		scan.keys_only = keys_only;
		scan_run(reading, &scan, on_row, arg);
		MemoryContextSwitchTo(caller);
	}
	MemoryContextDelete(chunk_context);
}

typedef struct Sifting
{
	const Load *load;
	Spool *passed;
} Sifting;

static void
keep_passing_value(Row row, void *arg)
{
	Sifting *sifting = arg;
	int value_at = extra_at(sifting->load, SCAN_EXTRAS);

	if (!row_flag(row, extra_at(sifting->load, EXTRA_OUTSIDE)))
		spool_put(sifting->passed, (Row){row.values + value_at, row.nulls + value_at});
}

/* A distinct value counts as loaded only once a row of it has passed the filter. A batch counts in any case.
 */
static Spool *
sift(Choice *choice, Source *source, Spool *present)
{
	Choice unloaded = {.reading = choice->reading, .value = choice->value, .unlimited = true};
	Sifting sifting = {choice->reading->load, value_spool(choice->value, 1)};

	choose(&unloaded, present, choice->stored);
	scan_chunks(choice, source, unloaded.chosen, true, keep_passing_value, &sifting);
	spool_end(unloaded.chosen);
	spool_end(present);
	return sifting.passed;
}

static void
choose_present(Choice *choice, Source *source)
{
	Reading *reading = choice->reading;
	SourceScan scan = value_scan(reading, source);
	Spool *present = value_spool(choice->value, 1);
	Snapshot snapshot = scope_snapshot(reading->scope, source);
	char *sql = present_values_sql(reading->load, &scan);
	Column *output = copy_column(choice->value);

	output->name = private_name(0);
	if (reading->sink->explanation)
		explain_query(reading->sink->explanation, source, "Find values", (Statement){.sql = sql});
	if (source->remote)
		remote_copy(source, sql, list_make1(output), spool_row, present);
	else
		sql_run((Statement){.sql = sql, .snapshot = snapshot, .on_row = spool_row, .arg = present});
	if (reading->load->map.filter && !reading->load->policy.has_batch_ids && !reading->sink->explanation)
		present = sift(choice, source, present);
	choice->takes_all = choice->stored->count == 0;
	choose(choice, present, choice->stored);
	spool_end(present);
}

/* To verify, a batch that has not been announced is pending like any other. */
static bool
goes_by_queue(const Reading *reading)
{
	return reading->load->def->queued_only && !reading->sink->wants_all_pending;
}

/* Announcements are read before the snapshot, so that it holds all the rows of an announced batch. */
static void
values_prepare(Reading *reading, Shard *shard)
{
	Load *load = reading->load;
	Choice *choice = shard->plan = palloc0(sizeof(Choice));
	bool first = shard == linitial(reading->shards);

	*choice = (Choice){.reading = reading,
					   .shard = load->def->queued_only ? load->def->source : shard->source->relid,
					   .value = linitial(load->map.value)};
	if (goes_by_queue(reading) && !first)
	{
		shard->plan = ((Shard *) linitial(reading->shards))->plan;
		return;
	}
	if (load->def->queued_only && first && reading->sink->moves_position)
		catch_up_on_announcements(load, values_position(shard));
	load_stored(choice, values_position(shard), goes_by_queue(reading));
	if (goes_by_queue(reading))
		choose_announced(choice);
	reading->outline.partial_replay = !reading->outline.reloading && reading->state->started;
}

static void
note_batch_ids(Reading *reading, const Choice *choice)
{
	Row row;

	if (reading->outline.batch_ids == NULL)
		reading->outline.batch_ids = value_spool(choice->value, 1);
	for (spool_rewind(choice->chosen); spool_next(choice->chosen, &row);)
		spool_put(reading->outline.batch_ids, row);
}

static void
values_read(Reading *reading, Shard *shard)
{
	Choice *choice = shard->plan;

	scope_snapshot(reading->scope, shard->source);
	if (!goes_by_queue(reading))
	{
		choose_present(choice, shard->source);
		reading->budget -= reading->outline.limited ? Min(choice->chosen->count, reading->budget) : 0;
	}
	if (reading->skipping)
		return;
	if (reading->load->policy.has_batch_ids &&
		(!goes_by_queue(reading) || shard == linitial(reading->shards)))
		note_batch_ids(reading, choice);
	if (choice->takes_all && choice->chosen->count > 0)
	{
		SourceScan scan = value_scan(reading, shard->source);

		scan.has_nulls = !reading->load->policy.has_batch_ids;
		scan.where = scan.has_nulls
						 ? NULL
						 : psprintf("%s IS DISTINCT FROM NULL", ((Column *) linitial(scan.values))->sql);
		scan_to_sink(reading, &scan);
	}
	else
		scan_chunks(choice, shard->source, choice->chosen, false, reading->sink->put, reading->sink);
}

/* The stored rows that wait, of those `values`; or all that wait, if `values` is NULL. */
static Spool *
waiting_rows(const Choice *choice, Spool *values)
{
	Spool *rows = spool_create(list_make1(make_column("row", TIDOID)));
	char *among = psprintf(" AND EXISTS (SELECT FROM \"delta_load values\" v WHERE %s)",
						   sql_equal("v.value", "s.value", choice->value->type, true));

	sql_run((Statement){.sql = psprintf("SELECT \"row\" FROM \"delta_load stored\" s WHERE NOT loaded%s",
										values ? among : ""),
						.inputs = {{"delta_load stored", choice->stored}, {"delta_load values", values}},
						.on_row = spool_row,
						.arg = rows});
	return rows;
}

static void
store_choice(Choice *choice, RunRecord *record)
{
	Reading *reading = choice->reading;

	/* Without a queue, a forgotten value that the source no longer has would wait for ever. */
	if (choice->stored->count > 0)
	{
		Spool *done = waiting_rows(choice, reading->more ? choice->chosen : NULL);

		if (done->count > 0)
			run_on(
				(Statement){.sql =
								"DELETE FROM delta_load.known_value WHERE ctid = ANY (ARRAY(TABLE input))"},
				done, NULL);
		spool_end(done);
	}
	if (choice->chosen->count == 0)
		return;

	Spool *texts = convert(choice->chosen, choice->value, true);

	run_on(
		catalog_statement(
			"INSERT INTO delta_load.known_value SELECT $1::int, $2::oid, value, 'loaded', $3::bigint FROM input",
			TEXTS(int_text(reading->load->def->load_id), int_text(choice->shard),
				  int_text(run_id_of(record)))),
		texts, NULL);
	spool_end(texts);
	reading->took_batches = true;
}

/* Under queued_only all shards share one choice, which the first of them stores. */
static void
values_store(Reading *reading, Shard *shard, RunRecord *record)
{
	Choice *choice = shard->plan;

	if (choice->chosen && (!goes_by_queue(reading) || shard == linitial(reading->shards)))
		store_choice(choice, record);
}

static void
values_end(Reading *reading, Shard *shard)
{
	Choice *choice = shard->plan;

	if (choice == NULL || choice->stored == NULL)
		return;

	spool_end(choice->stored);
	spool_end(choice->chosen);
	spool_end(reading->outline.batch_ids);
	choice->stored = reading->outline.batch_ids = NULL;
}

/* Makes one value new again. */
static void
values_forget(const Load *load, const char *typed)
{
	Column *value = linitial(load->map.value);
	char *text = typed ? canonical_value(load->name, "value", typed, value->type) : NULL;
	Spool *stored = read_stored(
		load,
		catalog_statement(
			"SELECT value, false, state = 'loaded', ctid FROM delta_load.known_value WHERE load_id = $1::int",
			TEXTS(int_text(load->def->load_id))),
		false);
	Params *params = make_params(false);
	List *rows = sql_rows(
		(Statement){.sql = psprintf("SELECT \"row\" FROM \"delta_load stored\" WHERE %s",
									sql_equal("value", param(params, text, value->type), value->type, true)),
					.params = params,
					.inputs = {{"delta_load stored", stored}}});

	spool_end(stored);
	if (rows == NIL)
		load_error(load->name, ERRCODE_NO_DATA_FOUND, "delta_load.batches lists the loaded values.",
				   "value %s has not been loaded", text ? quote_literal_cstr(text) : "NULL");
	each (char *, row, rows)
		catalog_query(
			"UPDATE delta_load.known_value SET state = 'forgotten' WHERE ctid = $1::tid AND state = 'loaded'",
			TEXTS(row[0]));
}

const Reader distinct_reader = {
	.name = "distinct",
	.options = FOR_DELTA_COLUMN,
	.resolve = values_resolve,
	.prepare = values_prepare,
	.read = values_read,
	.store = values_store,
	.end = values_end,
	.position_type = &values_position_type,
	.forget_value = values_forget,
};

const Reader run_id_reader = {
	.name = "run_id",
	.options = FOR_DELTA_COLUMN | FOR_ANNOUNCEMENTS,
	.has_batch_ids = true,
	.edited = run_id_edited,
	.resolve = values_resolve,
	.define = run_id_define,
	.prepare = values_prepare,
	.read = values_read,
	.store = values_store,
	.end = values_end,
	.position_type = &values_position_type,
	.forget_value = values_forget,
};
