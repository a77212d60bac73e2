/*
 * The view "tracked". It runs as the caller, who sees only the captures and subscribers that concern them.
 */
#include "delta_load.h"

#include "catalog/pg_authid.h"
#include "catalog/pg_inherits.h"
#include "utils/syscache.h"

#include "capture/install.h"
#include "capture/roster.h"
#include "capture/shadow.h"
#include "capture/slots.h"
#include "capture/track.h"
#include "catalog/query.h"

PG_FUNCTION_INFO_V1(delta_load_tracked_sources);

/* The columns of the view. */
enum
{
	AT_SOURCE,
	AT_KEY,
	AT_RETENTION,
	AT_SHADOW,
	AT_SIZE,
	AT_READERS,
	AT_BEHIND,
	AT_PROBLEM,
	AT_VIEW_COLUMNS /* not in the function of version 0.1.0, which shows no watches */
};

/* What one subscriber has yet to read. */
typedef struct Backlog
{
	const char *reader_id;
	int64 changes;
} Backlog;

/* Adds an entry's changes to the backlog, unless it is meant for another subscriber. */
static bool
count_entry(const Entry *entry, void *arg)
{
	Backlog *backlog = arg;

	if (entry_concerns(entry, backlog->reader_id))
		backlog->changes += entry_changes(entry);
	return true;
}

/* Fills in the subscribers that the caller may see, and how many changes each has yet to read. */
static void
describe_subscribers(const Capture *capture, bool sees_all, Row row)
{
	List *labels = NIL;
	List *behind = NIL;

	each (Subscription, subscription, subscriptions_by_label(capture))
	{
		Backlog backlog = {subscription->reader_id, 0};
		bool counted = subscription->read_to && get_rel_name(capture->shadow);

		if (!sees_all && !has_privs_of_role(GetUserId(), subscription->owner))
			continue;
		if (counted)
			shadow_scan_after(capture->shadow, horizon_parse(subscription->read_to), GetActiveSnapshot(),
							  count_entry, &backlog);
		labels = lappend(labels, subscription->label);
		behind = lappend(behind, counted ? int_text(backlog.changes) : NULL);
	}
	row_set(row, AT_READERS, texts_to_array(labels));
	row_set(row, AT_BEHIND, text_to_datum(texts_to_literal(behind), INT8ARRAYOID));
}

/* Says whether the current role owns the table or monitors all. The table need not be locked. */
static bool
sees_all_subscribers(const Capture *capture)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(capture->source));

	if (!HeapTupleIsValid(tuple))
		return false;

	Oid owner = ((Form_pg_class) GETSTRUCT(tuple))->relowner;

	ReleaseSysCache(tuple);
	return has_privs_of_role(GetUserId(), owner) || has_privs_of_role(GetUserId(), ROLE_PG_MONITOR);
}

/* Says whether there is such a capture, and the caller may see it. */
static bool
is_shown(const Capture *capture)
{
	return capture && (sees_all_subscribers(capture) ||
					   may_read_columns(capture->source, capture->for_views ? NIL : capture->key_columns));
}

/*
 * Returns the row of one capture. The caller has locked the source; its partitions are locked only briefly.
 */
static void
describe_capture(const Capture *capture, ReturnSetInfo *result)
{
	List *tables = find_all_inheritors(capture->source, AccessShareLock, NULL);
	char *problem = capture_problem_among(capture, tables);
	Row row = make_row(result->setDesc->natts);
	ListCell *cell;

	for_each_from (cell, tables, 1)
		UnlockRelationOid(lfirst_oid(cell), AccessShareLock);

	char *size = first_value(
		catalog_query("SELECT pg_total_relation_size($1::oid)", TEXTS(int_text(capture->shadow))));

	row_set(row, AT_SOURCE, ObjectIdGetDatum(capture->source));
	row_set(row, capture->for_views ? AT_VIEW_COLUMNS : AT_KEY, texts_to_array(recorded_columns(capture)));
	if (capture->retention)
		row_set(row, AT_RETENTION, text_to_datum(capture->retention, INTERVALOID));
	row_set(row, AT_SHADOW, ObjectIdGetDatum(capture->shadow));
	if (size)
		row_set(row, AT_SIZE, text_to_datum(size, INT8OID));
	describe_subscribers(capture, sees_all_subscribers(capture), row);
	if (problem)
		row_set(row, AT_PROBLEM, CStringGetTextDatum(problem));
	return_row(row, result);
}

/* Returns the rows of the view "tracked". It locks only the tables that it shows, and keeps no such lock. */
Datum
delta_load_tracked_sources(PG_FUNCTION_ARGS)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load tracked", ALLOCSET_DEFAULT_SIZES);
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;

	InitMaterializedSRF(fcinfo, 0);
	each (Capture, listed, record_find(&capture_type, NULL, 0))
	{
		CHECK_FOR_INTERRUPTS();
		if (!is_shown(listed) || (listed->for_views && result->setDesc->natts <= AT_VIEW_COLUMNS))
			continue;
		LockRelationOid(listed->source, AccessShareLock);

		MemoryContext caller = MemoryContextSwitchTo(scratch);
		Capture *capture = listed->for_views ? watch_of(listed->source) : capture_of(listed->source);

		if (is_shown(capture))
			describe_capture(capture, result);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
		UnlockRelationOid(listed->source, AccessShareLock);
	}
	return (Datum) 0;
}
