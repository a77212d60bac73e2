/*
 * The columns of a watch. Each has a slot, which is its place in key_columns and in the rows of an entry. A
 * column keeps its slot for as long as a subscriber needs it, so subscribers come and go without disturbing
 * each other. No rights are checked here.
 */
#include "delta_load.h"

#include "capture/roster.h"
#include "capture/slots.h"

/* Returns the names of the columns that a capture records. */
List *
recorded_columns(const Capture *capture)
{
	List *names = NIL;

	each (char, name, capture->key_columns)
		if (!same_text(name, VACANT_SLOT))
			names = lappend(names, name);
	return names;
}

/* Stores the slots if they have changed, and has writers look them up again. One slot always remains. */
static void
save_slots(Capture *watch, List *slots)
{
	Assert(watch->for_views && slots != NIL);
	while (list_length(slots) > 1 && same_text(llast(slots), VACANT_SLOT))
		slots = list_delete_last(slots);
	if (same_texts(slots, watch->key_columns))
		return;
	watch->key_columns = slots;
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
	List *slots = list_copy(watch->key_columns);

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

	each (char, name, watch->key_columns)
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
	each (char, name, watch->key_columns)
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
	record_save(&capture_type, capture);
	each (Subscription, listed, subscriptions_of(capture))
	{
		Subscription *subscription = subscription_of(capture, listed->reader_id);

		if (subscription && replace_name(subscription->columns, old_name, new_name))
			record_save(&subscription_type, subscription);
	}
}
