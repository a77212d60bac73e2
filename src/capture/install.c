/*
 * The objects of a capture: a shadow table, and two triggers on every table that holds rows of the source.
 * Partitions get triggers of their own instead of clones, since TRUNCATE triggers are not cloned and plain
 * inheritance clones none. Callers have checked rights; the work is done as the catalog's owner.
 */
#include "delta_load.h"

#include "access/heaptoast.h"
#include "access/relation.h"
#include "catalog/dependency.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "utils/syscache.h"

#include "capture/buffer.h"
#include "capture/install.h"
#include "capture/locking.h"
#include "capture/shadow.h"
#include "catalog/identity.h"
#include "catalog/lock.h"
#include "catalog/query.h"
#include "neighbours/citus.h"
#include "neighbours/timescale.h"

/* Dropping a shadow table takes several locks, which last until the commit. */
#define MAX_STRAY_SHADOWS_AT_ONCE 20

/* Returns the OID of a function that takes no arguments, or InvalidOid. */
static Oid
function_in(Oid schema, const char *name)
{
	return GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum(name),
						   PointerGetDatum(buildoidvector(NULL, 0)), ObjectIdGetDatum(schema));
}

/* Returns the OIDs of the trigger function under its two names. */
CaptureFunctions
capture_functions(void)
{
	return (CaptureFunctions){function_in(get_rel_namespace(catalog_relid("capture")), "capture_change"),
							  function_in(PG_CATALOG_NAMESPACE, "delta_load_capture_change")};
}

/*
 * Returns the function that triggers should call. TimescaleDB copies a row trigger to each new chunk by the
 * function's name, as the table's owner. Writers would fail if that role could not use the function's schema.
 * Any table may become a hypertable later.
 */
static Oid
wanted_function(void)
{
	CaptureFunctions functions = capture_functions();

	return OidIsValid(functions.for_all) && timescale_is_installed() ? functions.for_all : functions.usual;
}

/*
 * Returns an id for a new capture. A restore without data brings shadow tables back, but starts the sequence
 * of ids anew.
 */
int32
unused_capture_id(void)
{
	Oid schema = get_rel_namespace(catalog_relid("shadow"));

	for (;;)
	{
		int32 id = (int32) catalog_next("object_ids");

		if (!OidIsValid(get_relname_relid(psprintf("shadow_%d", id), schema)) && capture_by_id(id) == NULL)
			return id;
		CHECK_FOR_INTERRUPTS();
	}
}

/* Creates the shadow table's index unless it has a usable one. That blocks writers until the commit. */
void
provide_shadow_index(const Capture *capture)
{
	Relation table = try_table_open(capture->shadow, AccessShareLock);

	if (table == NULL)
		return;

	bool present = OidIsValid(shadow_index(table));

	table_close(table, NoLock);
	if (!present)
		catalog_run(
			(Statement){.sql = psprintf("CREATE INDEX ON %s (era, xid)", sql_relation(capture->shadow))});
}

/*
 * Creates the shadow table, and notes it in `capture` without saving that. It is no member of the extension,
 * so that dumps hold its entries.
 */
void
create_shadow(Capture *capture)
{
	char *name = psprintf("shadow_%d", capture->capture_id);

	catalog_run((Statement){
		.sql = psprintf(
			"CREATE TABLE delta_load.%s () INHERITS (delta_load.shadow) USING heap WITH (toast_tuple_target = %d,"
			" autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, vacuum_truncate = false)",
			name, (int) TOAST_TUPLE_TARGET_MAIN)});
	catalog_run((Statement){.sql = psprintf("ALTER TABLE delta_load.%s REPLICA IDENTITY FULL", name)});
	capture->shadow = catalog_relid(name);
	provide_shadow_index(capture);

	/* Default privileges may have given others rights on it. */
	each (char *, row,
		  catalog_query("SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END "
						"FROM pg_class, aclexplode(relacl) WHERE oid = $1::oid AND grantee <> relowner",
						TEXTS(int_text(capture->shadow))))
		catalog_run((Statement){.sql = psprintf("REVOKE ALL ON delta_load.%s FROM %s", name, row[0])});
}

/* Drops a table or trigger, without checking rights or firing event triggers. */
static void
drop_object(Oid class, Oid id, DropBehavior behavior)
{
	ObjectAddress object = {class, id, 0};

	performDeletion(&object, behavior, PERFORM_DELETION_INTERNAL);
}

/* Drops the shadow table, if it is still there. */
void
drop_shadow(const Capture *capture)
{
	if (get_rel_name(capture->shadow))
		drop_object(RelationRelationId, capture->shadow, DROP_CASCADE);
}

/*
 * Drops shadow tables that belong to no capture, as a restore without data leaves them. It waits for none.
 * The tables are listed before the captures, so one that another transaction commits meanwhile is not taken.
 */
void
drop_stray_shadows(void)
{
	Oid parent = catalog_relid("shadow");
	List *tables = find_inheritance_children(parent, NoLock);
	List *in_use = NIL;
	int dropped = 0;

	if (restore_is_under_way())
		return;
	each (Capture, capture, record_find(&capture_type, NULL, 0))
		in_use = lappend_oid(in_use, capture->shadow);
	foreach_oid (relid, list_difference_oid(tables, in_use))
	{
		if (dropped == MAX_STRAY_SHADOWS_AT_ONCE || !ConditionalLockRelationOid(relid, AccessExclusiveLock))
			continue;

		/* A table in another schema is not one of ours, and one that was dropped meanwhile has no schema. */
		if (get_rel_namespace(relid) != get_rel_namespace(parent))
			UnlockRelationOid(relid, AccessExclusiveLock);
		else
		{
			drop_object(RelationRelationId, relid, DROP_CASCADE);
			dropped++;
		}
	}
}

/* Removes all entries, also those still in this backend's buffers. The caller's lock keeps writers out. */
void
empty_shadow(const Capture *capture)
{
	capture_flush();
	if (get_rel_name(capture->shadow))
		catalog_run((Statement){.sql = psprintf("TRUNCATE %s", sql_relation(capture->shadow))});
}

/* Returns the capture's row trigger or TRUNCATE trigger on a table, or NULL. */
static Trigger *
find_trigger(const Capture *capture, Relation table, bool for_truncate)
{
	CaptureFunctions functions = capture_functions();

	for (int i = 0; table->trigdesc && i < table->trigdesc->numtriggers; i++)
	{
		Trigger *trigger = &table->trigdesc->triggers[i];

		if (is_capture_function(functions, trigger->tgfoid) && trigger->tgnargs == 1 &&
			same_text(trigger->tgargs[0], int_text(capture->capture_id)) &&
			(TRIGGER_FOR_TRUNCATE(trigger->tgtype) != 0) == for_truncate)
			return trigger;
	}
	return NULL;
}

/*
 * Creates one of a table's two triggers, or replaces it unless it calls the right function and fires always,
 * also on a replica.
 */
static void
provide_trigger(const Capture *capture, Relation table, bool for_truncate)
{
	Trigger *present = find_trigger(capture, table, for_truncate);
	CreateTrigStmt *statement = makeNode(CreateTrigStmt);

	if (present && present->tgenabled == TRIGGER_FIRES_ALWAYS && present->tgfoid == wanted_function())
		return;
	statement->replace = true;
	statement->trigname =
		present ? pstrdup(present->tgname)
				: psprintf("delta_load_%s_%d", for_truncate ? "truncate" : "capture", capture->capture_id);
	statement->args = list_make1(makeString(int_text(capture->capture_id)));
	statement->row = !for_truncate;
	statement->timing = for_truncate ? TRIGGER_TYPE_BEFORE : TRIGGER_TYPE_AFTER;
	statement->events = for_truncate ? TRIGGER_TYPE_TRUNCATE
									 : TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE;
	CreateTriggerFiringOn(statement, NULL, RelationGetRelid(table), InvalidOid, InvalidOid, InvalidOid,
						  wanted_function(), InvalidOid, NULL, false, false, TRIGGER_FIRES_ALWAYS);
	CommandCounterIncrement();
}

/*
 * Gives `relid` and all below it their triggers. The locks make it wait for open writers, whose changes
 * nothing has captured.
 */
void
install_triggers(const Capture *capture, Oid relid)
{
	Acting caller = act_as_catalog_owner();

	foreach_oid (member, lock_gently(relid, ShareRowExclusiveLock))
	{
		Relation table = relation_open(member, NoLock);

		if (table->rd_rel->relkind == RELKIND_RELATION && !RELATION_IS_OTHER_TEMP(table))
		{
			provide_trigger(capture, table, false);
			provide_trigger(capture, table, true);
		}
		relation_close(table, NoLock);
	}
	act_end(caller);
}

/* Drops the capture's triggers from `relid` and all below it, which it locks exclusively. */
void
remove_triggers(const Capture *capture, Oid relid)
{
	foreach_oid (member, lock_gently(relid, AccessExclusiveLock))
		for (int for_truncate = 0; for_truncate <= 1; for_truncate++)
		{
			Relation table = relation_open(member, NoLock);
			Trigger *trigger = find_trigger(capture, table, for_truncate);
			Oid id = trigger ? trigger->tgoid : InvalidOid;

			relation_close(table, NoLock);
			if (OidIsValid(id))
				drop_object(TriggerRelationId, id, DROP_RESTRICT);
		}
}

/* Returns the OIDs of the capture triggers of `relid` and all below it that serve no capture. */
static List *
stray_triggers(Oid relid)
{
	CaptureFunctions functions = capture_functions();
	List *found = NIL;

	foreach_oid (member, find_all_inheritors(relid, AccessShareLock, NULL))
	{
		Relation table = relation_open(member, NoLock);
		TriggerDesc *triggers = CopyTriggerDesc(table->trigdesc);

		relation_close(table, NoLock);
		for (int i = 0; triggers && i < triggers->numtriggers; i++)
		{
			Trigger *trigger = &triggers->triggers[i];

			if (is_capture_function(functions, trigger->tgfoid) && trigger->tgnargs == 1 &&
				!trigger->tgisclone && capture_of_trigger(trigger, member) == NULL)
				found = lappend_oid(found, trigger->tgoid);
		}
	}
	return found;
}

/*
 * Drops the triggers that a restore without data has left on `relid` and all below it. Returns whether there
 * were any; only then does it lock the tables exclusively.
 */
bool
remove_stray_triggers(Oid relid)
{
	if (stray_triggers(relid) == NIL)
		return false;
	lock_gently(relid, AccessExclusiveLock);
	foreach_oid (trigger, stray_triggers(relid))
		drop_object(TriggerRelationId, trigger, DROP_RESTRICT);
	return true;
}

/* Returns why the changes to one table of the source are not being captured, or NULL if they are. */
static char *
problem_of_table(const Capture *capture, Relation table)
{
	if (table->rd_rel->relkind == RELKIND_FOREIGN_TABLE)
		return psprintf("changes to foreign table %s cannot be captured here",
						relation_label(RelationGetRelid(table)));
	if (table->rd_rel->relkind != RELKIND_RELATION)
		return NULL;
	for (int for_truncate = 0; for_truncate <= 1; for_truncate++)
	{
		Trigger *trigger = find_trigger(capture, table, for_truncate);

		if (trigger && trigger->tgenabled == TRIGGER_FIRES_ON_ORIGIN && is_hypertable(capture->source))
			return psprintf("chunk %s was attached, split off, or not created by a captured insert",
							relation_label(RelationGetRelid(table)));
		if (trigger == NULL || trigger->tgenabled != TRIGGER_FIRES_ALWAYS)
			return psprintf("a capture trigger of %s is %s", relation_label(RelationGetRelid(table)),
							trigger ? "disabled" : "missing");
	}
	return NULL;
}

/*
 * Returns why changes are not being captured just now, or NULL if they are. The caller has locked the
 * source.
 */
char *
capture_problem(const Capture *capture)
{
	return capture_problem_among(capture, find_all_inheritors(capture->source, AccessShareLock, NULL));
}

/*
 * Returns why changes are not being captured, or NULL if they are. `tables` are the source and all below it,
 * which the caller has locked.
 */
char *
capture_problem_among(const Capture *capture, const List *tables)
{
	if (get_rel_name(capture->shadow) == NULL)
		return "the source's shadow table was dropped";
	if (citus_manages_any(tables))
		return "Citus keeps the source's rows in shards";
	each (char, name, capture->key_columns)
		if (!capture->for_views && get_attnum(capture->source, name) == InvalidAttrNumber)
			return psprintf("tracked key column \"%s\" was dropped", name);
	foreach_oid (relid, tables)
	{
		Relation table = relation_open(relid, NoLock);
		char *problem = problem_of_table(capture, table);

		relation_close(table, NoLock);
		if (problem)
			return problem;
	}
	return NULL;
}
