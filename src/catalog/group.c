/* Finding the loads of a group. A group has no row of its own: it exists while some load names it. */
#include "delta_load.h"

#include "catalog/group.h"

/* Compares two Definitions, for list_sort(). */
int
definitions_by_name(const ListCell *a, const ListCell *b)
{
	return strcmp(((Definition *) lfirst(a))->name, ((Definition *) lfirst(b))->name);
}

/* Returns the members of the group of exactly that name, whoever owns them, in the order of their names. */
List *
group_members(const char *group)
{
	/* The catalog of 0.1.0 has no groups. */
	if (!catalog_is_updated())
		return NIL;

	List *members = record_find(&definition_type, "definition_load_group", CStringGetTextDatum(group));

	list_sort(members, definitions_by_name);
	return members;
}

/*
 * Returns the name of the caller's group that is called exactly so, or else of the only one that differs in
 * letter case or outer spaces. Returns NULL if there is none, or if a load has exactly that name.
 */
char *
group_named(const char *typed)
{
	Definition *load = definition_named(typed);
	char *bare = trimmed(typed);
	char *found = NULL;

	if (bare == NULL || (load && may_administer(load)))
		return NULL;
	each (Definition, member, group_members(bare))
		if (may_administer(member))
			return member->load_group;
	each (Definition, def, all_definitions())
	{
		if (def->load_group == NULL || pg_strcasecmp(def->load_group, bare) != 0 || !may_administer(def))
			continue;
		if (found && !same_text(found, def->load_group))
			ereport(ERROR, errcode(ERRCODE_AMBIGUOUS_ALIAS),
					errmsg("\"%s\" could mean group \"%s\" or group \"%s\"", typed, found, def->load_group),
					errhint("Spell the name exactly."));
		found = def->load_group;
	}
	return found;
}

/* Raises the error for a group that does not exist, or that the current role may not see. */
void
report_missing_group(const char *name)
{
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT), errmsg("group \"%s\" does not exist", name),
			errhint("The column load_group of delta_load.loads shows the groups that you own."));
}

/* Raises an error unless the loads have one owner, whose connections and snapshots they can share. */
void
group_check_owners(const char *group, const List *members)
{
	each (Definition, def, members)
		if (def->owner != ((Definition *) linitial(members))->owner)
			ereport(
				ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
				errmsg("the members of group \"%s\" must have one owner", group),
				errdetail("The owners of %s and %s differ.", load_label(linitial(members)), load_label(def)),
				errhint(
					"Change the owner of all members in one UPDATE of delta_load.loads, or choose another load_group."));
}
