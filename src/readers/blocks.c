/*
 * Makes the cost of a long tail follow its new rows. The ledger keeps each digest in the chunk that has the
 * number of its row's block; the blocks of partitions share numbers. The position's basis names a snapshot,
 * and promises that every row of the tail which that snapshot showed has its digest there.
 *
 * A block is unchanged if none of its rows was written since the basis, and it has as many rows as its chunk
 * has digests. Its rows and its chunk then cancel out, and neither is read. The other blocks are read whole
 * and matched with their chunks, so the digests decide what is new just as if all had been read. None stays
 * behind when its row is updated or deleted.
 *
 * The queries run as the load's owner, where the rows live and under the run's snapshot.
 */
#include "delta_load.h"

#include "common/md5.h"
#include "port/pg_bswap.h"

#include "readers/blocks.h"
#include "source/premises.h"
#include "source/xids.h"

/* With more changed blocks than this, their list would be a burden, and the whole tail is read. */
#define MAX_CHANGED_BLOCKS 100000

/* The parts of position->ledger_basis. */
enum
{
	BASIS_QUERY, /* see query_signature() */
	BASIS_VIEW   /* an XidView */
};

struct Blocks
{
	Reading *reading;
	SweptPosition *position;
	Sweep *sweep;
	SourceScan tail; /* the sweep's scan before it is narrowed */
	char *ctid;      /* as SQL */
	XidView *view;   /* of the run's snapshot, once it has been needed */
	bool has_basis;  /* the position's basis holds for this run */
	char *narrowed;  /* the condition that has been added to the scan, if any */
};

/*
 * Returns `tables` if the load's tail can be read by their blocks, and otherwise NIL. Whether a row is in the
 * tail, and its digest, must depend on nothing but the row. A digest is made before the mapping is applied.
 */
List *
blocks_can_serve(const Reading *reading, List *tables)
{
	const Mapping *map = &reading->load->map;

	if (reading->sink->explanation || (map->filter && map->filter->unsteady) || !catalog_is_updated())
		return NIL;
	each (Column, value, map->value)
		if (value->unsteady)
			return NIL;
	each (Source, table, tables)
		if (!table->shows_xids)
			return NIL;
	return tables;
}

/* Returns NULL if the sweep's rows have no blocks. Its scan has been limited to the tail. */
Blocks *
blocks_begin(Reading *reading, SweptPosition *position, Sweep *sweep)
{
	if (reading->sink->explanation && position->ledger_basis)
		explain_line(reading->sink->explanation,
					 "The tail is long, so a run reads it only in the blocks that have changed.");
	if (sweep->tables == NIL || sweep->partial_view)
		return NULL;

	Blocks *blocks = palloc(sizeof(Blocks));

	*blocks = (Blocks){.reading = reading,
					   .position = position,
					   .sweep = sweep,
					   .tail = sweep->scan,
					   .ctid = sql_column(reading->load->source.alias, "ctid")};
	return blocks;
}

/* Returns the column for a row's ctid. Another server need not send that of a row which leaves the tail. */
Column *
blocks_column(const Blocks *blocks)
{
	const SourceScan *scan = &blocks->tail;
	Column *column = make_column("place", TIDOID);

	column->sql = blocks->ctid;
	if (scan->source->remote && !blocks->reading->outline.limited)
		column->sql = psprintf("CASE WHEN %s OR %s THEN %s END", scan->extras[EXTRA_OPEN],
							   sql_any_null(scan->values), blocks->ctid);
	return column;
}

/*
 * Returns a hash of all that decides, apart from the mark and the rows, which rows the scan has and what
 * their digests are. A row that was visible but outside the scan has no digest, so a basis holds for one hash
 * only.
 */
static char *
query_signature(const Blocks *blocks)
{
	const Load *load = blocks->reading->load;
	List *facts = list_make3(int_text(load->def->stored.xmin), blocks->tail.has_nulls ? "nulls" : NULL,
							 texts_to_literal(blocks->sweep->ceiling));
	char *hash = palloc(MD5_DIGEST_LENGTH * 2 + 1);
	const char *error = NULL;

	facts = list_concat(list_concat(facts, blocks->tail.identity), premises_as_texts(load->source.premises));
	each (Column, column, load->source.columns)
		facts = lappend(facts, psprintf("%s %u %d", column->name, column->type, column->typmod));
	each (Source, table, blocks->sweep->tables)
	{
		facts = lappend(facts, table->shipped_filter);
		each (ColumnFacts, column, table->facts)
			facts = list_concat(facts, list_make3(column->name, column->number, column->type_name));
	}

	char *text = texts_to_literal(facts);

	if (!pg_md5_hash(text, strlen(text), hash, &error))
		elog(ERROR, "could not compute a hash: %s", error);
	return hash;
}

static XidView *
present_view(Blocks *blocks)
{
	if (blocks->view == NULL)
		blocks->view =
			xid_view_take(blocks->sweep->tables, scope_snapshot(blocks->reading->scope, blocks->tail.source));
	return blocks->view;
}

/* Returns the rows of a query that has the parameters of the tail's scan. */
static List *
ask(const Blocks *blocks, const char *sql)
{
	const SourceScan *scan = &blocks->tail;

	return source_rows(scan->source,
					   (Statement){.sql = sql,
								   .params = scan->params,
								   .snapshot = scope_snapshot(blocks->reading->scope, scan->source)});
}

/* Returns a query for `outputs` over the rows of the tail that meet a condition, which may be NULL. */
static char *
select_from_tail(const Blocks *blocks, const char *outputs, const char *condition)
{
	SourceScan scan = blocks->tail;

	scan.where = sql_and(condition, scan.where);
	return scan_select(blocks->reading->load, &scan, outputs);
}

/* Returns the SQL for a row's block, as four bytes. No function gives it as a number. */
static char *
block_bytes(const Blocks *blocks)
{
	return psprintf("pg_catalog.substr(pg_catalog.tidsend(%s), 1, 4)", blocks->ctid);
}

/* Reads the next four bytes from their hexadecimal text. */
static int32
take_number(const char **hex)
{
	uint32 number;

	if (strnlen(*hex, 2 * sizeof(number)) < 2 * sizeof(number))
		elog(ERROR, "the list of blocks is cut short");
	hex_decode(*hex, 2 * sizeof(number), (char *) &number);
	*hex += 2 * sizeof(number);
	return (int32) pg_ntoh32(number);
}

/*
 * Returns the condition that a row lies in one of the sorted blocks. The first two tests allow a scan of just
 * that range. width_bucket() is a binary search among the places where runs of blocks begin and end.
 */
static char *
in_blocks(const Blocks *blocks, const List *numbers)
{
	List *bounds = NIL;
	Params *params = blocks->tail.params;

	if (numbers == NIL)
		return "false";
	for (int i = 0; i < list_length(numbers); i++)
	{
		uint32 number = list_nth_int(numbers, i);

		if (i == 0 || (uint32) list_nth_int(numbers, i - 1) != number - 1)
			bounds = lappend(bounds, psprintf("(%u,0)", number));
		if (i == list_length(numbers) - 1 || (uint32) list_nth_int(numbers, i + 1) != number + 1)
			bounds = lappend(bounds, psprintf("(%u,0)", number + 1));
	}

	char *range =
		psprintf("%s OPERATOR(pg_catalog.>=) %s AND %s OPERATOR(pg_catalog.<) %s", blocks->ctid,
				 param(params, linitial(bounds), TIDOID), blocks->ctid, param(params, llast(bounds), TIDOID));

	if (list_length(bounds) == 2)
		return range;
	return psprintf("%s AND pg_catalog.int4and(pg_catalog.width_bucket(%s, %s::pg_catalog.tid[]), 1)"
					" OPERATOR(pg_catalog.=) 1",
					range, blocks->ctid, param(params, texts_to_literal(bounds), TIDARRAYOID));
}

/*
 * Returns the blocks with rows that were written since `limit` or are about to leave the tail, and counts the
 * tail's rows. For most runs this is the only query that goes through all of them.
 *
 *     SELECT count(*), string_agg(DISTINCT <block>) FILTER (WHERE <written> OR <settled>) FROM <tail>
 */
static List *
written_blocks(const Blocks *blocks, uint64 limit, int64 *rows)
{
	const SweptPosition *position = blocks->position;
	Mark settled = blocks->sweep->settled;
	char *condition =
		psprintf("(%s) IS NOT FALSE", sql_written_since(blocks->reading->load->source.alias, limit));
	List *numbers = NIL;

	if (!same_texts(settled.values, position->mark) || settled.open != position->mark_open)
		condition = psprintf("%s OR (%s) IS FALSE", condition, blocks->tail.extras[EXTRA_OPEN]);

	char *outputs = psprintf(
		"pg_catalog.count(*), pg_catalog.encode(pg_catalog.string_agg(DISTINCT %s, ''::pg_catalog.bytea)"
		" FILTER (WHERE %s), 'hex')",
		block_bytes(blocks), condition);
	char **row = linitial(ask(blocks, select_from_tail(blocks, outputs, NULL)));

	*rows = strtoi64(row[0], NULL, 10);
	for (const char *hex = row[1]; hex && *hex;)
		numbers = lappend_int(numbers, take_number(&hex));
	return numbers;
}

/*
 * Returns the blocks whose number of rows is not that of their chunk's digests.
 *
 *     SELECT string_agg(block || size ORDER BY block) FROM (SELECT <block>, count(*) FROM <tail> GROUP BY 1)
 */
static List *
miscounted_blocks(const Blocks *blocks)
{
	char *counts = select_from_tail(blocks, psprintf("%s, pg_catalog.count(*)", block_bytes(blocks)), NULL);
	const char *hex = first_value(ask(
		blocks, psprintf("SELECT pg_catalog.encode(pg_catalog.string_agg(pg_catalog.byteacat(block,"
						 " pg_catalog.int4send(size::int)), ''::pg_catalog.bytea ORDER BY block), 'hex')\n"
						 "FROM (%s GROUP BY 1) AS counts (block, size)",
						 counts)));
	Spool *sizes = ledger_sizes(blocks->position, WHOLE_LEDGER);
	List *numbers = NIL;
	Row chunk;
	bool has_chunk = spool_next(sizes, &chunk);

	while (hex && *hex)
	{
		int32 block = take_number(&hex);
		int32 size = take_number(&hex);

		for (; has_chunk && DatumGetInt32(chunk.values[0]) < block; has_chunk = spool_next(sizes, &chunk))
			numbers = lappend_int(numbers, DatumGetInt32(chunk.values[0]));
		if (has_chunk && DatumGetInt32(chunk.values[0]) == block && DatumGetInt64(chunk.values[1]) == size)
			has_chunk = spool_next(sizes, &chunk);
		else
			numbers = lappend_int(numbers, block);
	}
	for (; has_chunk; has_chunk = spool_next(sizes, &chunk))
		numbers = lappend_int(numbers, DatumGetInt32(chunk.values[0]));
	spool_end(sizes);
	return numbers;
}

/* Returns a list of blocks as a part of the ledger, which is all of it if the list is of no use. */
static LedgerPart
part_of(List *numbers)
{
	List *distinct = NIL;

	list_sort(numbers, list_int_cmp);
	for (int i = 0; i < list_length(numbers); i++)
		if (distinct == NIL || llast_int(distinct) != list_nth_int(numbers, i))
			distinct = lappend_int(distinct, list_nth_int(numbers, i));

	/* Blocks beyond 16 TB have negative numbers here, and would sort wrongly. */
	if (list_length(distinct) > MAX_CHANGED_BLOCKS || (distinct && linitial_int(distinct) < 0))
		return WHOLE_LEDGER;
	return (LedgerPart){false, distinct};
}

/*
 * Returns the transaction from which on rows may be missing from the ledger, or 0 if the basis does not hold.
 */
static uint64
limit_of_basis(Blocks *blocks)
{
	List *basis = blocks->position->ledger_basis;

	if (basis == NIL || blocks->position->ledger_rows < LONG_TAIL ||
		!same_text(list_nth(basis, BASIS_QUERY), query_signature(blocks)) || present_view(blocks) == NULL)
		return 0;
	return xid_limit(xid_view_from_text(list_nth(basis, BASIS_VIEW)), blocks->view);
}

/* Limits the sweep's scan to the blocks that have changed, if it can. Returns the chunks that go with it. */
LedgerPart
blocks_narrow(Blocks *blocks)
{
	const SweptPosition *position = blocks->position;
	const Reading *reading = blocks->reading;
	uint64 limit = limit_of_basis(blocks);
	int64 rows;
	int64 rows_to_read = 0;

	if (limit == 0)
		return WHOLE_LEDGER;

	LedgerPart part = part_of(written_blocks(blocks, limit, &rows));

	/* A new row has to bring along the known ones of its key, wherever they lie. */
	if (part.whole || (part.chunks && blocks->sweep->guards_late_rows))
		return WHOLE_LEDGER;
	if (part.chunks)
		rows_to_read = strtoi64(first_value(ask(blocks, select_from_tail(blocks, "pg_catalog.count(*)",
																		 in_blocks(blocks, part.chunks)))),
								NULL, 10);

	/* Chosen blocks are read without a limit. For a batch with much ahead of it, the plain way reads less. */
	if (reading->outline.limited && rows_to_read - position->ledger_rows > reading->budget)
		return WHOLE_LEDGER;

	/*
	 * None of the other blocks can have more rows than digests, so equal sums prove that none has lost a row.
	 */
	if (rows - rows_to_read != position->ledger_rows - ledger_count(position, part))
		part = part_of(list_concat(part.chunks, miscounted_blocks(blocks)));
	if (part.whole)
		return part;
	blocks->has_basis = true;
	blocks->narrowed = in_blocks(blocks, part.chunks);
	blocks->sweep->scan.where = sql_and(blocks->narrowed, blocks->sweep->scan.where);
	return part;
}

/* Says whether a row of the tail that meets the condition lies in a block which the sweep has not read. */
bool
blocks_skipped_any(const Blocks *blocks, const char *condition)
{
	if (blocks->narrowed == NULL)
		return false;
	condition = sql_and(condition, psprintf("NOT (%s)", blocks->narrowed));
	return ask(blocks, psprintf("%s LIMIT 1", select_from_tail(blocks, "1", condition))) != NIL;
}

/*
 * Makes the run's snapshot the basis, if the pass was `complete`: all rows of the tail are in the ledger now.
 * Otherwise the old basis stays, if it still holds. It also stays unless a new one is `worth_writing`, since
 * an idle run writes nothing.
 */
void
blocks_store(Blocks *blocks, bool complete, bool worth_writing)
{
	if (blocks->has_basis && !(complete && worth_writing))
		return;
	blocks->position->ledger_basis = complete && present_view(blocks)
										 ? list_make2(query_signature(blocks), xid_view_to_text(blocks->view))
										 : NIL;
}
