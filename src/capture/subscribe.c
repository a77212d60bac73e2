/* The functions through which a trigger load reads a capture, from this server or another, and the view
 * "tracked". */
#include "delta_load.h"

#include "access/transam.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_inherits.h"
#include "tcop/utility.h"
#include "utils/syscache.h"

#include "capture/install.h"
#include "capture/keys.h"
#include "capture/roster.h"
#include "capture/shadow.h"
#include "capture/subscribe.h"
#include "capture/track.h"
#include "capture/trim.h"
#include "catalog/lock.h"
#include "catalog/query.h"

PG_FUNCTION_INFO_V1(delta_load_capture_key);
PG_FUNCTION_INFO_V1(delta_load_capture_subscribe);
PG_FUNCTION_INFO_V1(delta_load_capture_acknowledge);
PG_FUNCTION_INFO_V1(delta_load_capture_unsubscribe);
PG_FUNCTION_INFO_V1(delta_load_capture_window);
PG_FUNCTION_INFO_V1(delta_load_capture_entries);
PG_FUNCTION_INFO_V1(delta_load_tracked_sources);

/* The arguments that they all begin with. */
typedef struct Call
{
	Capture *capture;
	char *reader_id;
	Subscription *subscription; /* NULL if there is none */
} Call;

static Call
checked_call(FunctionCallInfo fcinfo)
{
	required_text_arg(fcinfo, 0, "source");
	if (capture_of(PG_GETARG_OID(0)))
		LockRelationOid(PG_GETARG_OID(0), AccessShareLock);

	Call call = {capture_required(PG_GETARG_OID(0)), required_text_arg(fcinfo, 1, "reader"), NULL};

	if (!may_read_keys(call.capture))
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, get_rel_name(call.capture->source));
	call.subscription = subscription_of(call.capture, call.reader_id);
	if (call.subscription && !has_privs_of_role(GetUserId(), call.subscription->owner))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied: another role reads the changes of %s under this name",
					   relation_label(call.capture->source)),
				errhint("The table's owner can remove a reader with delta_load.untrack(source, reader)."));
	return call;
}

static Horizon *
horizon_argument(FunctionCallInfo fcinfo, int number)
{
	char *given = PG_ARGISNULL(number) ? NULL : TextDatumGetCString(PG_GETARG_DATUM(number));

	if (given && strlen(given) > MAX_POSITION_BYTES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("a reader's position must not be longer than %d bytes", MAX_POSITION_BYTES));
	return horizon_parse(given);
}

Datum
delta_load_capture_key(PG_FUNCTION_ARGS)
{
	Capture *capture = capture_of(PG_GETARG_OID(0));

	if (capture == NULL)
		PG_RETURN_NULL();
	return texts_to_array(capture->key_columns);
}

Datum
delta_load_capture_subscribe(PG_FUNCTION_ARGS)
{
	PreventCommandIfReadOnly("capture_subscribe()");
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

/* The reader has committed `read_to`, or commits it with this transaction. A position never moves back. */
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

static bool
is_in_the_future(const Capture *capture, const Horizon *horizon)
{
	return horizon->era == era_of(capture->shadow) &&
		   horizon->xmax > U64FromFullTransactionId(ReadNextFullTransactionId());
}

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

typedef struct Tally
{
	const Capture *capture;
	const char *reader_id;
	const Horizon *until;
	MemoryContext context;
	int64 changes;
	bool emptied;
	char *gap;
	ReturnSetInfo *result;
} Tally;

static bool
is_in_window(const Tally *tally, const Entry *entry)
{
	return (tally->until == NULL || horizon_has(tally->until, entry)) &&
		   entry_concerns(entry, tally->reader_id);
}

static bool
tally_entry(const Entry *entry, void *arg)
{
	Tally *tally = arg;

	if (!is_in_window(tally, entry))
		return true;
	tally->changes += entry_changes(entry);
	tally->emptied |= entry->operation == OP_EMPTIED;
	if (entry->operation == OP_GAP && tally->gap == NULL)
		tally->gap = MemoryContextStrdup(tally->context, linitial(array_to_texts(entry->keys)));
	if (tally->gap == NULL && keys_are_void(tally->capture, entry))
		tally->gap = "the source was restored with unread changes whose keys are OIDs";
	return true;
}

/* Why entries that `from` has not had may be gone. */
static char *
position_problem(const Call *call, const Horizon *from)
{
	if (call->subscription == NULL || call->subscription->read_to == NULL)
		return "the source's changes were no longer kept for it";
	if (is_in_the_future(call->capture, from))
		return "the source was set back to an earlier state";
	if (!horizon_covers(from, horizon_parse(call->subscription->read_to), era_of(call->capture->shadow)))
		return "it is behind the position that it reported to the source, so changes may have been trimmed";
	return NULL;
}

/* What lies between `read_from` and the statement's snapshot. Without a start, it only names the end. */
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
		tally.gap = position_problem(&call, from);
	if (get_rel_name(call.capture->shadow))
	{
		row_set(row, 0,
				CStringGetTextDatum(horizon_text(horizon_of_snapshot(call.capture, GetActiveSnapshot()))));
		if (from)
			shadow_scan_after(call.capture->shadow, from, GetActiveSnapshot(), tally_entry, &tally);
	}
	row_set(row, 1, Int64GetDatum(tally.changes));
	row_set(row, 2, BoolGetDatum(tally.emptied));
	if (tally.gap)
		row_set(row, 3, CStringGetTextDatum(tally.gap));
	get_call_result_type(fcinfo, NULL, &desc);
	return HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(desc), row.values, row.nulls));
}

static bool
return_keys(const Entry *entry, void *arg)
{
	Tally *tally = arg;
	Row row = make_row(2);

	if (!is_in_window(tally, entry))
		return true;
	row_set(row, 0, CharGetDatum(entry->operation));
	if (entry->operation == OP_EMPTIED || entry->operation == OP_GAP)
	{
		tuplestore_putvalues(tally->result->setResult, tally->result->setDesc, row.values, row.nulls);
		return true;
	}

	ArrayIterator keys =
		array_create_iterator(DatumGetArrayTypeP(keys_for_reader(tally->capture, entry)), 1, NULL);

	while (array_iterate(keys, &row.values[1], &row.nulls[1]))
		tuplestore_putvalues(tally->result->setResult, tally->result->setDesc, row.values, row.nulls);
	return true;
}

/* A row for each change after `read_from`, up to `read_to` if given. A reader sees only what was kept for it.
 */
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

static void
describe_readers(const Capture *capture, bool sees_all, Row row)
{
	List *labels = NIL;
	List *behind = NIL;

	each (Subscription, subscription, subscriptions_by_label(capture))
	{
		Tally tally = {
			.capture = capture, .reader_id = subscription->reader_id, .context = CurrentMemoryContext};
		bool counted = subscription->read_to && get_rel_name(capture->shadow);

		if (!sees_all && !has_privs_of_role(GetUserId(), subscription->owner))
			continue;
		if (counted)
			shadow_scan_after(capture->shadow, horizon_parse(subscription->read_to), GetActiveSnapshot(),
							  tally_entry, &tally);
		labels = lappend(labels, subscription->label);
		behind = lappend(behind, counted ? int_text(tally.changes) : NULL);
	}
	row_set(row, 5, texts_to_array(labels));
	row_set(row, 6, text_to_datum(texts_to_literal(behind), INT8ARRAYOID));
}

/* Says whether the current role owns the table or monitors all. The table need not be locked. */
static bool
sees_all_readers(const Capture *capture)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(capture->source));

	if (!HeapTupleIsValid(tuple))
		return false;

	Oid owner = ((Form_pg_class) GETSTRUCT(tuple))->relowner;

	ReleaseSysCache(tuple);
	return has_privs_of_role(GetUserId(), owner) || has_privs_of_role(GetUserId(), ROLE_PG_MONITOR);
}

static bool
is_shown(const Capture *capture)
{
	return capture && (sees_all_readers(capture) || may_read_keys(capture));
}

/* The caller has locked the source. Its partitions are locked only for as long as this takes. */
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

	row_set(row, 0, ObjectIdGetDatum(capture->source));
	row_set(row, 1, texts_to_array(capture->key_columns));
	if (capture->retention)
		row_set(row, 2, text_to_datum(capture->retention, INTERVALOID));
	row_set(row, 3, ObjectIdGetDatum(capture->shadow));
	if (size)
		row_set(row, 4, text_to_datum(size, INT8OID));
	describe_readers(capture, sees_all_readers(capture), row);
	if (problem)
		row_set(row, 7, CStringGetTextDatum(problem));
	tuplestore_putvalues(result->setResult, result->setDesc, row.values, row.nulls);
}

/* Returns the rows of the view "tracked". It locks only the tables that it shows, and keeps no such lock. */
Datum
delta_load_tracked_sources(PG_FUNCTION_ARGS)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load tracked", ALLOCSET_DEFAULT_SIZES);

	InitMaterializedSRF(fcinfo, 0);
	each (Capture, listed, record_find(&capture_type, NULL, 0))
	{
		CHECK_FOR_INTERRUPTS();
		if (!is_shown(listed))
			continue;
		LockRelationOid(listed->source, AccessShareLock);

		MemoryContext caller = MemoryContextSwitchTo(scratch);
		Capture *capture = capture_of(listed->source);

		if (is_shown(capture))
			describe_capture(capture, (ReturnSetInfo *) fcinfo->resultinfo);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
		UnlockRelationOid(listed->source, AccessShareLock);
	}
	return (Datum) 0;
}
