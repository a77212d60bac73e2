/* Resolving a definition, and keeping the result until something that it rests on changes. */
#include "delta_load.h"

#include "access/relation.h"
#include "catalog/pg_inherits.h"
#include "utils/hsearch.h"
#include "utils/rls.h"
#include "utils/syscache.h"

#include "catalog/definition.h"
#include "catalog/record.h"
#include "load/load.h"
#include "load/mapping.h"
#include "remote/connection.h"
#include "source/premises.h"
#include "source/source.h"
#include "util/column.h"
#include "util/sql.h"
#include "util/strings.h"

#define MAX_CACHED_LOADS 2048

typedef struct CachedLoad
{
	int32 load_id;
	Load *load;
	MemoryContext context;
	List *relids; /* NIL stands for all */
	bool stale;
} CachedLoad;

static HTAB *cache;
static uint64 invalidations;

static void
relation_changed(Datum arg, Oid relid)
{
	HASH_SEQ_STATUS scan;
	CachedLoad *cached;

	invalidations++;
	hash_seq_init(&scan, cache);
	while ((cached = hash_seq_search(&scan)) != NULL)
		cached->stale |=
			!OidIsValid(relid) || cached->relids == NIL || list_member_oid(cached->relids, relid);
}

static void
object_changed(Datum arg, int cache_id, uint32 hash)
{
	relation_changed(arg, InvalidOid);
}

static void
create_cache(void)
{
	HASHCTL control = {.keysize = sizeof(int32), .entrysize = sizeof(CachedLoad)};
	static const int catalogs[] = {PROCOID,          TYPEOID,        OPEROID,  NAMESPACEOID,
								   FOREIGNSERVEROID, USERMAPPINGOID, SEQRELID, ENUMOID};

	cache = hash_create("delta_load loads", 16, &control, HASH_ELEM | HASH_BLOBS);
	CacheRegisterRelcacheCallback(relation_changed, 0);
	for (size_t i = 0; i < lengthof(catalogs); i++)
		CacheRegisterSyscacheCallback(catalogs[i], object_changed, 0);
}

/* The lock keeps the relation's shape for the rest of the transaction, and blocks no writer. */
static void
lock_relation(const Definition *def, Oid relid, const char *option)
{
	if (!OidIsValid(relid))
		return;
	LockRelationOid(relid, AccessShareLock);
	if (!SearchSysCacheExists1(RELOID, ObjectIdGetDatum(relid)))
		load_error(def->name, ERRCODE_UNDEFINED_TABLE,
				   "Change the option in delta_load.loads, or drop the load.", "its %s does not exist",
				   option);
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

/* Rows that come over libpq, or from partitions one by one, pass no check of the executor's on the source
 * itself. */
void
load_check_source_rights(const Load *load)
{
	Oid relids[] = {load->def->source, load->def->history_table};

	for (size_t i = 0; i < lengthof(relids) && OidIsValid(relids[i]); i++)
	{
		if (!may_select(relids[i], load->needed))
			aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, get_rel_name(relids[i]));
		check_enable_rls(relids[i], InvalidOid, false);
	}
}

/* Each server's sequences and clock run on their own, so foreign partitions need a position each. */
static List *
shard_relids(Oid source)
{
	List *leaves = NIL;
	bool any_foreign = false;
	ListCell *cell;

	if (get_rel_relkind(source) != RELKIND_PARTITIONED_TABLE)
		return NIL;
	foreach (cell, find_all_inheritors(source, AccessShareLock, NULL))
	{
		char kind = get_rel_relkind(lfirst_oid(cell));

		any_foreign |= kind == RELKIND_FOREIGN_TABLE;
		if (kind != RELKIND_PARTITIONED_TABLE)
			leaves = lappend_oid(leaves, lfirst_oid(cell));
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
	Source *source = linitial(load->shards);
	List *named =
		list_make4(def->delta_column, def->aux_column, def->alternate_column, def->partition_column);
	List *present = NIL;

	if (source->remote == NULL || load->sharded || def->columns)
		return;
	named = list_concat(list_concat(list_concat(named, def->key_columns), def->ignore_changes),
						def->period_columns);
	each (Column, column, load->source_columns)
		if (source_facts(source, column->name) || has_text(named, column->name))
			present = lappend(present, column);
	load->source_columns = present;
}

/* The first step of resolving. The caller acts as the owner, here and below. */
Load *
load_open_source(Definition *def)
{
	Load *load = palloc0(sizeof(Load));
	ListCell *cell;

	load->def = def;
	load->name = def->name;
	lock_relation(def, def->source, "source");
	check_source_kind(def);
	load_check_source_rights(load);
	load->alias = get_rel_name(def->source);
	load->source_columns = columns_of_relation(def->source);
	load->relations = list_make1_oid(def->source);

	List *relids = shard_relids(def->source);

	load->sharded = relids != NIL;

	/* A delta expression is written for this server, so its rows have to come through the wrapper. */
	foreach (cell, load->sharded ? relids : load->relations)
		load->shards = lappend(
			load->shards, source_describe(lfirst_oid(cell), def->delta_expression ? NULL : &load->remotes));

	/* For a load that is not stored yet, such a column is a mistake in the foreign table. */
	if (ItemPointerIsValid(&def->stored.tid))
		hide_dropped_remote_columns(load);
	return load;
}

static Load *
resolve(Definition *def)
{
	Load *load = load_open_source(def);

	load_map(load);
	load_match_target(load);
	return load;
}

/*
 * A user's expression may draw on any table, also on one that is created later. A composite type is a
 * relation too, of which only the premises know.
 */
static List *
relids_rested_on(const Load *load)
{
	const Definition *def = load->def;

	if (def->columns || def->order_by || def->delta_expression)
		return NIL;
	each (Premise, premise, load->premises)
		if (premise->effect == CHANGES_TYPE)
			return NIL;
	return list_concat(relations_behind(load->relations, false),
					   list_make2_oid(def->target, def->history_table));
}

static void
remember(Load *load, MemoryContext context, uint64 invalidations_before)
{
	MemoryContext caller = MemoryContextSwitchTo(context);
	List *relids = relids_rested_on(load);
	CachedLoad *cached = hash_search(cache, &load->def->load_id, HASH_ENTER, NULL);

	MemoryContextSwitchTo(caller);
	MemoryContextSetParent(context, CacheMemoryContext);
	*cached = (CachedLoad){load->def->load_id, load, context, relids, invalidations != invalidations_before};
}

/* An outer run may still be using the load, so its memory lasts until the transaction ends. */
static void
forget(CachedLoad *cached)
{
	MemoryContextSetParent(cached->context, TopTransactionContext);
	hash_search(cache, &cached->load_id, HASH_REMOVE, NULL);
}

static void
forget_all(void)
{
	HASH_SEQ_STATUS scan;
	CachedLoad *cached;

	hash_seq_init(&scan, cache);
	while ((cached = hash_seq_search(&scan)) != NULL)
		forget(cached);
}

/* Loads that connect to other servers are resolved every time: nothing tells us of a change there. */
Load *
load_open(Definition *def)
{
	if (cache == NULL)
		create_cache();
	lock_relation(def, def->source, "source");
	lock_relation(def, def->target, "target");
	lock_relation(def, def->history_table, "history_table");
	lock_relation(def, def->tracking_table, "tracking_table");

	CachedLoad *cached = hash_search(cache, &def->load_id, HASH_FIND, NULL);

	if (cached && !cached->stale && cached->load->def->stored.xmin == def->stored.xmin &&
		ItemPointerEquals(&cached->load->def->stored.tid, &def->stored.tid))
	{
		load_check_source_rights(cached->load);
		return cached->load;
	}
	if (cached)
		forget(cached);
	if (hash_get_num_entries(cache) >= MAX_CACHED_LOADS)
		forget_all();

	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load load", ALLOCSET_START_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	uint64 invalidations_before = invalidations;
	Load *load = resolve(record_copy(&definition_type, def));

	MemoryContextSwitchTo(caller);
	load_check_source_rights(load);
	if (load->remotes == NIL && !load->sharded)
		remember(load, context, invalidations_before);
	return load;
}

void
load_close(Load *load)
{
	each (Remote, remote, load->remotes)
		remote_close(remote);
	load->remotes = NIL;
}
