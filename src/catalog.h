/* What is stored about a load, and the locks that guard it. */
#ifndef DELTA_LOAD_CATALOG_H
#define DELTA_LOAD_CATALOG_H

#include "record.h"
#include "sql.h"

/* A load's options, with the defaults filled in. Numbers and intervals are in text form, so that NULL is
 * NULL. */
typedef struct Definition
{
	Stored stored;
	int32 load_id;
	char *name;
	Oid source;
	Oid target;
	char *delta_type;
	char *write_mode;
	List *key_columns;
	char *delta_column;
	char *aux_column;
	char *alternate_column;
	char *delta_expression;
	char *max_expression;
	char *lookback;
	Oid history_table;
	List *period_columns;
	bool queued_only;
	bool skip_initial_load;
	char *filter;
	char *subset;
	char *target_filter;
	char *columns;
	List *ignore_changes;
	char *order_by;
	char *deletes;
	char *max_delete_fraction;
	char *run_id_column;
	Oid tracking_table;
	char *command;
	char *batch_size;
	char *workers;
	char *partition_column;
	List *partition_bounds;
	char *on_schema_change;
	bool enable_reload;
	char *schedule;
	bool active;
	Oid owner;
	char *search_path;
	char *time_zone;
	char *date_order;
	char *reader_id; /* its name as a reader of captured changes, unique across servers */
} Definition;

/* Rewritten whenever anything stored about the load changes, so its version stands for all of it. */
typedef struct State
{
	Stored stored;
	int32 load_id;
	bool started;
	char *unfinished; /* the kind of a run of which more batches are due */
	bool need_reload;
	char *reload_reason;
	bool position_lost; /* running without a reload would deliver rows twice */
	char *mark;
	char *held_by;
	TimestampTz last_stamp; /* the latest time written to a history or tracking table */
	TimestampTz last_run;
	TimestampTz last_full_load;
	int64 failures;
	TimestampTz last_failure;
	char *last_error;
	/* The source's columns as last seen; see drift.c. */
	char *shape_origin;
	List *shape_names;
	List *shape_types;
	List *shape_numbers;
	List *shape_loaded;
	List *shape_remote;
	List *shape_key;      /* the key, if the source has kept it unique */
	List *shape_premises; /* see premises.c */

	/* The qualified names that the tables have had, which reveal a swap by renaming. */
	List *source_names;
	List *target_names;
} State;

/* How far one shard has been read. Values are lists of text, one item for each part of the delta value. */
typedef struct Position
{
	Stored stored;
	int32 load_id;
	Oid shard;
	bool started;
	List *mark;         /* all below it is delivered */
	bool mark_open;     /* rows equal to it may be undelivered */
	List *highest;      /* the highest value that a run has seen */
	List *replay_until; /* after a rewind: rows up to here were delivered before */
	List *candidate;    /* becomes the mark once `blockers` have ended */
	bool candidate_open;
	List *blockers;
	TimestampTz listed_at;
	List *stamp; /* reveals that the source was emptied or its sequence restarted */
	int64 ledger_rows;
	List *ledger_columns;
	char *capture_from;
	char *capture_to;     /* the end of a window that is being read in batches */
	bool capture_inexact; /* a key may have been delivered out of its window */
	bool queue_copied;
	bool swept;            /* a pass in batches has read all of this shard */
	bool emptied;          /* rows went without a trace, so the last batch compares keys */
	bool ledger_rewritten; /* not stored */
} Position;

typedef struct RunRecord
{
	Stored stored;
	int64 run_id; /* 0 until something needs it */
	int32 load_id;
	const char *kind;
	const char *status;
	int64 rows_read;
	int64 rows_inserted;
	int64 rows_updated;
	int64 rows_deleted;
	char *mark_from;
	char *mark_to;
	TimestampTz started_at;
	char *duration;
	char *error;
} RunRecord;

extern const RecordType definition_type;
extern const RecordType state_type;
extern const RecordType position_type;

typedef enum LockKind
{
	LOCK_LOAD = 1,   /* exclusive: running or changing a load */
	LOCK_QUEUE,      /* shared: announcing a batch of a source */
	LOCK_NEW_READER, /* shared: a reader of a capture has a position that is not committed yet */
	LOCK_TRIM,       /* exclusive: deleting from a shadow table */
	LOCK_CAPTURE,    /* exclusive: starting or stopping the capture of a source */
} LockKind;

/* All last until the transaction ends. */
extern bool catalog_lock(LockKind kind, uint32 id, LOCKMODE mode, bool wait);
extern bool catalog_lock_is_free(LockKind kind, uint32 id);

extern void restore_begins(void);
extern bool restore_is_under_way(void);

/* Runs as the catalog's owner. The arguments are the text parameters $1, $2 and so on. */
#define TEXTS(...) lengthof(((const char *[]){__VA_ARGS__})), ((const char *[]){__VA_ARGS__})
extern List *catalog_query(const char *sql, int count, const char **texts);
extern Statement catalog_statement(const char *sql, int count, const char **texts);
extern uint64 catalog_run(Statement statement);
extern int64 catalog_next(const char *sequence);

extern bool may_administer(const Definition *definition);
extern Definition *definition_by_name(const char *name);
extern Definition *definition_by_id(int32 load_id);
extern Definition *definition_locked(const Definition *definition, bool wait);
extern List *all_definitions(void);
extern List *definitions_using(Oid relid);
extern State *state_of(const Definition *definition);
extern List *positions_of(int32 load_id);
extern void forget_positions(int32 load_id, bool rewind);
extern void log_run(RunRecord *record);

#endif
