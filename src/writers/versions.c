/*
 * Writing the versions of write mode history directly, in the three steps that its statements take: find the
 * rows that are changes, close the versions that they replace, and insert them.
 */
#include "delta_load.h"

#include "load/row.h"
#include "writers/direct.h"
#include "writers/lookup.h"
#include "writers/modify.h"
#include "writers/versions.h"

/* The state of the search for changes, which gets the rows in the order of key and sequence. */
typedef struct Changes
{
	TupleTableSlot *held; /* the last new version; whether it stays open depends on the next */
	Row row;              /* room for a version with its period */
	Spool *versions;      /* all new versions */
	Spool *successors;    /* those that replace an open version of the target */
	TimestampTz last_start;
	bool is_irregular; /* a key has several open versions, or one without a usable start */
} Changes;

static TimestampTz
start_of(const Load *load, Row version)
{
	return DatumGetTimestampTz(version.values[extra_at(load, EXTRA_VALID_FROM)]);
}

/* Returns a copy of the row with that start, and no end. It is valid until the next call. */
static Row
with_start(const Load *load, Changes *changes, Row row, TimestampTz start)
{
	int width = changes->versions->desc->natts;

	memcpy(changes->row.values, row.values, width * sizeof(Datum));
	memcpy(changes->row.nulls, row.nulls, width * sizeof(bool));
	row_set(changes->row, extra_at(load, EXTRA_VALID_FROM), TimestampTzGetDatum(start));
	changes->row.nulls[extra_at(load, EXTRA_VALID_TO)] = true;
	return changes->row;
}

static Row
held_row(const Changes *changes)
{
	return (Row){changes->held->tts_values, changes->held->tts_isnull};
}

/* Adds the held version, if any, to the new ones. If it is `replaced`, it lasts for a microsecond. */
static void
release_held(const Load *load, Changes *changes, bool replaced)
{
	if (TupIsNull(changes->held))
		return;

	TimestampTz start = start_of(load, held_row(changes));
	Row version = with_start(load, changes, held_row(changes), start);

	if (replaced)
		row_set(version, extra_at(load, EXTRA_VALID_TO), TimestampTzGetDatum(start + 1));
	spool_put(changes->versions, version);
	changes->last_start = Max(changes->last_start, start);
	ExecClearTuple(changes->held);
}

static void
hold(Changes *changes, Row version)
{
	int width = changes->versions->desc->natts;

	memcpy(changes->held->tts_values, version.values, width * sizeof(Datum));
	memcpy(changes->held->tts_isnull, version.nulls, width * sizeof(bool));
	ExecMaterializeSlot(ExecStoreVirtualTuple(changes->held));
}

/* Do two rows of the delta have equal keys? */
bool
rows_share_key(const Load *load, Row a, Row b)
{
	for (int i = 0; i < list_length(load->map.key); i++)
	{
		int index = list_nth_int(load->map.key, i);

		if (compare_values(list_nth(load->map.stored, index), a, b, index) != 0)
			return false;
	}
	return true;
}

/* Are two rows stored alike in those columns? */
bool
rows_agree(TupleDesc desc, const List *indexes, Row a, Row b)
{
	for (int i = 0; i < list_length(indexes); i++)
	{
		int index = list_nth_int(indexes, i);

		if (!same_image(TupleDescAttr(desc, index), a, index, b, index))
			return false;
	}
	return true;
}

/* Holds the row as its key's first new version, unless it repeats the target's open one. */
static void
compare_with_target(Write *write, Handle *handle, Changes *changes, Row row)
{
	int place = handle->way->valid_from;
	Row open;

	lookup_start(handle, row);
	if (!lookup_next(handle, &open))
	{
		hold(changes, with_start(write->load, changes, row, write->stamp));
		return;
	}

	TimestampTz start = open.nulls[place] ? DT_NOEND : DatumGetTimestampTz(open.values[place]);
	bool is_change = !direct_same_values(handle, row, open);

	changes->is_irregular |= TIMESTAMP_IS_NOEND(start) || lookup_next(handle, &open);
	if (!is_change || changes->is_irregular)
		return;
	hold(changes, with_start(write->load, changes, row, Max(write->stamp, start + 1)));
	spool_put(changes->successors, held_row(changes));
}

/* A RowAction that holds a row as a new version if it differs from the one before. */
static void
find_change(Write *write, Handle *handle, Row row, void *arg)
{
	const Load *load = write->load;
	Changes *changes = arg;

	if (TupIsNull(changes->held) || !rows_share_key(load, held_row(changes), row))
	{
		release_held(load, changes, false);
		compare_with_target(write, handle, changes, row);
	}
	else if (!rows_agree(changes->versions->desc, load->map.compared, held_row(changes), row))
	{
		TimestampTz start = start_of(load, held_row(changes)) + 1;

		release_held(load, changes, true);
		hold(changes, with_start(load, changes, row, start));
	}
}

/* Fills in `changes` from the write's live rows. It changes nothing. */
static void
find_changes(Write *write, Handle *handle, Changes *changes)
{
	const Load *load = write->load;
	List *columns = write->rows->columns;
	int sequence = extra_at(load, EXTRA_SEQUENCE);
	Spool *sorted = spool_create_sorted(columns, lappend_int(list_copy(load->map.key), sequence));
	Row row;

	for (spool_rewind(write->rows); spool_next(write->rows, &row);)
		if (!row_flag(row, extra_at(load, EXTRA_GONE)))
			spool_put(sorted, row);
	*changes = (Changes){
		.held = MakeSingleTupleTableSlot(sorted->desc, &TTSOpsVirtual),
		.row = make_row(list_length(columns)),
		.versions =
			load->map.order ? spool_create_sorted(columns, list_make1_int(sequence)) : spool_create(columns),
		.successors = spool_create(columns),
		.last_start = write->state->last_stamp,
	};
	direct_pass(write, handle, sorted, "SELECT", find_change, changes);
	release_held(load, changes, false);
	spool_end(sorted);
}

/* A RowAction that ends a key's open version where its successor begins, if that is later. */
static void
close_version(Write *write, Handle *handle, Row successor, void *arg)
{
	const Way *way = handle->way;
	TimestampTz end = start_of(write->load, successor);
	Row open;

	for (lookup_start(handle, successor); lookup_next(handle, &open);)
	{
		if (open.nulls[way->valid_from] || DatumGetTimestampTz(open.values[way->valid_from]) >= end)
			continue;
		modify_start_from(handle, open);
		row_set(handle->row, way->valid_to, TimestampTzGetDatum(end));
		write->record->rows_updated += modify_update(handle);
	}
}

/* Closes the versions that are replaced, and inserts the new ones. */
static void
write_versions(Write *write, Purpose purpose, Spool *successors, Spool *versions)
{
	purpose.updates = bms_make_singleton(write->way->valid_to);

	Handle *handle = handle_open(write->load, write->way, purpose);

	if (!direct_explain(write, handle, "Write", "UPDATE"))
	{
		CheckCmdReplicaIdentity(handle->table, CMD_UPDATE);
		direct_pass(write, handle, successors, "UPDATE", close_version, NULL);
		handle_close(handle);
	}
	direct_insert(write, versions);
}

/*
 * Writes a version, with the stamp as its start, for each live row that is a change. Returns false, having
 * changed nothing, if the statements have to do that.
 */
bool
direct_write_versions(Write *write)
{
	if (direct_way(write)->obstacle)
		return false;

	Purpose purpose = purpose_to_find(write, true, true);
	Changes changes;

	purpose.reads = bms_add_member(bms_join(purpose.reads, places_of(write, write->load->map.compared)),
								   write->way->valid_from);

	Handle *handle = direct_open_to_find(write, purpose, write->rows->count - write->gone_rows);

	if (handle == NULL)
		return false;
	if (direct_explain(write, handle, "Compare", "SELECT"))
	{
		write_versions(write, purpose, write->rows, write->rows);
		return true;
	}
	find_changes(write, handle, &changes);
	handle_close(handle);
	if (!changes.is_irregular && changes.versions->count > 0)
	{
		write->state->last_stamp = changes.last_start;
		write_versions(write, purpose, changes.successors, changes.versions);
	}
	spool_end(changes.successors);
	spool_end(changes.versions);
	return !changes.is_irregular;
}
