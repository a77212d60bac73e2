/* The function untrack(). It runs as the caller. */
#include "delta_load.h"

#include "capture/install.h"
#include "capture/roster.h"
#include "capture/track.h"
#include "catalog/lock.h"

PG_FUNCTION_INFO_V1(delta_load_untrack);

/* What a call removes. */
typedef struct Removal
{
	Capture *capture;    /* NULL if there is nothing to remove */
	Subscription *named; /* the one subscriber to remove; NULL for the whole capture */
	List *leaving;       /* Subscription: those that will need a reload */
} Removal;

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

/*
 * Finds what a call is about: the subscriber called `name` and its capture, or without a name the first
 * capture. Refuses a caller that may not remove that. The load of a view can be removed although it is local.
 */
static Removal
checked_removal(Oid source, const char *name)
{
	each (Capture, capture, captures_on(source))
	{
		Subscription *named = name ? subscriber_called(capture, name) : NULL;

		if (name && named == NULL)
			continue;
		check_may_change(capture);

		List *leaving = named ? list_make1(named) : subscriptions_by_label(capture);

		if (named == NULL || !named->of_view)
			refuse_local_loads(capture, leaving);
		return (Removal){capture, named, leaving};
	}
	return (Removal){0};
}

/* Raises the error for a call that has found nothing to remove. */
static void
report_nothing_to_remove(Oid source, const char *name)
{
	List *captures = captures_on(source);

	/* A role that may not remove readers does not learn which there are. */
	each (Capture, capture, captures ? captures : list_make1(capture_required(source)))
		check_may_change(capture);
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("%s has no reader \"%s\"", relation_label(source), name),
			errhint("delta_load.tracked lists the readers."));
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

	Removal removal = checked_removal(source, name);

	if (removal.capture &&
		(removal.named == NULL || capture_ends_without(removal.capture, removal.named->reader_id)))
	{
		/* Others may change the capture while this waits. */
		lock_for_stop(source);
		removal = checked_removal(source, name);
	}
	if (removal.capture == NULL)
	{
		/* A restore without data leaves triggers on a table that is not tracked. */
		if (name == NULL && owns_relation(source, GetUserId()) && remove_stray_triggers(source))
			drop_stray_shadows();
		else
			report_nothing_to_remove(source, name);
		PG_RETURN_VOID();
	}
	each (Subscription, subscription, removal.leaving)
		ereport(NOTICE, errmsg("reader \"%s\" will need a reload", subscription->label));
	if (removal.named)
		capture_leave(removal.capture, removal.named->reader_id, true);
	else
		capture_stop(removal.capture);
	PG_RETURN_VOID();
}
