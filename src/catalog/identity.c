/* The one place that changes role, restrictions and settings. */
#include "delta_load.h"

#include "utils/guc.h"
#include "utils/syscache.h"

#include "catalog/identity.h"

/* Switches to a role, and opens a level of settings that act_end() closes. */
static Acting
become(Oid role, int restrictions)
{
	Acting before;

	GetUserIdAndSecContext(&before.user, &before.security_context);
	SetUserIdAndSecContext(role, before.security_context | SECURITY_LOCAL_USERID_CHANGE | restrictions);
	before.guc_level = NewGUCNestLevel();
	return before;
}

/*
 * Switches to a load's owner and to the settings that its statements need, until act_end(). When someone
 * else starts the load, the operation is restricted: the owner's code must not leave anything in the session
 * (a deferred trigger, a temporary table, a cursor) that would later run with the caller's rights.
 */
Acting
act_as_owner(const Definition *definition)
{
	if (!SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(definition->owner)))
		load_error(definition->name, ERRCODE_UNDEFINED_OBJECT,
				   "As a superuser, set \"owner\" in delta_load.loads, or drop the load.",
				   "its owner was dropped");

	Acting before =
		become(definition->owner, definition->owner == GetUserId() ? 0 : SECURITY_RESTRICTED_OPERATION);

	set_for_now("search_path", trimmed(definition->search_path)
								   ? psprintf("%s, pg_temp", definition->search_path)
								   : "pg_catalog, pg_temp");
	set_for_now("TimeZone", definition->time_zone);
	set_for_now("DateStyle", psprintf("ISO, %s", definition->date_order));
	use_portable_output();
	set_for_now("bytea_output", "hex");
	set_for_now("standard_conforming_strings", "on");
	set_for_now("transform_null_equals", "off");
	set_for_now("array_nulls", "on");
	/* Makes a policy that would hide rows an error. */
	set_for_now("row_security", "off");
	/* Deltas have no statistics, and a wrong guess would pay for compiling on every run. */
	set_for_now("jit", "off");
	return before;
}

/*
 * Switches to the owner of the private tables, until act_end(). No text or function of a user may run
 * meanwhile.
 */
Acting
act_as_catalog_owner(void)
{
	Relation definitions = catalog_open("definition", AccessShareLock);
	Acting before = become(definitions->rd_rel->relowner, SECURITY_RESTRICTED_OPERATION);

	table_close(definitions, NoLock);
	set_for_now("search_path", "pg_catalog, pg_temp");
	use_portable_output();
	return before;
}

/* Goes back to the role and the settings from before the switch. */
void
act_end(Acting before)
{
	AtEOXact_GUC(false, before.guc_level);
	SetUserIdAndSecContext(before.user, before.security_context);
}
