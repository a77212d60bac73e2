/*
 * Doing the work of a writer's statements directly: each becomes a pass over the waiting rows, with a handle
 * of its own. So deletes, updates and inserts keep their order, see each other as statements do, and need the
 * same rights. But no plan is made, and the cost follows the delta. All runs as the load's owner.
 */
#include "delta_load.h"

#include "monitor/progress.h"
#include "writers/cascade.h"
#include "writers/direct.h"
#include "writers/fraction.h"
#include "writers/insert.h"
#include "writers/lookup.h"
#include "writers/modify.h"

/* A delta counts as scattered once its key has fallen this often, and in more than one of so many rows. */
#define MIN_FALLS 200
#define ROWS_PER_FALL 8

/* Returns how the write reaches its target. It is not asked before there is work, since it takes a lock. */
const Way *
direct_way(Write *write)
{
	if (write->way == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(write->context);

		write->way = find_way(write->load);
		MemoryContextSwitchTo(caller);
	}
	return write->way;
}

/* Notes whether the key has fallen since the last row. Only numbers and times are cheap enough to sort. */
void
direct_note_key(Write *write, Row row)
{
	const List *key = write->load->map.key;

	if (key == NIL || row.nulls[linitial_int(key)] ||
		!TupleDescAttr(write->rows->desc, linitial_int(key))->attbyval)
		return;

	int64 value = (int64) row.values[linitial_int(key)];

	write->key_falls += value < write->last_key;
	write->last_key = value;
	write->keys_noted++;
}

/* Would the rows so far keep to much fewer pages at a time if they were sorted by key? */
bool
direct_is_scattered(const Write *write)
{
	return write->key_falls >= MIN_FALLS && write->key_falls * ROWS_PER_FALL > write->keys_noted;
}

/* Returns the name of the index by which the handle would find rows, or NULL if there is none. */
static char *
key_index_name(Handle *handle)
{
	Probe *probe = probe_create(handle->load, handle->table, handle->purpose.conditions, false);

	if (probe == NULL)
		return NULL;

	char *name = pstrdup(RelationGetRelationName(probe_index(probe)));

	probe_end(probe);
	return name;
}

/* Would direct writes find the load's rows through an index? It may start with columns of target_filter. */
bool
direct_has_key_index(const Load *load)
{
	Write write = {.load = load, .way = find_way(load)};

	if (write.way->obstacle)
		return false;

	Relation table = table_open(load->def->target, NoLock);
	Probe *probe = probe_create(
		load, table, purpose_to_find(&write, true, load->writer->keeps_versions).conditions, false);

	if (probe)
		probe_end(probe);
	table_close(table, NoLock);
	return probe != NULL;
}

/* Opens the target for finding that many keys. Returns NULL if a statement's join is the better way. */
Handle *
direct_open_to_find(Write *write, Purpose purpose, int64 keys)
{
	Handle *handle = handle_open(write->load, write->way, purpose);
	bool has_index = key_index_name(handle) != NULL;

	if (has_index && lookup_beats_join(handle, keys))
		return handle;
	if (!has_index)
		write_explain_sql(write, "no b-tree index of the target starts with the key");
	handle_close(handle);
	return NULL;
}

/* If the write is only explained, describes the pass, closes the handle and returns true. */
bool
direct_explain(Write *write, Handle *handle, const char *label, const char *verb)
{
	if (write->explanation == NULL)
		return false;
	explain_line(write->explanation,
				 psprintf("%s: %s on %s, directly", label, verb, write->load->target.name));
	if (handle->purpose.reads)
		explain_line(write->explanation,
					 psprintf("  Finds each key with index %s", quote_identifier(key_index_name(handle))));
	if (handle->purpose.reads && !handle->way->routes_by_key)
		explain_line(
			write->explanation,
			"  Searches all partitions, since the key does not decide which. A large delta is joined through SQL.");
	handle_close(handle);
	return true;
}

static void
name_pass(void *label)
{
	errcontext("%s", (char *) label);
}

/* Calls `action` for each of the rows. The context of an error names the statement that `verb` stands for. */
void
direct_pass(Write *write, Handle *handle, Spool *rows, const char *verb, RowAction action, void *arg)
{
	ErrorContextCallback context = {error_context_stack, name_pass,
									psprintf("%s on %s", verb, write->load->target.name)};
	MemoryContext row_context =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load written row", ALLOCSET_DEFAULT_SIZES);
	Row row;

	error_context_stack = &context;
	PushActiveSnapshot(handle->executor->es_snapshot);
	if (rows->store)
		spool_rewind(rows);
	while (spool_next(rows, &row))
	{
		MemoryContext caller = MemoryContextSwitchTo(row_context);

		action(write, handle, row, arg);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_context);
	}
	insert_flush(handle);
	PopActiveSnapshot();
	error_context_stack = context.previous;
	MemoryContextDelete(row_context);
}

static bool
is_gone(const Write *write, Row row)
{
	return row_flag(row, extra_at(write->load, EXTRA_GONE));
}

static void
set_run_id(Write *write, Handle *handle)
{
	if (handle->way->run_id >= 0)
		row_set(handle->row, handle->way->run_id, Int64GetDatum(run_id_of(write->record)));
}

/* Copies a column of a row of the delta to its place in handle->row. */
static void
set_from_delta(Handle *handle, int place, Row row, int index)
{
	handle->row.values[place] = row.values[index];
	handle->row.nulls[place] = row.nulls[index];
}

/* Inserts a row of the delta, and counts it. */
void
direct_insert_row(Write *write, Handle *handle, Row row)
{
	const Load *load = write->load;
	const Way *way = handle->way;

	memset(handle->row.nulls, true, RelationGetDescr(handle->table)->natts * sizeof(bool));
	for (int i = 0; i < list_length(load->map.stored); i++)
		set_from_delta(handle, way->places[i], row, i);
	if (way->valid_from >= 0)
	{
		set_from_delta(handle, way->valid_from, row, extra_at(load, EXTRA_VALID_FROM));
		set_from_delta(handle, way->valid_to, row, extra_at(load, EXTRA_VALID_TO));
	}
	set_run_id(write, handle);
	write->record->rows_inserted += insert_row(handle);
}

/* Returns whether a row of the target has that key of the delta. */
static bool
has_key(Handle *handle, Row row)
{
	Row found;

	lookup_start(handle, row);
	return lookup_next(handle, &found);
}

/* A RowAction that inserts a live row, unless the handle finds rows and finds its key. */
static void
insert_action(Write *write, Handle *handle, Row row, void *arg)
{
	if (is_gone(write, row) || (handle->purpose.reads && has_key(handle, row)))
		return;
	direct_insert_row(write, handle, row);
	progress_count_row();
}

static void
insert_pass(Write *write, Purpose purpose, Spool *rows)
{
	purpose.inserts = inserted_places(write);

	Handle *handle = handle_open(write->load, write->way, purpose);

	if (direct_explain(write, handle, "Write", "INSERT"))
		return;
	direct_pass(write, handle, rows, "INSERT", insert_action, NULL);
	handle_close(handle);
}

/* Inserts those of `rows` that are not deletes, in their order. */
bool
direct_insert(Write *write, Spool *rows)
{
	if (direct_way(write)->obstacle)
		return false;
	insert_pass(write, (Purpose){0}, rows);
	return true;
}

/* Are a row of the delta and a found row stored alike in all the columns whose change counts? */
bool
direct_same_values(const Handle *handle, Row row, Row found)
{
	const List *compared = handle->load->map.compared;

	for (int i = 0; i < list_length(compared); i++)
	{
		int index = list_nth_int(compared, i);
		int place = handle->way->places[index];

		if (!same_image(TupleDescAttr(RelationGetDescr(handle->table), place), row, index, found, place))
			return false;
	}
	return true;
}

/*
 * Updates the target's rows that have the key of `row` and differ from it. Returns whether any has the key.
 */
bool
direct_update_rows(Write *write, Handle *handle, Row row)
{
	const List *updated = write->load->map.updated;
	const Way *way = handle->way;
	bool any = false;
	Row found;

	for (lookup_start(handle, row); lookup_next(handle, &found);)
	{
		any = true;
		if (direct_same_values(handle, row, found) && (way->deleted_at < 0 || found.nulls[way->deleted_at]))
			continue;
		modify_start_from(handle, found);
		for (int i = 0; i < list_length(updated); i++)
			set_from_delta(handle, way->places[list_nth_int(updated, i)], row, list_nth_int(updated, i));
		if (way->deleted_at >= 0)
			handle->row.nulls[way->deleted_at] = true;
		set_run_id(write, handle);
		cascade_note_row(write, found, &handle->row);
		write->record->rows_updated += modify_update(handle);
	}
	return any;
}

/* A RowAction that updates by a live row, or keeps it in the spool `missing`. */
static void
update_action(Write *write, Handle *handle, Row row, void *missing)
{
	if (!is_gone(write, row) && !direct_update_rows(write, handle, row))
		spool_put(missing, row);
}

/*
 * Should the waiting rows be sorted by key? They keep their order where a trigger would see it, or a unique
 * value may pass from an earlier row to a later one.
 */
static bool
sorting_pays(const Write *write, const Handle *handle)
{
	return direct_is_scattered(write) && !write->way->has_user_triggers &&
		   !keys_can_collide(write->load, handle->table);
}

/* Makes the pass that updates, in the order of the key's first column. */
static void
update_in_key_order(Write *write, Handle *handle, Spool *missing)
{
	int index = linitial_int(write->load->map.key);

	if (spool_order_in_memory(write->rows, index))
	{
		direct_pass(write, handle, write->rows, "UPDATE", update_action, missing);
		spool_forget_order(write->rows);
		return;
	}

	Spool *sorted = spool_create_sorted(write->rows->columns, list_make1_int(index));
	Row row;

	for (spool_rewind(write->rows); spool_next(write->rows, &row);)
		spool_put(sorted, row);
	direct_pass(write, handle, sorted, "UPDATE", update_action, missing);
	spool_end(sorted);
}

/* Updates the rows that differ from the delta's live rows, and then inserts those that the target lacks. */
bool
direct_merge(Write *write, bool takes_over_rows)
{
	const Load *load = write->load;

	if (direct_way(write)->obstacle)
		return false;

	Handle *handle = direct_open_to_find(write, purpose_to_merge(write, !takes_over_rows),
										 write->rows->count - write->gone_rows);

	if (handle == NULL)
		return false;
	if (direct_explain(write, handle, handle->purpose.updates ? "Write" : "Compare",
					   handle->purpose.updates ? "UPDATE" : "SELECT"))
		return direct_insert(write, write->rows);

	bool sorts = sorting_pays(write, handle);
	Spool *missing =
		sorts && load->map.order
			? spool_create_sorted(write->rows->columns, list_make1_int(extra_at(load, EXTRA_SEQUENCE)))
			: spool_create(write->rows->columns);

	cascade_prepare(write);
	if (sorts)
		update_in_key_order(write, handle, missing);
	else
		direct_pass(write, handle, write->rows, "UPDATE", update_action, missing);

	/* Which keys are missing has to be asked again if the updates may have changed the answer. */
	bool asks_again =
		handle->lookup->is_disturbed ||
		(load->target.filter && !has_all_texts(column_names(load->map.stored), load->target.filter->reads));

	/* Another transaction may have inserted a missing key meanwhile, and only a unique index would notice. */
	bool checks_missing = handle->lookup->allows_twins && !IsolationUsesXactSnapshot();

	handle_close(handle);
	if (asks_again || checks_missing)
		insert_pass(write, purpose_to_find(write, !takes_over_rows, false),
					asks_again ? write->rows : missing);
	else
		insert_pass(write, (Purpose){0}, missing);
	spool_end(missing);
	return true;
}

/* Returns when a version that has gone ends: at the stamp, but after its start. */
static TimestampTz
end_of_version(const Write *write, Row found)
{
	int place = write->way->valid_from;
	TimestampTz start = found.nulls[place] ? DT_NOBEGIN : DatumGetTimestampTz(found.values[place]);

	return TIMESTAMP_IS_NOEND(start) ? start : Max(write->stamp, start + 1);
}

/*
 * A RowAction that deletes the rows of a key that has gone, marks them as deleted, or closes their versions.
 */
static void
remove_action(Write *write, Handle *handle, Row row, void *arg)
{
	const Way *way = handle->way;
	Row found;

	if (!is_gone(write, row))
		return;
	for (lookup_start(handle, row); lookup_next(handle, &found);)
	{
		if (handle->purpose.deletes)
		{
			cascade_note_row(write, found, NULL);
			write->record->rows_deleted += modify_delete(handle);
			continue;
		}
		modify_start_from(handle, found);
		if (way->deleted_at >= 0)
		{
			row_set(handle->row, way->deleted_at, TimestampTzGetDatum(write->stamp));
			set_run_id(write, handle);
		}
		else
			row_set(handle->row, way->valid_to, TimestampTzGetDatum(end_of_version(write, found)));
		write->record->rows_deleted += modify_update(handle);
	}
}

/* Removes the current rows whose key is gone in the delta, in the way that the load removes rows. */
bool
direct_remove(Write *write)
{
	if (direct_way(write)->obstacle)
		return false;

	Purpose purpose = purpose_to_remove(write);

	count_rows_before(write);

	const char *verb = purpose.deletes ? "DELETE" : "UPDATE";
	Handle *handle = direct_open_to_find(write, purpose, write->gone_rows);

	if (handle == NULL)
		return false;
	if (direct_explain(write, handle, "Write", verb))
		return true;
	if (purpose.deletes)
		cascade_prepare(write);
	direct_pass(write, handle, write->rows, verb, remove_action, NULL);
	handle_close(handle);
	return true;
}
