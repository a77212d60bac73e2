/* What an edit of a load means for the rows that it has loaded and for its position. */
#include "delta_load.h"

#include "api/consequences.h"
#include "catalog/binding.h"
#include "catalog/undo.h"
#include "load/graph.h"
#include "load/offer.h"
#include "load/reader.h"
#include "load/writer.h"
#include "run/registry.h"
#include "run/shape.h"

/* Returns the first option with that effect in which the definitions differ, or NULL. */
static const char *
changed_option(const Definition *a, const Definition *b, OptionEffect effect)
{
	each (OptionRule, rule, option_rules())
		if (rule->effect == effect && !record_same_field(rule->field, a, b))
			return rule->field->name;
	return NULL;
}

/* Does the edit leave the load as it is, apart from its name and when it runs? */
bool
changes_only_operation(const Definition *before, const Definition *def)
{
	each (OptionRule, rule, option_rules())
		if (rule->effect != CHANGES_OPERATION && !record_same_field(rule->field, before, def))
			return false;
	return true;
}

/* Returns the former definition with its columns' present names, since following a rename is no change. */
static Definition *
with_new_names(const Load *load, const Definition *old, const State *state)
{
	Definition *renamed = record_copy(&definition_type, old);

	renamed->delta_column = shape_new_name(load, state, old->delta_column);
	renamed->aux_column = shape_new_name(load, state, old->aux_column);
	renamed->alternate_column = shape_new_name(load, state, old->alternate_column);
	if (!takes_unnamed_columns(old))
		return renamed;
	each (char, name, old->key_columns)
		if (!has_text(load->def->key_columns, name))
			lfirst(list_nth_cell(renamed->key_columns, index_of(name))) = shape_new_name(load, state, name);
	return renamed;
}

/*
 * Decides about the options marked MAY_CHANGE_ROWS. Returns one under whose former value the load wrote other
 * rows than it would now, or NULL.
 */
static const char *
changed_behaviour(const Load *load, const Definition *before)
{
	const Definition *def = load->def;
	bool rereads_all = load->policy.whole_source;
	bool compares_keys = load->policy.compares_keys || (rereads_all && load->policy.general);
	bool kept_deleted_rows = same_text(before->deletes, "ignore") ||
							 (same_text(before->deletes, "auto") && load->writer->keeps_log);

	if (load->policy.general && !same_text(before->filter, def->filter))
		return "filter";
	if (load->policy.general && !same_text(before->subset, def->subset))
		return "subset";

	/* The deletes that were passed over do not come again, and marked rows would pass for live ones. */
	if (!same_text(before->deletes, def->deletes) && !(compares_keys && load->policy.deletes_rows) &&
		((kept_deleted_rows && load->policy.sees_deletes &&
		  (load->policy.deletes_rows || load->policy.marks_deletes)) ||
		 (same_text(before->deletes, "mark") && !load->writer->keeps_versions)))
		return "deletes";
	if (!rereads_all && !has_all_texts(def->ignore_changes, before->ignore_changes))
		return "ignore_changes";

	/* The order decides which of a key's rows wins. */
	if (!rereads_all && !same_text(before->order_by, def->order_by) && load->map.key &&
		!load->map.key_is_unique && load->writer->one_row_per_key != KEEP_ALL_ROWS)
		return "order_by";
	return NULL;
}

/* Warns of the loads that find new rows by the run ids which this load no longer writes. */
static void
warn_of_lost_run_ids(const Definition *before)
{
	each (Definition, other, all_definitions())
		if (same_text(other->delta_column, before->run_id_column) && get_rel_name(other->source) &&
			upstream_of(other, list_make1((Definition *) before)))
			load_report(WARNING, before->name, ERRCODE_WARNING,
						"Set run_id_column again, or give that load another delta_column.",
						"%s will miss new rows, since it finds them by column \"%s\"", load_label(other),
						before->run_id_column);
}

/* Keeps the next run from filling a new source's columns into the rows that came from the former source. */
static void
pass_over_new_columns(const Load *load, State *state)
{
	each (Column, column, load->source.columns)
		if (!has_text(state->shape_names, column->name))
			state->shape_loaded = add_text_once(state->shape_loaded, column->name);
}

/*
 * Deals with the tables whose names others have taken, and enters the new ones in `before`. That is a gap and
 * no edit: the stored columns stay, so that the next run applies on_schema_change to the new source's. A load
 * that reads everything in each run has missed nothing, unless it was amid its batches.
 */
static void
follow_replaced_tables(const Load *load, Definition *before, State *state)
{
	each (BoundTable, table, bound_tables(load->def))
	{
		BoundTable *former = list_nth(bound_tables(before), index_of(table));

		if (*table->binding == NIL || *table->relid == *former->relid)
			continue;
		*former->relid = *table->relid;
		undo_forget(state);
		state->shape_premises = NIL;
		if (state->started && (!load->policy.whole_source || state->unfinished))
			state_doubt(state, psprintf("its %s was replaced", table->option));
		if (table->relid == &load->def->target && !load->policy.whole_source)
			continue;
		if (table->relid == &load->def->source && !load->policy.whole_source)
			pass_over_new_columns(load, state);
		forget_positions(state->load_id);
		state->position_lost |= state->started && load->writer->doubles_repeats && !load->policy.whole_source;
		state->mark = state->held_by = state->unfinished = NULL;
	}
}

/* Says whether the edit gives up something that a later one cannot bring back, such as a subscription. */
static bool
is_final(const Definition *before, const Definition *def)
{
	return before->queued_only != def->queued_only || (before->valid_from && def->valid_from == NULL) ||
		   (reader_of(before)->release &&
			(def->source != before->source || !same_text(def->delta_type, before->delta_type)));
}

/* Asks for a reload and forgets the position, if the edit calls for it. The caller holds the load's lock. */
void
apply_consequences(const Load *load, const Definition *old, State *state)
{
	const Definition *def = load->def;
	Definition *before = with_new_names(load, old, state);

	follow_replaced_tables(load, before, state);
	if (before->run_id_column && !same_text(def->run_id_column, before->run_id_column))
		warn_of_lost_run_ids(before);
	if (before->queued_only == def->queued_only && undo_if_restored(def, state))
		return;

	const char *moved = changed_option(before, def, CHANGES_POSITION);
	const char *reshaped = changed_option(before, def, CHANGES_ROWS);

	if (reshaped == NULL)
		reshaped = changed_behaviour(load, before);

	/*
	 * An edit that needs no reload is noted too, since its reverse may need one. It gives way to the first
	 * edit that does need one, so that this can be taken back alone.
	 */
	if (is_final(old, def) || ((moved || reshaped) && !state->need_reload))
		undo_forget(state);
	if (state->started && !is_final(old, def) &&
		(moved || reshaped || changed_option(before, def, MAY_CHANGE_ROWS)))
		undo_prepare(before, state);
	if (def->source != old->source)
		state->source_names = NIL;
	if (def->target != old->target)
		state->target_names = NIL;
	if (def->history_table != old->history_table)
		state->history_names = NIL;
	if (moved)
		undo_set_positions_aside(state);
	else if (load->reader->edited)
		load->reader->edited(def, before);
	if (moved || reshaped)
		shape_accept(load, state);
	if (!state->started || !(moved || reshaped))
		return;
	state->need_reload = true;
	state->reload_reason = psprintf("%s was changed", moved ? moved : reshaped);
	if (moved)
	{
		state->position_lost = load->writer->doubles_repeats && !load->policy.whole_source;
		state->mark = state->held_by = state->unfinished = NULL;
	}
}
