/*
 * Write mode merge: delete, update and insert by key, in that order, so that a value can pass from one key
 * to another.
 */
#include "delta_load.h"

#include "neighbours/timescale.h"
#include "writers/cascade.h"
#include "writers/direct.h"
#include "writers/distributed.h"
#include "writers/merge.h"
#include "writers/probe.h"
#include "writers/stream.h"
#include "writers/upsert.h"

/*
 * Variants of one source share keys: when a row moves from one's filter to another's and the target allows
 * the key only once, whichever runs first takes the row over.
 */
static bool
takes_over_rows(const Load *load)
{
	bool has_variant = false;

	if (load->target.filter == NULL)
		return false;
	each (Definition, other, all_definitions())
		has_variant |= other->load_id != load->def->load_id && other->source == load->def->source &&
					   other->target == load->def->target;
	if (!has_variant)
		return false;

	Relation target = table_open(load->def->target, AccessShareLock);
	bool unique = OidIsValid(unique_key_index(load, target));

	table_close(target, NoLock);
	return unique;
}

static bool
has_triggers(Oid relid)
{
	Relation table = table_open(relid, RowExclusiveLock);
	bool has_any = table->trigdesc != NULL;

	table_close(table, NoLock);
	return has_any;
}

/*
 * Merges into a hypertable with one upsert, which spares planning a join with each chunk. Returns false where
 * that would decompress rows that may be the same, fire a trigger at once, or lock all the rows of a table.
 */
static bool
merge_into_chunks(Write *write)
{
	const Load *load = write->load;
	Hypertable *table = hypertable_of(load->def->target);

	if (table == NULL || load->policy.whole_source || has_triggers(load->def->target) || !can_upsert(write) ||
		!are_past_compression(load->def->target, table, write->rows, load->map.stored))
		return false;
	upsert(write);
	return true;
}

/*
 * Removes the keys that have gone, updates the rows that differ, and inserts those that the target lacks.
 */
static void
merge_finish(Write *write, Spool *keys)
{
	const Load *load = write->load;
	Change update = change_of(write, NULL);
	Change insert = change_of(write, NULL);

	remove_rows(write, keys);
	if (!has_live_rows(write))
		return;

	bool takes_over = takes_over_rows(load);

	if (direct_merge(write, takes_over) || distributed_merge(write) || merge_into_chunks(write))
		return;

	char *match = sql_same_key(write);
	char *changed = psprintf("NOT %s", sql_unchanged(load, load->map.compared));

	if (!takes_over)
		match = sql_owned(load, match);
	if (load->policy.marks_deletes)
		changed = psprintf("%s OR %s IS NOT NULL", changed, target_column(load, DELETED_AT));
	if (load->map.compared || load->policy.marks_deletes)
	{
		char *condition = sql_and(sql_and(sql_live(load), match), changed);
		char *revival = load->policy.marks_deletes ? DELETED_AT " = NULL" : NULL;

		cascade_note_updates(write, condition);
		write->record->rows_updated += update_from_delta(&update, load->map.updated, revival, condition);
	}
	write->record->rows_inserted += insert_rows(
		&insert, delta_alias(load),
		sql_and(sql_live(load), sql_none(target_item(load), sql_and(match, sql_near_rows(write)))), NIL, NIL);
}

const Writer merge_writer = {
	.name = "merge",
	.options = FOR_COMPARING,
	.writes_target = true,
	.finds_by_key = true,
	.updates_in_place = true,
	.one_row_per_key = KEEP_LAST_ROW,
	.take = stream_merge,
	.finish = merge_finish,
};
