/*
 * Following DDL: captures follow their partitions and note gaps, and loads go with their tables.
 *
 * While a command runs, the object access hook only takes notes, since the catalogs are in flux. The event
 * trigger at its end acts on them. The one at its start loads this library, so none of this needs
 * shared_preload_libraries.
 *
 * All DDL in the database comes through here. For a table that no load uses, it costs a few index lookups.
 */
#include "delta_load.h"

#include "access/genam.h"
#include "access/relation.h"
#include "catalog/namespace.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_trigger.h"
#include "commands/event_trigger.h"
#include "commands/trigger.h"
#include "parser/parse_type.h"
#include "utils/fmgroids.h"

#include "api/define.h"
#include "api/successor.h"
#include "capture/alter.h"
#include "capture/buffer.h"
#include "capture/install.h"
#include "capture/roster.h"
#include "capture/shadow.h"
#include "capture/track.h"
#include "catalog/lock.h"
#include "catalog/note.h"
#include "catalog/query.h"
#include "logical/retire.h"
#include "neighbours/citus.h"
#include "run/registry.h"
#include "util/inheritance.h"
#include "util/housekeeping.h"
#include "catalog/announcement.h"

PG_FUNCTION_INFO_V1(delta_load_watch_ddl);

typedef enum Happening
{
	RELATION_DROPPED,
	COLUMN_DROPPED,
	PARENT_CHANGED,
	TRIGGER_DROPPED,
	TRIGGER_ALTERED,
} Happening;

/* What the object access hook has seen. */
typedef struct Event
{
	Happening what;
	SubTransactionId subtransaction; /* it is forgotten if this one aborts */
	Oid relid;                       /* the table concerned */
	Oid other;                       /* the parent, or the trigger */
	List *filled_part_of;            /* of a dropped table with rows: its tracked ancestors */
	char *column;                    /* the name that a dropped column had */
	bool is_replaced;                /* Citus is about to make the dropped relation anew */
} Event;

static object_access_hook_type next_hook;
static CaptureFunctions trigger_functions;
static List *recomputed; /* names of the columns to which the current ALTER TABLE gives other values */
static bool replacing;   /* the current command drops relations that Citus will make anew */
static List *events;     /* in TopTransactionContext */

/* Notes what has happened, for the end of the command. */
static Event *
add_event(Happening what, Oid relid, Oid other)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Event *event = palloc(sizeof(Event));

	*event = (Event){what, GetCurrentSubTransactionId(), relid, other, NIL, NULL, replacing};
	events = lappend(events, event);
	MemoryContextSwitchTo(caller);
	return event;
}

/* Reads the fixed part of a trigger's row. Returns false unless it is a capture trigger. */
static bool
read_trigger(Oid id, FormData_pg_trigger *trigger)
{
	Relation triggers = table_open(TriggerRelationId, AccessShareLock);
	ScanKeyData key;

	ScanKeyInit(&key, Anum_pg_trigger_oid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(id));

	SysScanDesc scan = systable_beginscan(triggers, TriggerOidIndexId, true, NULL, 1, &key);
	HeapTuple tuple = systable_getnext(scan);

	if (tuple)
		memcpy(trigger, GETSTRUCT(tuple), offsetof(FormData_pg_trigger, tgattr));
	systable_endscan(scan);
	table_close(triggers, AccessShareLock);
	return tuple && is_capture_function(trigger_functions, trigger->tgfoid);
}

typedef struct RowSearch
{
	Oid relid;
	bool found;
} RowSearch;

static void
search_for_rows(void *arg)
{
	RowSearch *search = arg;
	Relation table = table_open(search->relid, NoLock);

	search->found = relation_has_rows(table);
	table_close(table, NoLock);
}

/* Says whether the table has rows. A damaged one counts as filled, so that it can still be dropped. */
static bool
may_have_rows(Oid relid)
{
	RowSearch search = {relid, true};

	(void) try_unless_cancelled(search_for_rows, &search);
	return search.found;
}

/*
 * Returns the tracked tables that lose rows when this table is dropped. It reads the table only if there are
 * any.
 */
static List *
tracked_tables_emptied_by(Oid relid)
{
	List *tracked = NIL;

	if (!catalog_has("capture_source_key"))
		return NIL;
	foreach_oid (ancestor, list_delete_first(with_ancestors(relid)))
		if (captures_on(ancestor))
			tracked = lappend_oid(tracked, ancestor);
	return tracked && may_have_rows(relid) ? tracked : NIL;
}

/* Tells the loads that read `table` of a foreign table that is being dropped, or has joined or left it. */
static void
follow_foreign_table(Oid relid, Oid table, bool dropped)
{
	each (Definition, def, loads_reading(table))
	{
		const Reader *reader = reader_of(def);

		if (reader->follow_shard)
			reader->follow_shard(def, relid, dropped || !list_member_oid(with_ancestors(relid), def->source));
	}
}

/* Notes a relation that is about to be dropped, with what can only be known while it exists. */
static void
note_drop(Oid relid)
{
	char kind = get_rel_relkind(relid);

	if (kind == RELKIND_INDEX || kind == RELKIND_PARTITIONED_INDEX || kind == RELKIND_TOASTVALUE ||
		kind == RELKIND_SEQUENCE || get_rel_persistence(relid) == RELPERSISTENCE_TEMP)
		return;

	/* This cannot wait for the command's end, when nothing says any more where the table's rows are. */
	if (kind == RELKIND_FOREIGN_TABLE && catalog_has("definition_pkey"))
		follow_foreign_table(relid, relid, true);

	List *emptied = kind == RELKIND_RELATION ? tracked_tables_emptied_by(relid) : NIL;
	Event *event = add_event(RELATION_DROPPED, relid, InvalidOid);
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	event->filled_part_of = list_copy(emptied);
	MemoryContextSwitchTo(caller);
}

/* The object access hook. It runs in the middle of a command, as the role that issued it. */
static void
object_accessed(ObjectAccessType access, Oid class, Oid id, int column, void *arg)
{
	FormData_pg_trigger trigger;

	if (next_hook)
		next_hook(access, class, id, column, arg);
	if (access != OAT_DROP && access != OAT_POST_ALTER)
		return;
	if (access == OAT_DROP && column == 0)
		feeds_before_drop(class, id);
	if (class == RelationRelationId && access == OAT_DROP && column == 0)
	{
		if (!(((ObjectAccessDrop *) arg)->dropflags & PERFORM_DELETION_INTERNAL))
			note_drop(id);
	}
	else if (class == RelationRelationId && access == OAT_DROP)
		add_event(COLUMN_DROPPED, id, InvalidOid)->column =
			MemoryContextStrdup(TopTransactionContext, get_attname(id, (AttrNumber) column, false));
	else if (class == InheritsRelationId && access == OAT_POST_ALTER)
		add_event(PARENT_CHANGED, id, ((ObjectAccessPostAlter *) arg)->auxiliary_id);
	else if (class == TriggerRelationId && read_trigger(id, &trigger))
		add_event(access == OAT_DROP ? TRIGGER_DROPPED : TRIGGER_ALTERED, trigger.tgrelid, id);
}

/* Returns the captures of those of the tables that still exist. */
static List *
captures_of(const List *relids)
{
	List *captures = NIL;

	foreach_oid (relid, relids)
		if (get_rel_name(relid))
			captures = list_concat(captures, captures_on(relid));
	return captures;
}

/* Lets a load go on without its dropped tracking table. This waits for a run of the load. */
static void
forget_tracking_table(int32 load_id)
{
	catalog_lock(LOCK_LOAD, load_id, ExclusiveLock, true);

	Definition *def = definition_by_id(load_id);

	if (def == NULL)
		return;
	ereport(NOTICE, errmsg("%s goes on without a tracking_table", load_label(def)));
	def->tracking_table = InvalidOid;
	record_save(&definition_type, def);
}

/* Drops the captures and the announcements of a dropped table, and its loads unless they go by name. */
static void
follow_drop(const Event *event)
{
	each (Capture, capture, captures_of(event->filled_part_of))
		shadow_write_note(capture->shadow, OP_EMPTIED, NULL, NULL);
	each (Definition, def, definitions_using(event->relid))
	{
		if (def->tracking_table == event->relid &&
			(def->by_name ||
			 (get_rel_name(def->source) && (!OidIsValid(def->target) || get_rel_name(def->target)))))
			forget_tracking_table(def->load_id);
		if ((def->source != event->relid && def->target != event->relid &&
			 def->history_table != event->relid) ||
			def->by_name || definition_by_id(def->load_id) == NULL)
			continue;
		if (event->is_replaced)
		{
			load_report(WARNING, def->name, ERRCODE_WARNING,
						"Name the new one in delta_load.loads. A load with by_name finds it by itself.",
						"Citus replaces its %s, so its runs will fail",
						def->source == event->relid
							? "source"
							: (def->target == event->relid ? "target" : "history_table"));
			continue;
		}
		ereport(NOTICE, errmsg("drop cascades to %s", load_label(def)));
		remove_load(def, get_rel_name(def->source) == NULL);
	}
	each (Capture, capture, captures_on(event->relid))
		capture_stop(capture);
	forget_announcements(event->relid);
}

/* Deals with a table that has become a partition or child, or has ceased to be one. */
static void
follow_parent(const Event *event)
{
	if (get_rel_name(event->relid) == NULL)
		return;
	foreach_oid (member, with_descendants(event->relid))
		if (get_rel_relkind(member) == RELKIND_FOREIGN_TABLE)
			follow_foreign_table(member, event->other, false);
	each (Capture, capture, captures_of(with_ancestors(event->other)))
	{
		bool joined = list_member_oid(with_ancestors(event->relid), capture->source);

		foreach_oid (member, find_all_inheritors(event->relid, ShareLock, NULL))
		{
			Relation table = relation_open(member, NoLock);

			if (table->rd_rel->relkind == RELKIND_RELATION)
				capture_all_rows(capture, table, joined ? OP_INSERT : OP_DELETE);
			relation_close(table, NoLock);
		}
		if (joined)
			install_triggers(capture, event->relid);
		else
			remove_triggers(capture, event->relid);
	}
}

/*
 * Notes a gap if a capture trigger was dropped or disabled. ENABLE TRIGGER ALL leaves one blind to logical
 * replication, which its user cannot have meant, so that is undone.
 */
static void
follow_trigger(const Event *event)
{
	FormData_pg_trigger trigger;
	bool exists = read_trigger(event->other, &trigger);

	if (get_rel_name(event->relid) == NULL)
		return;
	each (Capture, capture, captures_of(with_ancestors(event->relid)))
	{
		if (exists && trigger.tgenabled == TRIGGER_FIRES_ON_ORIGIN)
			install_triggers(capture, event->relid);
		else if ((!exists || trigger.tgenabled != TRIGGER_FIRES_ALWAYS) && capture_problem(capture))
			shadow_write_note(capture->shadow, OP_GAP,
							  psprintf("a capture trigger of %s was %s", sql_relation(event->relid),
									   exists ? "disabled" : "dropped"),
							  NULL);
	}
}

/* Returns the loads whose source is the table, or has it as a partition or child. */
static List *
loads_over(Oid relid)
{
	List *loads = NIL;

	foreach_oid (ancestor, with_ancestors(relid))
		each (Definition, def, definitions_using(ancestor))
			if (def->source == ancestor)
				loads = lappend(loads, def);
	return loads;
}

/* Does a capture or a load read any rows of the table? */
static bool
holds_source_rows(Oid relid)
{
	foreach_oid (member, with_descendants(relid))
		if (captures_of(with_ancestors(member)) || loads_over(member))
			return true;
	return false;
}

/*
 * Says whether the command may give a column other values. A type that is only made wider keeps them. Looking
 * a type up can raise messages, so that is done only for a source.
 */
static bool
changes_values(Oid relid, const AlterTableCmd *command)
{
	if (command->subtype != AT_AlterColumnType || get_attnum(relid, command->name) <= 0)
		return sets_generation_expression(command);
	if (!holds_source_rows(relid))
		return true;

	ColumnDef *definition = castNode(ColumnDef, command->def);
	Column before = {0};
	Column after = {0};

	get_atttypetypmodcoll(relid, get_attnum(relid, command->name), &before.type, &before.typmod,
						  &before.collation);
	if (definition->raw_default || !OidIsValid(LookupTypeNameOid(NULL, definition->typeName, true)))
		return true;
	typenameTypeIdAndMod(NULL, definition->typeName, &after.type, &after.typmod);
	return !type_widens(&before, &after);
}

/* Remembers the columns to which the statement gives other values, should it rewrite a table. */
static void
note_recomputed(const AlterTableStmt *statement)
{
	recomputed = NIL;
	each (AlterTableCmd, command, statement->cmds)
	{
		if (command->subtype != AT_AlterColumnType && !sets_generation_expression(command))
			continue;

		Oid relid = RangeVarGetRelid(statement->relation, NoLock, true);

		if (OidIsValid(relid) && changes_values(relid, command))
		{
			MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

			recomputed = add_text_once(recomputed, command->name);
			MemoryContextSwitchTo(caller);
		}
	}
}

/* Tells the loads and captures of a table that ALTER TABLE is about to compute other values for it. */
static void
follow_rewrite(Oid relid)
{
	if (recomputed == NIL)
		return;
	each (Definition, def, loads_over(relid))
		note_leave(def->load_id, true, recomputed);
	captures_follow_rewrite(relid, recomputed);
}

/* The capture trigger finds its tables by name, and would make every write to a tracked table fail. */
static void
refuse_schema_rename(const RenameStmt *statement)
{
	if (statement->renameType == OBJECT_SCHEMA && same_text(statement->subname, EXTENSION_NAME))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("the schema of extension \"%s\" cannot be renamed", EXTENSION_NAME));
}

/*
 * Tells captures of a command that has renamed a column or an enum's label, given columns other values, or
 * installed TimescaleDB.
 */
static void
follow_command(Node *command)
{
	if (IsA(command, RenameStmt) && ((RenameStmt *) command)->renameType == OBJECT_COLUMN)
	{
		RenameStmt *statement = (RenameStmt *) command;
		Oid relid = RangeVarGetRelid(statement->relation, NoLock, true);

		if (OidIsValid(relid))
			captures_follow_rename(relid, statement->subname, statement->newname);
	}
	else if (IsA(command, AlterTableStmt) && recomputed)
	{
		Oid relid = RangeVarGetRelid(((AlterTableStmt *) command)->relation, NoLock, true);

		if (OidIsValid(relid))
			watches_follow_new_values(relid, recomputed);
	}
	else if (IsA(command, AlterEnumStmt) && ((AlterEnumStmt *) command)->oldVal)
		watches_follow_renamed_label();
	else if (IsA(command, CreateExtensionStmt) &&
			 same_text(((CreateExtensionStmt *) command)->extname, "timescaledb"))
		captures_renew_triggers();
}

/* Acts on the events that were noted during the command. */
static void
command_ends(Node *command)
{
	List *taken = events;

	events = NIL;
	follow_command(command);
	each (Event, event, taken)
	{
		CHECK_FOR_INTERRUPTS();
		if (event->what == RELATION_DROPPED && get_rel_name(event->relid) == NULL)
			follow_drop(event);
		else if (event->what == COLUMN_DROPPED)
			watch_follow_dropped_column(event->relid, event->column);
		else if (event->what == PARENT_CHANGED)
			follow_parent(event);
		else if (event->what != RELATION_DROPPED)
			follow_trigger(event);
	}
}

static void
transaction_ends(XactEvent event, void *arg)
{
	events = recomputed = NIL;
}

static void
subtransaction_ends(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	while (event == SUBXACT_EVENT_ABORT_SUB && events && ((Event *) llast(events))->subtransaction >= id)
		events = list_delete_last(events);
}

/* Installs the hook and the callbacks, once for each process. */
static void
start_watching(void)
{
	static bool started;

	if (started)
		return;
	started = true;
	next_hook = object_access_hook;
	object_access_hook = object_accessed;
	RegisterXactCallback(transaction_ends, NULL);
	RegisterSubXactCallback(subtransaction_ends, NULL);
}

/* The function of all three event triggers. */
Datum
delta_load_watch_ddl(PG_FUNCTION_ARGS)
{
	EventTriggerData *event = (EventTriggerData *) fcinfo->context;

	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_EVENT_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("watch_ddl() is an event trigger function"));
	if (IsBinaryUpgrade || !catalog_exists())
		PG_RETURN_VOID();
	if (same_text(event->event, "ddl_command_start"))
	{
		start_watching();
		trigger_functions = capture_functions();
		replacing = citus_is_replacing(event->parsetree);
		if (IsA(event->parsetree, AlterTableStmt))
			note_recomputed((AlterTableStmt *) event->parsetree);
		else if (IsA(event->parsetree, RenameStmt))
			refuse_schema_rename((RenameStmt *) event->parsetree);
		else if (IsA(event->parsetree, GrantStmt))
			follow_former_signatures((GrantStmt *) event->parsetree);
	}
	else if (same_text(event->event, "ddl_command_end"))
		command_ends(event->parsetree);
	else
		follow_rewrite(DatumGetObjectId(OidFunctionCall0(F_PG_EVENT_TRIGGER_TABLE_REWRITE_OID)));
	PG_RETURN_VOID();
}
