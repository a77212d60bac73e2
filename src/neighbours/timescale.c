/*
 * What is particular to TimescaleDB. Its library is never called; fixed statements read its catalog, as the
 * owner of the private tables.
 *
 * A hypertable is an inheritance parent whose children, the chunks, come and go without event triggers. A
 * compressed chunk keeps its rows in batches in another table, so they have no xmin and no ctid.
 */
#include "delta_load.h"

#include "catalog/pg_inherits.h"
#include "commands/extension.h"
#include "common/hashfn.h"

#include "catalog/query.h"
#include "neighbours/timescale.h"

/* Follows FROM, and gives the row "h" of the hypertable whose OID is $1. */
#define HYPERTABLE_ROW                                                                                       \
	"pg_class root JOIN pg_namespace n ON root.oid = $1::oid AND n.oid = root.relnamespace"                  \
	"  JOIN _timescaledb_catalog.hypertable h ON (h.schema_name, h.table_name) = (n.nspname, root.relname)"

/*
 * Lists the chunks of a hypertable. TRUNCATE of a compressed chunk fires no trigger, and shows only in a new
 * file for its batches. A table's first file is named after its OID, and is left out so that compression
 * makes no difference.
 */
static const char *const chunks_sql =
	"SELECT k.id, coalesce((SELECT nullif(t.relfilenode, t.oid)"
	"    FROM _timescaledb_catalog.chunk b, pg_namespace s, pg_class t WHERE b.id = k.compressed_chunk_id"
	"      AND s.nspname = b.schema_name AND (t.relnamespace, t.relname) = (s.oid, b.table_name)), 0)"
	"  FROM " HYPERTABLE_ROW " JOIN _timescaledb_catalog.chunk k ON k.hypertable_id = h.id";

/* A tally on its way through the rows of chunks_sql. */
typedef struct Counting
{
	int64 up_to; /* chunks with a higher id are left out */
	ChunkTally tally;
} Counting;

/* Says whether this database has TimescaleDB. */
bool
timescale_is_installed(void)
{
	return OidIsValid(get_extension_oid("timescaledb", true));
}

/* Says whether a relation of this database is a hypertable. */
bool
is_hypertable(Oid relid)
{
	return timescale_is_installed() &&
		   system_query("SELECT 1 FROM " HYPERTABLE_ROW, TEXTS(int_text(relid))) != NIL;
}

/* A RowCallback for chunks_sql. The order of the rows makes no difference. */
static void
count_chunk(Row row, void *arg)
{
	Counting *counting = arg;
	uint32 parts[] = {DatumGetInt32(row.values[0]), DatumGetObjectId(row.values[1])};

	if (parts[0] > counting->up_to)
		return;
	counting->tally.last_id = Max(counting->tally.last_id, parts[0]);
	counting->tally.hash ^= (int64) hash_bytes_extended((unsigned char *) parts, sizeof(parts), 0);
}

/* Returns the tally of the chunks that the snapshot shows, up to that id. */
static ChunkTally
tally_up_to(Oid relid, int64 last_id, Snapshot snapshot)
{
	Counting counting = {.up_to = last_id};
	Statement statement = catalog_statement(chunks_sql, TEXTS(int_text(relid)));

	statement.snapshot = snapshot;
	statement.keep_plan = true;
	statement.on_row = count_chunk;
	statement.arg = &counting;
	catalog_run(statement);
	return counting.tally;
}

/* Returns the tally of the chunks that the snapshot shows of a table, which need not be a hypertable. */
ChunkTally
chunk_tally(Oid relid, Snapshot snapshot)
{
	if (!has_subclass(relid) || !timescale_is_installed())
		return (ChunkTally){0};
	return tally_up_to(relid, PG_INT64_MAX, snapshot);
}

/*
 * Says whether a chunk of an earlier tally may have lost its rows, as by drop_chunks(). That can happen in a
 * process that never loads this library. Chunks are created one at a time, and with rising ids that a restore
 * keeps, so newer ones cannot hide the loss.
 */
bool
chunks_were_lost(Oid relid, ChunkTally then, Snapshot snapshot)
{
	return then.last_id > 0 && timescale_is_installed() &&
		   tally_up_to(relid, then.last_id, snapshot).hash != then.hash;
}
