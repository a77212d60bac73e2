/* The first step of resolving a definition: opening its source, and checking the owner's right to read it. */
#include "delta_load.h"

#include "access/relation.h"
#include "catalog/pg_inherits.h"

#include "utils/rls.h"
#include "utils/syscache.h"

#include "load/load.h"
#include "load/offer.h"
#include "neighbours/citus.h"
#include "remote/options.h"

/*
 * Locks a table that an option names, and makes sure that it exists. The lock keeps its shape for the rest
 * of the transaction, and blocks no writer.
 */
void
load_lock_relation(const Definition *def, Oid relid, const char *option)
{
	if (!OidIsValid(relid))
		return;
	LockRelationOid(relid, AccessShareLock);
	if (!SearchSysCacheExists1(RELOID, ObjectIdGetDatum(relid)))
		load_error(def->name, ERRCODE_UNDEFINED_TABLE,
				   "Change the option in delta_load.loads, or drop the load.", "its %s does not exist",
				   option);
}

/* Refuses a source or target that has become a shard, which happens when Citus takes a local table over. */
static void
refuse_shard(const Definition *def, const char *option, Oid relid)
{
	Oid table = citus_table_of_shard(relid);

	if (OidIsValid(table))
		load_error(def->name, ERRCODE_WRONG_OBJECT_TYPE,
				   psprintf("Set %s to %s in delta_load.loads.", option, relation_label(table)),
				   "%s %s is a shard of Citus table %s", option, relation_label(relid),
				   relation_label(table));
}

static void
check_source_kind(const Definition *def)
{
	char kind = get_rel_relkind(def->source);

	if (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE && kind != RELKIND_VIEW &&
		kind != RELKIND_MATVIEW && kind != RELKIND_FOREIGN_TABLE)
		load_error(def->name, ERRCODE_WRONG_OBJECT_TYPE,
				   "Name a table, view, materialized view or foreign table.", "source %s holds no rows",
				   relation_label(def->source));
	if (get_rel_persistence(def->source) == RELPERSISTENCE_TEMP)
		load_error(def->name, ERRCODE_WRONG_OBJECT_TYPE,
				   "A load outlives the session. Use a permanent table.", "source %s is temporary",
				   relation_label(def->source));
}

/* Says whether the current role may read those columns of the relation, and at least one. */
static bool
may_select(Oid relid, const List *names)
{
	if (pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) == ACLCHECK_OK)
		return true;
	each (char, name, names)
		if (pg_attribute_aclcheck(relid, get_attnum(relid, name), GetUserId(), ACL_SELECT) != ACLCHECK_OK)
			return false;
	return pg_attribute_aclcheck_all(relid, GetUserId(), ACL_SELECT, ACLMASK_ANY) == ACLCHECK_OK;
}

/*
 * Checks the current role's right to read the source, and that no row security applies. The executor would
 * not, for rows that come over libpq or from partitions one by one.
 */
void
load_check_source_rights(const Load *load)
{
	Oid relids[] = {load->def->source, load->def->history_table};

	for (size_t i = 0; i < lengthof(relids) && OidIsValid(relids[i]); i++)
	{
		if (!may_select(relids[i], load->source.needed))
			aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, get_rel_name(relids[i]));
		check_enable_rls(relids[i], InvalidOid, false);
	}
}

/*
 * Returns the leaf partitions of a source that has foreign ones, and NIL for any other source. Each server's
 * sequences and clock run on their own, so those partitions need a position each.
 */
static List *
shard_relids(Oid source)
{
	List *leaves = NIL;
	bool any_foreign = false;

	if (get_rel_relkind(source) != RELKIND_PARTITIONED_TABLE)
		return NIL;
	foreach_oid (relid, find_all_inheritors(source, AccessShareLock, NULL))
	{
		char kind = get_rel_relkind(relid);

		any_foreign |= kind == RELKIND_FOREIGN_TABLE;
		if (kind != RELKIND_PARTITIONED_TABLE)
			leaves = lappend_oid(leaves, relid);
	}
	return any_foreign ? leaves : NIL;
}

/*
 * A column that was dropped on the other server stays in the foreign table, but counts as dropped from the
 * source. If an option names it, it stays, so that the error can say what has happened to it.
 */
static void
hide_dropped_remote_columns(Load *load)
{
	const Definition *def = load->def;
	Source *source = linitial(load->source.shards);
	List *named =
		list_make4(def->delta_column, def->aux_column, def->alternate_column, def->partition_column);
	List *present = NIL;

	if (source->remote == NULL || load->source.sharded || !takes_unnamed_columns(def))
		return;
	named = list_concat(list_concat(list_concat(named, def->key_columns), def->ignore_changes),
						def->period_columns);
	each (Column, column, load->source.columns)
		if (source_facts(source, column->name) || has_text(named, column->name))
			present = lappend(present, column);
	load->source.columns = present;
}

/*
 * Describes a relation that the load reads. With `directly`, a postgres_fdw table gets a connection of our
 * own.
 */
Source *
load_describe(Load *load, Oid relid, bool directly)
{
	Source *source = source_describe(relid, directly ? load->source.connections : NULL);

	load->source.has_remotes |= source->remote != NULL;
	return source;
}

/*
 * Asks other servers ahead for the descriptions that load_open_source() will need, and returns a bare Source
 * for each. The caller has locked the load's tables, and acts as its owner.
 */
List *
load_ask_descriptions(Definition *def, Connections *connections)
{
	List *relids = shard_relids(def->source);
	List *sources = NIL;

	if (def->delta_expression || (relids == NIL && !is_postgres_fdw_table(def->source)))
		return NIL;
	load_check_source_rights(&(Load){.def = def});
	foreach_oid (relid, relids ? relids : list_make1_oid(def->source))
		if (is_postgres_fdw_table(relid))
			sources = lappend(sources, source_ask_description(relid, connections));
	return sources;
}

/*
 * Does the first step of resolving, which finds the source's columns and shards. The caller acts as the
 * load's owner, in all three steps.
 */
Load *
load_open_source(Definition *def, Connections *connections)
{
	Load *load = palloc0(sizeof(Load));

	load->def = def;
	load->name = def->name;
	load->source.connections = connections;
	load_lock_relation(def, def->source, "source");
	check_source_kind(def);
	refuse_shard(def, "source", def->source);
	refuse_shard(def, "target", def->target);
	load_check_source_rights(load);
	load->source.alias = get_rel_name(def->source);
	load->source.columns = columns_of_relation(def->source);
	load->source.relations = list_make1_oid(def->source);

	List *relids = shard_relids(def->source);

	load->source.sharded = relids != NIL;
	if (!load->source.sharded)
		relids = list_make1_oid(def->source);

	/* A delta expression is written for this server, so its rows have to come through the wrapper. */
	foreach_oid (relid, relids)
		load->source.shards =
			lappend(load->source.shards, load_describe(load, relid, def->delta_expression == NULL));

	/* For a load that is not stored yet, such a column is a mistake in the foreign table. */
	if (ItemPointerIsValid(&def->stored.tid))
		hide_dropped_remote_columns(load);
	return load;
}

/* Notes that rows which were delivered may come again. A load that would double them stops until a reload. */
void
load_lose_position(const Load *load, State *state, const char *reason)
{
	state_doubt(state, reason);
	state->position_lost |= load->policy.doubles_repeats;
}
