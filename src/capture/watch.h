/*
 * Watching columns of local tables, for the loads whose source is a view.
 *
 * Every insert, update and delete records the old and the new values of the watched columns. They need not
 * be unique or NOT NULL, and there may be none. All views share one watch of a table, which is a capture
 * apart from the one by its key; that one is used instead if it has the columns.
 *
 * All functions act as the current role, which should be the load's owner. It needs USAGE on the schema and
 * SELECT on the columns, and no row security may apply to it. To start a watch or add a column, it also has
 * to own the table or have TRIGGER on it. The caller holds the lock of the load whose reader_id it passes.
 * Columns go by their present names. Horizons are texts, each of which is valid for one table only.
 */
#ifndef DELTA_LOAD_CAPTURE_WATCH_H
#define DELTA_LOAD_CAPTURE_WATCH_H

/* What a load needs of one table, with its partitions and children. */
typedef struct Watched
{
	Oid relid;
	List *columns; /* names; NIL if it only has to know that the table has changed */
} Watched;

/* What lies between a horizon and a snapshot. */
typedef struct WatchWindow
{
	char *read_to; /* the horizon of that snapshot; it can be NULL only with a gap */
	int64 changes; /* how many rows of values there are, repeats included; above 0 if `emptied` is set */
	bool emptied;  /* rows came, went or changed whose values are not known, so any result may be affected */
	char *gap;     /* why changes may have gone unnoticed, or NULL; it holds no row values */
} WatchWindow;

/*
 * Makes `tables`, a list of Watched, all that the subscriber watches. A table may be listed twice, and then
 * gets the columns of both. With `positioned`, changes are kept from now on; take the snapshot of the first
 * load afterwards, and make it the latest one. A table keeps its horizon unless it gains a column.
 *
 * If nothing has to change, this takes only AccessShareLock. Where it starts, widens or restores a watch, it
 * waits for the table's writers and keeps new ones out until the commit. So call it without `positioned`
 * when the load is defined, and with it before each first load or reload. Returns whether it keeps
 * any writers out.
 */
extern bool watch_subscribe(const char *reader_id, const char *label, const List *tables, bool positioned);

/*
 * Ends all subscriptions of a reader, also those to tables that are gone. It needs no rights. A table that
 * nobody watches any more loses its triggers, which locks it exclusively.
 */
extern void watch_unsubscribe(const char *reader_id);

/*
 * Puts back the missing triggers and shadow tables of the reader's tables, if the current role may, and
 * returns whether there were any. That keeps writers out until the commit, and leaves a gap.
 */
extern bool watch_mend(const char *reader_id);

/*
 * Sums up the changes after `read_from`; if that is NULL, it only finds the horizon. Call capture_flush()
 * before taking the snapshot, as a ReadScope does, and call this before the transaction writes to any
 * captured table again. It takes AccessShareLock. A missing table, column or subscription is a gap.
 */
extern WatchWindow watch_window(const char *reader_id, const Watched *table, const char *read_from,
								Snapshot snapshot);

/*
 * Passes a row to `on_row` for each old and each new state of a changed row between `read_from` and
 * the snapshot. They come in no order, and with repeats. A row has the values of
 * table->columns, which may be any of the subscribed ones, in their base types. The window must have no gap
 * and must not be emptied.
 */
extern void watch_values(const char *reader_id, const Watched *table, const char *read_from,
						 Snapshot snapshot, RowCallback on_row, void *arg);

/* Raises an error unless the current role may read the columns in all rows. The others check that too. */
extern void watch_check_rights(const Watched *table);

/* Stores the horizon that this transaction commits for the subscriber, and trims. It never waits. */
extern void watch_acknowledge(const char *reader_id, Oid relid, const char *read_to);

#endif
