/*
 * One pass over the tail. With an empty ledger the rows stream through. Otherwise they are spooled, their
 * digests are sorted and merged with the ledger, and the spool is replayed without the rows that the ledger
 * knows. Of a long tail, blocks.c or backlog.c may pick a part, which then meets only its part of the ledger.
 */
#include "delta_load.h"

#include "readers/backlog.h"
#include "readers/blocks.h"
#include "readers/digest.h"
#include "readers/sweep.h"

/* A limit that no scan reaches. A batch's scan always has one, which also has order_by decide among ties. */
#define ALL_ROWS (PG_INT64_MAX / 2)

typedef struct Pass
{
	Reading *reading;
	Sweep *sweep;
	SweptPosition *position;
	List *columns;
	int first_value;
	Digester *digester;
	int64 rows;

	Spool *held;    /* the rows, each followed by its digest */
	Spool *digests; /* digest and row number, sorted */
	Row held_row;
	bool repeats_known; /* the rows that the ledger knows are delivered too */

	LedgerPart part; /* of the stored ledger: all that the scan's rows can match */
	int64 part_rows; /* its digests */
	bool catches_up; /* the scan goes on from the position's backlog */
	Spool *ledger;   /* what replaces the part */
	bool ledger_grew;
	int block_at;      /* where a row has its ctid; 0 if it has none */
	bool sorts_chunks; /* chunks follow the order of the digests, as release 0.1.0 expects */
	uint64 free_place; /* for ledger_free_chunk() */
	int64 placed_rows; /* rows that stay in the ledger, and have a block */
	bool kept_unseen;  /* it keeps digests that no row of the scan has */
	bool has_new_twin; /* a new row has the digest of a known one */

	/* In a batch: the rows so far that share the latest value, and where the batch ended. */
	Spool *ties;
	TupleTableSlot *tied_value;
	bool cut;
	Mark cut_at;
	Backlog *backlog; /* NULL if the batch cannot leave one */
	bool known_after_cut;
	bool stalls; /* the scan reached its limit at a row that the mark cannot pass */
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
	if (load->map.date)
		return columns_read_by(lappend(list_copy(load->map.mapped), load->map.date));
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

static bool
stays_in_tail(const Pass *pass, Row row)
{
	return row_flag(row, extra_at(pass->reading->load, EXTRA_OPEN)) || is_null_valued(pass, row);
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

/* Returns the chunk for a row's digest. `old_chunk` points to the one that has it, if the row is known. */
static int32
chunk_for(Pass *pass, Row row, const pg_uuid_t *digest, const int32 *old_chunk)
{
	if (pass->block_at > 0 && !row.nulls[pass->block_at])
	{
		int32 block = block_of(row.values[pass->block_at]);

		pass->placed_rows += block != NO_BLOCK;
		return block;
	}
	if (pass->sorts_chunks)
		return digest->data[0];
	return old_chunk ? *old_chunk : ledger_free_chunk(pass->position, &pass->free_place);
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
note_tie(Pass *pass, Row row, const pg_uuid_t *digest, int32 chunk)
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
	ledger_put(pass->ties, digest, chunk);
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
	if (pass->backlog)
		backlog_cut(pass->backlog, values_of(pass, row), in_tail);
	if (is_null_valued(pass, row) || pass->catches_up)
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
 * been computed, and `old_chunk` if the ledger does not know the row.
 */
static void
take_row(Pass *pass, Row row, const pg_uuid_t *digest, const int32 *old_chunk)
{
	bool delivered = old_chunk != NULL;
	Reading *reading = pass->reading;
	bool in_tail = stays_in_tail(pass, row);
	pg_uuid_t computed;

	if (!delivered && !pass->cut && reading->outline.limited && reading->budget == 0)
		end_batch(pass, row, in_tail);
	if (pass->cut)
	{
		/* The next batch from the backlog looks for this digest where it was, even if its row has moved. */
		if (delivered)
			ledger_put(pass->ledger, digest,
					   pass->catches_up ? *old_chunk : chunk_for(pass, row, digest, old_chunk));
		pass->known_after_cut |= delivered;
		return;
	}
	if (reading->sink->moves_position && (reading->outline.limited || (in_tail && !pass->sweep->once)))
	{
		if (digest == NULL)
		{
			digest_of(pass, row, &computed);
			digest = &computed;
		}

		int32 chunk = chunk_for(pass, row, digest, old_chunk);

		if (in_tail)
			ledger_put(pass->ledger, digest, chunk);
		else
			note_tie(pass, row, digest, chunk);
		if (pass->backlog)
			backlog_note(pass->backlog, values_of(pass, row), chunk);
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
	take_row(pass, row, NULL, NULL);
}

/* Returns how many columns of a row are spooled. The identity columns have served once the digest is made. */
static int
held_width(const Pass *pass)
{
	return pass->first_value + list_length(pass->sweep->scan.values) + list_length(pass->sweep->scan.carried);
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
	if (pass->rows == pass->sweep->scan.limit)
		pass->stalls = stays_in_tail(pass, row) ||
					   same_texts(value_texts(pass, values_of(pass, row)), pass->position->mark);
}

/*
 * Returns the sorted numbers of the rows that the ledger knows, each with its chunk. With `keep_unmatched`,
 * digests that no row matches go into the next ledger, because the scan has not seen all their rows.
 */
static Spool *
match_ledger(Pass *pass, bool keep_unmatched)
{
	Spool *ledger = ledger_read(pass->position, pass->part, LEDGER_DIGEST);
	Spool *known = spool_create_sorted(list_make2(make_column("row", INT8OID), make_column("chunk", INT4OID)),
									   list_make1_int(0));
	pg_uuid_t matched = {0};
	Row entry;
	Row row;
	bool has_entry = spool_next(ledger, &entry);
	bool has_row = spool_next(pass->digests, &row);

	while (has_row || has_entry)
	{
		int order = has_row ? -1 : 1;

		if (has_row && has_entry)
			order = memcmp(DatumGetPointer(row.values[0]), DatumGetPointer(entry.values[LEDGER_DIGEST]),
						   UUID_LEN);
		if (order == 0)
		{
			Datum values[] = {row.values[1], entry.values[LEDGER_CHUNK]};

			spool_put(known, (Row){values, entry.nulls});
			matched = *DatumGetUUIDP(row.values[0]);
		}
		else if (order < 0)
			pass->has_new_twin |= memcmp(DatumGetPointer(row.values[0]), &matched, UUID_LEN) == 0;
		else if (keep_unmatched)
		{
			spool_put(pass->ledger, entry);
			pass->kept_unseen = true;
		}
		if (order <= 0)
			has_row = spool_next(pass->digests, &row);
		if (order >= 0)
			has_entry = spool_next(ledger, &entry);
	}
	spool_end(ledger);
	return known;
}

/* Runs the scan into pass->held, and returns what match_ledger() does. */
static Spool *
hold_and_match(Pass *pass)
{
	const SourceScan *scan = &pass->sweep->scan;
	int width = held_width(pass);
	Column *digest = make_column("digest", UUIDOID);

	pass->rows = 0;
	pass->kept_unseen = pass->has_new_twin = false;
	pass->held = spool_create(lappend(list_truncate(list_copy(pass->columns), width), digest));
	pass->held_row = make_row(width + 1);
	pass->digests =
		spool_create_sorted(list_make2(digest, make_column("row", INT8OID)), list_make2_int(0, 1));
	scan_run(pass->reading, scan, hold_row, pass);

	Spool *known = match_ledger(pass, pass->sweep->partial_view || pass->catches_up ||
										  (scan->limit > 0 && pass->rows == scan->limit));

	spool_end(pass->digests);
	return known;
}

/*
 * Says whether the batch should read the tail to its end after all. Only that tells the digests of updated
 * and deleted rows from those of rows beyond the limit. While they stay, no batch can leave a backlog.
 */
static bool
needs_all_rows(const Pass *pass)
{
	return pass->stalls && pass->kept_unseen && pass->backlog && !pass->catches_up &&
		   !pass->sweep->partial_view && pass->part_rows >= LONG_TAIL;
}

/* Takes the scan's rows, each as known or new. */
static void
read_against_ledger(Pass *pass)
{
	int width = held_width(pass);
	MemoryContext row_context =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load held row", ALLOCSET_DEFAULT_SIZES);
	Spool *known = hold_and_match(pass);
	Row row;
	Row next_known;

	if (needs_all_rows(pass))
	{
		spool_end(known);
		spool_end(pass->held);
		spool_end(pass->ledger);
		pass->ledger = ledger_spool(LEDGER_CHUNK);
		pass->sweep->scan.limit = ALL_ROWS;
		known = hold_and_match(pass);
	}

	bool has_known = spool_next(known, &next_known);

	pass->repeats_known =
		known->count < pass->rows && pass->sweep->guards_late_rows && pass->reading->sink->moves_position;
	for (int64 number = 0; spool_next(pass->held, &row); number++)
	{
		bool delivered = has_known && DatumGetInt64(next_known.values[0]) == number;
		int32 chunk = delivered ? DatumGetInt32(next_known.values[1]) : 0;
		MemoryContext caller = MemoryContextSwitchTo(row_context);

		take_row(pass, row, DatumGetUUIDP(row.values[width]), delivered ? &chunk : NULL);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_context);
		if (delivered)
			has_known = spool_next(known, &next_known);
	}
	spool_end(known);
	spool_end(pass->held);
}

/* Limits the scan to the tail. */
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
}

/*
 * Decides which rows of the tail the pass reads, and which part of the ledger they meet. A batch reads as
 * many more rows as that part may hide, and one further row to show whether another batch is due.
 */
static void
choose_part(Pass *pass, Blocks *blocks)
{
	Reading *reading = pass->reading;
	SourceScan *scan = &pass->sweep->scan;

	pass->part = WHOLE_LEDGER;
	pass->backlog = backlog_begin(reading, pass->position, pass->sweep);
	pass->catches_up = pass->backlog && backlog_resume(pass->backlog, &pass->part);
	if (blocks && !pass->catches_up)
		pass->part = blocks_narrow(blocks);
	if (blocks && reading->sink->moves_position)
	{
		scan->carried = lappend(list_copy(scan->carried), blocks_column(blocks));
		pass->block_at = held_width(pass) - 1;
	}
	pass->part_rows = ledger_count(pass->position, pass->part);
	if (reading->outline.limited)
		scan->limit = pass->part.whole || pass->catches_up
						  ? Min(reading->budget, ALL_ROWS) + pass->part_rows + 1
						  : ALL_ROWS;
}

/* Stores the next ledger, and what lets later runs read only a part of it. */
static void
store_ledger(const Pass *pass, Blocks *blocks)
{
	SweptPosition *position = pass->position;
	bool is_long = position->ledger_rows >= LONG_TAIL || pass->ledger->count >= LONG_TAIL;
	bool changed = pass->ledger_grew || pass->ledger->count != pass->part_rows;
	bool leaves_backlog =
		pass->backlog && (pass->catches_up || (pass->cut && !pass->known_after_cut && !pass->kept_unseen));

	if (pass->sweep->once && !pass->cut)
	{
		ledger_forget(position);
		return;
	}

	/* The digests may be the same, and yet have to follow their rows into other blocks. */
	if (changed || (blocks && is_long))
		changed = ledger_write(position, pass->part, pass->ledger);
	if (position->ledger_rows > 0)
		position->ledger_columns = pass->sweep->scan.identity;
	position->backlog = leaves_backlog ? backlog_end(pass->backlog, pass->catches_up ? NULL : blocks) : NIL;

	/* If a twin is left for a later batch, an old row may have lost its digest to it. */
	if (blocks == NULL || position->ledger_rows < LONG_TAIL || (pass->cut && pass->has_new_twin) ||
		(pass->catches_up ? pass->part_rows > 0 : pass->kept_unseen))
		position->ledger_basis = NIL;
	else if (!pass->catches_up)
		blocks_store(blocks, !pass->cut, changed || pass->placed_rows >= LONG_TAIL);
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

/* Makes one scan. Sets *cut if it ended the batch, and returns whether it went on from the backlog. */
static bool
make_pass(Reading *reading, SweptPosition *position, Sweep sweep, bool *cut)
{
	Pass pass = {.reading = reading,
				 .sweep = &sweep,
				 .position = position,
				 .first_value = extra_at(reading->load, SCAN_EXTRAS),
				 .sorts_chunks = !catalog_is_updated(),
				 .cut_at = mark_of(position)};
	List *identity = NIL;

	bound_scan(reading, position, &sweep);

	Blocks *blocks = blocks_begin(reading, position, &sweep);

	choose_part(&pass, blocks);
	pass.columns = scan_columns(reading->load, &sweep.scan);
	for (int i = pass.first_value; i < list_length(pass.columns); i++)
		if (i < pass.first_value + list_length(sweep.scan.values) || i >= held_width(&pass))
			identity = lappend_int(identity, i);
	pass.digester = digester_create(pass.columns, identity);
	pass.ledger = ledger_spool(LEDGER_CHUNK);
	if (reading->outline.limited)
	{
		pass.ties = ledger_spool(LEDGER_UNSORTED);
		pass.tied_value = MakeSingleTupleTableSlot(desc_of_columns(sweep.scan.values), &TTSOpsVirtual);
	}
	if (pass.part_rows > 0)
		read_against_ledger(&pass);
	else if (pass.part.whole || pass.part.chunks || pass.catches_up)
		scan_run(reading, &sweep.scan, stream_row, &pass);

	Mark next = pass.cut || pass.catches_up ? pass.cut_at : sweep.settled;

	position->mark = next.values;
	position->mark_open = next.open;
	if (reading->sink->moves_position)
		store_ledger(&pass, blocks);
	digester_end(pass.digester);
	spool_end(pass.ledger);
	spool_end(pass.ties);
	*cut = pass.cut;
	return pass.catches_up;
}

/*
 * Passes the tail's new rows to the sink, and moves the mark. Returns false if another batch is due. That is
 * always so after a batch from the backlog, which has not looked at the rest of the tail.
 */
bool
sweep_read(Reading *reading, Shard *shard, Sweep *sweep)
{
	SweptPosition *position = swept_position(shard);
	bool cut;

	hand_over_settled(reading, position, sweep);

	bool caught_up = make_pass(reading, position, *sweep, &cut);

	/* The rows of one value have run out, and the batch has room for higher ones. */
	if (caught_up && !cut && position->backlog && reading->budget > 0)
		(void) make_pass(reading, position, *sweep, &cut);
	reading->more |= cut || caught_up;
	return !cut && !caught_up;
}
