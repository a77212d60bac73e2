/*
 * Which keys are live in a log that marks deletes.
 *
 * A key that has both rows and a delete in the log may have come back since, and no column says which came
 * last. So the private table logged_delete has an entry for each key whose delete was logged, which says
 * whether it has returned. An entry holds a digest of the key as its latest delete spells it.
 *
 * Version 0.1.0 kept no entries. For a key without one, the physical age of its rows decides, which a restore
 * or a rewrite can upset. The first run therefore adopts the log: it writes those answers down, along with an
 * entry whose digest is all zeros to say so.
 *
 * Queries of the target run as the load's owner. Entries are read and written directly, as in record.c, under
 * the load's lock.
 */
#include "delta_load.h"

#include "access/genam.h"
#include "access/relation.h"
#include "catalog/indexing.h"
#include "catalog/pg_am.h"
#include "utils/fmgroids.h"
#include "utils/uuid.h"

#include "catalog/query.h"
#include "writers/logged.h"

#define LOG_ROWS "\"delta_load log\""

/* The columns of logged_delete. */
enum
{
	ENTRY_LOAD_ID = 1,
	ENTRY_DIGEST,
	ENTRY_RETURNED,
};

/* The columns of key_states(), which the key's columns follow. */
enum
{
	STATE_DIGEST,
	STATE_HAS_ROW,
	STATE_HAS_DELETE,
	STATE_SEEMS_LIVE,
	STATE_COLUMNS
};

/* One load's entries, open for one pass over some keys. */
typedef struct Entries
{
	const Load *load;
	Relation table; /* NULL before ALTER EXTENSION UPDATE */
	Oid index;
	Spool *live; /* receives the live keys, if the pass looks for them */
} Entries;

static const pg_uuid_t adopted = {{0}};

static Entries
entries_open(const Load *load)
{
	if (!catalog_is_updated())
		return (Entries){.load = load};
	return (Entries){load, catalog_open("logged_delete", RowExclusiveLock),
					 catalog_relid("logged_delete_pkey"), NULL};
}

static void
entries_close(const Entries *entries)
{
	if (entries->table)
		table_close(entries->table, NoLock);
}

/* A copy of the entry with that digest, or with `above` of the first that has a greater one; else NULL. */
static HeapTuple
entry_find(const Entries *entries, Datum digest, bool above)
{
	ScanKeyData keys[2];

	if (entries->table == NULL)
		return NULL;
	ScanKeyInit(&keys[0], ENTRY_LOAD_ID, BTEqualStrategyNumber, F_INT4EQ,
				Int32GetDatum(entries->load->def->load_id));
	ScanKeyInit(&keys[1], ENTRY_DIGEST, above ? BTGreaterStrategyNumber : BTEqualStrategyNumber,
				above ? F_UUID_GT : F_UUID_EQ, digest);

	SysScanDesc scan = systable_beginscan(entries->table, entries->index, true, NULL, 2, keys);
	HeapTuple entry = heap_copytuple(systable_getnext(scan));

	systable_endscan(scan);
	return entry;
}

static bool
has_returned(const Entries *entries, HeapTuple entry)
{
	bool null;

	return DatumGetBool(heap_getattr(entry, ENTRY_RETURNED, RelationGetDescr(entries->table), &null));
}

/* `old` is what entry_find() gave for the digest. */
static void
entry_store(const Entries *entries, HeapTuple old, Datum digest, bool returned)
{
	Datum values[] = {Int32GetDatum(entries->load->def->load_id), digest, BoolGetDatum(returned)};
	bool nulls[] = {false, false, false};

	Assert(RelationGetDescr(entries->table)->natts == lengthof(values));
	if (old && has_returned(entries, old) == returned)
		return;

	HeapTuple entry = heap_form_tuple(RelationGetDescr(entries->table), values, nulls);

	if (old)
		CatalogTupleUpdate(entries->table, &old->t_self, entry);
	else
		CatalogTupleInsert(entries->table, entry);
	CommandCounterIncrement();
}

/* The key's columns in `table`, under the delta's names. */
static char *
key_in(const Load *load, const char *table)
{
	List *names = NIL;
	ListCell *cell;

	foreach (cell, load->map.key)
		names = lappend(names, psprintf("%s.\"%s\"", table, private_name(lfirst_int(cell))));
	return join_texts(names, ", ");
}

static char *
sql_digest(const char *key)
{
	return psprintf("pg_catalog.encode(pg_catalog.substr(pg_catalog.sha256(pg_catalog.convert_to("
					"ROW(%s)::pg_catalog.text, 'UTF8')), 1, %d), 'hex')::pg_catalog.uuid",
					key, UUID_LEN);
}

/* Can an index of the target find the rows of one key? */
static bool
key_is_indexed(const Write *write)
{
	const Load *load = write->load;
	Relation target = relation_open(load->def->target, AccessShareLock);
	char *first = ((Column *) list_nth(load->map.stored, linitial_int(load->map.key)))->name;
	bool indexed = false;
	ListCell *cell;

	foreach (cell, RelationGetIndexList(target))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);

		indexed |= index->rd_rel->relam == BTREE_AM_OID && index->rd_index->indisvalid &&
				   RelationGetIndexPredicate(index) == NIL &&
				   index->rd_index->indkey.values[0] == get_attnum(load->def->target, first);
		index_close(index, NoLock);
	}
	relation_close(target, NoLock);
	return indexed && !write->null_in_key[0];
}

/*
 * A query with a row for each key in the log, of the delta's rows that meet `in_delta` or of the log's rows
 * that meet `in_log`. Either may be NULL.
 *
 *     SELECT DISTINCT ON (<key>) <state>, <key> FROM <the log's rows> ORDER BY <key>, <latest delete first>
 */
static char *
key_states(const Write *write, const char *in_delta, const char *in_log)
{
	const Load *load = write->load;
	char *deleted_at = target_column(load, DELETED_AT);
	char *key = key_in(load, LOG_ROWS);
	List *items = NIL;
	ListCell *cell;

	foreach (cell, load->map.key)
	{
		Column *column = list_nth(load->map.stored, lfirst_int(cell));

		items = lappend(items, psprintf("%s AS \"%s\"", target_column(load, column->name),
										private_name(lfirst_int(cell))));
	}
	items = lappend(items, psprintf("%s AS deleted_at", deleted_at));

	/* A view's rows have no age, so there a delete counts as the latest row. */
	if (get_rel_relkind(load->def->target) == RELKIND_VIEW)
		items = lappend(items, psprintf("%s IS NULL AS age, 0 AS place", deleted_at));
	else
		items = lappend(items, psprintf("pg_catalog.age(%s.xmin) AS age, %s.ctid AS place",
										load->target.alias, load->target.alias));
	if (in_delta)
		in_log = sql_and(in_log, sql_key_match(write, load->target.alias, DELTA));

	char *rows = psprintf("SELECT %s FROM %s%s", join_texts(items, ", "), target_item(load),
						  sql_where(sql_owned(load, in_log)));

	/* OFFSET 0 makes the join probe the index key by key, whatever the log's statistics say. */
	char *from = in_delta
					 ? psprintf("(SELECT DISTINCT %s FROM " DELTA " WHERE %s) AS " DELTA ", LATERAL (%s%s)",
								key_in(load, DELTA), in_delta, rows, key_is_indexed(write) ? " OFFSET 0" : "")
					 : psprintf("(%s)", rows);

	return psprintf(
		"SELECT CASE WHEN has_delete THEN %s END, has_row, has_delete, seems_live, %s FROM ("
		"SELECT DISTINCT ON (%s) %s, deleted_at IS NOT NULL AS has_delete, "
		"pg_catalog.bool_or(deleted_at IS NULL) OVER (PARTITION BY %s) AS has_row, "
		"pg_catalog.first_value(deleted_at IS NULL) OVER (PARTITION BY %s ORDER BY age, place DESC) "
		"AS seems_live FROM %s AS " LOG_ROWS " ORDER BY %s, deleted_at DESC NULLS LAST) AS " LOG_ROWS,
		sql_digest(key), key, key, key, key, key, from, key);
}

/* A RowCallback for key_states(). */
static void
keep_if_live(Row state, void *arg)
{
	Entries *entries = arg;
	bool live = row_flag(state, STATE_HAS_ROW);

	if (live && row_flag(state, STATE_HAS_DELETE))
	{
		HeapTuple entry = entry_find(entries, state.values[STATE_DIGEST], false);

		live = entry ? has_returned(entries, entry) : row_flag(state, STATE_SEEMS_LIVE);
	}
	if (live)
		spool_put(entries->live, (Row){state.values + STATE_COLUMNS, state.nulls + STATE_COLUMNS});
}

/* The live keys, under the delta's column names. `in_delta` and `in_log` narrow them as in key_states(). */
Spool *
logged_live_keys(const Change *change, const char *in_delta, const char *in_log)
{
	Write *write = change->write;
	Entries entries = entries_open(write->load);

	entries.live = spool_create(columns_at(write->rows->columns, write->load->map.key));
	change_select(change, key_states(write, in_delta, in_log), keep_if_live, &entries);
	entries_close(&entries);
	return entries.live;
}

/* A RowCallback for key_states(). */
static void
adopt_key(Row state, void *entries)
{
	if (row_flag(state, STATE_HAS_DELETE) && entry_find(entries, state.values[STATE_DIGEST], false) == NULL)
		entry_store(entries, NULL, state.values[STATE_DIGEST], row_flag(state, STATE_SEEMS_LIVE));
}

/* Once for each load, makes entries for the deletes that the log already has. */
void
logged_adopt(Write *write)
{
	if (write->explanation || !catalog_is_updated())
		return;

	Entries entries = entries_open(write->load);
	Change change = change_of(write, NULL);

	if (entry_find(&entries, PointerGetDatum(&adopted), false) == NULL)
	{
		change_select(&change, key_states(write, NULL, NULL), adopt_key, &entries);
		entry_store(&entries, NULL, PointerGetDatum(&adopted), false);
	}
	entries_close(&entries);
}

/* A RowCallback for rows that start with a digest. */
static void
note_delete(Row row, void *entries)
{
	entry_store(entries, entry_find(entries, row.values[0], false), row.values[0], false);
}

/* Deletes were logged for `rows`, which is all that follows FROM and has the key's columns of DELTA. */
void
logged_note_deletes(const Change *change, const char *rows)
{
	if (change->write->explanation || !catalog_is_updated())
		return;

	Entries entries = entries_open(change->write->load);

	change_select(change, psprintf("SELECT %s FROM %s", sql_digest(key_in(entries.load, DELTA)), rows),
				  note_delete, &entries);
	entries_close(&entries);
}

/* A RowCallback for rows that start with a digest, or with NULL. */
static void
note_return(Row row, void *entries)
{
	HeapTuple entry = row.nulls[0] ? NULL : entry_find(entries, row.values[0], false);

	if (entry)
		entry_store(entries, entry, row.values[0], true);
}

/* The delta's live rows have been logged. */
void
logged_note_rows(Write *write)
{
	if (write->explanation)
		return;

	const Load *load = write->load;
	Entries entries = entries_open(load);
	Change change = change_of(write, NULL);
	char *live = psprintf("NOT %s", delta_extra(load, EXTRA_GONE));

	/*
	 * An update sets a key column only if equal values can differ, as 1.0 and 1.00 do. Then the log has to be
	 * asked how its delete spells the key.
	 */
	bool one_spelling =
		list_length(list_difference_int(load->map.key, load->map.updated)) == list_length(load->map.key);

	if (entry_find(&entries, PointerGetDatum(&adopted), true))
		change_select(&change,
					  one_spelling ? psprintf("SELECT %s FROM " DELTA " WHERE %s",
											  sql_digest(key_in(load, DELTA)), live)
								   : key_states(write, live, NULL),
					  note_return, &entries);
	entries_close(&entries);
}

/* When a load is dropped, or stops keeping its entries up to date. The caller holds the load's lock. */
void
logged_forget(int32 load_id)
{
	if (catalog_is_updated())
		catalog_query("DELETE FROM delta_load.logged_delete WHERE load_id = $1::int",
					  TEXTS(int_text(load_id)));
}
