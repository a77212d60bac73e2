/* Subscribing the load of a view to its tables. It runs as the caller. watch.h describes the functions. */
#include "delta_load.h"

#include "catalog/pg_namespace.h"
#include "utils/rls.h"

#include "capture/install.h"
#include "capture/keys.h"
#include "capture/locking.h"
#include "capture/roster.h"
#include "capture/slots.h"
#include "capture/subscribe.h"
#include "capture/track.h"
#include "capture/watch.h"
#include "catalog/lock.h"

/* Compares two Watched by their table, for list_sort(). */
static int
compare_tables(const ListCell *a, const ListCell *b)
{
	Oid first = ((Watched *) lfirst(a))->relid;
	Oid second = ((Watched *) lfirst(b))->relid;

	return (first > second) - (first < second);
}

/* Returns a copy that has each table once, in the order in which they are locked. */
static List *
merged_tables(const List *tables)
{
	List *sorted = list_copy(tables);
	List *merged = NIL;
	Watched *last = NULL;

	list_sort(sorted, compare_tables);
	each (Watched, table, sorted)
	{
		if (last == NULL || last->relid != table->relid)
		{
			last = palloc0(sizeof(Watched));
			last->relid = table->relid;
			merged = lappend(merged, last);
		}
		each (char, name, table->columns)
			last->columns = add_text_once(last->columns, name);
	}
	return merged;
}

/* Refuses a table whose watched columns the current role may not read in all rows. */
void
watch_check_rights(const Watched *table)
{
	Oid schema = get_rel_namespace(table->relid);

	/* A view reaches its tables without this right, which is one way of keeping a role from them. */
	if (!may_use_schema(schema, GetUserId()))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to read the changes of %s", relation_label(table->relid)),
				errhint("Grant USAGE on schema %s to the load's owner.",
						quote_identifier(get_namespace_name(schema))));
	if (may_read_columns(table->relid, table->columns))
		return;
	if (check_enable_rls(table->relid, InvalidOid, true) == RLS_ENABLED)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to read the changes of %s", relation_label(table->relid)),
				errdetail("They show all rows, and row security applies to the table."),
				errhint("Give the load an owner that bypasses it, or use another delta_type."));
	ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("permission denied to read the changes of %s", relation_label(table->relid)),
			errhint("Grant SELECT%s on it to the load's owner.",
					table->columns ? psprintf(" (%s)", sql_names(table->columns, NULL)) : ""));
}

/* Locks a table against DDL, and checks that its columns can be watched by the current role. */
static void
check_watchable(const Watched *table)
{
	LockRelationOid(table->relid, AccessShareLock);
	sql_relation(table->relid);
	each (char, name, table->columns)
	{
		AttrNumber number = get_attnum(table->relid, name);

		if (number <= 0 || get_attgenerated(table->relid, number) == GENERATED_VIRTUAL)
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("changes to column \"%s\" of %s cannot be captured", name,
						   relation_label(table->relid)),
					errdetail("A trigger sees only the table's own stored columns."),
					errhint("Use follow to name the columns that it is computed from."));
	}
	watch_check_rights(table);
}

/* Says whether a capture records the columns in a form that a view's load can use. */
static bool
serves(const Capture *capture, const Watched *table)
{
	if (capture == NULL || !has_all_texts(slots_of(capture), table->columns))
		return false;
	if (capture->for_views)
		return true;
	each (char, name, table->columns)
		if (!type_reads_back(column_base_type(table->relid, name)))
			return false;
	return capture_key_exists(capture);
}

/* Returns the capture that serves the reader as it is, or NULL. It prefers the one that the reader has. */
static Capture *
serving_capture(const char *reader_id, const Watched *table)
{
	Capture *present = capture_subscribed(table->relid, reader_id);

	if (serves(present, table))
		return present;
	each (Capture, capture, captures_on(table->relid))
		if (serves(capture, table))
			return capture;
	return NULL;
}

/* Says whether the reader is subscribed to just these columns, and they are recorded. */
static bool
is_subscribed(const char *reader_id, const Watched *table)
{
	Capture *capture = capture_subscribed(table->relid, reader_id);
	Subscription *subscription = serves(capture, table) ? subscription_of(capture, reader_id) : NULL;

	return subscription && subscription->of_view && has_all_texts(subscription->columns, table->columns) &&
		   has_all_texts(table->columns, subscription->columns);
}

/* Returns the table's watch, after starting it or adding the columns. The caller keeps writers out. */
static Capture *
provide_watch(const Watched *table)
{
	Capture *watch = watch_of(table->relid);

	if (watch == NULL)
	{
		watch = palloc(sizeof(Capture));
		*watch = (Capture){.source = table->relid, .for_views = true};
		slots_set(watch, list_make1(VACANT_SLOT));
		capture_create(watch);
	}
	slots_add(watch, table->columns);
	return watch;
}

/* Subscribes the reader to just these columns. The caller holds LOCK_CAPTURE. */
static void
change_subscription(const char *reader_id, const char *label, const Watched *table)
{
	Capture *former = capture_subscribed(table->relid, reader_id);
	Capture *capture = serving_capture(reader_id, table);

	if (capture == NULL)
		capture = provide_watch(table);
	if (former && former->capture_id != capture->capture_id)
		capture_leave(former, reader_id, false);
	capture_register(capture, reader_id, label, false);

	Subscription *subscription = subscription_of(capture, reader_id);

	if (!has_all_texts(subscription->columns, table->columns))
		subscription->read_to = NULL;
	subscription->of_view = true;
	subscription->columns = table->columns;
	record_save(&subscription_type, subscription);
	if (capture->for_views)
		slots_vacate_unused(capture);
}

/* Returns the captures that the reader is subscribed to as the load of a view. */
static List *
captures_of_reader(const char *reader_id)
{
	List *captures = NIL;

	each (Capture, capture, record_find(&capture_type, NULL, 0))
	{
		Subscription *subscription = subscription_of(capture, reader_id);

		if (subscription && subscription->of_view)
			captures = lappend(captures, capture);
	}
	return captures;
}

/* Locks those of the tables exclusively whose capture ends when the reader leaves. */
static void
lock_ending_captures(const char *reader_id, const List *sources)
{
	List *ending = NIL;

	foreach_oid (source, sources)
	{
		Capture *capture = capture_subscribed(source, reader_id);

		if (capture && capture_ends_without(capture, reader_id))
			ending = lappend_oid(ending, source);
	}
	lock_together(ending, AccessExclusiveLock);
}

/* Ends the reader's subscriptions to all tables but `kept`, a list of OIDs. */
static void
leave_all_but(const char *reader_id, const List *kept)
{
	List *sources = NIL;

	each (Capture, capture, captures_of_reader(reader_id))
		if (!list_member_oid(kept, capture->source))
			sources = lappend_oid(sources, capture->source);
	list_sort(sources, list_oid_cmp);

	/*
	 * Whoever defines a load holds its tables as it waits for LOCK_CAPTURE, so the tables are locked first.
	 */
	lock_ending_captures(reader_id, sources);
	foreach_oid (source, sources)
	{
		LockRelationOid(source, AccessShareLock);
		catalog_lock(LOCK_CAPTURE, source, ExclusiveLock, true);
	}

	/* Other subscribers may have left meanwhile. */
	lock_ending_captures(reader_id, sources);
	foreach_oid (source, sources)
	{
		Capture *capture = capture_subscribed(source, reader_id);

		if (capture)
			capture_leave(capture, reader_id, true);
	}
}

/* Refuses a table on which the current role cannot start or widen a watch. */
static void
check_may_watch(const Watched *table)
{
	if (!may_install(table->relid))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to capture changes to %s", relation_label(table->relid)),
				errhint("Grant TRIGGER on it to the load's owner."));
	check_trackable(table->relid);
}

bool
watch_subscribe(const char *reader_id, const char *label, const List *tables, bool positioned)
{
	List *merged = merged_tables(tables);
	List *relids = NIL;
	List *changing = NIL;
	List *closed = NIL; /* the tables whose writers have to be kept out */

	if (!catalog_is_updated())
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the installed version of delta_load cannot capture the tables of a view"),
				errhint("Run ALTER EXTENSION delta_load UPDATE."));
	each (Watched, table, merged)
	{
		check_watchable(table);
		relids = lappend_oid(relids, table->relid);
		if (!is_subscribed(reader_id, table))
		{
			catalog_lock(LOCK_CAPTURE, table->relid, ExclusiveLock, true);
			changing = lappend(changing, table);
		}

		Capture *capture = serving_capture(reader_id, table);

		if (capture == NULL)
			check_may_watch(table);
		if (capture == NULL || capture_can_be_restored(capture))
		{
			catalog_lock(LOCK_CAPTURE, table->relid, ExclusiveLock, true);
			closed = lappend_oid(closed, table->relid);
		}
	}
	lock_together(closed, ShareRowExclusiveLock);
	each (Watched, table, changing)
		change_subscription(reader_id, label, table);
	leave_all_but(reader_id, relids);
	each (Capture, capture, captures_of_reader(reader_id))
	{
		capture_restore(capture);
		capture_register(capture, reader_id, label, positioned);
	}
	return closed != NIL;
}

void
watch_unsubscribe(const char *reader_id)
{
	leave_all_but(reader_id, NIL);
}

bool
watch_mend(const char *reader_id)
{
	List *damaged = NIL;
	bool mended = false;

	each (Capture, capture, captures_of_reader(reader_id))
	{
		LockRelationOid(capture->source, AccessShareLock);
		if (get_rel_name(capture->source) && capture_can_be_restored(capture))
			damaged = lappend_oid(damaged, capture->source);
	}
	list_sort(damaged, list_oid_cmp);
	foreach_oid (source, damaged)
		catalog_lock(LOCK_CAPTURE, source, ExclusiveLock, true);
	lock_together(damaged, ShareRowExclusiveLock);
	foreach_oid (source, damaged)
	{
		Capture *capture = capture_subscribed(source, reader_id);

		mended |= capture && capture_restore(capture);
	}
	return mended;
}

void
watch_acknowledge(const char *reader_id, Oid relid, const char *read_to)
{
	Capture *capture = capture_subscribed(relid, reader_id);

	if (capture && read_to)
		capture_acknowledge(capture, reader_id, read_to);
}
