/*
 * A replication slot on another server: naming, making, advancing and dropping it. None of that is
 * transactional there, so each step either may be repeated or is undone by an errand.
 */
#include "delta_load.h"

#include <sys/stat.h>

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "common/hashfn.h"
#include "foreign/foreign.h"
#include "utils/pg_lsn.h"

#include "catalog/query.h"
#include "catalog/record.h"
#include "logical/slot.h"
#include "remote/query.h"
#include "util/pause.h"
#include "logical/open_writers.h"

#define OLDEST_SERVER 110000 /* the first with pg_replication_slot_advance() */
#define IN_USE_PATIENCE_MS 2000
#define IN_USE_RETRY_MS 50
#define OWN_WRITES_PATIENCE "3s"

#define SYSTEM_SQL                                                                                           \
	"(SELECT system_identifier || '/' || d.oid FROM pg_control_system(), pg_database d "                     \
	"WHERE datname = current_database())"

/*
 * Columns that not all versions have are read through JSON. pg_control shows a new timeline only later.
 * Amazon Aurora refuses questions about recovery, and has no files to restore.
 */
static const char *const view_sql =
	"SELECT pg_is_in_recovery(), " SYSTEM_SQL ", left(pg_walfile_name(flushed), 8), flushed, "
	"pg_size_bytes(current_setting('max_slot_wal_keep_size', true)), "
	"slot_name IS NOT NULL, "
	"restart_lsn IS NULL OR to_jsonb(s) ->> 'wal_status' = 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL, "
	"active_pid, confirmed_flush_lsn, restart_lsn, start.* "
	"FROM (SELECT CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_flush_lsn() END) AS log (flushed) "
	"LEFT JOIN pg_replication_slots s ON slot_name = $1 "
	"LEFT JOIN (SELECT extract(epoch FROM pg_postmaster_start_time()), pg_last_wal_replay_lsn(), checkpoint_lsn "
	"FROM pg_control_checkpoint() WHERE to_regproc('aurora_version') IS NULL) AS start ON true";

enum
{
	VIEW_IS_STANDBY,
	VIEW_SYSTEM,
	VIEW_TIMELINE,
	VIEW_FLUSHED_TO,
	VIEW_KEEP_LIMIT,
	VIEW_EXISTS,
	VIEW_IS_INVALIDATED,
	VIEW_USER_PID,
	VIEW_CONFIRMED_TO,
	VIEW_RESTART_LSN,
	VIEW_STARTED_AT,
	VIEW_RECOVERED_TO,
	VIEW_CHECKPOINT
};

/* Amazon's servers give the right to use slots through a role. */
static const char *const fitness_sql =
	"SELECT current_setting('server_version_num'), pg_is_in_recovery(), current_setting('wal_level'), "
	"quote_ident(current_user), "
	"EXISTS (SELECT FROM pg_roles WHERE (rolname = current_user AND (rolsuper OR rolreplication)) "
	"OR (rolname IN ('rds_replication', 'rds_superuser') AND pg_has_role(oid, 'USAGE'))), "
	"current_setting('max_replication_slots'), (SELECT count(*) FROM pg_replication_slots)";

enum
{
	FIT_VERSION,
	FIT_IS_STANDBY,
	FIT_WAL_LEVEL,
	FIT_ROLE,
	FIT_MAY_REPLICATE,
	FIT_MAX_SLOTS,
	FIT_SLOTS
};

/* Converts a position in the log from its text form. NULL gives InvalidXLogRecPtr. */
XLogRecPtr
lsn_from_text(const char *text)
{
	return text ? DatumGetLSN(text_to_datum(text, PG_LSNOID)) : InvalidXLogRecPtr;
}

char *
lsn_to_text(XLogRecPtr lsn)
{
	return psprintf("%X/%X", LSN_FORMAT_ARGS(lsn));
}

/*
 * Returns the name that a feed's slot has if this database has made it. Any copy of the database gets another
 * name, and so cannot consume the original's slot: a dump or a template has other OIDs, a promoted standby
 * another timeline, and copied files other inodes. A failover and pg_upgrade look just like such copies.
 */
char *
slot_name_here(const char *token)
{
	struct stat control;

	if (stat(XLOG_CONTROL_FILE, &control) != 0)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not stat file \"%s\": %m", XLOG_CONTROL_FILE));

	char *place = psprintf(UINT64_FORMAT " %u %u %u " UINT64_FORMAT, GetSystemIdentifier(),
						   RecoveryInProgress() ? 0 : GetWALInsertionTimeLine(), MyDatabaseId,
						   catalog_relid("feed"), (uint64) control.st_ino);

	return psprintf("delta_load_%s_%08x", token, hash_bytes((unsigned char *) place, (int) strlen(place)));
}

char *
slot_drop_hint(const char *slot)
{
	return psprintf("on that server run: SELECT pg_drop_replication_slot(%s);", quote_literal_cstr(slot));
}

/* Returns the one row of a query. */
static char **
ask_row(Remote *remote, const char *sql, int count, const char **texts)
{
	List *rows = remote_query(remote, sql, count, texts);

	if (list_length(rows) != 1)
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("server \"%s\" did not describe its replication slots", remote_server_name(remote)));
	return linitial(rows);
}

/* A standby cannot be made to log what a new slot waits for, and its slots end with recovery conflicts. */
static void
refuse_standby(const Remote *remote, const char *is_standby, const char *load)
{
	if (is_true(is_standby))
		load_error(load, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
				   "Point the foreign server at the primary, or use delta_type xmin or watermark.",
				   "delta_type logical cannot read server \"%s\", which is a standby",
				   remote_server_name(remote));
}

SlotView
slot_view(Remote *remote, const char *slot, const char *load)
{
	char **row = ask_row(remote, view_sql, TEXTS(slot));

	refuse_standby(remote, row[VIEW_IS_STANDBY], load);
	return (SlotView){.system = row[VIEW_SYSTEM],
					  .timeline = row[VIEW_TIMELINE],
					  .flushed_to = lsn_from_text(row[VIEW_FLUSHED_TO]),
					  .keep_limit = row[VIEW_KEEP_LIMIT] ? pg_strtoint64(row[VIEW_KEEP_LIMIT]) : -1,
					  .started_at = row[VIEW_STARTED_AT],
					  .recovered_to = lsn_from_text(row[VIEW_RECOVERED_TO]),
					  .checkpoint = lsn_from_text(row[VIEW_CHECKPOINT]),
					  .exists = is_true(row[VIEW_EXISTS]),
					  .is_invalidated = is_true(row[VIEW_EXISTS]) && is_true(row[VIEW_IS_INVALIDATED]),
					  .user_pid = row[VIEW_USER_PID],
					  .confirmed_to = lsn_from_text(row[VIEW_CONFIRMED_TO]),
					  .restart_lsn = lsn_from_text(row[VIEW_RESTART_LSN])};
}

/*
 * Does the same, but raises an error if the slot is in use. It waits a little first, since the session of a
 * run that was cancelled takes a moment to end.
 */
SlotView
slot_view_when_free(Remote *remote, const char *slot, const char *load)
{
	SlotView view = slot_view(remote, slot, load);

	for (int waited = 0; view.user_pid && waited < IN_USE_PATIENCE_MS; waited += IN_USE_RETRY_MS)
	{
		pause_for(IN_USE_RETRY_MS);
		view = slot_view(remote, slot, load);
	}
	if (view.user_pid)
		load_error(load, ERRCODE_OBJECT_IN_USE,
				   "Nothing else may read this slot. Stop that process, and run the load again.",
				   "replication slot \"%s\" is in use by process %s of server \"%s\"", slot, view.user_pid,
				   remote_server_name(remote));
	return view;
}

/*
 * Checks that this role can use a slot on the server, and with `needs_room` that one is free. Otherwise it
 * raises an error that names the fix.
 */
void
slot_check_server(Remote *remote, bool needs_room, const char *load)
{
	char **row = ask_row(remote, fitness_sql, 0, NULL);
	const char *server = remote_server_name(remote);

	if (pg_strtoint32(row[FIT_VERSION]) < OLDEST_SERVER)
		load_error(load, ERRCODE_FEATURE_NOT_SUPPORTED, "Use delta_type xmin or watermark.",
				   "delta_type logical needs PostgreSQL %d or later on server \"%s\"", OLDEST_SERVER / 10000,
				   server);
	refuse_standby(remote, row[FIT_IS_STANDBY], load);
	if (!same_text(row[FIT_WAL_LEVEL], "logical"))
		load_error(load, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
				   "On that server run ALTER SYSTEM SET wal_level = logical, and restart it. "
				   "A managed service has a parameter for that.",
				   "delta_type logical needs wal_level = logical, but server \"%s\" has %s", server,
				   row[FIT_WAL_LEVEL]);
	if (!is_true(row[FIT_MAY_REPLICATE]))
		load_error(
			load, ERRCODE_INSUFFICIENT_PRIVILEGE,
			psprintf(
				"On that server run: ALTER ROLE %s REPLICATION; or on Amazon RDS: GRANT rds_replication TO %s;",
				row[FIT_ROLE], row[FIT_ROLE]),
			"role %s may not use replication slots on server \"%s\"", row[FIT_ROLE], server);
	if (needs_room && pg_strtoint32(row[FIT_SLOTS]) >= pg_strtoint32(row[FIT_MAX_SLOTS]))
		load_error(
			load, ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
			"On that server drop an unused one of pg_replication_slots, or raise max_replication_slots and "
			"restart it. The loads of one load_group share a slot.",
			"server \"%s\" has no free replication slot, with max_replication_slots = %s", server,
			row[FIT_MAX_SLOTS]);
}

/* Explains the lock timeout of a slot that may have waited for our own session of postgres_fdw. */
static void
explain_timeout(void *arg)
{
	if (geterrcode() == ERRCODE_LOCK_NOT_AVAILABLE)
		errhint(
			"The new replication slot may be waiting for what this transaction has written through a foreign "
			"table. Commit first, and then run the load.");
}

/*
 * Makes a slot, which is dropped again if the (sub)transaction is rolled back. That waits for all
 * transactions there that have written. A snapshot that is taken afterwards sees each commit that the slot
 * will not show.
 */
void
slot_create(Remote *remote, Oid server_id, const char *slot, const char *load)
{
	ErrorContextCallback explanation = {.previous = error_context_stack, .callback = explain_timeout};

	/* What was asked ahead may write, and the server makes no slot in a transaction that has written. */
	Assert(!remote_has_begun(remote));
	remote_send_queued(remote);
	slot_check_server(remote, true, load);

	bool may_wait_for_itself = announce_writers(remote, load);
	Errand undo =
		slot_drop_errand(login_prepare(server_id, GetUserId()), remote_server_name(remote), slot, NULL);

	undo.on_commit = false;
	errand_schedule(undo);

	/* Neither server could see a deadlock with our own remote session, so then the wait has a limit. */
	const char *lock_timeout = may_wait_for_itself ? OWN_WRITES_PATIENCE : "0";

	error_context_stack = &explanation;
	(void) remote_query(remote,
						psprintf("SET LOCAL lock_timeout = '%s'; "
								 "SELECT 1 FROM pg_create_logical_replication_slot($1, 'pgoutput')",
								 lock_timeout),
						TEXTS(slot));
	error_context_stack = explanation.previous;
}

/* Lets the server forget the commits up to `lsn`, which must not be before the slot's confirmed position. */
void
slot_advance(Remote *remote, const char *slot, XLogRecPtr lsn)
{
	(void) remote_query(remote, "SELECT 1 FROM pg_replication_slot_advance($1, $2::pg_lsn)",
						TEXTS(slot, lsn_to_text(lsn)));
}

/* Drops the slot at once. */
void
slot_drop(Remote *remote, const char *slot)
{
	(void) remote_query(remote, "SELECT pg_drop_replication_slot($1)", TEXTS(slot));
}

/*
 * Returns the errand that drops a slot at the commit. A slot that is gone already is no failure, unless the
 * server is another than `system`, if that is given.
 */
Errand
slot_drop_errand(const Login *login, const char *server, const char *slot, const char *system)
{
	return (Errand){
		.login = login,
		.on_commit = true,
		.sql = psprintf(
			"SELECT CASE count(pg_drop_replication_slot(slot_name)) WHEN 0 THEN "
			"(SELECT 'The foreign server leads elsewhere than when the slot was made.' WHERE " SYSTEM_SQL
			" <> %s) END "
			"FROM pg_replication_slots WHERE slot_name = %s",
			system ? quote_literal_cstr(system) : "NULL", quote_literal_cstr(slot)),
		.message = psprintf("could not drop replication slot \"%s\" on server \"%s\"", slot, server),
		.hint = psprintf("It keeps that server from removing WAL, so %s", slot_drop_hint(slot))};
}
