/*
 * The columns of a watch. Each has a slot, which is its place in `slots` and in the rows of an entry. A
 * column keeps its slot for as long as a subscriber needs it, so subscribers come and go without disturbing
 * each other. No rights are checked here.
 *
 * A session that has loaded the library of version 0.1.0 reads key_columns instead, and records nothing
 * unless all of them exist. So they are the slots, with some column standing in for each vacant one.
 */
#include "delta_load.h"

#include "capture/roster.h"
#include "capture/slots.h"

/* Returns the name of the column at each place in the rows of an entry, for a capture of either kind. */
List *
slots_of(const Capture *capture)
{
	return capture->for_views ? capture->slots : capture->key_columns;
}

/* Returns the names of the columns that a capture records. */
List *
recorded_columns(const Capture *capture)
{
	List *names = NIL;

	each (char, name, slots_of(capture))
		if (!same_text(name, VACANT_SLOT))
			names = lappend(names, name);
	return names;
}

/*
 * Returns a column to stand in for vacant slots. It prefers one that is recorded anyway, and else a small
 * one.
 */
static char *
stand_in_column(const Capture *watch)
{
	List *recorded = recorded_columns(watch);

	if (recorded)
		return linitial(recorded);

	List *columns = get_rel_name(watch->source) ? columns_of_relation(watch->source) : NIL;

	each (Column, column, columns)
		if (get_typlen(column->type) > 0)
			return column->name;
	return columns ? ((Column *) linitial(columns))->name : VACANT_SLOT;
}

/* Sets the slots and the key_columns that follow from them, without saving the watch. */
void
slots_set(Capture *watch, List *slots)
{
	watch->slots = slots;
	watch->key_columns = NIL;
	each (char, name, slots)
		watch->key_columns =
			lappend(watch->key_columns, same_text(name, VACANT_SLOT) ? stand_in_column(watch) : name);
}

/* Stores the slots if they have changed, and has writers look them up again. One slot always remains. */
static void
save_slots(Capture *watch, List *slots)
{
	Capture before = *watch;

	Assert(watch->for_views && slots != NIL);
	while (list_length(slots) > 1 && same_text(llast(slots), VACANT_SLOT))
		slots = list_delete_last(slots);
	slots_set(watch, slots);
	if (same_texts(before.slots, slots) && same_texts(before.key_columns, watch->key_columns))
		return;
	if (get_rel_name(watch->shadow))
		CacheInvalidateRelcacheByRelid(watch->shadow);
	record_save(&capture_type, watch);
}

/*
 * Gives a slot to each of the columns that has none. The caller holds LOCK_CAPTURE and keeps writers out, so
 * all entries in which that slot means something else come before the horizon of whoever wants the column.
 */
void
slots_add(Capture *watch, const List *columns)
{
	List *slots = list_copy(watch->slots);

	each (char, name, columns)
	{
		if (has_text(slots, name))
			continue;
		if (has_text(slots, VACANT_SLOT))
			lfirst(list_nth_cell(slots, text_position_in(slots, VACANT_SLOT))) = name;
		else
			slots = lappend(slots, name);
	}
	if (list_length(slots) > MAX_KEY_COLUMNS)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("the loads of views cannot capture more than %d columns of %s", MAX_KEY_COLUMNS,
					   relation_label(watch->source)),
				errhint("Use follow to name fewer columns, or use another delta_type."));
	save_slots(watch, slots);
}

/* Stops recording a column. A subscriber that needs it has a gap, even if another column takes its name. */
void
slots_vacate(Capture *watch, const char *column)
{
	List *slots = NIL;

	each (char, name, watch->slots)
		slots = lappend(slots, same_text(name, column) ? VACANT_SLOT : name);
	save_slots(watch, slots);
	each (Subscription, listed, subscriptions_of(watch))
	{
		if (!has_text(listed->columns, column))
			continue;

		Subscription *subscription = subscription_of(watch, listed->reader_id);

		subscription->read_to = NULL;
		record_save(&subscription_type, subscription);
	}
}

/*
 * Stops recording the columns that no subscriber needs. The caller holds LOCK_CAPTURE. Writers may go on,
 * since it does no harm if they record such a column a little longer.
 */
void
slots_vacate_unused(Capture *watch)
{
	List *needed = NIL;
	List *slots = NIL;

	each (Subscription, subscription, subscriptions_of(watch))
		needed = list_concat(needed, subscription->columns);
	each (char, name, watch->slots)
		slots = lappend(slots, has_text(needed, name) ? name : VACANT_SLOT);
	save_slots(watch, slots);
}

/* Replaces a name in a list, and returns whether it was there. */
static bool
replace_name(List *names, const char *old_name, const char *new_name)
{
	int index = text_position_in(names, old_name);

	if (index >= 0)
		lfirst(list_nth_cell(names, index)) = pstrdup(new_name);
	return index >= 0;
}

/* Gives a capture of either kind, and its subscribers, the new name of a column. Its table is locked. */
void
slots_rename(Capture *capture, const char *old_name, const char *new_name)
{
	if (!replace_name(capture->key_columns, old_name, new_name))
		return;
	if (capture->for_views)
	{
		replace_name(capture->slots, old_name, new_name);
		slots_set(capture, capture->slots);
	}
	record_save(&capture_type, capture);
	each (Subscription, listed, subscriptions_of(capture))
	{
		Subscription *subscription = subscription_of(capture, listed->reader_id);

		if (subscription && replace_name(subscription->columns, old_name, new_name))
			record_save(&subscription_type, subscription);
	}
}
