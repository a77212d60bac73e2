/*
 * Writing to a plain table without SQL: inserts many rows at a time, and merges by probing the key's index.
 *
 * It serves only targets on which SQL would do nothing more than check constraints and update indexes, and
 * checks the owner's rights itself. A row that it cannot deal with is left to the writer's statements.
 */
#include "delta_load.h"

#include "access/genam.h"
#include "access/heapam.h"
#include "access/hio.h"
#include "access/tableam.h"
#include "catalog/index.h"
#include "catalog/namespace.h"
#include "catalog/pg_am.h"
#include "executor/executor.h"
#include "storage/bufmgr.h"

#include "load/mapping.h"
#include "load/row.h"
#include "monitor/progress.h"
#include "writers/direct.h"
#include "writers/ordinary.h"
#include "writers/probe.h"
#include "writers/replace.h"

#define BATCH_ROWS 1000
#define BATCH_BYTES ((size_t) 256 * 1024)
#define MIN_ROWS_TO_REINDEX 20000

typedef struct Direct
{
	Relation table;
	EState *executor;
	ResultRelInfo *info;
	CommandId command;
	int *places; /* of the delta's columns in the table */
	int run_id_place;
	int deleted_at_place;
	Row new_row;
	bool was_empty;
	bool defers_indexes;

	BulkInsertState bulk;
	size_t inserted_bytes;
	TupleTableSlot *batch[BATCH_ROWS];
	int batch_rows;
	size_t batch_bytes;
	int64 inserted;

	Probe *probe; /* NULL if there is nothing to find */
	Snapshot snapshot;
	TupleTableSlot *found;
	TupleTableSlot *updated;
} Direct;

static int
place_of(const Load *load, const char *name)
{
	return get_attnum(load->def->target, name) - 1;
}

static bool
is_plain_table(const Load *load, Relation table)
{
	TupleDesc desc = RelationGetDescr(table);
	List *managed = managed_columns(load);

	if (table->rd_rel->relam != HEAP_TABLE_AM_OID || table->rd_rel->relispartition ||
		table->rd_rel->relhassubclass || table->trigdesc || table->rd_rules || table->rd_rel->relrowsecurity)
		return false;
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);
		Column *own = find_column(managed, NameStr(attribute->attname));

		if (attribute->attisdropped || find_column(load->map.stored, NameStr(attribute->attname)))
			continue;
		if (attribute->atthasdef || attribute->attidentity || attribute->attgenerated ||
			get_typtype(attribute->atttypid) == TYPTYPE_DOMAIN || get_typdefault(attribute->atttypid) ||
			(own && (own->type != attribute->atttypid || attribute->atttypmod >= 0)))
			return false;
	}
	return true;
}

/* With a second unique index the order of deletes, updates and inserts would matter. */
static Oid
mergeable_by(const Load *load, Relation table)
{
	Oid key_index = unique_key_index(load, table);
	ListCell *cell;

	foreach (cell, RelationGetIndexList(table))
	{
		Relation index = index_open(lfirst_oid(cell), RowExclusiveLock);

		if (lfirst_oid(cell) != key_index &&
			(index->rd_index->indisunique || index->rd_index->indisexclusion))
			key_index = InvalidOid;
		index_close(index, NoLock);
	}
	return key_index;
}

static Direct *
open_direct(Write *write, Relation table)
{
	const Load *load = write->load;
	Direct *direct = palloc0(sizeof(Direct));

	direct->table = table;
	direct->executor = CreateExecutorState();
	direct->info = makeNode(ResultRelInfo);
	InitResultRelInfo(direct->info, table, 0, NULL, 0);
	ExecOpenIndices(direct->info, false);
	CommandCounterIncrement();
	direct->command = direct->executor->es_output_cid = GetCurrentCommandId(true);
	direct->places = palloc(list_length(load->map.stored) * sizeof(int));
	each (Column, column, load->map.stored)
		direct->places[index_of(column)] = place_of(load, column->name);
	direct->run_id_place = load->def->run_id_column ? place_of(load, load->def->run_id_column) : -1;
	direct->deleted_at_place = load->policy.marks_deletes ? place_of(load, DELETED_AT) : -1;
	direct->new_row = make_row(RelationGetDescr(table)->natts);
	direct->bulk = GetBulkInsertState();
	direct->was_empty = RelationGetNumberOfBlocks(table) == 0;
	direct->defers_indexes = direct->was_empty && direct->info->ri_NumIndices > 0 &&
							 write->outline->commits_soon &&
							 owns_relation(RelationGetRelid(table), GetUserId());
	return direct;
}

static Direct *
begin(Write *write, bool merging)
{
	const Load *load = write->load;
	AclMode rights = merging ? ACL_INSERT | ACL_UPDATE | ACL_SELECT : ACL_INSERT;

	if (!setting_fast_paths || load->target.filter ||
		get_rel_relkind(load->def->target) != RELKIND_RELATION ||
		pg_class_aclmask(load->def->target, GetUserId(), rights, ACLMASK_ALL) != rights)
		return NULL;

	Relation table = table_open(load->def->target, RowExclusiveLock);
	Oid key_index = merging ? mergeable_by(load, table) : InvalidOid;

	/* This fails without USAGE on the schema, as any statement that names the table would. */
	(void) LookupExplicitNamespace(get_namespace_name(RelationGetNamespace(table)), false);
	if (!is_plain_table(load, table) || (merging && !OidIsValid(key_index)) ||
		!direct_write_is_equivalent(load, table))
	{
		table_close(table, NoLock);
		return NULL;
	}
	if (write->writer->empties_target)
		empty_target(write);
	if (merging && (load->map.compared || load->policy.marks_deletes))
		CheckCmdReplicaIdentity(table, CMD_UPDATE);

	Direct *direct = open_direct(write, table);

	if (merging && !direct->was_empty)
	{
		List **slots = &direct->executor->es_tupleTable;

		direct->snapshot = RegisterSnapshot(GetTransactionSnapshot());
		direct->probe = probe_begin(load, table, key_index, direct->snapshot);
		direct->found = table_slot_create(table, slots);
		direct->updated = ExecAllocTableSlot(slots, RelationGetDescr(table), &TTSOpsHeapTuple);
	}
	return direct;
}

/* Begins at the first row, so that an idle run locks and writes nothing. */
static Direct *
direct_of(Write *write, bool merging)
{
	if (!write->direct_tried)
	{
		MemoryContext caller = MemoryContextSwitchTo(write->context);

		write->direct_tried = true;
		write->direct = begin(write, merging);
		MemoryContextSwitchTo(caller);
	}
	return write->direct;
}

/* Did a direct write find the target empty, so that it has no keys to delete? */
bool
direct_found_empty_target(const Write *write)
{
	return write->direct && write->direct->was_empty;
}

static void
index_row(Direct *direct, TupleTableSlot *slot, bool update, UpdatedIndexes which)
{
	MemoryContext caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(direct->executor));

	insert_index_entries(direct->info, slot, direct->executor, update, which);
	MemoryContextSwitchTo(caller);
	ResetPerTupleExprContext(direct->executor);
}

static void
flush(Direct *direct)
{
	if (direct->batch_rows == 0)
		return;

	MemoryContext caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(direct->executor));

	direct->inserted_bytes += direct->batch_bytes;

	/*
	 * A bulk insert keeps to a ring of buffers. As for a scan, that pays only if it would displace much of
	 * the cache.
	 */
	bool is_large = direct->inserted_bytes / BLCKSZ > (size_t) NBuffers / 4;

	table_multi_insert(direct->table, direct->batch, direct->batch_rows, direct->command,
					   direct->was_empty ? TABLE_INSERT_SKIP_FSM : 0, is_large ? direct->bulk : NULL);
	MemoryContextSwitchTo(caller);
	ResetPerTupleExprContext(direct->executor);
	for (int i = 0; i < direct->batch_rows; i++)
	{
		if (!direct->defers_indexes && direct->info->ri_NumIndices > 0)
			index_row(direct, direct->batch[i], false, ALL_INDEXES);
		ExecClearTuple(direct->batch[i]);
	}
	direct->inserted += direct->batch_rows;
	direct->batch_rows = 0;
	direct->batch_bytes = 0;
}

static void
check_constraints(Direct *direct, TupleTableSlot *slot, HeapTuple tuple)
{
	TupleDesc desc = slot->tts_tupleDescriptor;
	bool to_check = desc->constr && desc->constr->num_check > 0;
	bool has_nulls = HeapTupleHasNulls(tuple) || (int) HeapTupleHeaderGetNatts(tuple->t_data) < desc->natts;

	slot->tts_tableOid = RelationGetRelid(direct->table);
	for (int i = 0; has_nulls && i < desc->natts && !to_check; i++)
		to_check = TupleDescAttr(desc, i)->attnotnull && heap_attisnull(tuple, i + 1, NULL);
	if (!to_check)
		return;
	ExecConstraints(direct->info, slot, direct->executor);
	ResetPerTupleExprContext(direct->executor);
}

static HeapTuple
store_new_row(Write *write, Direct *direct, TupleTableSlot *slot)
{
	Row row = direct->new_row;

	if (direct->run_id_place >= 0)
		row_set(row, direct->run_id_place, Int64GetDatum(run_id_of(write->record)));

	MemoryContext caller = MemoryContextSwitchTo(slot->tts_mcxt);
	HeapTuple tuple = heap_form_tuple(slot->tts_tupleDescriptor, row.values, row.nulls);

	MemoryContextSwitchTo(caller);
	ExecStoreHeapTuple(tuple, slot, true);
	return tuple;
}

static TupleTableSlot *
next_slot(Direct *direct)
{
	TupleTableSlot **slot = &direct->batch[direct->batch_rows];

	if (*slot == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(direct->executor->es_query_cxt);

		/* A copy of the descriptor needs no pin, of which a thousand would be slow. */
		*slot = MakeSingleTupleTableSlot(direct->batch_rows == 0
											 ? CreateTupleDescCopyConstr(RelationGetDescr(direct->table))
											 : direct->batch[0]->tts_tupleDescriptor,
										 &TTSOpsHeapTuple);
		MemoryContextSwitchTo(caller);
	}
	return *slot;
}

/* The tuple has been stored in next_slot(). */
static void
add_to_batch(Write *write, Direct *direct, HeapTuple tuple)
{
	check_constraints(direct, direct->batch[direct->batch_rows], tuple);
	direct->batch_bytes += tuple->t_len;
	write->record->rows_inserted++;
	if (++direct->batch_rows == BATCH_ROWS || direct->batch_bytes >= BATCH_BYTES)
		flush(direct);
}

static void
insert(Write *write, Direct *direct, Row row)
{
	TupleTableSlot *slot = next_slot(direct);
	int width = list_length(write->load->map.stored);

	memset(direct->new_row.nulls, true, slot->tts_tupleDescriptor->natts * sizeof(bool));
	for (int i = 0; i < width; i++)
	{
		direct->new_row.values[direct->places[i]] = row.values[i];
		direct->new_row.nulls[direct->places[i]] = row.nulls[i];
	}
	add_to_batch(write, direct, store_new_row(write, direct, slot));
}

/* Would every row of a whole source be inserted, and is it laid out as the table's rows are? */
bool
direct_takes_tuples(Write *write)
{
	const Load *load = write->load;
	bool merging = write->writer->updates_in_place;
	bool only_inserts = (write->writer->empties_target && load->policy.whole_source) ||
						(write->writer->keeps_log && !write->deletes_rows && !write->outline->reloading);

	if ((!merging && !only_inserts) || OidIsValid(load->def->tracking_table) ||
		!same_texts(column_names(load->map.stored), column_names(load->target.columns)))
		return false;

	Direct *direct = direct_of(write, merging);
	TupleDesc desc = direct ? RelationGetDescr(direct->table) : NULL;

	/* A tuple that predates a column would take on that column's default. */
	return direct && direct->probe == NULL && desc->natts == list_length(load->map.stored) &&
		   !(desc->constr && desc->constr->missing);
}

/* Inserts a tuple as it is, once direct_takes_tuples() has agreed. */
void
direct_insert_tuple(Write *write, TupleTableSlot *from)
{
	Direct *direct = write->direct;

	add_to_batch(write, direct, ExecFetchSlotHeapTuple(ExecCopySlot(next_slot(direct), from), false, NULL));
}

/* Inserts a row directly. Returns false if it has to be left to the statements. */
bool
direct_insert(Write *write, Row row)
{
	Direct *direct = direct_of(write, false);

	if (direct)
		insert(write, direct, row);
	return direct != NULL;
}

static bool
differs(const Load *load, const Direct *direct, Row row, Row old)
{
	ListCell *cell;

	foreach (cell, load->map.compared)
	{
		int place = direct->places[lfirst_int(cell)];

		if (!same_image(TupleDescAttr(RelationGetDescr(direct->table), place), row, lfirst_int(cell), old,
						place))
			return true;
	}
	return direct->deleted_at_place >= 0 && !old.nulls[direct->deleted_at_place];
}

/* False if another transaction has changed the row: SQL knows what to do then. */
static bool
update(Write *write, Direct *direct, Row row)
{
	Row old = {direct->found->tts_values, direct->found->tts_isnull};
	int width = RelationGetDescr(direct->table)->natts;
	TM_FailureData failure;
	LockTupleMode lock;
	UpdatedIndexes which;
	ListCell *cell;

	slot_getallattrs(direct->found);
	if (!differs(write->load, direct, row, old))
		return true;
	memcpy(direct->new_row.values, old.values, width * sizeof(Datum));
	for (int i = 0; i < width; i++)
		direct->new_row.nulls[i] = old.nulls[i] || i == direct->deleted_at_place ||
								   TupleDescAttr(RelationGetDescr(direct->table), i)->attisdropped;
	foreach (cell, write->load->map.updated)
	{
		direct->new_row.values[direct->places[lfirst_int(cell)]] = row.values[lfirst_int(cell)];
		direct->new_row.nulls[direct->places[lfirst_int(cell)]] = row.nulls[lfirst_int(cell)];
	}
	check_constraints(direct, direct->updated, store_new_row(write, direct, direct->updated));
	if (table_tuple_update(direct->table, &direct->found->tts_tid, direct->updated, direct->command,
						   direct->snapshot, InvalidSnapshot, true, &failure, &lock, &which) != TM_Ok)
		return false;
	if (needs_index_entries(which))
		index_row(direct, direct->updated, true, which);
	write->record->rows_updated++;
	return true;
}

/*
 * Inserts or updates a row directly, or returns false. No key comes twice in a delta, so rows that still
 * wait in the batch need not be found.
 */
bool
direct_merge(Write *write, Row row)
{
	const Load *load = write->load;
	Direct *direct = row_flag(row, extra_at(load, EXTRA_GONE)) ? NULL : direct_of(write, true);

	if (direct == NULL)
		return false;
	for (int i = 0; i < list_length(load->map.key); i++)
		if (row.nulls[list_nth_int(load->map.key, i)])
			return false;
	if (direct->probe && probe_find(direct->probe, row, direct->found))
		return update(write, direct, row);
	insert(write, direct, row);
	return true;
}

/*
 * Rebuilding shuts out the table's readers until the commit, so it is done only if nobody has to be waited
 * for.
 */
static bool
lock_for_rebuild(const Direct *direct)
{
	bool locked =
		direct->inserted >= MIN_ROWS_TO_REINDEX && ConditionalLockRelation(direct->table, ShareLock);

	for (int i = 0; i < direct->info->ri_NumIndices && locked; i++)
	{
		Relation index = direct->info->ri_IndexRelationDescs[i];

		/* A rebuild evaluates expressions under other settings than an insert does. */
		locked = RelationGetIndexExpressions(index) == NIL && RelationGetIndexPredicate(index) == NIL &&
				 index->rd_refcnt == 1 && index->rd_index->indisvalid &&
				 ConditionalLockRelation(index, AccessExclusiveLock);
	}
	return locked;
}

static void
index_inserted_rows(Direct *direct)
{
	TableScanDesc scan = table_beginscan_strat(direct->table, SnapshotSelf, 0, NULL, true, false);
	TupleTableSlot *slot = table_slot_create(direct->table, &direct->executor->es_tupleTable);

	while (table_scan_getnextslot(scan, ForwardScanDirection, slot))
	{
		HeapTupleHeader header = ExecFetchSlotHeapTuple(slot, false, NULL)->t_data;

		CHECK_FOR_INTERRUPTS();
		if (TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(header)) &&
			HeapTupleHeaderGetCmin(header) == direct->command)
			index_row(direct, slot, false, ALL_INDEXES);
	}
	table_endscan(scan);
}

/* Writes the last batch, and brings the indexes up to date if that was put off. */
void
direct_end(Write *write)
{
	Direct *direct = write->direct;
	List *to_rebuild = NIL;

	if (direct == NULL)
		return;
	flush(direct);
	FreeBulkInsertState(direct->bulk);
	table_finish_bulk_insert(direct->table, 0);
	if (direct->probe)
	{
		probe_end(direct->probe);
		UnregisterSnapshot(direct->snapshot);
	}
	if (direct->defers_indexes && lock_for_rebuild(direct))
		to_rebuild = RelationGetIndexList(direct->table);
	else if (direct->defers_indexes)
		index_inserted_rows(direct);

	char persistence = direct->table->rd_rel->relpersistence;
	ListCell *cell;

	ExecResetTupleTable(direct->executor->es_tupleTable, false);
	ExecCloseIndices(direct->info);
	FreeExecutorState(direct->executor);
	table_close(direct->table, NoLock);
	CommandCounterIncrement();
	foreach (cell, to_rebuild)
	{
		progress_phase("building indexes", -1);
		rebuild_index(lfirst_oid(cell), persistence, &(ReindexParams){0});
		CommandCounterIncrement();
	}
}
