/* What is particular to TimescaleDB. */
#ifndef DELTA_LOAD_NEIGHBOURS_TIMESCALE_H
#define DELTA_LOAD_NEIGHBOURS_TIMESCALE_H

/*
 * An SQL expression for the OIDs of a database's hypertables, on any server. A statement cannot name
 * TimescaleDB's catalog where that is missing, and to ask first would cost a round trip. So ts_stat() reads
 * it: that runs a query which is given as text and, unlike query_to_xml(), works in every build.
 */
#define HYPERTABLES_SQL                                                                                             \
	"(CASE WHEN EXISTS (SELECT FROM pg_extension WHERE extname = 'timescaledb') THEN ARRAY(SELECT word::oid"        \
	"  FROM ts_stat('SELECT t.oid::text::tsvector FROM _timescaledb_catalog.hypertable, pg_namespace n, pg_class t" \
	"    WHERE nspname = schema_name AND relnamespace = n.oid AND relname = table_name')) ELSE '{}' END)"

/* An SQL condition that "c", a row of pg_class, is a hypertable or a chunk of one. */
#define IN_HYPERTABLE_SQL                                                                                    \
	"((c.oid || ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid)) && " HYPERTABLES_SQL ")"

/* Which chunks a hypertable had for some snapshot. All zeros for any other table. */
typedef struct ChunkTally
{
	int64 last_id; /* the highest id among them */
	int64 hash;    /* of them all */
} ChunkTally;

extern bool timescale_is_installed(void);
extern bool is_hypertable(Oid relid);
extern ChunkTally chunk_tally(Oid relid, Snapshot snapshot);
extern bool chunks_were_lost(Oid relid, ChunkTally then, Snapshot snapshot);

#endif
