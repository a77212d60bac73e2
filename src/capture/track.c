/* Starting and stopping captures, and adding and removing their subscribers. It all runs as the caller. */
#include "delta_load.h"

#include "catalog/catalog.h"
#include "catalog/pg_inherits.h"
#include "tcop/utility.h"
#include "utils/rls.h"

#include "capture/buffer.h"
#include "capture/install.h"
#include "capture/locking.h"
#include "capture/roster.h"
#include "capture/shadow.h"
#include "capture/slots.h"
#include "capture/track.h"
#include "capture/trim.h"
#include "catalog/lock.h"
#include "neighbours/citus.h"
#include "util/housekeeping.h"

#define STOP_LOCK_TIMEOUT "200ms"

PG_FUNCTION_INFO_V1(delta_load_track);

/*
 * Says whether the current role may see what is recorded of these columns; if there are none, it has to be
 * able to read some column. Entries show all rows, so a role from which a policy hides some may not. The
 * table need not be locked; if it is gone, the answer is no.
 */
bool
may_read_columns(Oid source, const List *columns)
{
	bool missing = false;

	if (pg_class_aclcheck_ext(source, GetUserId(), ACL_SELECT, &missing) != ACLCHECK_OK)
	{
		if (missing)
			return false;
		if (columns == NIL &&
			pg_attribute_aclcheck_all(source, GetUserId(), ACL_SELECT, ACLMASK_ANY) != ACLCHECK_OK)
			return false;
		each (char, name, columns)
			if (pg_attribute_aclcheck_ext(source, get_attnum(source, name), GetUserId(), ACL_SELECT,
										  &missing) != ACLCHECK_OK)
				return false;
	}
	return check_enable_rls(source, InvalidOid, true) != RLS_ENABLED;
}

/* Says whether the current role may put triggers on the table. */
bool
may_install(Oid source)
{
	return owns_relation(source, GetUserId()) ||
		   pg_class_aclcheck(source, GetUserId(), ACL_TRIGGER) == ACLCHECK_OK;
}

/* Refuses a source that has other than ordinary tables, or that the current role may not track. */
void
check_trackable(Oid source)
{
	foreach_oid (relid, find_all_inheritors(source, AccessShareLock, NULL))
	{
		char kind = get_rel_relkind(relid);

		if ((kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE) ||
			get_rel_persistence(relid) == RELPERSISTENCE_TEMP || IsCatalogRelationOid(relid) ||
			get_rel_namespace(relid) == get_rel_namespace(catalog_relid("capture")))
			ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
					errmsg("changes to %s cannot be captured, because it is not an ordinary table",
						   relation_label(relid)),
					errhint(kind == RELKIND_FOREIGN_TABLE
								? "Call delta_load.track on the server that holds the rows."
								: "Use delta_type watermark or full, or track the tables that it reads."));
		if (citus_manages_any(list_make1_oid(relid)))
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("changes to %s cannot be captured, because Citus keeps its rows in shards",
						   relation_label(relid)),
					errhint("Use delta_type watermark, run_id, distinct or full."));
		if (get_rel_persistence(relid) == RELPERSISTENCE_UNLOGGED)
			ereport(WARNING,
					errmsg("%s is unlogged, and the loss of its rows in a crash cannot be captured",
						   relation_label(relid)),
					errhint("Reload its loads after a crash."));
	}
	if (!may_install(source))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to capture changes to %s", relation_label(source)),
				errhint("Have its owner call delta_load.track, or grant TRIGGER on it."));
}

/* Returns the columns of the key that a user typed, once checked, or the default key if that is NIL. */
static List *
checked_key(Oid source, const List *typed)
{
	List *columns = columns_of_relation(source);
	List *names = typed ? NIL : default_tracked_key(source_describe(source, NULL));

	if (typed == NIL && names == NIL)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_TABLE_DEFINITION),
			errmsg("changes to %s cannot be captured, because it has no primary key", relation_label(source)),
			errhint("Set key_columns, or use delta_type watermark or full."));
	each (char, name, typed)
	{
		Column *column = name ? match_column(columns, name, relation_label(source), "key_columns") : NULL;

		if (column == NULL)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("column \"%s\" in key_columns does not exist in %s", name ? name : "NULL",
						   relation_label(source)),
					errhint("Name some of: %s.", sql_names(column_names(columns), NULL)));
		if (!type_is_sortable(column->type))
			ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
					errmsg("column \"%s\" in key_columns is of type %s, which has no order", column->name,
						   format_type_be(column->type)),
					errhint("Choose other key_columns."));
		if (get_attgenerated(source, get_attnum(source, column->name)) == GENERATED_VIRTUAL)
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("column \"%s\" in key_columns is virtual, so no trigger sees it", column->name),
					errhint("Name the columns that it is computed from."));
		names = add_text_once(names, column->name);
	}
	if (list_length(names) > MAX_KEY_COLUMNS)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("key_columns has more than %d columns", MAX_KEY_COLUMNS));
	return names;
}

/* Keeps others from starting or stopping the source's capture until the commit, and returns it or NULL. */
static Capture *
locked_capture(Oid source)
{
	catalog_lock(LOCK_CAPTURE, source, ExclusiveLock, true);
	return capture_of(source);
}

/* Gives a new capture its id, shadow table and triggers, and stores it. The caller holds LOCK_CAPTURE. */
void
capture_create(Capture *capture)
{
	remove_stray_triggers(capture->source);
	drop_stray_shadows();
	capture->capture_id = unused_capture_id();
	create_shadow(capture);
	record_save(&capture_type, capture);
	install_triggers(capture, capture->source);
}

/*
 * Starts a capture by `key_columns`, or by the default key if that is NIL. If the source has a capture
 * already, it returns that one, whatever its key.
 */
Capture *
capture_start(Oid source, List *key_columns, bool explicit)
{
	Capture *capture = locked_capture(source);

	if (capture)
		return capture;
	check_trackable(source);
	capture = palloc(sizeof(Capture));
	*capture =
		(Capture){.source = source, .key_columns = checked_key(source, key_columns), .explicit = explicit};
	capture_create(capture);

	/* Cached loads know the key, and a partitioned table gets no trigger that would invalidate them. */
	CacheInvalidateRelcacheByRelid(source);
	return capture;
}

/* Says whether the capture is damaged in a way that the current role can mend. */
bool
capture_can_be_restored(const Capture *capture)
{
	return capture_problem(capture) && may_install(capture->source) &&
		   (capture->for_views || capture_key_exists(capture));
}

/*
 * Puts back missing triggers or a missing shadow table, if the current role may, and returns whether it did.
 * All subscribers then learn that there was a gap.
 */
bool
capture_restore(Capture *capture)
{
	if (!capture_can_be_restored(capture))
		return false;

	char *problem = capture_problem(capture);

	locked_capture(capture->source);

	Capture *latest = capture->for_views ? watch_of(capture->source) : capture_required(capture->source);

	if (latest == NULL)
		return false;
	*capture = *latest;
	if (get_rel_name(capture->shadow) == NULL)
	{
		create_shadow(capture);
		record_save(&capture_type, capture);
		CacheInvalidateRelcacheAll();
	}
	install_triggers(capture, capture->source);
	if (capture_problem(capture))
		return false;
	shadow_write_note(capture->shadow, OP_GAP, problem, NULL);
	CommandCounterIncrement();
	return true;
}

/* Removes a capture with its subscribers, triggers and shadow table. It locks the source exclusively. */
void
capture_stop(Capture *capture)
{
	each (Subscription, subscription, subscriptions_of(capture))
		record_delete(&subscription_type, subscription);
	record_delete(&capture_type, capture);
	remove_triggers(capture, capture->source);
	drop_shadow(capture);
}

/*
 * Adds a subscriber, or makes the current role its owner. With `positioned`, entries are kept for it from
 * now on, unless it has a horizon already. Trimming then pauses until this transaction ends, since others
 * cannot see that horizon before.
 */
void
capture_register(Capture *capture, const char *reader_id, const char *label, bool positioned)
{
	Subscription *before = subscription_of(capture, reader_id);
	Subscription after =
		before ? *before : (Subscription){.capture_id = capture->capture_id, .reader_id = pstrdup(reader_id)};

	if (before == NULL || before->owner != GetUserId())
		check_room_for_subscriber(capture);
	after.owner = GetUserId();
	after.label = pstrdup(label);
	if (positioned && after.read_to == NULL && get_rel_name(capture->shadow))
	{
		catalog_lock(LOCK_NEW_SUBSCRIBER, capture->capture_id, ShareLock, true);
		capture_flush();
		CommandCounterIncrement();

		Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());

		after.read_to = horizon_text(horizon_of_snapshot(capture, snapshot));
		UnregisterSnapshot(snapshot);
	}
	if (before == NULL || !record_same(&subscription_type, before, &after))
		record_save(&subscription_type, &after);
}

/* Calls capture_stop() in the form that try_housekeeping() takes. */
static void
stop_action(void *capture)
{
	capture_stop(capture);
}

/* Stops the capture unless its tables are in use, and returns whether it did. */
static bool
try_to_stop(Capture *capture)
{
	ErrorData *error = try_housekeeping(stop_action, capture, STOP_LOCK_TIMEOUT);

	if (error && error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE &&
		error->sqlerrcode != ERRCODE_T_R_DEADLOCK_DETECTED)
		ReThrowError(error);
	return error == NULL;
}

/* Says whether the capture ends with its last subscriber, if the current role removes that one. */
static bool
capture_stops_when_unread(const Capture *capture)
{
	/* A role that may only read the table must not lock it exclusively. */
	return !capture->explicit && (get_rel_name(capture->source) == NULL || may_install(capture->source));
}

/*
 * Removes a subscriber, and the entries that only it needed. The last one to leave stops a capture that
 * track() did not start. That needs an exclusive lock on the source; unless `wait` is set, a source that is
 * in use stays tracked. The shadow table does not grow then, because writers trim it. The caller has read the
 * capture under LOCK_CAPTURE.
 */
void
capture_leave(Capture *capture, const char *reader_id, bool wait)
{
	Subscription *subscription = subscription_of(capture, reader_id);

	if (subscription == NULL)
		return;
	record_delete(&subscription_type, subscription);
	if (capture->for_views)
		slots_vacate_unused(capture);

	bool stops = subscriptions_of(capture) == NIL && capture_stops_when_unread(capture);

	if (stops && wait)
		capture_stop(capture);
	else if (!stops || !try_to_stop(capture))
		shadow_trim(capture, PG_INT64_MAX);
}

/*
 * Locks the source exclusively, for stopping its capture. Whoever defines a load holds the source as it waits
 * for LOCK_CAPTURE, so the caller's hold of that is given up meanwhile, and it has to read the capture again.
 */
void
lock_for_stop(Oid source)
{
	catalog_unlock(LOCK_CAPTURE, source, ExclusiveLock);
	lock_gently(source, AccessExclusiveLock);
	catalog_lock(LOCK_CAPTURE, source, ExclusiveLock, true);
}

/* Says whether the capture ends if the current role removes this subscriber. */
bool
capture_ends_without(const Capture *capture, const char *reader_id)
{
	return subscription_of(capture, reader_id) && list_length(subscriptions_of(capture)) == 1 &&
		   capture_stops_when_unread(capture);
}

/* Removes a subscriber from the capture of a table by its key, if there is one. */
void
capture_release(Oid source, const char *reader_id, bool wait)
{
	Capture *capture = capture_of(source) ? locked_capture(source) : NULL;

	if (capture && wait && capture_ends_without(capture, reader_id))
	{
		lock_for_stop(source);
		capture = capture_of(source);
	}
	if (capture)
		capture_leave(capture, reader_id, wait);
}

/* Returns the first argument, a table that it has locked and found to exist. */
Oid
source_argument(FunctionCallInfo fcinfo, const char *call)
{
	PreventCommandIfReadOnly(call);
	required_text_arg(fcinfo, 0, "source");
	LockRelationOid(PG_GETARG_OID(0), AccessShareLock);
	sql_relation(PG_GETARG_OID(0));
	return PG_GETARG_OID(0);
}

/* Refuses to change a capture that other roles' loads rely on, except to the table's owner. */
void
check_may_change(const Capture *capture)
{
	bool all_mine = may_install(capture->source);

	each (Subscription, subscription, subscriptions_of(capture))
		all_mine &= has_privs_of_role(GetUserId(), subscription->owner);
	if (!all_mine && !owns_relation(capture->source, GetUserId()))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_TABLE, get_rel_name(capture->source));
}

/* Returns the third argument of track(), once checked, as text or NULL. */
static char *
retention_argument(FunctionCallInfo fcinfo)
{
	if (PG_ARGISNULL(2))
		return NULL;
	if (interval_microseconds(PG_GETARG_INTERVAL_P(2)) <= 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("retention must be positive"),
				errhint("Use NULL to keep changes until all readers have had them."));
	return datum_to_text(PG_GETARG_DATUM(2), INTERVALOID);
}

/*
 * Moves a capture to a key that has more columns. Its subscribers stay, since the new key tells them all
 * that the old one did. The entries so far lack those columns, so they give way to a gap.
 */
static void
extend_key(Capture *capture, List *key)
{
	/* This waits for the writers that use the old key, and keeps new ones out. */
	install_triggers(capture, capture->source);
	empty_shadow(capture);
	capture->key_columns = key;
	record_save(&capture_type, capture);
	shadow_write_note(capture->shadow, OP_GAP,
					  psprintf("the source's tracked key became (%s)", sql_names(key, NULL)), NULL);
	foreach_oid (relid, find_all_inheritors(capture->source, NoLock, NULL))
		CacheInvalidateRelcacheByRelid(relid);
	CommandCounterIncrement();
	ereport(NOTICE, errmsg("the loads that read %s will need a reload", relation_label(capture->source)),
			errhint("First give the new key to each load's key_columns, and to its target's unique index."));
}

/* Says whether nobody can rely on the key of a capture. */
static bool
key_is_unused(const Capture *capture)
{
	return subscriptions_of(capture) == NIL || !capture_key_exists(capture);
}

/*
 * Extends the key of a capture, or stops the capture if nobody can rely on its key, so that it starts anew.
 */
static void
change_key(Capture *capture, List *key)
{
	if (key_is_unused(capture))
		capture_stop(capture);
	else if (has_all_texts(key, capture->key_columns))
		extend_key(capture, key);
	else
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("%s is tracked by key (%s), and loads rely on that", relation_label(capture->source),
					   sql_names(capture->key_columns, NULL)),
				errhint("Drop the loads that delta_load.tracked lists, or leave key_columns out."));
}

/*
 * Starts a capture. On a tracked source it sets the retention, restores the triggers and the index, and
 * changes the key.
 */
Datum
delta_load_track(PG_FUNCTION_ARGS)
{
	Oid source = source_argument(fcinfo, "track()");
	List *key = PG_ARGISNULL(1) ? NIL : array_to_texts(PG_GETARG_DATUM(1));
	char *retention = retention_argument(fcinfo);
	Capture *capture = locked_capture(source);

	if (capture)
		check_may_change(capture);
	if (capture && key && !same_texts(checked_key(source, key), capture->key_columns) &&
		key_is_unused(capture))
	{
		lock_for_stop(source);
		if ((capture = capture_of(source)) != NULL)
			check_may_change(capture);
	}
	if (capture && capture->retention && retention == NULL)
		ereport(NOTICE,
				errmsg("the retention of %s was %s, and is now unlimited", relation_label(source),
					   capture->retention),
				errhint("Pass retention to keep one."));
	if (capture && key && !same_texts(checked_key(source, key), capture->key_columns))
		change_key(capture, checked_key(source, key));
	capture = capture_start(source, key, true);
	capture_restore(capture);
	provide_shadow_index(capture);
	capture->explicit = true;
	capture->retention = retention;
	record_save(&capture_type, capture);
	PG_RETURN_VOID();
}
