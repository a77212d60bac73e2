/* The function untrack(). It runs as the caller. */
#include "delta_load.h"

#include "capture/install.h"
#include "capture/roster.h"
#include "capture/track.h"
#include "catalog/lock.h"

PG_FUNCTION_INFO_V1(delta_load_untrack);

/* Finds a subscriber by the name that delta_load.tracked shows, or else by its id. Returns NULL if none. */
static Subscription *
subscriber_called(const Capture *capture, const char *name)
{
	List *subscriptions = subscriptions_by_label(capture);

	each (Subscription, subscription, subscriptions)
		if (same_text(subscription->label, name))
			return subscription;
	each (Subscription, subscription, subscriptions)
		if (same_text(subscription->reader_id, name))
			return subscription;
	return NULL;
}

/* Refuses to take the changes away from any of the subscribers that is a local load. */
static void
refuse_local_loads(const Capture *capture, const List *subscriptions)
{
	List *loads = possible_subscribers(capture);
	Definition *first = NULL;

	each (Subscription, subscription, subscriptions)
	{
		Definition *def = load_of_subscription(loads, subscription);

		if (def && (first == NULL || strcmp(def->name, first->name) < 0))
			first = def;
	}
	if (first)
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("%s reads the changes of %s",
					   may_administer(first) ? psprintf("load \"%s\"", first->name) : "another role's load",
					   relation_label(capture->source)),
				errhint("Drop the load first, or give it another delta_type."));
}

/* Removes one subscriber. The load of a view can be removed although it is local. */
static void
remove_subscriber(const List *captures, const char *name)
{
	each (Capture, capture, captures)
	{
		Subscription *subscription = subscriber_called(capture, name);

		if (subscription == NULL)
			continue;
		check_may_change(capture);
		if (!subscription->of_view)
			refuse_local_loads(capture, list_make1(subscription));
		ereport(NOTICE, errmsg("reader \"%s\" will need a reload", subscription->label));
		capture_leave(capture, subscription->reader_id, true);
		return;
	}

	/* A role that may not remove readers does not learn which there are. */
	each (Capture, capture, captures)
		check_may_change(capture);
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("%s has no reader \"%s\"", relation_label(((Capture *) linitial(captures))->source), name),
			errhint("delta_load.tracked lists the readers."));
}

/* Stops a capture that no local load reads. */
static void
stop_capture(Capture *capture)
{
	check_may_change(capture);

	List *leaving = subscriptions_by_label(capture);

	refuse_local_loads(capture, leaving);
	each (Subscription, subscription, leaving)
		ereport(NOTICE, errmsg("reader \"%s\" will need a reload", subscription->label));
	capture_stop(capture);
}

/* Says whether the call will stop one of the captures. It refuses a caller that may not do so. */
static bool
will_stop(const List *captures, const char *name)
{
	each (Capture, capture, captures)
	{
		Subscription *named = name ? subscriber_called(capture, name) : NULL;

		if (name && named == NULL)
			continue;
		check_may_change(capture);
		if (named == NULL || !named->of_view)
			refuse_local_loads(capture, named ? list_make1(named) : subscriptions_of(capture));
		return named == NULL || capture_ends_without(capture, named->reader_id);
	}
	return false;
}

/*
 * Stops the capture by the table's key, or else its watch. Given a name, it only removes that subscriber,
 * such as a load of a server that no longer exists.
 */
Datum
delta_load_untrack(PG_FUNCTION_ARGS)
{
	Oid source = source_argument(fcinfo, "untrack()");
	char *name = PG_ARGISNULL(1) ? NULL : TextDatumGetCString(PG_GETARG_DATUM(1));

	catalog_lock(LOCK_CAPTURE, source, ExclusiveLock, true);
	if (will_stop(captures_on(source), name))
		lock_for_stop(source);

	List *captures = captures_on(source);

	/* A restore without data leaves triggers on a table that is not tracked. */
	if (captures == NIL && name == NULL && owns_relation(source, GetUserId()) &&
		remove_stray_triggers(source))
	{
		drop_stray_shadows();
		PG_RETURN_VOID();
	}
	if (captures == NIL)
		captures = list_make1(capture_required(source));
	if (name)
		remove_subscriber(captures, name);
	else
		stop_capture(linitial(captures));
	PG_RETURN_VOID();
}
