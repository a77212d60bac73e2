/*
 * One pass over the tail. With an empty ledger the rows stream through. Otherwise they are spooled, their
 * digests are sorted and merged with the ledger, and the spool is replayed without the rows that the ledger
 * knows.
 */
#include "delta_load.h"

#include "readers/sweep.h"

typedef struct Pass
{
	Reading *reading;
	const Sweep *sweep;
	List *columns;
	int first_value;
	Digester *digester;
	int64 rows;

	Spool *held;    /* the rows, each followed by its digest */
	Spool *digests; /* digest and row number, sorted */
	Row held_row;
	bool repeats_known; /* the rows that the ledger knows are delivered too */

	Spool *ledger; /* the next one */
	bool ledger_grew;

	/* In a batch: the rows so far that share the latest value, and where the batch ended. */
	Spool *ties;
	TupleTableSlot *tied_value;
	bool cut;
	Mark cut_at;
} Pass;

/*
 * Returns the source columns that tell delivered rows apart. A row that is delivered again because a column
 * outside the key changed is an update to some writers, but a double to others.
 */
static List *
identity_columns(const Load *load)
{
	if (load->map.key && load->policy.doubles_repeats)
		return columns_read_by(columns_at(load->map.mapped, load->map.key));
	return columns_read_by(load->map.mapped);
}

/* Makes the rows of the ledger count as new. The stored digests go only if the position will be stored. */
void
sweep_discard_ledger(const Reading *reading, SweptPosition *position)
{
	if (reading->sink->moves_position)
		ledger_forget(position);
	position->ledger_rows = 0;
}

/*
 * Discards a ledger that was made from other columns than the load now needs, and gives up the position if
 * rows would be doubled by that.
 */
void
sweep_check_ledger(Reading *reading, Shard *shard)
{
	Load *load = reading->load;
	SweptPosition *position = swept_position(shard);
	bool readable = has_all_texts(column_names(load->source.columns), position->ledger_columns);

	if (position->ledger_rows == 0 || same_texts(position->ledger_columns, identity_columns(load)) ||
		(readable && !load->policy.repeats_are_harmless))
		return;
	if (load->policy.doubles_repeats)
		load_lose_position(reading->load, reading->state,
						   "a source column that told delivered rows apart is gone");
	sweep_discard_ledger(reading, position);
}

static bool
is_null_valued(const Pass *pass, Row row)
{
	int count = list_length(pass->sweep->scan.values);

	return count == 0 || memchr(&row.nulls[pass->first_value], true, count) != NULL;
}

static void
digest_of(const Pass *pass, Row row, pg_uuid_t *digest)
{
	const Load *load = pass->reading->load;
	uint8 flags = row_flag(row, extra_at(load, EXTRA_GONE)) |
				  row_flag(row, extra_at(load, EXTRA_OUTSIDE)) << 1 |
				  !row.nulls[extra_at(load, EXTRA_VALID_TO)] << 2;

	digest_row(pass->digester, row, flags, is_null_valued(pass, row), digest);
}

static void
put_digest(Spool *spool, const pg_uuid_t *digest)
{
	Datum value = PointerGetDatum(digest);
	bool null = false;

	spool_put(spool, (Row){&value, &null});
}

static Row
values_of(const Pass *pass, Row row)
{
	return (Row){row.values + pass->first_value, row.nulls + pass->first_value};
}

static List *
value_texts(const Pass *pass, Row values)
{
	MemoryContext caller = MemoryContextSwitchTo(pass->reading->context);
	List *texts = NIL;

	each (Column, value, pass->sweep->scan.values)
		texts = lappend(texts, datum_to_text(values.values[index_of(value)], value->type));
	MemoryContextSwitchTo(caller);
	return texts;
}

#define slot_row(slot) ((Row){(slot)->tts_values, (slot)->tts_isnull})

static bool
is_tied(const Pass *pass, Row row)
{
	if (TupIsNull(pass->tied_value))
		return false;
	each (Column, value, pass->sweep->scan.values)
		if (compare_values(value, slot_row(pass->tied_value), values_of(pass, row), index_of(value)) != 0)
			return false;
	return true;
}

static void
note_tie(Pass *pass, Row row, const pg_uuid_t *digest)
{
	TupleTableSlot *slot = pass->tied_value;
	int count = slot->tts_tupleDescriptor->natts;

	if (!is_tied(pass, row))
	{
		spool_clear(pass->ties);
		ExecClearTuple(slot);
		memcpy(slot->tts_values, values_of(pass, row).values, count * sizeof(Datum));
		memcpy(slot->tts_isnull, values_of(pass, row).nulls, count * sizeof(bool));
		ExecMaterializeSlot(ExecStoreVirtualTuple(slot));
	}
	put_digest(pass->ties, digest);
}

/*
 * Ends the batch before `row`, the first that it has no room for, and chooses the mark to resume from. Rows
 * come in order, those with a NULL value first.
 */
static void
end_batch(Pass *pass, Row row, bool in_tail)
{
	Row digest;

	pass->cut = true;
	if (is_null_valued(pass, row))
		return;
	if (in_tail)
		pass->cut_at = pass->sweep->settled;
	else if (is_tied(pass, row))
	{
		pass->cut_at = (Mark){value_texts(pass, values_of(pass, row)), true};
		while (spool_next(pass->ties, &digest))
			spool_put(pass->ledger, digest);
		pass->ledger_grew = true;
	}
	else if (!TupIsNull(pass->tied_value))
		pass->cut_at = (Mark){value_texts(pass, slot_row(pass->tied_value)), false};
}

/*
 * Notes a row in the next ledger as needed, and passes it on if it is new. `digest` is NULL if it has not
 * been computed.
 */
static void
take_row(Pass *pass, Row row, const pg_uuid_t *digest, bool delivered)
{
	Reading *reading = pass->reading;
	bool in_tail = row_flag(row, extra_at(reading->load, EXTRA_OPEN)) || is_null_valued(pass, row);
	pg_uuid_t computed;

	if (!delivered && !pass->cut && reading->outline.limited && reading->budget == 0)
		end_batch(pass, row, in_tail);
	if (pass->cut)
	{
		if (delivered)
			put_digest(pass->ledger, digest);
		return;
	}
	if (reading->sink->moves_position && (reading->outline.limited || (in_tail && !pass->sweep->once)))
	{
		if (digest == NULL)
		{
			digest_of(pass, row, &computed);
			digest = &computed;
		}
		if (in_tail)
			put_digest(pass->ledger, digest);
		else
			note_tie(pass, row, digest);
		pass->ledger_grew |= in_tail && !delivered;
	}
	if ((delivered && !pass->repeats_known) || reading->skipping)
		return;
	reading->budget -= reading->outline.limited && !delivered;
	reading->sink->put(row, reading->sink);
	reading->sink->rows -= delivered;
}

static void
stream_row(Row row, void *arg)
{
	Pass *pass = arg;

	pass->rows++;
	take_row(pass, row, NULL, false);
}

/* Returns how many columns of a row are spooled. The identity columns have served once the digest is made. */
static int
held_width(const Pass *pass)
{
	return pass->first_value + list_length(pass->sweep->scan.values);
}

static void
hold_row(Row row, void *arg)
{
	Pass *pass = arg;
	int width = held_width(pass);
	pg_uuid_t digest;
	Datum values[] = {PointerGetDatum(&digest), Int64GetDatum(pass->rows++)};
	bool nulls[] = {false, false};

	digest_of(pass, row, &digest);
	spool_put(pass->digests, (Row){values, nulls});
	memcpy(pass->held_row.values, row.values, width * sizeof(Datum));
	memcpy(pass->held_row.nulls, row.nulls, width * sizeof(bool));
	row_set(pass->held_row, width, values[0]);
	spool_put(pass->held, pass->held_row);
}

/*
 * Returns the sorted numbers of the rows that the ledger knows. With `keep_unmatched`, entries that no row
 * matches go into the next ledger, because the scan has not seen the whole tail.
 */
static Spool *
match_ledger(Pass *pass, const SweptPosition *position, bool keep_unmatched)
{
	Spool *ledger = ledger_read(position);
	Spool *known = spool_create_sorted(list_make1(make_column("row", INT8OID)), list_make1_int(0));
	Row entry;
	Row row;
	bool has_row = spool_next(pass->digests, &row);

	while (spool_next(ledger, &entry))
	{
		int order = 1;

		while (has_row && (order = memcmp(DatumGetPointer(row.values[0]), DatumGetPointer(entry.values[0]),
										  UUID_LEN)) < 0)
			has_row = spool_next(pass->digests, &row);
		if (has_row && order == 0)
		{
			spool_put(known, (Row){row.values + 1, row.nulls + 1});
			has_row = spool_next(pass->digests, &row);
		}
		else if (keep_unmatched)
			spool_put(pass->ledger, entry);
	}
	spool_end(ledger);
	return known;
}

static void
read_against_ledger(Pass *pass, const SweptPosition *position)
{
	const SourceScan *scan = &pass->sweep->scan;
	int width = held_width(pass);
	MemoryContext row_context =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load held row", ALLOCSET_DEFAULT_SIZES);
	Row row;
	Row next_known;

	pass->held = spool_create(list_concat(list_truncate(list_copy(pass->columns), width), digest_columns()));
	pass->held_row = make_row(width + 1);
	pass->digests =
		spool_create_sorted(lappend(digest_columns(), make_column("row", INT8OID)), list_make2_int(0, 1));
	scan_run(pass->reading, scan, hold_row, pass);

	Spool *known = match_ledger(pass, position,
								pass->sweep->partial_view || (scan->limit > 0 && pass->rows == scan->limit));
	bool has_known = spool_next(known, &next_known);

	spool_end(pass->digests);
	pass->repeats_known =
		known->count < pass->rows && pass->sweep->guards_late_rows && pass->reading->sink->moves_position;
	for (int64 number = 0; spool_next(pass->held, &row); number++)
	{
		bool delivered = has_known && DatumGetInt64(next_known.values[0]) == number;
		MemoryContext caller = MemoryContextSwitchTo(row_context);

		take_row(pass, row, DatumGetUUIDP(row.values[width]), delivered);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_context);
		if (delivered)
			has_known = spool_next(known, &next_known);
	}
	spool_end(known);
	spool_end(pass->held);
}

/*
 * Limits the scan to the tail and to the batch. It reads as many more rows as the ledger may hide, and one
 * further row to show whether another batch is due.
 */
static void
bound_scan(const Reading *reading, const SweptPosition *position, Sweep *sweep)
{
	SourceScan *scan = &sweep->scan;
	char *tail = sql_in_tail(scan, reading->skipping ? sweep->settled : mark_of(position));

	if (tail && scan->has_nulls)
		tail = psprintf("%s OR %s", tail, sql_any_null(scan->values));
	scan->where = sql_and(scan->where, tail);
	if (!sweep->once)
		scan->extras[EXTRA_OPEN] = sweep->settled.values ? sql_in_tail(scan, sweep->settled) : "true";
	scan->identity = position->ledger_rows > 0 ? position->ledger_columns : identity_columns(reading->load);
	scan->ordered = reading->sink->wants_order || reading->outline.limited;
	if (reading->outline.limited)
		scan->limit = Min(reading->budget, PG_INT64_MAX / 2) + position->ledger_rows + 1;
}

static void
store_ledger(const Pass *pass, SweptPosition *position)
{
	if (pass->sweep->once && !pass->cut)
		ledger_forget(position);
	else if (pass->ledger_grew || pass->ledger->count != position->ledger_rows)
	{
		ledger_write(position, pass->ledger);
		position->ledger_columns = position->ledger_rows > 0 ? pass->sweep->scan.identity : NIL;
	}
}

/* In a first load the settled rows need no digest, so they may take the short cut and leave only the tail. */
static void
hand_over_settled(Reading *reading, SweptPosition *position, const Sweep *sweep)
{
	SourceScan scan = sweep->scan;

	if (position->mark || position->ledger_rows > 0 || reading->skipping || sweep->settled.values == NIL ||
		list_length(scan.values) != 1)
		return;
	scan.params =
		&(Params){scan.params->as_literals, list_copy(scan.params->texts), list_copy(scan.params->types)};
	scan.where =
		sql_and(scan.where, sql_compare(&scan, sweep->settled.open ? "<" : "<=", sweep->settled.values));
	if (!scan_tuples_to_sink(reading, &scan))
		return;
	position->mark = sweep->settled.values;
	position->mark_open = sweep->settled.open;
}

/* Passes the tail's new rows to the sink, and moves the mark. Returns false if another batch is due. */
bool
sweep_read(Reading *reading, Shard *shard, Sweep *sweep)
{
	SweptPosition *position = swept_position(shard);

	hand_over_settled(reading, position, sweep);

	Pass pass = {.reading = reading,
				 .sweep = sweep,
				 .first_value = extra_at(reading->load, SCAN_EXTRAS),
				 .cut_at = mark_of(position)};
	List *identity = NIL;

	bound_scan(reading, position, sweep);
	pass.columns = scan_columns(reading->load, &sweep->scan);
	for (int i = pass.first_value; i < list_length(pass.columns); i++)
		identity = lappend_int(identity, i);
	pass.digester = digester_create(pass.columns, identity);
	pass.ledger = spool_create_sorted(digest_columns(), list_make1_int(0));
	if (reading->outline.limited)
	{
		pass.ties = spool_create(digest_columns());
		pass.tied_value = MakeSingleTupleTableSlot(desc_of_columns(sweep->scan.values), &TTSOpsVirtual);
	}
	if (position->ledger_rows > 0)
		read_against_ledger(&pass, position);
	else
		scan_run(reading, &sweep->scan, stream_row, &pass);

	Mark next = pass.cut ? pass.cut_at : sweep->settled;

	position->mark = next.values;
	position->mark_open = next.open;
	reading->more |= pass.cut;
	if (reading->sink->moves_position)
		store_ledger(&pass, position);
	digester_end(pass.digester);
	spool_end(pass.ledger);
	spool_end(pass.ties);
	return !pass.cut;
}
