/* Resolving a stored definition, and keeping the result until something that it rests on changes. */
#include "delta_load.h"

#include "utils/hsearch.h"

#include "load/mapping.h"
#include "run/registry.h"
#include "run/resolve.h"
#include "source/premises.h"
#include "util/basis.h"

#define MAX_CACHED_LOADS 2048

typedef struct CachedLoad
{
	int32 load_id; /* the hash key */
	Load *load;
	MemoryContext context; /* holds the load and its basis */
	Basis basis;
} CachedLoad;

static HTAB *cache;

static void
create_cache(void)
{
	HASHCTL control = {.keysize = sizeof(int32), .entrysize = sizeof(CachedLoad)};

	cache = hash_create("delta_load loads", 16, &control, HASH_ELEM | HASH_BLOBS);
}

static Load *
resolve(Definition *def, Connections *connections)
{
	Load *load = load_open_source(def, connections);

	load_map(load, reader_of(def), writer_named(def->write_mode));
	load_match_target(load);
	return load;
}

/*
 * Returns the relations that the load rests on, or NIL for all. A user's expression may draw on any table,
 * also on one that is created later. A composite type is a relation too, of which only the premises know.
 */
static List *
relids_rested_on(const Load *load)
{
	const Definition *def = load->def;

	if (def->columns || def->order_by || def->valid_from || def->delta_expression)
		return NIL;
	each (Premise, premise, load_premises(load))
		if (premise->effect == CHANGES_TYPE)
			return NIL;
	return list_concat(relations_behind(load->source.relations, false),
					   list_make2_oid(def->target, def->history_table));
}

static void
remember(Load *load, MemoryContext context, Basis basis)
{
	MemoryContext caller = MemoryContextSwitchTo(context);

	basis.relids = relids_rested_on(load);

	CachedLoad *cached = hash_search(cache, &load->def->load_id, HASH_ENTER, NULL);

	MemoryContextSwitchTo(caller);
	load->source.connections = NULL;
	MemoryContextSetParent(context, CacheMemoryContext);
	*cached = (CachedLoad){load->def->load_id, load, context, basis};
}

/* Takes a load out of the cache. An outer run may be using it, so its memory lasts for the transaction. */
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

static void
lock_tables(const Definition *def)
{
	load_lock_relation(def, def->source, "source");
	load_lock_relation(def, def->target, "target");
	load_lock_relation(def, def->history_table, "history_table");
	load_lock_relation(def, def->tracking_table, "tracking_table");
}

/* Asks other servers ahead what load_open() will ask them first. A load that is cached needs none of them. */
void
load_ask_ahead(Definition *def, Connections *connections)
{
	const Reader *reader = reader_of(def);

	if (cache && hash_search(cache, &def->load_id, HASH_FIND, NULL))
		return;
	lock_tables(def);
	each (Source, source, load_ask_descriptions(def, connections))
		if (reader->ask_for_resolve)
			reader->ask_for_resolve(def, source);
}

/*
 * Locks the load's tables and returns it resolved, as its owner. One that connects to other servers is
 * resolved every time, since nothing tells us of a change there.
 */
Load *
load_open(Definition *def, Connections *connections)
{
	if (cache == NULL)
		create_cache();
	lock_tables(def);

	CachedLoad *cached = hash_search(cache, &def->load_id, HASH_FIND, NULL);

	if (cached && basis_holds(&cached->basis) && cached->load->def->stored.xmin == def->stored.xmin &&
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
		AllocSetContextCreate(CurrentMemoryContext, "delta_load load", STEADY_CONTEXT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Basis basis = basis_for_statements();
	Load *load = resolve(record_copy(&definition_type, def), connections);

	MemoryContextSwitchTo(caller);
	load_check_source_rights(load);
	if (!load->source.has_remotes && !load->source.sharded)
		remember(load, context, basis);
	return load;
}
