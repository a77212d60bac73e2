/*
 * Finding, counting and naming the subscribers of a capture. It reads the table directly and checks no
 * rights.
 */
#include "delta_load.h"

#include "access/detoast.h"
#include "access/genam.h"
#include "access/relscan.h"
#include "utils/fmgroids.h"

#include "capture/horizon.h"
#include "capture/roster.h"
#include "util/inheritance.h"

/* The columns of delta_load.capture_reader. */
enum
{
	AT_CAPTURE_ID = 1,
	AT_READER_ID,
	AT_OWNER,
	AT_LABEL,
	AT_READ_TO
};

#define SHORT_ID_LENGTH 8

/*
 * Starts a scan for one subscriber, or for all if `reader_id` is NULL. Without a snapshot it sees the latest
 * committed rows.
 */
static SysScanDesc
begin_scan(const Capture *capture, const char *reader_id, Snapshot snapshot)
{
	ScanKeyData keys[2];

	ScanKeyInit(&keys[0], AT_CAPTURE_ID, BTEqualStrategyNumber, F_INT4EQ, Int32GetDatum(capture->capture_id));
	if (reader_id)
		ScanKeyInit(&keys[1], AT_READER_ID, BTEqualStrategyNumber, F_UUID_EQ,
					text_to_datum(reader_id, UUIDOID));
	return systable_beginscan(catalog_open(subscription_type.table, AccessShareLock),
							  catalog_relid("capture_reader_pkey"), true, snapshot, reader_id ? 2 : 1, keys);
}

/* Ends a scan of subscribers. The lock on their table is kept. */
static void
end_scan(SysScanDesc scan)
{
	Relation table = scan->heap_rel;

	systable_endscan(scan);
	table_close(table, NoLock);
}

/* Returns the capture's subscriber with this id, or NULL. */
Subscription *
subscription_of(const Capture *capture, const char *reader_id)
{
	SysScanDesc scan = begin_scan(capture, reader_id, NULL);
	HeapTuple tuple = systable_getnext(scan);
	Subscription *found =
		tuple ? record_from_tuple(&subscription_type, RelationGetDescr(scan->heap_rel), tuple) : NULL;

	end_scan(scan);
	return found;
}

/* Returns the one of a table's captures that has this subscriber, or NULL. */
Capture *
capture_subscribed(Oid source, const char *reader_id)
{
	each (Capture, capture, captures_on(source))
		if (subscription_of(capture, reader_id))
			return capture;
	return NULL;
}

/*
 * Returns all subscribers, which the caller may delete but not save. An overlong position, as version 0.1.0
 * would store, is not even fetched: until that subscriber reports another, it counts as having read nothing.
 */
List *
subscriptions_of(const Capture *capture)
{
	SysScanDesc scan = begin_scan(capture, NULL, NULL);
	TupleDesc desc = RelationGetDescr(scan->heap_rel);
	Row row = make_row(desc->natts);
	List *found = NIL;
	HeapTuple tuple;

	while ((tuple = systable_getnext(scan)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		heap_deform_tuple(tuple, desc, row.values, row.nulls);
		if (!row.nulls[AT_READ_TO - 1] &&
			toast_raw_datum_size(row.values[AT_READ_TO - 1]) > MAX_KEPT_BYTES + VARHDRSZ)
			row.values[AT_READ_TO - 1] = CStringGetTextDatum(horizon_text(&(Horizon){0}));

		Subscription *subscription = record_from_row(&subscription_type, desc, row);

		subscription->stored.tid = tuple->t_self;
		found = lappend(found, subscription);
	}
	end_scan(scan);
	return found;
}

/*
 * Refuses the current role one subscriber too many. Those that it is adding in other transactions count too.
 */
void
check_room_for_subscriber(const Capture *capture)
{
	SnapshotData uncommitted_too;
	HeapTuple tuple;
	int count = 0;

	InitDirtySnapshot(uncommitted_too);

	SysScanDesc scan = begin_scan(capture, NULL, &uncommitted_too);

	while ((tuple = systable_getnext(scan)) != NULL)
	{
		bool is_null;

		CHECK_FOR_INTERRUPTS();
		if (DatumGetObjectId(heap_getattr(tuple, AT_OWNER, RelationGetDescr(scan->heap_rel), &is_null)) ==
			GetUserId())
			count++;
	}
	end_scan(scan);
	if (count >= MAX_SUBSCRIBERS_PER_ROLE)
		ereport(
			ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
			errmsg("a role cannot have more than %d readers of %s", MAX_SUBSCRIBERS_PER_ROLE,
				   relation_label(capture->source)),
			errhint("Drop some of its loads, or remove readers with delta_load.untrack(source, reader)."));
}

/* Returns the loads whose source is the relation, or a table that it is a partition or child of. */
List *
loads_reading(Oid relid)
{
	List *loads = NIL;

	foreach_oid (source, with_ancestors(relid))
		each (Definition, def, definitions_using(source))
			if (def->source == source)
				loads = lappend(loads, def);
	return loads;
}

/* Returns loads among which are all local subscribers. Those of views cannot be looked up by the table. */
List *
possible_subscribers(const Capture *capture)
{
	each (Subscription, subscription, subscriptions_of(capture))
		if (subscription->of_view)
			return all_definitions();
	return loads_reading(capture->source);
}

/* Returns the one of `loads` that is this subscriber, or NULL. */
Definition *
load_of_subscription(const List *loads, const Subscription *subscription)
{
	CHECK_FOR_INTERRUPTS();
	each (Definition, def, loads)
		if (same_text(def->reader_id, subscription->reader_id))
			return def;
	return NULL;
}

/* Compares two subscribers by label, for list_sort(). */
static int
compare_labels(const ListCell *a, const ListCell *b)
{
	return strcmp(((Subscription *) lfirst(a))->label, ((Subscription *) lfirst(b))->label);
}

/*
 * Sorts subscribers by label. To each label that several share, it appends the first `id_length` characters
 * of the subscriber's id. Returns whether any label was shared.
 */
static bool
extend_shared_labels(List *subscriptions, int id_length)
{
	const char *previous = NULL;
	bool any = false;

	CHECK_FOR_INTERRUPTS();
	list_sort(subscriptions, compare_labels);
	each (Subscription, subscription, subscriptions)
	{
		int next = index_of(subscription) + 1;
		bool shared =
			same_text(subscription->label, previous) ||
			(next < list_length(subscriptions) &&
			 same_text(subscription->label, ((Subscription *) list_nth(subscriptions, next))->label));

		previous = subscription->label;
		if (shared)
			subscription->label = psprintf("%s (%.*s)", previous, id_length, subscription->reader_id);
		any |= shared;
	}
	return any;
}

/*
 * Returns the subscribers in order, under the distinct names that users see. A local load goes by its
 * present name.
 */
List *
subscriptions_by_label(const Capture *capture)
{
	List *subscriptions = subscriptions_of(capture);
	List *loads = possible_subscribers(capture);
	int id_length = SHORT_ID_LENGTH;

	each (Subscription, subscription, subscriptions)
	{
		Definition *def = load_of_subscription(loads, subscription);

		if (def)
			subscription->label = def->name;
	}

	/* An extended label may equal yet another one, which whole ids settle. */
	while (extend_shared_labels(subscriptions, id_length))
		id_length = INT_MAX;
	return subscriptions;
}
