/*
 * Write mode replace. It deletes instead of truncating, so that readers see the old rows or the new, and
 * never wait.
 */
#include "delta_load.h"

#include "catalog/query.h"
#include "writers/cascade.h"
#include "writers/direct.h"
#include "writers/replace.h"
#include "writers/stream.h"

/* Raises an error if emptying the target would delete or change the rows of another table. */
static void
refuse_cascades(const Load *load, const Joint *joint)
{
	each (
		char *, key,
		catalog_query(
			psprintf(
				"WITH %s SELECT oid, conrelid::regclass, conname FROM pg_constraint WHERE confrelid IN (TABLE behind) "
				"AND conrelid NOT IN (TABLE behind) AND confdeltype IN ('c', 'n', 'd')",
				relations_behind_sql),
			TEXTS(psprintf("{%u}", load->def->target))))
		if (!joint_only_checks(joint, atooid(key[0]), false))
			load_error(load->name, ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST,
					   "Use write_mode merge, which deletes only the rows that are gone.",
					   "emptying target %s would change the rows of %s, through foreign key \"%s\"",
					   load->target.name, key[1], key[2]);
}

/* The loads of a member's children may have yet to join its group, so that is left to its runs. */
static void
replace_check(const Load *load)
{
	if (load->def->load_group == NULL)
		refuse_cascades(load, NULL);
}

/* Deletes all the load's rows from the target, unless this write has done so already. */
void
empty_target(Write *write)
{
	const Load *load = write->load;
	Change change = change_of(write, NULL);

	if (write->emptied)
		return;
	write->emptied = true;
	if (write->explanation == NULL || load->def->load_group == NULL)
		refuse_cascades(load, write->joint);

	/* A cascade within the target has to fire at once: at the end of the write it would meet the new rows. */
	if (load->target.filter == NULL && has_harmful_delete_action(write))
	{
		/* So do all other actions then, also those that a Joint would only check. */
		if (write->joint)
			refuse_cascades(load, NULL);
		count_rows_before(write);
		write->record->rows_deleted +=
			change_run_alone(&change, psprintf("DELETE FROM %s", target_item(load)), load->target.name);
	}
	else
		delete_where(&change, NULL, sql_owned(load, NULL));
}

static bool
replace_take(Write *write, Row row)
{
	return row_flag(row, extra_at(write->load, EXTRA_GONE)) || stream_insert(write, row);
}

/* Replaces the rows of the target. An empty delta empties it only if the whole source was read. */
static void
replace_finish(Write *write, Spool *keys)
{
	if (write->record->rows_read > 0 || write->load->policy.whole_source || write->outline->reloading ||
		(write->outline->compare_keys && !write->load->policy.compares_keys) || has_live_rows(write))
		empty_target(write);
	if (has_live_rows(write) && !direct_insert(write, write->rows))
		write->record->rows_inserted += insert_live_rows(write);
}

const Writer replace_writer = {
	.name = "replace",
	.writes_target = true,
	.empties_target = true,
	.one_row_per_key = KEEP_LAST_ROW,
	.check = replace_check,
	.take = replace_take,
	.finish = replace_finish,
};
