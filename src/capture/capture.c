/* The stored captures and their subscriptions. */
#include "delta_load.h"

#include "capture/capture.h"
#include "catalog/query.h"
#include "util/inheritance.h"

static const Field capture_fields[] = {
	FIELD(Capture, INT4, capture_id),  FIELD(Capture, OID, source),     FIELD(Capture, OID, shadow),
	FIELD(Capture, LIST, key_columns), FIELD(Capture, TEXT, retention), FIELD(Capture, BOOL, explicit),
	FIELD(Capture, BOOL, for_views),   FIELD(Capture, LIST, slots),     {NULL, 0, 0},
};

static const Field subscription_fields[] = {
	FIELD(Subscription, INT4, capture_id), FIELD(Subscription, TEXT, reader_id),
	FIELD(Subscription, OID, owner),       FIELD(Subscription, TEXT, label),
	FIELD(Subscription, TEXT, read_to),    FIELD(Subscription, BOOL, of_view),
	FIELD(Subscription, LIST, columns),    {NULL, 0, 0},
};

const RecordType capture_type = {"capture", sizeof(Capture), capture_fields};

const RecordType subscription_type = {"capture_reader", sizeof(Subscription), subscription_fields};

/* Returns the captures of a table: first the one by its key, then its watch. Either may be missing. */
List *
captures_on(Oid source)
{
	return record_find(&capture_type, "capture_source_key", ObjectIdGetDatum(source));
}

/* Returns one of the two captures of a table, or NULL. */
static Capture *
capture_of_kind(Oid source, bool for_views)
{
	each (Capture, capture, captures_on(source))
		if (capture->for_views == for_views)
			return capture;
	return NULL;
}

/* Returns the capture of a table by its key, or NULL if it is not tracked. */
Capture *
capture_of(Oid source)
{
	return capture_of_kind(source, false);
}

/* Returns the watch of a table, or NULL. */
Capture *
watch_of(Oid source)
{
	return capture_of_kind(source, true);
}

/* Returns the capture with this id, or NULL. */
Capture *
capture_by_id(int32 capture_id)
{
	return record_find_one(&capture_type, "capture_pkey", Int32GetDatum(capture_id));
}

/*
 * Returns the capture that a capture trigger of the table serves, or NULL. Anyone may put the trigger
 * function on a table of their own, so the table has to be a part of the capture that the trigger names.
 */
Capture *
capture_of_trigger(const Trigger *trigger, Oid relid)
{
	Capture *capture =
		trigger->tgnargs == 1 ? capture_by_id((int32) strtol(trigger->tgargs[0], NULL, 10)) : NULL;

	return capture && list_member_oid(with_ancestors(relid), capture->source) ? capture : NULL;
}

/* Returns the capture of a table, which has to be tracked. */
Capture *
capture_required(Oid source)
{
	Capture *capture = capture_of(source);

	if (capture == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("%s is not tracked", relation_label(source)),
				errhint("SELECT delta_load.track(%s) starts capturing its changes.",
						quote_literal_cstr(relation_label(source))));
	return capture;
}

/* Says whether the table still has all columns of the capture's key. */
bool
capture_key_exists(const Capture *capture)
{
	return has_all_texts(column_names(columns_of_relation(capture->source)), capture->key_columns);
}

static List *
remote_key_rows(const Source *source, Asker ask)
{
	return ask(source, "SELECT delta_load.capture_key($1::regclass)", TEXTS(source->name));
}

/*
 * Asks a remote source ahead what tracked_key() will ask. If it lacks the extension, nobody sees the error.
 */
void
tracked_key_ask_ahead(const Source *source)
{
	(void) remote_key_rows(source, source_ask_ahead);
}

/* Returns the key that a local or remote source is tracked by, under the local column names, or NIL. */
List *
tracked_key(const Source *source)
{
	Capture *capture = source->remote ? NULL : capture_of(source->relid);
	List *key = NIL;

	if (capture)
		return capture->key_columns;
	if (source->remote == NULL || !source->has_capture)
		return NIL;
	each (char, real_name, literal_to_texts(first_value(remote_key_rows(source, source_catalog_query))))
	{
		if (source_local_name(source, real_name) == NULL)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("foreign table %s lacks column \"%s\", by which %s is tracked",
						   relation_label(source->relid), real_name, source->name),
					errhint("Add the column to the foreign table."));
		key = lappend(key, source_local_name(source, real_name));
	}
	return key;
}

/* Returns the key that a table is tracked by if none is given, or NIL if it has no suitable one. */
List *
default_tracked_key(const Source *source)
{
	if (source->primary_key == NIL && source->unique_keys != NIL)
		return linitial(source->unique_keys);
	return source->primary_key;
}
