/* Write mode replace. It deletes instead of truncating, so that readers see the old rows or the new, and
 * never wait. */
#include "delta_load.h"

#include "catalog/query.h"
#include "writers/cascade.h"
#include "writers/direct.h"
#include "writers/replace.h"

static void
refuse_cascades(const Load *load)
{
	char *child = first_value(catalog_query(
		psprintf("WITH %s SELECT conrelid::regclass FROM pg_constraint WHERE confrelid IN (TABLE behind) "
				 "AND conrelid NOT IN (TABLE behind) AND confdeltype IN ('c', 'n', 'd')",
				 relations_behind_sql),
		TEXTS(psprintf("{%u}", load->def->target))));

	if (child)
		load_error(load->name, ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST,
				   "Use write_mode merge, which deletes only the rows that are gone.",
				   "emptying target %s would change the rows of %s, through a foreign key", load->target.name,
				   child);
}

/* Once in a run. */
void
empty_target(Write *write)
{
	const Load *load = write->load;
	Change change = change_of(write, NULL);

	if (write->emptied)
		return;
	write->emptied = true;
	refuse_cascades(load);
	count_rows_before(write);

	char *where = sql_where(sql_owned(load, NULL));
	char *sql = psprintf("DELETE FROM %s%s", target_item(load), where);

	/* A cascade within the target has to fire at once: at the end of the write it would meet the new rows. */
	if (!write->explanation && load->target.filter == NULL && harmful_cascades(load))
	{
		write->record->rows_deleted +=
			(int64) sql_run((Statement){.sql = sql, .label = write_label(sql, load->target.name)});
		return;
	}
	cascade_note_deletes(&change, NULL, where);
	write->record->rows_deleted += change_run(&change, sql);
}

static bool
replace_take(Write *write, Row row)
{
	return row_flag(row, extra_at(write->load, EXTRA_GONE)) || direct_insert(write, row);
}

/* An empty delta means an empty source only if the whole source was read. */
static void
replace_finish(Write *write, Spool *keys)
{
	Change change = change_of(write, NULL);

	if (write->record->rows_read > 0 || write->load->policy.whole_source || write->outline->reloading ||
		(write->outline->compare_keys && !write->load->policy.compares_keys) || write->explanation)
		empty_target(write);
	if (has_live_rows(write))
		write->record->rows_inserted += insert_rows(&change, DELTA, NULL, NIL, NIL);
}

const Writer replace_writer = {
	.name = "replace",
	.writes_target = true,
	.empties_target = true,
	.one_row_per_key = KEEP_LAST_ROW,
	.check = refuse_cascades,
	.take = replace_take,
	.finish = replace_finish,
};
