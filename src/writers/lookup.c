/*
 * Finding the target's rows that have a key. Where the key decides the partition, only that one is opened and
 * locked; otherwise all are searched. The executor's routing cannot serve here, since it needs a whole row
 * and fails on a key that no partition takes.
 */
#include "delta_load.h"

#include "access/tableam.h"
#include "catalog/partition.h"
#include "partitioning/partbounds.h"
#include "partitioning/partdesc.h"
#include "storage/bufmgr.h"
#include "utils/partcache.h"
#include "utils/syscache.h"

#include "writers/lookup.h"

/* Reading and hashing a page of the target takes about as long as this many searches of an index. */
#define SEARCHES_PER_PAGE 8

/* Planning a join takes at least as long as this many searches in each partition. */
#define SEARCHES_PER_PLAN 100

/* Returns the delta's columns that make the table's partition key, or NULL unless the load's key has them. */
static int *
routing_columns_of(const Load *load, Relation table)
{
	PartitionKey key = RelationGetPartitionKey(table);
	int *columns = palloc(key->partnatts * sizeof(int));

	for (int i = 0; i < key->partnatts; i++)
	{
		columns[i] = column_index(load->map.stored, routing_column(table, i));
		if (!list_member_int(load->map.key, columns[i]))
			return NULL;
	}
	return columns;
}

/*
 * Returns a registered snapshot for a partition that has just been locked. A statement takes its locks before
 * its snapshot. The handle's is older, and would show no rows in a partition that has been rewritten since.
 */
static Snapshot
snapshot_for(const Handle *handle, Relation partition)
{
	Snapshot snapshot = handle->executor->es_snapshot;
	HeapTuple class = SearchSysCache1(RELOID, ObjectIdGetDatum(RelationGetRelid(partition)));

	if (!HeapTupleIsValid(class))
		elog(ERROR, "cache lookup failed for relation %u", RelationGetRelid(partition));

	bool is_altered = XidInMVCCSnapshot(HeapTupleHeaderGetXmin(class->t_data), snapshot);

	ReleaseSysCache(class);
	if (!is_altered || IsolationUsesXactSnapshot())
		return RegisterSnapshot(snapshot);

	/* Registering makes a copy, which must still hide what has been written since the handle was opened. */
	Snapshot later = RegisterSnapshot(GetTransactionSnapshot());

	later->curcid = snapshot->curcid;
	return later;
}

/* Prepares a table that holds rows for being searched and changed. */
static void
open_leaf(Handle *handle, Part *part)
{
	const Purpose *purpose = &handle->purpose;
	List *conditions = purpose->conditions;
	List **slots = &handle->executor->es_tupleTable;
	bool is_root = part->table == handle->table;

	if (is_root)
		part->info = handle_result_relation(handle);
	else
	{
		check_partition(handle, part->table);
		part->info = makeNode(ResultRelInfo);
		InitResultRelInfo(part->info, part->table, 0, handle->root, 0);
		part->from_root =
			convert_tuples_by_name(RelationGetDescr(handle->table), RelationGetDescr(part->table));
		set_root_to_child_map(part->info, part->from_root);
	}
	if (part->from_root)
	{
		part->to_root =
			convert_tuples_by_name(RelationGetDescr(part->table), RelationGetDescr(handle->table));
		part->converted = table_slot_create(part->table, slots);
		conditions = map_partition_varattnos(conditions, 1, part->table, handle->table);
	}
	if (purpose->updates || purpose->deletes)
		CheckCmdReplicaIdentity(part->table, purpose->deletes ? CMD_DELETE : CMD_UPDATE);
	if (purpose->updates)
		ExecOpenIndices(part->info, false);
	handle_prepare_triggers(handle, part->info);
	part->snapshot =
		is_root ? RegisterSnapshot(handle->executor->es_snapshot) : snapshot_for(handle, part->table);
	part->found = table_slot_create(part->table, slots);
	part->probe = probe_create(handle->load, part->table, conditions, !is_root);
	if (part->probe == NULL)
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("the index on the key of \"%s\" is too new for this transaction",
					   RelationGetRelationName(part->table)),
				errhint("Run the load again."));
	handle->lookup->allows_twins |= !probe_is_unique(part->probe);
}

static Part *
open_part(Handle *handle, Oid relid)
{
	MemoryContext caller = MemoryContextSwitchTo(handle->executor->es_query_cxt);
	Part *part = palloc0(sizeof(Part));

	part->table = table_open(relid, RowExclusiveLock);
	if (part->table->rd_rel->relkind == RELKIND_PARTITIONED_TABLE)
	{
		part->partitions = PartitionDirectoryLookup(handle->executor->es_partition_directory, part->table);
		part->children = palloc0(part->partitions->nparts * sizeof(Part *));
		part->routing_columns = routing_columns_of(handle->load, part->table);
	}
	else
		open_leaf(handle, part);
	handle->lookup->opened = lappend(handle->lookup->opened, part);
	MemoryContextSwitchTo(caller);
	return part;
}

static Lookup *
lookup_of(Handle *handle)
{
	if (handle->lookup)
		return handle->lookup;

	MemoryContext caller = MemoryContextSwitchTo(handle->executor->es_query_cxt);
	Lookup *lookup = handle->lookup = palloc0(sizeof(Lookup));
	List **slots = &handle->executor->es_tupleTable;

	lookup->condition = ExecInitQual(handle->purpose.conditions, NULL);
	lookup->as_root = ExecAllocTableSlot(slots, RelationGetDescr(handle->table), &TTSOpsVirtual);
	lookup->changed = ExecAllocTableSlot(slots, RelationGetDescr(handle->table), &TTSOpsHeapTuple);
	lookup->root = open_part(handle, RelationGetRelid(handle->table));
	if (!handle->way->is_partitioned)
		lookup->candidates = list_make1(lookup->root);
	MemoryContextSwitchTo(caller);
	return lookup;
}

/* Returns the number of the partition that takes the key, or -1. */
static int
partition_for_key(const Part *parent, Row row)
{
	PartitionKey key = RelationGetPartitionKey(parent->table);
	PartitionBoundInfo bounds = parent->partitions->boundinfo;
	Datum values[PARTITION_MAX_KEYS] = {0};
	bool nulls[PARTITION_MAX_KEYS] = {0};
	bool has_null = false;
	bool is_equal = false;
	int number = -1;

	if (parent->partitions->nparts == 0)
		return -1;
	for (int i = 0; i < key->partnatts; i++)
	{
		values[i] = row.values[parent->routing_columns[i]];
		nulls[i] = row.nulls[parent->routing_columns[i]];
		has_null |= nulls[i];
	}
	if (key->strategy == PARTITION_STRATEGY_HASH)
		number = bounds->indexes[compute_partition_hash_value(key->partnatts, key->partsupfunc,
															  key->partcollation, values, nulls) %
								 bounds->nindexes];
	else if (key->strategy == PARTITION_STRATEGY_LIST && has_null)
		number = bounds->null_index;
	else if (key->strategy == PARTITION_STRATEGY_LIST)
	{
		int bound =
			partition_list_bsearch(key->partsupfunc, key->partcollation, bounds, values[0], &is_equal);

		number = bound >= 0 && is_equal ? bounds->indexes[bound] : -1;
	}
	else if (!has_null)
		number =
			bounds->indexes[1 + partition_range_datum_bsearch(key->partsupfunc, key->partcollation, bounds,
															  key->partnatts, values, &is_equal)];
	return number >= 0 ? number : bounds->default_index;
}

/*
 * Adds the tables at or below `part` that may hold the key to the candidates; all of them if `key` is NULL.
 */
static void
add_candidates(Handle *handle, Part *part, const Row *key)
{
	if (part->partitions == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(handle->executor->es_query_cxt);

		handle->lookup->candidates = lappend(handle->lookup->candidates, part);
		MemoryContextSwitchTo(caller);
		return;
	}

	bool is_routed = key && part->routing_columns;
	int first = is_routed ? partition_for_key(part, *key) : 0;
	int last = is_routed ? first : part->partitions->nparts - 1;

	check_stack_depth();
	for (int i = Max(first, 0); i <= last; i++)
	{
		if (part->children[i] == NULL)
			part->children[i] = open_part(handle, part->partitions->oids[i]);
		add_candidates(handle, part->children[i], key);
	}
}

static void
find_candidates(Handle *handle, Lookup *lookup, const Row *key)
{
	list_free(lookup->candidates);
	lookup->candidates = NIL;
	add_candidates(handle, lookup->root, key);
}

/*
 * Is it cheaper to look for that many keys one by one than to read the whole target? That is in doubt only if
 * each has to be looked for in all partitions. Their real sizes decide, and not their statistics.
 */
bool
lookup_beats_join(Handle *handle, int64 keys)
{
	int64 pages = 0;

	if (handle->way->routes_by_key || keys <= SEARCHES_PER_PLAN)
		return true;

	Lookup *lookup = lookup_of(handle);

	find_candidates(handle, lookup, NULL);
	each (Part, part, lookup->candidates)
		pages += RelationGetNumberOfBlocks(part->table);
	return (keys - SEARCHES_PER_PLAN) * list_length(lookup->candidates) <= pages * SEARCHES_PER_PAGE;
}

/* Begins to look for the key of a row of the delta, which has to stay valid meanwhile. */
void
lookup_start(Handle *handle, Row key)
{
	Lookup *lookup = lookup_of(handle);

	if (handle->way->is_partitioned)
		find_candidates(handle, lookup, &key);
	lookup->key = key;
	lookup->next = 0;
	lookup->is_renewed = false;
}

/* Fetches the next row that has the key into lookup->current->found. Only one table at a time keeps pins. */
static bool
fetch_next(Lookup *lookup)
{
	while (lookup->next == 0 || !probe_next(lookup->current->probe, lookup->current->found))
	{
		if (lookup->next == list_length(lookup->candidates))
			return false;

		Part *part = list_nth(lookup->candidates, lookup->next++);

		if (lookup->current && lookup->current != part)
		{
			ExecClearTuple(lookup->current->found);
			probe_rest(lookup->current->probe);
		}
		lookup->current = part;
		probe_start(part->probe, lookup->key, part->snapshot);
	}
	return true;
}

/* Has a row of the target still the key that is looked for? */
static bool
has_key(const Handle *handle, Row found)
{
	const Mapping *map = &handle->load->map;
	Row key = handle->lookup->key;

	for (int i = 0; i < list_length(map->key); i++)
	{
		int index = list_nth_int(map->key, i);
		int place = handle->way->places[index];

		if (compare_values(list_nth(map->stored, index), (Row){&key.values[index], &key.nulls[index]},
						   (Row){&found.values[place], &found.nulls[place]}, 0) != 0)
			return false;
	}
	return true;
}

/*
 * Finds the next row that has the key and meets the conditions, in the target's layout. If another
 * transaction has got in the way of changing the last one, that row comes again, as it is now.
 */
bool
lookup_next(Handle *handle, Row *found)
{
	Lookup *lookup = handle->lookup;
	ExprContext *context = GetPerTupleExprContext(handle->executor);

	while (lookup->is_renewed || fetch_next(lookup))
	{
		Part *part = lookup->current;
		TupleTableSlot *slot =
			part->to_root ? execute_attr_map_slot(part->to_root->attrMap, part->found, lookup->as_root)
						  : part->found;
		bool is_renewed = lookup->is_renewed;

		CHECK_FOR_INTERRUPTS();
		lookup->is_renewed = false;
		slot_getallattrs(slot);
		*found = (Row){slot->tts_values, slot->tts_isnull};
		context->ecxt_scantuple = slot;
		if ((!is_renewed || has_key(handle, *found)) && ExecQualAndReset(lookup->condition, context))
			return true;
	}
	return false;
}

/* Closes the tables that were opened for searching. Their locks are kept. */
void
lookup_end(Handle *handle)
{
	if (handle->lookup == NULL)
		return;
	each (Part, part, handle->lookup->opened)
	{
		if (part->probe)
			probe_end(part->probe);
		UnregisterSnapshot(part->snapshot);
		if (part->info && part != handle->lookup->root)
			ExecCloseIndices(part->info);
		table_close(part->table, NoLock);
	}
}
