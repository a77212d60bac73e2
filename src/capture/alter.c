/*
 * What captures do when the columns of their tables, or the types of those, are altered. The event triggers
 * call this, as the role that issued the command and under its locks.
 */
#include "delta_load.h"

#include "capture/alter.h"
#include "capture/install.h"
#include "capture/keys.h"
#include "capture/shadow.h"
#include "capture/slots.h"
#include "util/inheritance.h"

/* Gives the captures of a table and of all below it the new name of a column. */
void
captures_follow_rename(Oid relid, const char *old_name, const char *new_name)
{
	foreach_oid (member, with_descendants(relid))
		each (Capture, capture, captures_on(member))
			if (get_attnum(member, old_name) == InvalidAttrNumber)
				slots_rename(capture, old_name, new_name);
}

/* Says whether the capture records any of the columns. */
static bool
records_any(const Capture *capture, const List *columns)
{
	each (char, name, columns)
		if (has_text(slots_of(capture), name))
			return true;
	return false;
}

/* Tells the captures over a table that ALTER TABLE is about to compute other values for these columns. */
void
captures_follow_rewrite(Oid relid, const List *columns)
{
	foreach_oid (source, with_ancestors(relid))
		each (Capture, capture, captures_on(source))
		{
			if (capture->for_views)
			{
				shadow_write_note(capture->shadow, OP_EMPTIED, NULL, NULL);
				continue;
			}

			/* Keys that were recorded before mean nothing afterwards, and may not even be of the new type. */
			if (records_any(capture, columns))
				empty_shadow(capture);
			shadow_write_note(capture->shadow, OP_GAP,
							  psprintf("ALTER TABLE rewrote the values of source column \"%s\"",
									   (char *) linitial(columns)),
							  NULL);
		}
}

/*
 * Tells the loads of views that these columns have got another type. That takes no rewrite in some cases,
 * such as from timestamp to timestamptz, and yet the recorded texts no longer mean the same.
 */
void
watches_follow_new_values(Oid relid, const List *columns)
{
	foreach_oid (member, with_descendants(relid))
	{
		Capture *watch = watch_of(member);

		if (watch && records_any(watch, columns))
			shadow_write_note(watch->shadow, OP_EMPTIED, NULL, NULL);
	}
}

/* Frees the slot of a dropped column in the table's watch. */
void
watch_follow_dropped_column(Oid relid, const char *column)
{
	Capture *watch = watch_of(relid);

	if (watch && has_text(watch->key_columns, column))
		slots_vacate(watch, column);
}

/* Says whether a base type is made of others, of which one may be an enum. */
static bool
may_contain_enum(Oid type)
{
	return !type_reads_back(type) && !type_is_enum(type) &&
		   (type_is_array(type) || get_typtype(type) != TYPTYPE_BASE);
}

/*
 * Tells the watches that may have recorded an enum's label that one was renamed. That concerns only enums
 * within arrays, ranges and rows; see recorded_type().
 */
void
watches_follow_renamed_label(void)
{
	each (Capture, capture, record_find(&capture_type, NULL, 0))
	{
		bool concerned = false;

		each (char, name, slots_of(capture))
		{
			Oid type = get_atttype(capture->source, get_attnum(capture->source, name));

			concerned |= capture->for_views && OidIsValid(type) && may_contain_enum(getBaseType(type));
		}
		if (concerned)
			shadow_write_note(capture->shadow, OP_EMPTIED, NULL, NULL);
	}
}

/* Has the triggers of all sound captures call the function that new ones would. It waits for writers. */
void
captures_renew_triggers(void)
{
	each (Capture, capture, record_find(&capture_type, NULL, 0))
	{
		LockRelationOid(capture->source, AccessShareLock);
		if (get_rel_name(capture->source) && capture_problem(capture) == NULL)
			install_triggers(capture, capture->source);
	}
}
