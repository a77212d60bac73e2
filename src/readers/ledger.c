/*
 * The ledger: a multiset of digests, one for each delivered row of the open tail. It is stored in numbered
 * chunks, and only those that change are written. Which chunk holds a digest does not matter for what the
 * ledger says; blocks.c and backlog.c use the numbers to read only a part of it.
 *
 * The table is accessed as catalog/record.c does it, under the load's lock, so no plan can go wrong.
 */
#include "delta_load.h"

#include "access/detoast.h"
#include "access/genam.h"
#include "catalog/indexing.h"
#include "utils/fmgroids.h"

#include "catalog/query.h"
#include "readers/digest.h"
#include "readers/ledger.h"

/* How many digests ledger_free_chunk() puts together. */
#define CHUNK_DIGESTS 256

/* The columns of delta_load.ledger. The first three are also those of its index. */
enum
{
	AT_LOAD_ID = 1,
	AT_SHARD,
	AT_CHUNK,
	AT_DIGESTS
};

/* Goes through one position's chunks in the order of their numbers. */
typedef struct ChunkScan
{
	const SweptPosition *position;
	Relation table;
	Relation index;
	SysScanDesc scan;
	HeapTuple tuple; /* the present chunk; NULL after the last */
	int32 chunk;     /* its number */
} ChunkScan;

static ChunkScan
chunks_open(const SweptPosition *position, LOCKMODE lock)
{
	ChunkScan chunks = {.position = position, .table = catalog_open("ledger", lock)};

	chunks.index = index_open(catalog_relid("ledger_pkey"), AccessShareLock);
	return chunks;
}

static void
chunks_step(ChunkScan *chunks, ScanDirection direction)
{
	bool null;

	CHECK_FOR_INTERRUPTS();
	chunks->tuple = systable_getnext_ordered(chunks->scan, direction);
	if (chunks->tuple)
		chunks->chunk =
			DatumGetInt32(heap_getattr(chunks->tuple, AT_CHUNK, RelationGetDescr(chunks->table), &null));
}

/* Begins a scan of all chunks, or of the one with the number at `only`. */
static void
chunks_seek(ChunkScan *chunks, const int32 *only, ScanDirection direction)
{
	ScanKeyData keys[3];

	if (chunks->scan)
		systable_endscan_ordered(chunks->scan);
	ScanKeyInit(&keys[0], AT_LOAD_ID, BTEqualStrategyNumber, F_INT4EQ,
				Int32GetDatum(chunks->position->base.load_id));
	ScanKeyInit(&keys[1], AT_SHARD, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(chunks->position->base.shard));
	ScanKeyInit(&keys[2], AT_CHUNK, BTEqualStrategyNumber, F_INT4EQ, Int32GetDatum(only ? *only : 0));
	chunks->scan = systable_beginscan_ordered(chunks->table, chunks->index, NULL, only ? 3 : 2, keys);
	chunks_step(chunks, direction);
}

static void
chunks_close(ChunkScan *chunks)
{
	if (chunks->scan)
		systable_endscan_ordered(chunks->scan);
	index_close(chunks->index, NoLock);
	table_close(chunks->table, NoLock);
}

static Datum
stored_digests(const ChunkScan *chunks)
{
	bool null;

	return heap_getattr(chunks->tuple, AT_DIGESTS, RelationGetDescr(chunks->table), &null);
}

/* Returns the number of digests in the present chunk, without fetching them. */
static int64
stored_count(const ChunkScan *chunks)
{
	return (int64) (toast_raw_datum_size(stored_digests(chunks)) - VARHDRSZ) / UUID_LEN;
}

/* Calls `visit` for each stored chunk of a part of the ledger, in order. */
static void
visit_part(ChunkScan *chunks, LedgerPart part, void (*visit)(ChunkScan *, void *), void *arg)
{
	if (part.whole)
		for (chunks_seek(chunks, NULL, ForwardScanDirection); chunks->tuple;
			 chunks_step(chunks, ForwardScanDirection))
			visit(chunks, arg);
	for (int i = 0; i < list_length(part.chunks); i++)
	{
		int32 number = list_nth_int(part.chunks, i);

		chunks_seek(chunks, &number, ForwardScanDirection);
		if (chunks->tuple)
			visit(chunks, arg);
	}
}

static void
read_part(const SweptPosition *position, LedgerPart part, void (*visit)(ChunkScan *, void *), void *arg)
{
	ChunkScan chunks = chunks_open(position, AccessShareLock);

	visit_part(&chunks, part, visit, arg);
	chunks_close(&chunks);
}

/* Returns a spool for digests and their chunks. uuid is the server's type for 16 bytes that sort as bytes. */
Spool *
ledger_spool(LedgerColumn order)
{
	List *columns = list_make2(make_column("digest", UUIDOID), make_column("chunk", INT4OID));

	return order == LEDGER_UNSORTED ? spool_create(columns)
									: spool_create_sorted(columns, list_make1_int(order));
}

void
ledger_put(Spool *spool, const pg_uuid_t *digest, int32 chunk)
{
	Datum values[] = {PointerGetDatum(digest), Int32GetDatum(chunk)};
	bool nulls[] = {false, false};

	spool_put(spool, (Row){values, nulls});
}

static void
unpack_chunk(ChunkScan *chunks, void *spool)
{
	bytea *digests = DatumGetByteaPCopy(stored_digests(chunks));

	for (size_t at = 0; at < VARSIZE(digests) - VARHDRSZ; at += UUID_LEN)
		ledger_put(spool, (pg_uuid_t *) (VARDATA(digests) + at), chunks->chunk);
	pfree(digests);
}

/* Returns a part of the ledger, sorted as asked. */
Spool *
ledger_read(const SweptPosition *position, LedgerPart part, LedgerColumn order)
{
	Spool *digests = ledger_spool(order);

	read_part(position, part, unpack_chunk, digests);
	return digests;
}

static void
note_size(ChunkScan *chunks, void *spool)
{
	Datum values[] = {Int32GetDatum(chunks->chunk), Int64GetDatum(stored_count(chunks))};
	bool nulls[] = {false, false};

	spool_put(spool, (Row){values, nulls});
}

/* Returns the number of each chunk of a part, in order, and how many digests it holds. */
Spool *
ledger_sizes(const SweptPosition *position, LedgerPart part)
{
	Spool *sizes = spool_create(list_make2(make_column("chunk", INT4OID), make_column("size", INT8OID)));

	read_part(position, part, note_size, sizes);
	return sizes;
}

static void
sum_sizes(ChunkScan *chunks, void *sum)
{
	*(int64 *) sum += stored_count(chunks);
}

/* Returns the number of digests in a part of the ledger. */
int64
ledger_count(const SweptPosition *position, LedgerPart part)
{
	int64 sum = 0;

	if (part.whole)
		return position->ledger_rows;
	read_part(position, part, sum_sizes, &sum);
	return sum;
}

/*
 * Returns a chunk for a new digest that belongs nowhere in particular. Such digests fill the last chunk and
 * then further ones, so that those which leave the tail together lie together. *next starts at 0.
 */
int32
ledger_free_chunk(const SweptPosition *position, uint64 *next)
{
	if (*next == 0 && position->ledger_rows > 0)
	{
		ChunkScan chunks = chunks_open(position, AccessShareLock);

		chunks_seek(&chunks, NULL, BackwardScanDirection);
		if (chunks.tuple)
			*next =
				(uint64) (uint32) chunks.chunk * CHUNK_DIGESTS + Min(stored_count(&chunks), CHUNK_DIGESTS);
		chunks_close(&chunks);
	}
	return (int32) ((*next)++ / CHUNK_DIGESTS % PG_INT32_MAX);
}

/* Deletes the ledger, and all that the position says about it. */
void
ledger_forget(SweptPosition *position)
{
	if (position->ledger_rows > 0)
		catalog_query("DELETE FROM delta_load.ledger WHERE load_id = $1::int AND shard = $2::oid",
					  TEXTS(int_text(position->base.load_id), int_text(position->base.shard)));
	position->ledger_rows = 0;
	position->ledger_columns = position->ledger_basis = position->backlog = NIL;
	position->long_tail = NULL;
}

/* The state of ledger_write(). */
typedef struct Rewrite
{
	SweptPosition *position;
	Spool *digests;
	bool in_one_chunk;
	Row next; /* the first of the digests that is yet to be stored, if has_next */
	bool has_next;
	ChunkScan lookup;     /* finds the chunks outside the part that is replaced */
	StringInfoData bytes; /* the chunk that is being built, as a bytea */
	bool changed;
} Rewrite;

static int32
next_chunk(const Rewrite *rewrite)
{
	return rewrite->in_one_chunk ? 0 : DatumGetInt32(rewrite->next.values[LEDGER_CHUNK]);
}

static int
compare_digests(const void *a, const void *b)
{
	return memcmp(a, b, UUID_LEN);
}

/*
 * Gives a chunk the digests that are next in line for it, and with `keep` also those that it has. `stored`
 * stands on the chunk's row, if there is one.
 */
static void
store_chunk(Rewrite *rewrite, int32 number, const ChunkScan *stored, bool keep)
{
	StringInfo bytes = &rewrite->bytes;
	bytea *old = stored->tuple ? DatumGetByteaPCopy(stored_digests(stored)) : NULL;
	int old_length = old ? (int) VARSIZE(old) : VARHDRSZ;

	resetStringInfo(bytes);
	appendStringInfoSpaces(bytes, VARHDRSZ);
	if (old && keep)
		appendBinaryStringInfo(bytes, VARDATA(old), old_length - VARHDRSZ);
	for (; rewrite->has_next && next_chunk(rewrite) == number;
		 rewrite->has_next = spool_next(rewrite->digests, &rewrite->next))
		appendBinaryStringInfo(bytes, DatumGetPointer(rewrite->next.values[LEDGER_DIGEST]), UUID_LEN);
	SET_VARSIZE(bytes->data, bytes->len);
	qsort(bytes->data + VARHDRSZ, (bytes->len - VARHDRSZ) / UUID_LEN, UUID_LEN, compare_digests);

	bool same = old && old_length == bytes->len && memcmp(old, bytes->data, bytes->len) == 0;

	if (old)
		pfree(old);
	if (same)
		return;

	Datum values[] = {Int32GetDatum(rewrite->position->base.load_id),
					  ObjectIdGetDatum(rewrite->position->base.shard), Int32GetDatum(number),
					  PointerGetDatum(bytes->data)};
	bool nulls[lengthof(values)] = {0};
	HeapTuple tuple = heap_form_tuple(RelationGetDescr(stored->table), values, nulls);

	if (stored->tuple == NULL)
		CatalogTupleInsert(stored->table, tuple);
	else if (bytes->len == VARHDRSZ)
		CatalogTupleDelete(stored->table, &stored->tuple->t_self);
	else
		CatalogTupleUpdate(stored->table, &stored->tuple->t_self, tuple);
	heap_freetuple(tuple);
	rewrite->position->ledger_rows += (bytes->len - old_length) / UUID_LEN;
	rewrite->changed = true;
}

/* Adds the digests that are next in line to their chunks, up to but without chunk `end`. */
static void
extend_chunks(Rewrite *rewrite, int64 end)
{
	while (rewrite->has_next && next_chunk(rewrite) < end)
	{
		int32 number = next_chunk(rewrite);

		chunks_seek(&rewrite->lookup, &number, ForwardScanDirection);
		store_chunk(rewrite, number, &rewrite->lookup, true);
	}
}

static void
replace_chunk(ChunkScan *chunks, void *rewrite)
{
	extend_chunks(rewrite, chunks->chunk);
	store_chunk(rewrite, chunks->chunk, chunks, false);
}

/*
 * Replaces a part of the ledger with `digests`, which are sorted by chunk. Those of other chunks are added to
 * what is there. A ledger that ends up short is kept in one chunk. Returns whether anything was written.
 */
bool
ledger_write(SweptPosition *position, LedgerPart part, Spool *digests)
{
	ChunkScan chunks = chunks_open(position, RowExclusiveLock);
	Rewrite rewrite = {.position = position,
					   .digests = digests,
					   .in_one_chunk = part.whole && digests->count < LONG_TAIL,
					   .lookup = chunks_open(position, RowExclusiveLock)};

	/* The scans must not meet the rows that they write, so the command counter stands still meanwhile. */
	CommandCounterIncrement();
	initStringInfo(&rewrite.bytes);
	rewrite.has_next = spool_next(digests, &rewrite.next);
	visit_part(&chunks, part, replace_chunk, &rewrite);
	extend_chunks(&rewrite, PG_INT64_MAX);
	chunks_close(&rewrite.lookup);
	chunks_close(&chunks);
	pfree(rewrite.bytes.data);
	CommandCounterIncrement();
	position->base.touched |= rewrite.changed;
	if (position->ledger_rows == 0)
		position->ledger_columns = NIL;
	return rewrite.changed;
}

/* Keeps only the digests of rows whose value is NULL, since those are in the tail of every mark. */
void
ledger_keep_null_valued(SweptPosition *position)
{
	Spool *all = ledger_read(position, WHOLE_LEDGER, LEDGER_UNSORTED);
	Spool *kept = ledger_spool(LEDGER_UNSORTED);
	Row digest;

	while (spool_next(all, &digest))
		if (DatumGetUUIDP(digest.values[LEDGER_DIGEST])->data[0] & DIGEST_NULL_VALUED)
			spool_put(kept, digest);
	ledger_write(position, WHOLE_LEDGER, kept);
	position->ledger_basis = position->backlog = NIL;
	position->long_tail = NULL;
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
