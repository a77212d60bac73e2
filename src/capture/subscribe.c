/*
 * The SQL functions through which a trigger load reads a capture, from this server or another. They run as
 * the caller, who needs the right to read the source's keys.
 */
#include "delta_load.h"

#include "access/transam.h"
#include "tcop/utility.h"

#include "capture/install.h"
#include "capture/keys.h"
#include "capture/roster.h"
#include "capture/shadow.h"
#include "capture/subscribe.h"
#include "capture/track.h"
#include "capture/trim.h"
#include "catalog/lock.h"

PG_FUNCTION_INFO_V1(delta_load_capture_key);
PG_FUNCTION_INFO_V1(delta_load_capture_subscribe);
PG_FUNCTION_INFO_V1(delta_load_capture_acknowledge);
PG_FUNCTION_INFO_V1(delta_load_capture_unsubscribe);
PG_FUNCTION_INFO_V1(delta_load_capture_window);
PG_FUNCTION_INFO_V1(delta_load_capture_entries);

/* The source and the subscriber, which are the first two arguments of nearly all of these functions. */
typedef struct Call
{
	Capture *capture;
	char *reader_id;
	Subscription *subscription; /* NULL if there is none */
} Call;

/* Locks the source, and checks that the caller may read its keys and act for that subscriber. */
static Call
checked_call(FunctionCallInfo fcinfo)
{
	required_text_arg(fcinfo, 0, "source");
	if (capture_of(PG_GETARG_OID(0)))
		LockRelationOid(PG_GETARG_OID(0), AccessShareLock);

	Call call = {capture_required(PG_GETARG_OID(0)), required_text_arg(fcinfo, 1, "reader"), NULL};

	if (!may_read_columns(call.capture->source, call.capture->key_columns))
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, get_rel_name(call.capture->source));
	call.subscription = subscription_of(call.capture, call.reader_id);
	if (call.subscription && !has_privs_of_role(GetUserId(), call.subscription->owner))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied: another role reads the changes of %s under this name",
					   relation_label(call.capture->source)),
				errhint("The table's owner can remove a reader with delta_load.untrack(source, reader)."));
	return call;
}

/* Parses an argument that holds a horizon or NULL. */
static Horizon *
horizon_argument(FunctionCallInfo fcinfo, int number)
{
	char *given = PG_ARGISNULL(number) ? NULL : TextDatumGetCString(PG_GETARG_DATUM(number));

	if (given && strlen(given) > MAX_POSITION_BYTES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("a reader's position must not be longer than %d bytes", MAX_POSITION_BYTES));
	return horizon_parse(given);
}

/* Returns the names of the columns that a table is tracked by, or NULL. */
Datum
delta_load_capture_key(PG_FUNCTION_ARGS)
{
	Capture *capture = capture_of(PG_GETARG_OID(0));

	if (capture == NULL)
		PG_RETURN_NULL();
	return texts_to_array(capture->key_columns);
}

/* Keeps a capture's entries for a subscriber from now on, and restores its triggers if the caller may. */
Datum
delta_load_capture_subscribe(PG_FUNCTION_ARGS)
{
	PreventCommandIfReadOnly("capture_subscribe()");

	/* Whoever stops a capture locks the source before LOCK_CAPTURE. */
	if (capture_of(PG_GETARG_OID(0)))
		LockRelationOid(PG_GETARG_OID(0), AccessShareLock);
	catalog_lock(LOCK_CAPTURE, PG_GETARG_OID(0), ShareLock, true);

	Call call = checked_call(fcinfo);
	char *label = required_text_arg(fcinfo, 2, "label");

	if (strlen(label) > MAX_LABEL_BYTES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("a reader's label must not be longer than %d bytes", MAX_LABEL_BYTES));
	capture_restore(call.capture);
	capture_register(call.capture, call.reader_id, label, true);
	PG_RETURN_VOID();
}

/*
 * Stores a subscriber's horizon, unless that would move it back, and trims the shadow table. The subscriber
 * has committed `read_to`, or commits it with this transaction.
 */
void
capture_acknowledge(const Capture *capture, const char *reader_id, const char *read_to)
{
	Subscription *subscription = subscription_of(capture, reader_id);
	Horizon *horizon = horizon_parse(read_to);

	horizon_shorten(horizon);
	if (subscription && subscription->read_to && !same_text(subscription->read_to, horizon_text(horizon)) &&
		horizon_covers(horizon, horizon_parse(subscription->read_to), era_of(capture->shadow)))
	{
		subscription->read_to = horizon_text(horizon);
		record_save(&subscription_type, subscription);
	}
	shadow_trim(capture, PG_INT64_MAX);
}

/* Says whether the horizon has transactions that have not begun, as after a recovery to an earlier time. */
static bool
is_in_the_future(const Capture *capture, const Horizon *horizon)
{
	return horizon->era == era_of(capture->shadow) &&
		   horizon->xmax > U64FromFullTransactionId(ReadNextFullTransactionId());
}

/* Takes note of the horizon that a subscriber on another server has committed. */
Datum
delta_load_capture_acknowledge(PG_FUNCTION_ARGS)
{
	PreventCommandIfReadOnly("capture_acknowledge()");

	Call call = checked_call(fcinfo);

	if (!is_in_the_future(call.capture, horizon_argument(fcinfo, 2)))
		capture_acknowledge(call.capture, call.reader_id, required_text_arg(fcinfo, 2, "read_to"));
	PG_RETURN_VOID();
}

/*
 * Removes a subscriber. It does not wait for those who use the source, since one of them may be the caller's
 * own postgres_fdw session, which ends only after this call.
 */
Datum
delta_load_capture_unsubscribe(PG_FUNCTION_ARGS)
{
	PreventCommandIfReadOnly("capture_unsubscribe()");
	if (capture_of(PG_GETARG_OID(0)))
		capture_release(PG_GETARG_OID(0), checked_call(fcinfo).reader_id, false);
	PG_RETURN_VOID();
}

/* One pass over the entries of a window, which either sums them up or returns their keys. */
typedef struct Tally
{
	const Capture *capture;
	const char *reader_id;
	const Horizon *until;  /* the end of the window; NULL for the snapshot */
	MemoryContext context; /* holds the gap */
	int64 changes;         /* how many keys were written, repeats included */
	bool emptied;          /* rows went whose keys were not recorded */
	char *gap;             /* the first reason why changes may be missing */
	ReturnSetInfo *result; /* takes the keys */
} Tally;

/* Says whether an unread entry comes before the window's end and is meant for this subscriber. */
static bool
is_in_window(const Tally *tally, const Entry *entry)
{
	return (tally->until == NULL || horizon_has(tally->until, entry)) &&
		   entry_concerns(entry, tally->reader_id);
}

/* Adds an entry to the summary of a window. */
static bool
tally_entry(const Entry *entry, void *arg)
{
	Tally *tally = arg;

	if (!is_in_window(tally, entry))
		return true;
	tally->changes += entry_changes(entry);
	tally->emptied |= entry->operation == OP_EMPTIED;
	if (tally->gap == NULL && entry->operation == OP_GAP)
		tally->gap = MemoryContextStrdup(tally->context, linitial(array_to_texts(entry->keys)));
	if (tally->gap == NULL && keys_are_void(tally->capture, entry))
		tally->gap = "the source was restored with unread changes whose keys are OIDs";
	return true;
}

/* Returns why entries that `from` has not had may be gone, or NULL if they are all there. */
char *
position_problem(const Capture *capture, const Subscription *subscription, const Horizon *from)
{
	if (subscription == NULL || subscription->read_to == NULL)
		return "the source's changes were no longer kept for it";
	if (is_in_the_future(capture, from))
		return "the source was set back to an earlier state";
	if (!horizon_covers(from, horizon_parse(subscription->read_to), era_of(capture->shadow)))
		return "it is behind the position that it reported to the source, so changes may have been trimmed";
	return NULL;
}

/*
 * Returns the horizon of the statement's snapshot, and sums up what lies between `read_from` and that.
 * Without `read_from` there is nothing to sum up.
 */
Datum
delta_load_capture_window(PG_FUNCTION_ARGS)
{
	Call call = checked_call(fcinfo);
	Horizon *from = horizon_argument(fcinfo, 2);
	Tally tally = {.capture = call.capture,
				   .reader_id = call.reader_id,
				   .context = CurrentMemoryContext,
				   .gap = capture_problem(call.capture)};
	Row row = make_row(4);
	TupleDesc desc;

	if (tally.gap == NULL && from)
		tally.gap = position_problem(call.capture, call.subscription, from);
	if (get_rel_name(call.capture->shadow))
	{
		row_set(row, 0,
				CStringGetTextDatum(horizon_text(horizon_of_snapshot(call.capture, GetActiveSnapshot()))));
		if (from)
			shadow_scan_after(call.capture->shadow, from, GetActiveSnapshot(), tally_entry, &tally);
	}
	if (from && chunks_were_lost(call.capture->source, from->chunks, GetActiveSnapshot()))
	{
		tally.changes++;
		tally.emptied = true;
	}
	row_set(row, 1, Int64GetDatum(tally.changes));
	row_set(row, 2, BoolGetDatum(tally.emptied));
	if (tally.gap)
		row_set(row, 3, CStringGetTextDatum(tally.gap));
	get_call_result_type(fcinfo, NULL, &desc);
	return HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(desc), row.values, row.nulls));
}

/* Returns a row for each key of an entry, or one row if it has no keys. */
static bool
return_keys(const Entry *entry, void *arg)
{
	Tally *tally = arg;
	Row row = make_row(2);

	if (!is_in_window(tally, entry))
		return true;
	row_set(row, 0, CharGetDatum(entry->operation));
	if (!entry_has_keys(entry))
	{
		return_row(row, tally->result);
		return true;
	}

	ArrayIterator keys =
		array_create_iterator(DatumGetArrayTypeP(keys_for_subscriber(tally->capture, entry)), 1, NULL);

	while (array_iterate(keys, &row.values[1], &row.nulls[1]))
		return_row(row, tally->result);
	return true;
}

/* Returns a row for each change after `read_from`, up to `read_to` if that is given. */
Datum
delta_load_capture_entries(PG_FUNCTION_ARGS)
{
	Call call = checked_call(fcinfo);
	Horizon *from = horizon_argument(fcinfo, 2);
	Tally tally = {.capture = call.capture,
				   .reader_id = call.reader_id,
				   .until = horizon_argument(fcinfo, 3),
				   .result = (ReturnSetInfo *) fcinfo->resultinfo};

	InitMaterializedSRF(fcinfo, 0);
	if (from && call.subscription && get_rel_name(call.capture->shadow))
		shadow_scan_after(call.capture->shadow, from, GetActiveSnapshot(), return_keys, &tally);
	return (Datum) 0;
}
