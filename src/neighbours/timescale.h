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

/* What the statements that change a hypertable have to know of it. */
typedef struct Hypertable
{
	Column *time;   /* the column that divides it into chunks; NULL unless that is a whole number or a time */
	List *segments; /* Column: those that have one value in each compressed batch */
	char *compressed; /* the OIDs of its compressed chunks, as an array literal; NULL if there are none */
	List *unique;     /* names of the columns that a unique index uses */
} Hypertable;

/* Runs a query for chunk_slices(), and passes its rows to `on_row`. */
typedef void (*Prober)(const void *context, const char *sql, RowCallback on_row, void *arg);

/* The rows that an UPDATE or a DELETE is meant for. */
typedef struct Aim
{
	const char *alias; /* of the hypertable */
	const char *rows;  /* all that follows FROM in a query for them */
	int64 input_rows;  /* how many rows the statement joins to the hypertable */
	Prober probe;
	const void *context; /* passed to the prober */
} Aim;

extern const char *const converted_chunk_sql;

extern bool timescale_is_installed(void);
extern bool is_hypertable(Oid relid);
extern bool is_continuous_aggregate(Oid relid);
extern ChunkTally chunk_tally(Oid relid, Snapshot snapshot);
extern bool chunks_were_lost(Oid relid, ChunkTally then, Snapshot snapshot);
extern Hypertable *hypertable_of(Oid relid);
extern bool has_compressed_chunks(Oid relid);
extern char *sql_near_times(const Hypertable *table, const char *alias, Spool *rows, const List *stored,
							const List *indexes);
extern bool are_past_compression(Oid relid, const Hypertable *table, Spool *rows, const List *stored);
extern List *chunk_slices(const Hypertable *table, const Aim *aim);
extern int lift_decompression_limit(void);
extern char *timescale_hint(const ErrorData *error);

#endif
