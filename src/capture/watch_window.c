/*
 * Reading what has been recorded of a view's tables. It runs as the caller, and so do the input functions of
 * the columns' types. watch.h describes the functions.
 */
#include "delta_load.h"

#include "utils/guc.h"

#include "capture/install.h"
#include "capture/keys.h"
#include "capture/roster.h"
#include "capture/shadow.h"
#include "capture/slots.h"
#include "capture/subscribe.h"
#include "capture/watch.h"
#include "util/housekeeping.h"

/* How to get the values of one column out of an entry. */
typedef struct SlotReader
{
	int slot;
	FmgrInfo input;
	Oid input_parameter;
} SlotReader;

/* One pass over the entries of a window. */
typedef struct Pass
{
	const Capture *capture;
	const char *reader_id;
	const Horizon *from;
	Snapshot snapshot;
	int width;           /* the number of wanted columns */
	SlotReader *readers; /* one for each */
	int traits;          /* the KeyTraits of them all */
	bool may_fail;       /* the text of some may no longer be valid */
	RowCallback on_row;  /* NULL to drop the values */
	void *arg;
	MemoryContext context; /* holds the window's gap */
	WatchWindow window;
} Pass;

/* Prepares a pass over the entries after `read_from`. The capture records all the wanted columns. */
static Pass
begin_pass(const Capture *capture, const char *reader_id, const Watched *table, const char *read_from,
		   Snapshot snapshot)
{
	Pass pass = {.capture = capture,
				 .reader_id = reader_id,
				 .from = horizon_parse(read_from),
				 .snapshot = snapshot,
				 .width = list_length(table->columns),
				 .readers = palloc(list_length(table->columns) * sizeof(SlotReader)),
				 .context = CurrentMemoryContext};

	each (char, name, table->columns)
	{
		SlotReader *reader = &pass.readers[index_of(name)];
		Oid type = column_base_type(table->relid, name);
		Oid input;

		reader->slot = text_position_in(slots_of(capture), name);
		Assert(reader->slot >= 0);
		getTypeInputInfo(recorded_type(capture, type), &input, &reader->input_parameter);
		fmgr_info(input, &reader->input);
		pass.traits |= key_type_traits(type) | (recorded_type(capture, type) != type ? KEY_HAS_ENUM : 0);
		pass.may_fail |= !type_reads_back(type);
	}
	return pass;
}

/* Passes on the rows of an entry. The settings under which they are read do not reach the callback. */
static bool
pass_values(const Entry *entry, void *arg)
{
	Pass *pass = arg;

	if (!entry_has_keys(entry))
		return true;

	ArrayType *keys = DatumGetArrayTypeP(entry->keys);
	Row texts;
	int count;

	deconstruct_array(keys, TEXTOID, -1, false, TYPALIGN_INT, &texts.values, &texts.nulls, &count);
	for (int i = 0; i < pass->width; i++)
		if (ARR_NDIM(keys) != 2 || pass->readers[i].slot >= ARR_DIMS(keys)[1])
			ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
					errmsg("a captured change of %s lacks a column", relation_label(pass->capture->source)),
					errhint("Reload the load."));

	int rows = (int) entry_changes(entry);
	Row all = make_row(rows * pass->width);
	int guc_level = NewGUCNestLevel();

	use_key_input(pass->traits);
	for (int i = 0; i < rows * pass->width; i++)
	{
		SlotReader *reader = &pass->readers[i % pass->width];
		int item = i / pass->width * ARR_DIMS(keys)[1] + reader->slot;

		if (!texts.nulls[item])
			row_set(all, i,
					InputFunctionCall(&reader->input, TextDatumGetCString(texts.values[item]),
									  reader->input_parameter, -1));
	}
	AtEOXact_GUC(false, guc_level);
	for (ptrdiff_t i = 0; pass->on_row && i < rows; i++)
		pass->on_row((Row){all.values + i * pass->width, all.nulls + i * pass->width}, pass->arg);
	return true;
}

/* Passes on the rows of all entries of the window. */
static void
pass_all_values(void *arg)
{
	Pass *pass = arg;

	shadow_scan_after(pass->capture->shadow, pass->from, pass->snapshot, pass_values, pass);
}

/*
 * Says whether all values of the window can be read. One cannot if its type has changed since, such as a
 * composite type that has gained a field.
 */
static bool
values_are_readable(Pass *pass)
{
	return try_unless_cancelled(pass_all_values, pass) == NULL;
}

/* Adds an entry to the summary of a window. */
static bool
sum_up_entry(const Entry *entry, void *arg)
{
	Pass *pass = arg;
	WatchWindow *window = &pass->window;

	if (!entry_concerns(entry, pass->reader_id))
		return true;

	char *reason = entry->operation == OP_GAP ? linitial(array_to_texts(entry->keys)) : NULL;

	window->changes += entry_changes(entry);
	if (entry->operation == OP_EMPTIED || same_text(reason, GAP_LARGE_PARTITION))
		window->emptied = true;
	else if (reason && window->gap == NULL)
		window->gap = MemoryContextStrdup(pass->context, reason);

	/* A restore has given other OIDs to objects and to the labels of enums. */
	if ((pass->traits & (KEY_HAS_OBJECT_NAME | KEY_HAS_ENUM)) && entry->era != era_of(pass->capture->shadow))
		window->emptied = true;
	return true;
}

/* Locks the table, and returns the capture that records its columns for the reader, or NULL. */
static Capture *
checked_capture(const char *reader_id, const Watched *table)
{
	LockRelationOid(table->relid, AccessShareLock);

	Capture *capture = get_rel_name(table->relid) ? capture_subscribed(table->relid, reader_id) : NULL;
	Subscription *subscription = capture ? subscription_of(capture, reader_id) : NULL;

	if (subscription == NULL || !has_all_texts(subscription->columns, table->columns) ||
		!has_all_texts(slots_of(capture), table->columns))
		return NULL;
	each (char, name, table->columns)
		if (get_attnum(table->relid, name) == InvalidAttrNumber)
			return NULL;
	watch_check_rights(table);
	return capture;
}

WatchWindow
watch_window(const char *reader_id, const Watched *table, const char *read_from, Snapshot snapshot)
{
	Capture *capture = checked_capture(reader_id, table);

	if (capture == NULL)
		return (WatchWindow){.gap = get_rel_name(table->relid)
										? psprintf("the changes of %s are no longer captured for it",
												   sql_relation(table->relid))
										: "a table whose changes it reads was dropped"};

	Pass pass = begin_pass(capture, reader_id, table, read_from, snapshot);

	pass.window.gap = capture_problem(capture);
	if (pass.window.gap == NULL && pass.from)
		pass.window.gap = position_problem(capture, subscription_of(capture, reader_id), pass.from);
	if (get_rel_name(capture->shadow) == NULL)
		return pass.window;
	pass.window.read_to = horizon_text(horizon_of_snapshot(capture, snapshot));
	if (pass.from)
		shadow_scan_after(capture->shadow, pass.from, snapshot, sum_up_entry, &pass);
	if (pass.from && chunks_were_lost(capture->source, pass.from->chunks, snapshot))
	{
		pass.window.changes++;
		pass.window.emptied = true;
	}
	if (pass.may_fail && pass.window.changes > 0 && !pass.window.emptied && pass.window.gap == NULL)
		pass.window.emptied = !values_are_readable(&pass);
	return pass.window;
}

void
watch_values(const char *reader_id, const Watched *table, const char *read_from, Snapshot snapshot,
			 RowCallback on_row, void *arg)
{
	Capture *capture = checked_capture(reader_id, table);

	Assert(read_from != NULL);
	if (capture == NULL)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("the changes of %s are no longer captured for this load", relation_label(table->relid)),
			errhint("Reload it."));

	Pass pass = begin_pass(capture, reader_id, table, read_from, snapshot);

	pass.on_row = on_row;
	pass.arg = arg;
	pass_all_values(&pass);
}
