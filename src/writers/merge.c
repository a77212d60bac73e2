/* Write mode merge: delete, update and insert by key, in that order, so that a value can pass from one key to
 * another. */
#include "delta_load.h"

#include "writers/direct.h"
#include "writers/merge.h"
#include "writers/probe.h"
#include "writers/statements.h"

/*
 * Variants of one source share keys: when a row moves from one's filter to another's and the target allows
 * the key only once, whichever runs first takes the row over.
 */
static bool
takes_over_rows(const Load *load)
{
	bool has_variant = false;

	each (Definition, other, load->target.filter ? all_definitions() : NIL)
		has_variant |= other->load_id != load->def->load_id && other->source == load->def->source &&
					   other->target == load->def->target;
	if (!has_variant)
		return false;

	Relation target = table_open(load->def->target, AccessShareLock);
	bool unique = OidIsValid(unique_key_index(load, target));

	table_close(target, NoLock);
	return unique;
}

static void
merge_finish(Write *write, Spool *keys)
{
	const Load *load = write->load;
	Change update = change_of(write, NULL);
	Change insert = change_of(write, NULL);

	remove_rows(write, keys);
	if (!has_live_rows(write))
		return;

	char *live = psprintf("NOT %s", delta_extra(load, EXTRA_GONE));
	char *match = sql_key_match(write, load->target.alias, DELTA);
	char *changed = psprintf("NOT %s", sql_unchanged(load, load->map.compared));

	if (!takes_over_rows(load))
		match = sql_owned(load, match);
	if (load->policy.marks_deletes)
		changed = psprintf("%s OR %s IS NOT NULL", changed, target_column(load, DELETED_AT));
	if (load->map.compared || load->policy.marks_deletes)
		write->record->rows_updated += change_run(
			&update, psprintf("UPDATE %s SET %s FROM " DELTA " WHERE %s", target_item(load),
							  sql_assignments(&update, load->map.updated,
											  load->policy.marks_deletes ? DELETED_AT " = NULL" : NULL),
							  sql_and(sql_and(live, match), changed)));
	write->record->rows_inserted += insert_rows(
		&insert, DELTA,
		sql_and(live, psprintf("NOT EXISTS (SELECT FROM %s WHERE %s)", target_item(load), match)), NIL, NIL);
}

const Writer merge_writer = {
	.name = "merge",
	.options = FOR_COMPARING,
	.writes_target = true,
	.finds_by_key = true,
	.updates_in_place = true,
	.one_row_per_key = KEEP_LAST_ROW,
	.take = direct_merge,
	.finish = merge_finish,
};
