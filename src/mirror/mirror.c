/* Finding and locking mirrors and their members. */
#include "delta_load.h"

#include "catalog/group.h"
#include "catalog/lock.h"
#include "mirror/mirror.h"

static const Field mirror_fields[] = {
	FIELD(Mirror, INT4, mirror_id),
	FIELD(Mirror, TEXT, name),
	FIELD(Mirror, TEXT, server),
	FIELD(Mirror, TEXT, source_schema),
	FIELD(Mirror, TEXT, target_schema),
	FIELD(Mirror, LIST, tables),
	FIELD(Mirror, LIST, except_tables),
	FIELD(Mirror, TEXT, delta_type),
	FIELD(Mirror, TEXT, write_mode),
	FIELD(Mirror, TEXT, deletes),
	FIELD(Mirror, TEXT, max_delete_fraction),
	FIELD(Mirror, TEXT, batch_size),
	FIELD(Mirror, TEXT, publication),
	FIELD(Mirror, TEXT, schedule),
	FIELD(Mirror, OID, owner),
	FIELD(Mirror, TEXT, search_path),
	FIELD(Mirror, TEXT, time_zone),
	FIELD(Mirror, TEXT, date_order),
	FIELD(Mirror, TEXT, foreign_schema),
	FIELD(Mirror, TEXT, inventory_hash),
	FIELD(Mirror, LIST, labels),
	FIELD(Mirror, TEXT, last_error),
	{NULL, 0, 0},
};

static const Field member_fields[] = {
	FIELD(Member, INT4, mirror_id),    FIELD(Member, TEXT, table_name),     FIELD(Member, INT4, load_id),
	FIELD(Member, OID, foreign_table), FIELD(Member, OID, target),          FIELD(Member, BOOL, made_target),
	FIELD(Member, TEXT, origin),       FIELD(Member, LIST, column_numbers), FIELD(Member, LIST, column_names),
	FIELD(Member, TEXT, intent),       FIELD(Member, LIST, given),          FIELD(Member, LIST, key),
	FIELD(Member, TEXT, problem),      FIELD(Member, BOOL, retries),        FIELD(Member, BOOL, paused),
	FIELD(Member, BOOL, ungrouped),    FIELD(Member, TEXT, caveat),         {NULL, 0, 0},
};

const RecordType mirror_type = {"mirror", sizeof(Mirror), mirror_fields};
const RecordType member_type = {"mirror_member", sizeof(Member), member_fields};

/* Returns the mirrors of all owners. The catalog of 0.1.0 has none. */
List *
all_mirrors(void)
{
	return catalog_has("mirror_pkey") ? record_find(&mirror_type, NULL, 0) : NIL;
}

/* Returns the mirror, whoever owns it, or NULL. */
Mirror *
mirror_by_id(int32 mirror_id)
{
	return catalog_has("mirror_pkey") ? record_find_one(&mirror_type, "mirror_pkey", Int32GetDatum(mirror_id))
									  : NULL;
}

/* Returns the mirror of exactly that name, whoever owns it, or NULL. */
Mirror *
mirror_named(const char *name)
{
	return name && catalog_has("mirror_name_key")
			   ? record_find_one(&mirror_type, "mirror_name_key", CStringGetTextDatum(name))
			   : NULL;
}

/*
 * Returns the caller's mirror of exactly that name, or else the only one that differs in letter case or outer
 * spaces, or else NULL.
 */
Mirror *
own_mirror_named(const char *name)
{
	char *bare = trimmed(name);
	List *similar = NIL;

	each (Mirror, mirror, all_mirrors())
	{
		if (bare == NULL || !has_privs_of_role(GetUserId(), mirror->owner))
			continue;
		if (same_text(mirror->name, bare))
			return mirror;
		if (pg_strcasecmp(mirror->name, bare) == 0)
			similar = lappend(similar, mirror);
	}
	return list_length(similar) == 1 ? linitial(similar) : NULL;
}

/* Does as group_named(), and also finds a mirror that has no loads. */
char *
group_or_mirror_named(const char *typed)
{
	char *group = group_named(typed);
	Mirror *mirror = group ? NULL : own_mirror_named(typed);

	if (mirror == NULL || definition_named(typed))
		return group;
	return mirror->name;
}

/* Refuses a load that takes a mirror's name, or joins the mirror of another role. */
void
mirror_check_load(const Definition *def)
{
	Mirror *joined = mirror_named(def->load_group);

	if (mirror_named(def->name))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("a mirror named \"%s\" already exists", def->name), errhint("Choose another name."));
	if (joined && joined->owner != def->owner)
		load_error(
			def->name, ERRCODE_INVALID_OBJECT_DEFINITION,
			"Choose another load_group. To hand a mirror over, drop it and create it as the new owner.",
			"group \"%s\" is the mirror of another role", def->load_group);
}

/*
 * Locks the mirror, which guards its members' records too, and reads it again. Returns NULL if it is gone, or
 * without `wait` if it is locked.
 */
Mirror *
mirror_locked(const Mirror *mirror, bool wait)
{
	return catalog_lock(LOCK_LOAD, mirror->mirror_id, ExclusiveLock, wait) ? mirror_by_id(mirror->mirror_id)
																		   : NULL;
}

/* Returns a definition without tables that has the mirror's name, options, owner and settings. */
Definition *
mirror_template(const Mirror *mirror)
{
	Definition *def = palloc(sizeof(Definition));

	*def = (Definition){.load_id = mirror->mirror_id,
						.name = mirror->name,
						.delta_type = mirror->delta_type,
						.write_mode = mirror->write_mode,
						.deletes = mirror->deletes,
						.max_delete_fraction = mirror->max_delete_fraction,
						.batch_size = mirror->batch_size,
						.publication = mirror->publication,
						.schedule = mirror->schedule,
						.active = true,
						.owner = mirror->owner,
						.search_path = mirror->search_path,
						.time_zone = mirror->time_zone,
						.date_order = mirror->date_order};
	return def;
}

List *
members_of(const Mirror *mirror)
{
	return record_find(&member_type, "mirror_member_pkey", Int32GetDatum(mirror->mirror_id));
}

/* Says whether the mirror's group has a load. If not, only the mirror itself can be run or scheduled. */
bool
mirror_has_loads(const Mirror *mirror)
{
	return group_members(mirror->name) != NIL;
}

/* Says whether a user has paused all its loads. Then it takes no new tables either. */
bool
mirror_is_paused(const Mirror *mirror)
{
	List *loads = group_members(mirror->name);

	each (Definition, def, loads)
		if (def->active)
			return false;
	return loads != NIL;
}
