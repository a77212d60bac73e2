/* Finding and locking the definitions of loads. */
#include "delta_load.h"

#include "catalog/definition.h"
#include "catalog/lock.h"

static const Field definition_fields[] = {
#define OPTION(name, kind, fallback, choices, group, effect) FIELD(Definition, kind, name),
#include "catalog/option_list.h"
#undef OPTION
	FIELD(Definition, INT4, load_id),        FIELD(Definition, TEXT, reader_id),
	FIELD(Definition, LIST, given_options),  FIELD(Definition, BOOL, made_target),
	FIELD(Definition, LIST, source_binding), FIELD(Definition, LIST, history_binding),
	FIELD(Definition, LIST, target_binding), {NULL, 0, 0},
};

const RecordType definition_type = {"definition", sizeof(Definition), definition_fields};

/* Returns an OptionRule for each option, in the order of the list. */
List *
option_rules(void)
{
	static const OptionRule rules[] = {
#define OPTION(name, kind, fallback, choices, group, effect) {NULL, fallback, choices, group, effect},
#include "catalog/option_list.h"
#undef OPTION
	};
	List *list = NIL;

	for (size_t i = 0; i < lengthof(rules); i++)
	{
		OptionRule *rule = palloc(sizeof(OptionRule));

		*rule = rules[i];
		rule->field = &definition_fields[i];
		list = lappend(list, rule);
	}
	return list;
}

/* Says whether the current role has the rights of the load's owner. */
bool
may_administer(const Definition *definition)
{
	return has_privs_of_role(GetUserId(), definition->owner);
}

/* Returns the loads of all owners. */
List *
all_definitions(void)
{
	return record_find(&definition_type, NULL, 0);
}

/* Returns the loads that have the relation as their source, target, history table or tracking table. */
List *
definitions_using(Oid relid)
{
	static const char *const indexes[] = {"definition_source", "definition_target",
										  "definition_history_table", "definition_tracking_table"};
	List *candidates = NIL;
	List *found = NIL;
	List *found_ids = NIL;

	/* The catalog of 0.1.0 lacks these indexes. */
	if (catalog_is_updated())
	{
		for (size_t i = 0; i < lengthof(indexes); i++)
			candidates =
				list_concat(candidates, record_find(&definition_type, indexes[i], ObjectIdGetDatum(relid)));
	}
	else
		candidates = all_definitions();
	each (Definition, def, candidates)
	{
		bool uses = def->source == relid || def->target == relid || def->history_table == relid ||
					def->tracking_table == relid;

		if (!uses || list_member_int(found_ids, def->load_id))
			continue;
		found = lappend(found, def);
		found_ids = lappend_int(found_ids, def->load_id);
	}
	return found;
}

/* Returns the load, whoever owns it, or NULL. */
Definition *
definition_by_id(int32 load_id)
{
	return record_find_one(&definition_type, "definition_pkey", Int32GetDatum(load_id));
}

/* Returns the load of exactly that name, whoever owns it, or NULL. */
Definition *
definition_named(const char *name)
{
	return record_find_one(&definition_type, "definition_name_key", CStringGetTextDatum(name));
}

/* Raises the error for a load that does not exist, or that the current role may not see. */
void
report_missing_load(const char *name)
{
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT), errmsg("load \"%s\" does not exist", name),
			errhint("delta_load.loads lists the loads that you own."));
}

/*
 * Returns the caller's load of exactly that name, or else the only one that differs in letter case or outer
 * spaces, or else NULL.
 */
Definition *
definition_if_exists(const char *name)
{
	Definition *found = definition_named(name);
	char *bare = trimmed(name);

	if (found && may_administer(found))
		return found;
	found = NULL;
	if (bare == NULL)
		return NULL;
	each (Definition, definition, all_definitions())
	{
		if (!may_administer(definition) || pg_strcasecmp(definition->name, bare) != 0)
			continue;
		if (found)
			ereport(
				ERROR, errcode(ERRCODE_AMBIGUOUS_ALIAS),
				errmsg("\"%s\" could mean load \"%s\" or load \"%s\"", name, found->name, definition->name),
				errhint("Spell the name exactly."));
		found = definition;
	}
	return found;
}

/* Does the same, but raises an error if there is no such load. */
Definition *
definition_by_name(const char *name)
{
	Definition *found = definition_if_exists(name);

	if (found == NULL)
		report_missing_load(name);
	return found;
}

/* Locks the load and reads it again. Without `wait`, returns NULL if it is locked. */
Definition *
definition_locked(const Definition *definition, bool wait)
{
	if (!catalog_lock(LOCK_LOAD, definition->load_id, ExclusiveLock, wait))
		return NULL;

	Definition *current = definition_by_id(definition->load_id);

	if (current == NULL || !may_administer(current))
		report_missing_load(definition->name);
	return current;
}

/* Names a load in a message. Only those who administer it learn its name. */
const char *
load_label(const Definition *def)
{
	return may_administer(def) ? psprintf("load \"%s\"", def->name) : "another role's load";
}
