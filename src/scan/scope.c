/*
 * A scope takes one snapshot of each server, when something is first read there, so an idle run takes none.
 * All its loads have to be added and prepared before that. The caller acts as the loads' owner.
 */
#include "delta_load.h"

#include "catalog/pg_inherits.h"

#include "capture/buffer.h"
#include "catalog/identity.h"
#include "catalog/query.h"
#include "neighbours/timescale.h"
#include "remote/query.h"
#include "scan/scope.h"

/* Returns an empty scope in the current memory context, which has to outlast its runs. */
ReadScope *
scope_create(void)
{
	ReadScope *scope = palloc0(sizeof(ReadScope));

	scope->connections = connections_create();
	return scope;
}

/* Adds a load, so that its source is locked before the scope's snapshots are taken. */
void
scope_add(ReadScope *scope, Load *load)
{
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(scope));

	scope->loads = list_append_unique_ptr(scope->loads, load);
	MemoryContextSwitchTo(caller);
}

/*
 * Raises a serialization error if TimescaleDB has converted a chunk behind these relations since the
 * snapshot. They are on the server of `remote_source`, or else here, where `snapshot` may be NULL for the
 * transaction's.
 */
static void
refuse_converted_chunks(const Load *load, const List *relations, const Source *remote_source,
						Snapshot snapshot)
{
	char *sql = psprintf("WITH %s %s", relations_behind_sql, converted_chunk_sql);
	Statement here = catalog_statement(sql, TEXTS(texts_to_literal(relations)));
	char *chunk;

	if (remote_source)
		chunk = first_value(source_catalog_query(remote_source, sql, TEXTS(texts_to_literal(relations))));
	else
	{
		Acting caller = act_as_catalog_owner();

		set_for_now("jit", "off");
		here.snapshot = snapshot;
		here.keep_plan = true;
		chunk = first_value(sql_rows(here));
		act_end(caller);
	}
	if (chunk)
		load_error(load->name, ERRCODE_T_R_SERIALIZATION_FAILURE, "Retry in a new transaction.",
				   "chunk %s was compressed or decompressed after the run's snapshot was taken", chunk);
}

/*
 * Raises a serialization error if a table of the load has a new file since the transaction's snapshot, to
 * which it would look empty. pg_class shows the file as that snapshot knows it, and pg_relation_filenode()
 * as it is now. A table that by_name has found may be unknown to the snapshot altogether.
 */
static void
refuse_rewritten_tables(const Load *load)
{
	List *relids = NIL;
	ListCell *cell;

	foreach (cell, load->source.relations)
		relids = lappend(relids, int_text(lfirst_oid(cell)));
	if (OidIsValid(load->def->target))
		relids = lappend(relids, int_text(load->def->target));

	char *table = first_value(catalog_query(
		psprintf(
			"WITH %s SELECT relid::regclass FROM behind LEFT JOIN pg_class ON oid = relid WHERE oid IS NULL "
			"OR (relkind IN ('r', 'm') AND nullif(relfilenode, 0) <> pg_relation_filenode(relid))",
			relations_behind_sql),
		TEXTS(texts_to_literal(relids))));

	if (table)
		load_error(load->name, ERRCODE_T_R_SERIALIZATION_FAILURE, "Retry in a new transaction.",
				   "%s was truncated, rewritten or replaced after this transaction took its snapshot", table);
	if (timescale_is_installed())
		refuse_converted_chunks(load, relids, NULL, NULL);
}

/*
 * Queues the start of the transaction on another server, unless it has begun. It locks all tables that are
 * read there.
 */
static void
begin_on_remote(const ReadScope *scope, Remote *remote)
{
	List *tables = NIL;

	if (remote_has_begun(remote))
		return;
	each (Load, load, scope->loads)
	{
		List *sources = list_copy(load->source.shards);

		if (load->source.history)
			sources = lappend(sources, load->source.history);
		each (Source, source, sources)
			if (source->remote == remote && source->lockable)
				tables = add_text_once(tables, source->name);
	}
	remote_begin(remote, tables, NULL);
}

/* Takes ACCESS SHARE locks on the load's source and the relations behind it, until the transaction ends. */
static void
lock_local_tables(const Load *load)
{
	ListCell *cell;

	if (get_rel_relkind(load->def->source) == RELKIND_VIEW)
	{
		foreach (cell, relations_behind(load->source.relations, false))
			LockRelationOid(lfirst_oid(cell), AccessShareLock);
	}
	else
		(void) find_all_inheritors(load->def->source, AccessShareLock, NULL);
	if (IsolationUsesXactSnapshot())
		refuse_rewritten_tables(load);
}

/*
 * Makes sure of a snapshot of the source's server, and returns that of this server. The tables are locked
 * first, because one that is truncated or rewritten later looks empty to an older snapshot. Another server
 * takes its own when it is next asked something.
 */
Snapshot
scope_snapshot(ReadScope *scope, const Source *source)
{
	Assert(scope->loads != NIL);
	if (source->remote)
		begin_on_remote(scope, source->remote);
	if (scope->snapshot)
		return scope->snapshot;
	each (Load, load, scope->loads)
		lock_local_tables(load);

	/* The snapshot has to show the changes that this transaction has captured so far. */
	capture_flush();
	CommandCounterIncrement();
	scope->snapshot = RegisterSnapshot(scope->needs_latest ? GetLatestSnapshot() : GetTransactionSnapshot());
	return scope->snapshot;
}

/*
 * Has to follow a load's reading. Raises a serialization error if that may have missed rows of a hypertable.
 */
void
scope_check_reading(const ReadScope *scope, const Load *load)
{
	List *relids = NIL;

	each (Source, source, load->source.shards)
		if (source->remote && source->may_read_chunks && remote_has_begun(source->remote))
			refuse_converted_chunks(load, list_make1(source->name), source, NULL);
	if (scope->snapshot == NULL || !timescale_is_installed())
		return;
	foreach_oid (relid, load->source.relations)
		if (get_rel_relkind(relid) == RELKIND_VIEW || has_subclass(relid))
			relids = lappend(relids, int_text(relid));
	if (relids != NIL)
		refuse_converted_chunks(load, relids, NULL, scope->snapshot);
}

static void
drop_local_snapshot(ReadScope *scope)
{
	if (scope->snapshot)
		UnregisterSnapshot(scope->snapshot);
	scope->snapshot = NULL;
}

/* Lets the next read take new snapshots. The connections stay. */
void
scope_drop_snapshots(ReadScope *scope)
{
	drop_local_snapshot(scope);
	each (Remote, remote, scope->connections->open)
		remote_end(remote);
}

/* Releases the scope's snapshots and connections. */
void
scope_close(ReadScope *scope)
{
	drop_local_snapshot(scope);
	connections_close(scope->connections);
}
