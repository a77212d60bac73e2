/* The one place that works out what a pair of reader and writer implies. */
#include "delta_load.h"

#include "load/policy.h"
#include "load/reader.h"
#include "load/writer.h"

/* Returns all of the policy that does not depend on the load's key. */
Policy
policy_of_pair(const Definition *def, const struct Reader *reader, const struct Writer *writer)
{
	bool marks = same_text(def->deletes, "mark");
	bool always = marks || same_text(def->deletes, "delete");
	Policy policy = {
		.general = same_text(def->subset, "general"),
		.marks_deletes = marks && !writer->keeps_versions,
		.logs_deletes = marks && writer->keeps_log,
		.compares_keys = always && !reader->sees_deletes,
		.keeps_periods = writer->keeps_versions && reader->has_periods,
		.whole_source = reader->reads_all_rows,
		.sees_deletes = reader->sees_deletes,
		.rereads_keys = reader->rereads_keys,
		.has_batch_ids = reader->has_batch_ids,
		.doubles_repeats = writer->doubles_repeats,
		.finds_by_key = writer->finds_by_key,
		.can_compare_keys = writer->writes_target && !writer->empties_target,
	};

	if (writer->keeps_versions || marks)
		policy.end_column = writer->keeps_versions ? VALID_TO : DELETED_AT;

	/* A log keeps its rows unless it is told otherwise. */
	policy.deletes_rows =
		!policy.marks_deletes && (always || (same_text(def->deletes, "auto") && !writer->keeps_log));
	policy.filters_at_source = !reader->sees_deletes || (reader->only_counts_deletes && policy.general);
	if (reader->only_counts_deletes && writer->writes_target)
	{
		policy.finds_absent_keys =
			def->key_columns && (policy.can_compare_keys || OidIsValid(def->tracking_table));
		policy.matches_whole_rows = def->key_columns == NIL && writer->keeps_log && policy.deletes_rows &&
									policy.general && !def->skip_initial_load;
	}
	else if (reader->only_counts_deletes)
		policy.finds_absent_keys = policy.remembers_keys =
			def->key_columns && (policy.deletes_rows || policy.marks_deletes);

	/* Then no delete is among the rows, so they can be written as they arrive. */
	policy.deletes_rows &= !policy.matches_whole_rows;
	policy.needs_deleted_keys = OidIsValid(def->tracking_table) ||
								(!writer->empties_target && (policy.deletes_rows || policy.marks_deletes));
	return policy;
}

/* Adds the rest, once the load's key is known and its tracking table exists. */
void
policy_complete(struct Load *load)
{
	const Writer *writer = load->writer;
	Policy *policy = &load->policy;
	bool shared_keys = !load->map.key_is_unique;
	bool keeps_lost_rows =
		policy->marks_deletes || !policy->general || same_text(load->def->deletes, "ignore");

	policy->needs_deleted_keys |= OidIsValid(load->def->tracking_table);
	policy->repeats_are_harmless = !writer->doubles_repeats && !(writer->keeps_versions && shared_keys);
	policy->replay_matters = writer->keeps_versions && shared_keys && !policy->keeps_periods;
	policy->late_rows_overwrite = (writer->updates_in_place || load->map.date) && shared_keys;
	policy->ranks_rows = load->def->order_by && writer->one_row_per_key != KEEP_ALL_ROWS && shared_keys;
	policy->reload_needs_one_batch = policy->replay_matters || (writer->keeps_log && keeps_lost_rows);
}

/* Says why the source does not show what the target should hold, or returns NULL if it does. */
const char *
policy_unverifiable(const struct Load *load)
{
	if (!load->writer->writes_target)
		return "only its command knows what the target should hold";
	if (load->writer->empties_target && !load->reader->reads_all_rows)
		return "its target holds only the rows of the last run";
	if (load->writer->keeps_log && load->reader->reads_all_rows)
		return "its target holds a copy of the source for every run";
	return NULL;
}
