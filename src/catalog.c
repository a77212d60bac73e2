/* Finding, locking and storing loads, their state and their runs. */
#include "delta_load.h"

#include "commands/sequence.h"

#include "identity.h"

static const Field definition_fields[] = {
	FIELD(Definition, INT4, load_id),
	FIELD(Definition, TEXT, name),
	FIELD(Definition, OID, source),
	FIELD(Definition, OID, target),
	FIELD(Definition, TEXT, delta_type),
	FIELD(Definition, TEXT, write_mode),
	FIELD(Definition, LIST, key_columns),
	FIELD(Definition, TEXT, delta_column),
	FIELD(Definition, TEXT, aux_column),
	FIELD(Definition, TEXT, alternate_column),
	FIELD(Definition, TEXT, delta_expression),
	FIELD(Definition, TEXT, max_expression),
	FIELD(Definition, TEXT, lookback),
	FIELD(Definition, OID, history_table),
	FIELD(Definition, LIST, period_columns),
	FIELD(Definition, BOOL, queued_only),
	FIELD(Definition, BOOL, skip_initial_load),
	FIELD(Definition, TEXT, filter),
	FIELD(Definition, TEXT, subset),
	FIELD(Definition, TEXT, target_filter),
	FIELD(Definition, TEXT, columns),
	FIELD(Definition, LIST, ignore_changes),
	FIELD(Definition, TEXT, order_by),
	FIELD(Definition, TEXT, deletes),
	FIELD(Definition, TEXT, max_delete_fraction),
	FIELD(Definition, TEXT, run_id_column),
	FIELD(Definition, OID, tracking_table),
	FIELD(Definition, TEXT, command),
	FIELD(Definition, TEXT, batch_size),
	FIELD(Definition, TEXT, workers),
	FIELD(Definition, TEXT, partition_column),
	FIELD(Definition, LIST, partition_bounds),
	FIELD(Definition, TEXT, on_schema_change),
	FIELD(Definition, BOOL, enable_reload),
	FIELD(Definition, TEXT, schedule),
	FIELD(Definition, BOOL, active),
	FIELD(Definition, OID, owner),
	FIELD(Definition, TEXT, search_path),
	FIELD(Definition, TEXT, time_zone),
	FIELD(Definition, TEXT, date_order),
	FIELD(Definition, TEXT, reader_id),
	{NULL, 0, 0},
};

static const Field state_fields[] = {
	FIELD(State, INT4, load_id),
	FIELD(State, BOOL, started),
	FIELD(State, TEXT, unfinished),
	FIELD(State, BOOL, need_reload),
	FIELD(State, TEXT, reload_reason),
	FIELD(State, BOOL, position_lost),
	FIELD(State, TEXT, mark),
	FIELD(State, TEXT, held_by),
	FIELD(State, TIME, last_stamp),
	FIELD(State, TIME, last_run),
	FIELD(State, TIME, last_full_load),
	FIELD(State, INT8, failures),
	FIELD(State, TIME, last_failure),
	FIELD(State, TEXT, last_error),
	FIELD(State, TEXT, shape_origin),
	FIELD(State, LIST, shape_names),
	FIELD(State, LIST, shape_types),
	FIELD(State, LIST, shape_numbers),
	FIELD(State, LIST, shape_loaded),
	FIELD(State, LIST, shape_remote),
	FIELD(State, LIST, shape_key),
	FIELD(State, LIST, shape_premises),
	FIELD(State, LIST, source_names),
	FIELD(State, LIST, target_names),
	{NULL, 0, 0},
};

static const Field position_fields[] = {
	FIELD(Position, INT4, load_id),
	FIELD(Position, OID, shard),
	FIELD(Position, BOOL, started),
	FIELD(Position, LIST, mark),
	FIELD(Position, BOOL, mark_open),
	FIELD(Position, LIST, highest),
	FIELD(Position, LIST, replay_until),
	FIELD(Position, LIST, candidate),
	FIELD(Position, BOOL, candidate_open),
	FIELD(Position, LIST, blockers),
	FIELD(Position, TIME, listed_at),
	FIELD(Position, LIST, stamp),
	FIELD(Position, INT8, ledger_rows),
	FIELD(Position, LIST, ledger_columns),
	FIELD(Position, TEXT, capture_from),
	FIELD(Position, TEXT, capture_to),
	FIELD(Position, BOOL, capture_inexact),
	FIELD(Position, BOOL, queue_copied),
	FIELD(Position, BOOL, swept),
	FIELD(Position, BOOL, emptied),
	{NULL, 0, 0},
};

static const Field run_fields[] = {
	FIELD(RunRecord, INT8, run_id),       FIELD(RunRecord, INT4, load_id),
	FIELD(RunRecord, TEXT, kind),         FIELD(RunRecord, TEXT, status),
	FIELD(RunRecord, INT8, rows_read),    FIELD(RunRecord, INT8, rows_inserted),
	FIELD(RunRecord, INT8, rows_updated), FIELD(RunRecord, INT8, rows_deleted),
	FIELD(RunRecord, TEXT, mark_from),    FIELD(RunRecord, TEXT, mark_to),
	FIELD(RunRecord, TIME, started_at),   FIELD(RunRecord, TEXT, duration),
	FIELD(RunRecord, TEXT, error),        {NULL, 0, 0},
};

const RecordType definition_type = {"definition", sizeof(Definition), definition_fields};
const RecordType state_type = {"state", sizeof(State), state_fields};
const RecordType position_type = {"shard_position", sizeof(Position), position_fields};
static const RecordType run_type = {"run_log", sizeof(RunRecord), run_fields};

/* An object lock on the definition table, which no SQL function can take or release. */
static LOCKTAG
lock_tag(LockKind kind, uint32 id)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, catalog_relid("definition"), id, kind);
	return tag;
}

bool
catalog_lock(LockKind kind, uint32 id, LOCKMODE mode, bool wait)
{
	LOCKTAG tag = lock_tag(kind, id);

	if (LockAcquire(&tag, mode, false, !wait) == LOCKACQUIRE_NOT_AVAIL)
		return false;
	AcceptInvalidationMessages();
	return true;
}

/* Does no other transaction hold the lock just now? */
bool
catalog_lock_is_free(LockKind kind, uint32 id)
{
	LOCKTAG tag = lock_tag(kind, id);

	if (LockAcquire(&tag, ExclusiveLock, false, true) == LOCKACQUIRE_NOT_AVAIL)
		return false;
	LockRelease(&tag, ExclusiveLock, false);
	return true;
}

/* Advisory, so that it outlasts the session's errors; SQL's advisory locks all end in 1 or 2. */
static LOCKTAG
restore_tag(void)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, catalog_relid("definition"), 0, 3);
	return tag;
}

/* A restore brings loads before their tables' rows. Nothing shows when it is complete but the end of its
 * session. */
void
restore_begins(void)
{
	LOCKTAG tag = restore_tag();

	(void) LockAcquire(&tag, ShareLock, true, false);
}

/* In another session. */
bool
restore_is_under_way(void)
{
	LOCKTAG tag = restore_tag();

	if (LockAcquire(&tag, RowExclusiveLock, false, true) == LOCKACQUIRE_NOT_AVAIL)
		return true;
	LockRelease(&tag, RowExclusiveLock, false);
	return false;
}

Statement
catalog_statement(const char *sql, int count, const char **texts)
{
	Params *params = make_params(false);

	for (int i = 0; i < count; i++)
		param(params, texts[i], TEXTOID);
	return (Statement){.sql = sql, .params = params};
}

List *
catalog_query(const char *sql, int count, const char **texts)
{
	Statement statement = catalog_statement(sql, count, texts);
	Acting caller = act_as_catalog_owner();

	statement.keep_plan = true;

	List *rows = sql_rows(statement);

	act_end(caller);
	return rows;
}

uint64
catalog_run(Statement statement)
{
	Acting caller = act_as_catalog_owner();
	uint64 processed = sql_run(statement);

	act_end(caller);
	return processed;
}

int64
catalog_next(const char *sequence)
{
	return nextval_internal(catalog_relid(sequence), false);
}

bool
may_administer(const Definition *definition)
{
	return has_privs_of_role(GetUserId(), definition->owner);
}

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

Definition *
definition_by_id(int32 load_id)
{
	return record_find_one(&definition_type, "definition_pkey", Int32GetDatum(load_id));
}

static void
report_missing(const char *name)
{
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT), errmsg("load \"%s\" does not exist", name),
			errhint("delta_load.loads lists the loads that you own."));
}

/* The caller's load of exactly that name, else the only one that differs in letter case or outer spaces. */
Definition *
definition_by_name(const char *name)
{
	Definition *found = record_find_one(&definition_type, "definition_name_key", CStringGetTextDatum(name));
	char *bare = trimmed(name);

	if (found && may_administer(found))
		return found;
	found = NULL;
	each (Definition, definition, bare ? all_definitions() : NIL)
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
	if (found == NULL)
		report_missing(name);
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
		report_missing(definition->name);
	return current;
}

/* Refuses a transaction whose snapshot is older than the load's position, since it would not see the target's
 * rows. */
State *
state_of(const Definition *definition)
{
	State *state = record_find_one(&state_type, "state_pkey", Int32GetDatum(definition->load_id));

	if (state == NULL)
		report_missing(definition->name);
	if (IsolationUsesXactSnapshot() && !record_in_transaction_snapshot(&state_type, state))
		load_error(definition->name, ERRCODE_T_R_SERIALIZATION_FAILURE, "Retry in a new transaction.",
				   "it was run or changed after this transaction took its snapshot");
	return state;
}

List *
positions_of(int32 load_id)
{
	return record_find(&position_type, "shard_position_pkey", Int32GetDatum(load_id));
}

/* A rewind remembers how far the load had come, so that `history` can tell a replay from a change. */
void
forget_positions(int32 load_id, bool rewind)
{
	char *id = int_text(load_id);

	each (Position, position, positions_of(load_id))
	{
		Position blank = {.stored = position->stored,
						  .load_id = load_id,
						  .shard = position->shard,
						  .replay_until = position->highest ? position->highest : position->replay_until};

		if (rewind && get_rel_name(position->shard) != NULL)
			record_save(&position_type, &blank);
		else
			record_delete(&position_type, position);
	}
	catalog_query("DELETE FROM delta_load.ledger WHERE load_id = $1::int", TEXTS(id));
	catalog_query(
		rewind
			? "UPDATE delta_load.known_value SET state = 'forgotten' WHERE load_id = $1::int AND state = 'loaded'"
			: "DELETE FROM delta_load.known_value WHERE load_id = $1::int",
		TEXTS(id));
}

/* Also prunes the load's old runs. The caller holds the load's lock. */
void
log_run(RunRecord *record)
{
	if (record->run_id == 0)
		record->run_id = catalog_next("run_ids");
	if (setting_keep_runs > 0)
		catalog_query("DELETE FROM delta_load.run_log WHERE load_id = $1::int "
					  "AND started_at < statement_timestamp() - make_interval(secs => $2::int)",
					  TEXTS(int_text(record->load_id), int_text(setting_keep_runs)));
	record_save(&run_type, record);
}
