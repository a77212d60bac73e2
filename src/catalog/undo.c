/*
 * Taking back edits that no run has acted on.
 *
 * The first edit that bears on the rows sets the load's state aside, and the first that voids its position
 * sets that aside too. They stay in their tables under the negative of the load's id, until an edit restores
 * the options or anything else changes the load. The caller holds the load's lock, and saves the state.
 */
#include "delta_load.h"

#include "utils/syscache.h"

#include "catalog/announcement.h"
#include "catalog/position.h"
#include "catalog/undo.h"
#include "util/inheritance.h"

#define ASIDE(load_id) (-(load_id))

/*
 * Identifies a table with its files, so that one which was emptied or rewritten meanwhile counts as another.
 */
static char *
table_identity(Oid relid)
{
	List *parts = list_make1(int_text(relid));

	foreach_oid (member, OidIsValid(relid) ? with_descendants(relid) : NIL)
	{
		HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(member));

		if (tuple)
			parts = lappend(parts, int_text(((Form_pg_class) GETSTRUCT(tuple))->relfilenode));
	}
	return join_texts(parts, " ");
}

/* Returns the names and values of the options that decide which rows the target should hold. */
static List *
deciding_options(const Definition *def)
{
	List *texts = NIL;

	each (OptionRule, rule, option_rules())
	{
		const void *member = (const char *) def + rule->field->offset;
		char *value;

		if (rule->effect == CHANGES_OPERATION || rule->effect == CHANGES_LATER_RUNS)
			continue;
		if (rule->field->kind == FIELD_TEXT)
			value = *(char *const *) member;
		else if (rule->field->kind == FIELD_LIST)
			value = texts_to_literal(*(List *const *) member);
		else if (rule->field->kind == FIELD_OID)
			value = table_identity(*(const Oid *) member);
		else
			elog(ERROR, "option %s has no text form", rule->field->name);
		if (value)
			texts = lappend(texts, psprintf("%s=%s", rule->field->name, value));
	}
	return texts;
}

static State *
state_aside(const State *state)
{
	return record_find_one(&state_type, "state_pkey", Int32GetDatum(ASIDE(state->load_id)));
}

/* Deletes what has been set aside. The edits so far can no longer be taken back. */
void
undo_forget(State *state)
{
	State *aside = state_aside(state);

	state->edited_from = NIL;
	if (aside == NULL)
		return;
	record_delete(&state_type, aside);
	forget_positions(aside->load_id);
}

/* Sets the state aside before an edit changes it, unless an earlier edit has done so. */
void
undo_prepare(const Definition *before, State *state)
{
	if (!catalog_is_updated() || (state->edited_from && state_aside(state)))
		return;
	undo_forget(state);

	State *aside = record_copy(&state_type, state);

	ItemPointerSetInvalid(&aside->stored.tid);
	aside->load_id = ASIDE(state->load_id);
	record_save(&state_type, aside);
	state->edited_from = deciding_options(before);
}

/*
 * Takes the load's position away, and keeps it if it belongs to the state that is set aside. That state may
 * be gone although edited_from is still set, as after reset().
 */
void
undo_set_positions_aside(const State *state)
{
	if (state->edited_from && state_aside(state) &&
		positions_of(ASIDE(state->load_id), &position_type) == NIL)
		move_positions(state->load_id, ASIDE(state->load_id));
	else
		forget_positions(state->load_id);
}

/* Brings back the state and the position if the options are what they were then. Returns whether it did. */
bool
undo_if_restored(const Definition *def, State *state)
{
	State *aside = state->edited_from && same_texts(state->edited_from, deciding_options(def))
					   ? state_aside(state)
					   : NULL;

	if (aside == NULL)
		return false;
	if (positions_of(aside->load_id, &position_type))
	{
		forget_positions(def->load_id);
		move_positions(aside->load_id, def->load_id);

		/* Batches that were announced meanwhile have been added to the other position. */
		copy_announcements(def);
	}
	undo_forget(state);

	/* Failed runs have changed nothing else, and stay on record. */
	aside->failures = state->failures;
	aside->last_failure = state->last_failure;
	aside->last_error = state->last_error;
	aside->out_of_step = state->out_of_step;
	aside->load_id = state->load_id;
	aside->stored = state->stored;
	*state = *aside;
	return true;
}
