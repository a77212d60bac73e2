/*
 * Writing rows as they arrive, which saves holding them back. That is done only where nobody could tell: the
 * target has no triggers, and nothing that is evaluated meanwhile looks at it. Other rows wait for the
 * writer's finish().
 */
#include "delta_load.h"

#include "catalog/index.h"
#include "storage/bufmgr.h"

#include "load/row.h"
#include "monitor/progress.h"
#include "writers/direct.h"
#include "writers/insert.h"
#include "writers/lookup.h"
#include "writers/replace.h"
#include "writers/stream.h"

/*
 * May a merge into a target that has rows depart from the order deletes, updates, inserts? Not if
 * max_delete_fraction has yet to count the rows that are marked as deleted.
 */
static bool
may_merge_in_any_order(const Write *write, const Handle *handle)
{
	const Load *load = write->load;

	return !keys_can_collide(load, handle->table) &&
		   !(load->policy.marks_deletes && load->def->max_delete_fraction);
}

/* Returns a handle through which rows can be written as they arrive, or NULL. */
static Handle *
open_stream(Write *write, bool merging)
{
	const Load *load = write->load;
	const Way *way = direct_way(write);

	/* Partitions may have unique indexes of their own, by which the order of a merge would matter. */
	if (way->obstacle || way->has_triggers || way->sees_own_rows || load->target.filter ||
		(merging && way->is_partitioned) || reading_may_see_writes(load))
		return NULL;
	if (write->writer->empties_target)
		empty_target(write);

	Purpose purpose = merging ? purpose_to_merge(write, true) : (Purpose){0};

	purpose.inserts = inserted_places(write);

	Handle *handle = merging ? direct_open_to_find(write, purpose, 0) : handle_open(load, way, purpose);

	if (handle == NULL)
		return NULL;
	if (purpose.updates)
		CheckCmdReplicaIdentity(handle->table, CMD_UPDATE);
	write->found_empty_target =
		!way->is_partitioned && (write->lacks_all_keys || RelationGetNumberOfBlocks(handle->table) == 0);
	if (write->found_empty_target)
		insert_into_empty_table(handle, write->outline->commits_soon &&
											owns_relation(load->def->target, GetUserId()));
	else if (merging && !may_merge_in_any_order(write, handle))
	{
		handle_close(handle);
		return NULL;
	}
	return handle;
}

/* Begins at the first row, so that an idle run locks and writes nothing. */
static Handle *
stream_of(Write *write, bool merging)
{
	if (!write->stream_tried)
	{
		MemoryContext caller = MemoryContextSwitchTo(write->context);

		write->stream_tried = true;
		write->stream = open_stream(write, merging);
		MemoryContextSwitchTo(caller);
	}
	return write->stream;
}

/* Would every row of a whole source be inserted, and is it laid out as the table's rows are? */
bool
stream_takes_tuples(Write *write)
{
	const Load *load = write->load;
	bool merging = write->writer->updates_in_place;
	bool only_inserts = (write->writer->empties_target && load->policy.whole_source) ||
						(write->writer->keeps_log && !write->deletes_rows && !write->outline->reloading);

	if ((!merging && !only_inserts) || OidIsValid(load->def->tracking_table) ||
		!same_texts(column_names(load->map.stored), column_names(load->target.columns)))
		return false;

	Handle *handle = stream_of(write, merging);
	TupleDesc desc = handle ? RelationGetDescr(handle->table) : NULL;

	/* A tuple that predates a column would take on that column's default. */
	return handle && !handle->way->is_partitioned && (!merging || write->found_empty_target) &&
		   desc->natts == list_length(load->map.stored) && !(desc->constr && desc->constr->missing);
}

/* Inserts a tuple as it is, once stream_takes_tuples() has agreed. */
void
stream_insert_tuple(Write *write, TupleTableSlot *from)
{
	insert_tuple(write->stream, from);
	write->record->rows_inserted++;
}

/* Inserts a row at once, or returns false. */
bool
stream_insert(Write *write, Row row)
{
	Handle *handle = stream_of(write, false);

	if (handle)
		direct_insert_row(write, handle, row);
	return handle != NULL;
}

/*
 * Inserts or updates a row at once, or returns false. No key comes twice in a delta, so the rows that have
 * been written need not be found. Once the keys prove scattered, all further rows wait to be sorted.
 */
bool
stream_merge(Write *write, Row row)
{
	Handle *handle = row_flag(row, extra_at(write->load, EXTRA_GONE)) ? NULL : stream_of(write, true);

	if (handle == NULL ||
		(!write->found_empty_target && (has_live_rows(write) || direct_is_scattered(write))))
		return false;
	if (write->found_empty_target || !direct_update_rows(write, handle, row))
	{
		direct_insert_row(write, handle, row);
		return true;
	}

	/* Another transaction may have deleted the row that was found. Then finish() looks again. */
	return !handle->lookup->is_disturbed;
}

/* Writes the last rows, and brings the indexes up to date if that was put off. */
void
stream_end(Write *write)
{
	if (write->stream == NULL)
		return;

	char persistence = write->stream->table->rd_rel->relpersistence;
	List *to_rebuild = insert_complete_indexes(write->stream);

	handle_close(write->stream);
	write->stream = NULL;
	foreach_oid (index, to_rebuild)
	{
		progress_phase("building indexes", -1);
		rebuild_index(index, persistence, &(ReindexParams){0});
		CommandCounterIncrement();
	}
}
