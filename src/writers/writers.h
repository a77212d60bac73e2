/* Write modes. A writer is given the rows of a delta, and knows nothing of how they were found. */
#ifndef DELTA_LOAD_WRITERS_H
#define DELTA_LOAD_WRITERS_H

#include "run.h"

/* What a writer wants of several rows with one key. */
typedef enum Repeats
{
	KEEP_ALL_ROWS,
	KEEP_LAST_ROW,
	KEEP_ORDERED_ROWS, /* all, but their order must be clear */
} Repeats;

/* All run as the load's owner. Only `finish` is required. */
struct Writer
{
	const char *name;
	bool doubles_repeats; /* a row that is delivered twice counts twice */
	Repeats one_row_per_key;
	/* When the load is defined or changed. */
	void (*check)(const Load *load);
	/* Returns whether it has dealt with the row; if not, the row is left in write->rows for finish(). */
	bool (*take)(Run *run, Row row);
	/* `keys`, if given, are all that the source has, so that the target's others are deletes. */
	void (*finish)(Run *run, Spool *keys);
};

typedef struct Direct Direct;

struct Write
{
	Spool *rows;
	int64 gone_rows; /* among them */
	bool any_replayed;
	bool any_reversed; /* a period ends before it begins */
	bool null_in_key[MAX_KEY_COLUMNS];
	TimestampTz stamp;

	Direct *direct;
	bool direct_tried;
	bool emptied;
	int64 rows_before; /* for max_delete_fraction; -1 until counted */
	Spool *own;        /* the writer's */
	Spool *seen;       /* for the tracking table */
	List *cascades;    /* see cascade_note_deletes() */

	bool wrote; /* something that the run's counts do not show */
	bool command_ran;
};

extern const Writer append_writer;
extern const Writer merge_writer;
extern const Writer replace_writer;
extern const Writer history_writer;
extern const Writer command_writer;

/* writers.c */
extern const Writer *writer_named(const char *name);
extern void write_begin(Run *run, List *columns);
extern void write_row(Run *run, Row row);
extern void write_note_nulls(Run *run, Row row);
extern bool write_wants_keys(const Run *run);
extern void write_as_one_statement(Run *run, void (*action)(Run *, void *), void *arg);
extern void write_finish(Run *run, Spool *keys);
extern void write_explain(Run *run, List *columns);
extern bool reload_needs_one_batch(const Load *load);
extern bool replay_matters(const Load *load);
extern bool has_live_rows(const Run *run);
extern bool has_gone_rows(const Run *run);
extern void count_rows_before(Run *run);

/* statements.c. They call the delta DELTA, and the target by its own name. */
#define DELTA "\"delta_load delta\""
#define KEYS "\"delta_load keys\""
#define DELTA_INPUT(spool) ((Input){"delta_load delta", spool})
#define KEYS_INPUT(spool) ((Input){"delta_load keys", spool})

typedef struct Change
{
	Run *run;
	Params *params;
	Spool *delta;
	Spool *keys;
} Change;

extern Change change_of(Run *run, Spool *keys);
extern char *write_label(const char *sql, const char *table);
extern int64 change_run(const Change *change, const char *sql);
extern void change_select(const Change *change, const char *sql, RowCallback on_row, void *arg);
extern char *delta_column(int index);
extern char *delta_extra(const Load *load, Extra extra);
extern char *target_column(const Load *load, const char *name);
extern char *target_item(const Load *load);
extern char *sql_key_match(const Run *run, const char *table, const char *rows);
extern char *sql_owned(const Load *load, const char *condition);
extern char *sql_current(const Load *load);
extern char *sql_unchanged(const Load *load, const List *indexes);
extern char *sql_row_text(const Load *load, const List *indexes, bool of_target);
extern List *all_indexes(const Load *load);
extern List *repeatable_indexes(const Load *load, const List *indexes);
extern char *sql_surplus(const Load *load, const char *a, const char *b);
extern char *sql_target_as_delta(const Load *load, const List *indexes, const char *condition);
extern char *sql_stamp(const Change *change);
extern char *sql_columns_set(const Load *load, const List *indexes);
extern char *sql_assignments(const Change *change, const List *indexes, const char *more);
extern char *sql_absent(const Run *run, const char *table);
extern int64 insert_columns(const Change *change, const List *indexes, const char *rows,
							const List *more_names, const List *more_values);
extern int64 insert_rows(const Change *change, const char *from, const char *condition,
						 const List *more_names, const List *more_values);
extern void remove_rows(Run *run, Spool *keys);

/* direct.c */
extern bool direct_insert(Run *run, Row row);
extern bool direct_takes_tuples(Run *run);
extern void direct_insert_tuple(Run *run, TupleTableSlot *from);
extern bool direct_merge(Run *run, Row row);
extern bool direct_found_empty_target(const Run *run);
extern void direct_end(Run *run);

/* ordinary.c */
extern bool direct_write_is_equivalent(const Load *load, Relation target);

/* probe.c */
typedef struct Probe Probe;
extern Oid unique_key_index(const Load *load, Relation target);
extern Probe *probe_begin(const Load *load, Relation table, Oid key_index, Snapshot snapshot);
extern bool probe_find(Probe *probe, Row row, TupleTableSlot *slot);
extern void probe_end(Probe *probe);

/* cascade.c */
extern char *self_reference(const Load *load);
extern void warn_of_cascades(const Load *load);
extern List *harmful_cascades(const Load *load);
extern void cascade_note_deletes(const Change *change, const char *join, const char *where);
extern void cascade_check(Run *run);

/* logged.c */
extern void logged_adopt(Run *run);
extern Spool *logged_live_keys(const Change *change, const char *in_delta, const char *in_log);
extern void logged_note_deletes(const Change *change, const char *rows);
extern void logged_note_rows(Run *run);
extern void logged_forget(int32 load_id);

/* replace.c */
extern void empty_target(Run *run);

/* tracking.c */
extern void tracking_note(Run *run, Row row);
extern void tracking_finish(Run *run, Spool *keys);

/* fill.c */
extern void fill_columns(Run *run, const List *source_names);

#endif
