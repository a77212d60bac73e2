/*
 * Which keys are live in a log that marks deletes.
 *
 * A key that has both rows and a delete in the log may have come back since, and no column says which came
 * last. So the private table logged_delete has an entry for each key whose delete was logged, which says
 * whether it has returned. An entry holds a hash of the key as its latest delete spells it.
 *
 * Version 0.1.0 kept no entries. For a key without one, the physical age of its rows decides, which a restore
 * or a rewrite can upset. The first run therefore adopts the log: it writes those answers down, along with an
 * entry whose hash is all zeros to say so.
 *
 * Queries of the target run as the load's owner. Entries are read and written directly, as in record.c, under
 * the load's lock.
 */
#include "delta_load.h"

#include "access/genam.h"
#include "catalog/indexing.h"
#include "utils/fmgroids.h"
#include "utils/uuid.h"

#include "catalog/query.h"
#include "neighbours/timescale.h"
#include "writers/logged.h"

/* The columns of logged_delete. */
enum
{
	ENTRY_LOAD_ID = 1,
	ENTRY_HASH,
	ENTRY_RETURNED,
};

/* The columns of key_states(), which the key's columns follow. */
enum
{
	STATE_HASH,
	STATE_HAS_ROW,
	STATE_HAS_DELETE,
	STATE_SEEMS_LIVE,
	STATE_COLUMNS
};

/* One load's entries, open for one pass over some keys. */
typedef struct Entries
{
	const Load *load;
	Relation table; /* NULL if entries can be neither read nor written */
	Oid index;      /* its primary key */
	Spool *live;    /* receives the live keys, if the pass looks for them */
} Entries;

static const pg_uuid_t adopted = {{0}};

/* Opens the load's entries. There are none before ALTER EXTENSION UPDATE, or for an explanation. */
static Entries
entries_open(const Write *write)
{
	if (write->explanation || !catalog_is_updated())
		return (Entries){.load = write->load};
	return (Entries){write->load, catalog_open("logged_delete", RowExclusiveLock),
					 catalog_relid("logged_delete_pkey"), NULL};
}

static void
entries_close(const Entries *entries)
{
	if (entries->table)
		table_close(entries->table, NoLock);
}

/*
 * Returns a copy of the entry with that hash, or with `above` of the first with a greater one. NULL if there
 * is none.
 */
static HeapTuple
entry_find(const Entries *entries, Datum hash, bool above)
{
	ScanKeyData keys[2];

	if (entries->table == NULL)
		return NULL;
	ScanKeyInit(&keys[0], ENTRY_LOAD_ID, BTEqualStrategyNumber, F_INT4EQ,
				Int32GetDatum(entries->load->def->load_id));
	ScanKeyInit(&keys[1], ENTRY_HASH, above ? BTGreaterStrategyNumber : BTEqualStrategyNumber,
				above ? F_UUID_GT : F_UUID_EQ, hash);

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

/* Inserts or updates the entry for a hash. `old` is what entry_find() gave for it. */
static void
entry_store(const Entries *entries, HeapTuple old, Datum hash, bool returned)
{
	Datum values[] = {Int32GetDatum(entries->load->def->load_id), hash, BoolGetDatum(returned)};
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

/* Returns the hash under which a key is stored. Its bytes are a stored format. */
char *
sql_key_hash(const char *key)
{
	return psprintf("pg_catalog.encode(pg_catalog.substr(pg_catalog.sha256(pg_catalog.convert_to("
					"ROW(%s)::pg_catalog.text, 'UTF8')), 1, %d), 'hex')::pg_catalog.uuid",
					key, UUID_LEN);
}

/* Returns a query for the hash of each key in `rows`, which is all that follows FROM and is called delta. */
static char *
key_hashes(const Load *load, const char *rows)
{
	return psprintf("SELECT %s\n  FROM %s", sql_key_hash(sql_key_list(load, delta_alias(load))), rows);
}

/*
 * Returns a query with a row for each key in the log, of the delta's rows that meet `in_delta` or of the
 * log's rows that meet `in_log`. Either may be NULL.
 *
 *     SELECT DISTINCT ON (<key>) <state>, <key>
 *     FROM [(SELECT DISTINCT <key> FROM delta WHERE <in_delta>) AS delta, LATERAL]
 *          (SELECT <key>, _deleted_at, age, place FROM <target> WHERE <in_log> [AND <same key>]) AS log
 *     ORDER BY <key>, <latest delete first>
 */
static char *
key_states(const Write *write, const char *in_delta, const char *in_log)
{
	const Load *load = write->load;
	const char *delta = delta_alias(load);
	const char *age = free_column(load, "age");
	const char *place = free_column(load, "place");
	char *deleted_at = target_column(load, DELETED_AT);
	char *key = sql_key_list(load, "log");
	StringInfo sql = makeStringInfo();

	appendStringInfo(sql, "SELECT DISTINCT ON (%s)", key);
	appendStringInfo(sql, "\n    CASE WHEN log." DELETED_AT " IS NOT NULL THEN %s END,", sql_key_hash(key));
	appendStringInfo(sql, "\n    pg_catalog.bool_or(log." DELETED_AT " IS NULL) OVER by_key,");
	appendStringInfo(sql, "\n    log." DELETED_AT " IS NOT NULL,");
	appendStringInfo(sql, "\n    pg_catalog.first_value(log." DELETED_AT " IS NULL)");
	appendStringInfo(sql, " OVER (by_key ORDER BY log.%s, log.%s DESC), %s\n  FROM ", age, place, key);
	if (in_delta)
	{
		appendStringInfo(sql, "(SELECT DISTINCT %s FROM %s", sql_key_list(load, delta), delta);
		appendStringInfo(sql, " WHERE %s) AS %s,\n    LATERAL ", in_delta, delta);
		in_log = sql_and(in_log, sql_and(sql_same_key(write), sql_near_rows(write)));
	}
	appendStringInfoString(sql, "(SELECT ");
	each (Column, column, columns_at(load->map.stored, load->map.key))
		appendStringInfo(
			sql, "%s AS %s, ", target_column(load, column->name),
			quote_identifier(delta_column_name(load, list_nth_int(load->map.key, index_of(column)))));

	/* A view's rows and compressed rows have no age, so there a delete counts as the latest row. */
	if (get_rel_relkind(load->def->target) == RELKIND_VIEW || has_compressed_chunks(load->def->target))
		appendStringInfo(sql, "%s, %s IS NULL AS %s, 0 AS %s", deleted_at, deleted_at, age, place);
	else
		appendStringInfo(sql, "%s, pg_catalog.age(%s) AS %s, %s AS %s", deleted_at,
						 target_column(load, "xmin"), age, target_column(load, "ctid"), place);
	appendStringInfo(sql, "\n    FROM %s%s", target_item(load), sql_where(sql_owned(load, in_log)));
	appendStringInfoString(sql, ") AS log");
	appendStringInfo(sql, "\n  WINDOW by_key AS (PARTITION BY %s)", key);
	appendStringInfo(sql, "\n  ORDER BY %s, log." DELETED_AT " DESC NULLS LAST", key);
	return sql->data;
}

/* A RowCallback for key_states() that keeps the key if it is live. */
static void
keep_if_live(Row state, void *arg)
{
	Entries *entries = arg;
	bool live = row_flag(state, STATE_HAS_ROW);

	if (live && row_flag(state, STATE_HAS_DELETE))
	{
		HeapTuple entry = entry_find(entries, state.values[STATE_HASH], false);

		live = entry ? has_returned(entries, entry) : row_flag(state, STATE_SEEMS_LIVE);
	}
	if (live)
		spool_put(entries->live, (Row){state.values + STATE_COLUMNS, state.nulls + STATE_COLUMNS});
}

/*
 * Returns the live keys, under the delta's column names. `in_delta` and `in_log` narrow them as in
 * key_states().
 */
Spool *
logged_live_keys(const Change *change, const char *in_delta, const char *in_log)
{
	Write *write = change->write;
	Entries entries = entries_open(write);

	entries.live = spool_create(columns_at(write->rows->columns, write->load->map.key));
	change_select(change, key_states(write, in_delta, in_log), keep_if_live, &entries);
	entries_close(&entries);
	return entries.live;
}

/* A RowCallback for key_states() that makes the entry of a deleted key, if it has none. */
static void
adopt_key(Row state, void *entries)
{
	if (row_flag(state, STATE_HAS_DELETE) && entry_find(entries, state.values[STATE_HASH], false) == NULL)
		entry_store(entries, NULL, state.values[STATE_HASH], row_flag(state, STATE_SEEMS_LIVE));
}

/* Once for each load, makes entries for the deletes that the log already has. */
void
logged_adopt(Write *write)
{
	Entries entries = entries_open(write);
	Change change = change_of(write, NULL);

	if (entries.table && entry_find(&entries, PointerGetDatum(&adopted), false) == NULL)
	{
		change_select(&change, key_states(write, NULL, NULL), adopt_key, &entries);
		entry_store(&entries, NULL, PointerGetDatum(&adopted), false);
	}
	entries_close(&entries);
}

/* A RowCallback for rows that start with a hash. */
static void
note_delete(Row row, void *entries)
{
	entry_store(entries, entry_find(entries, row.values[0], false), row.values[0], false);
}

/* Notes that deletes were logged for `rows`, which is all that follows FROM and is called delta. */
void
logged_note_deletes(const Change *change, const char *rows)
{
	Entries entries = entries_open(change->write);

	if (entries.table)
		change_select(change, key_hashes(entries.load, rows), note_delete, &entries);
	entries_close(&entries);
}

/* A RowCallback for rows that start with a hash, or with NULL. */
static void
note_return(Row row, void *entries)
{
	HeapTuple entry = row.nulls[0] ? NULL : entry_find(entries, row.values[0], false);

	if (entry)
		entry_store(entries, entry, row.values[0], true);
}

/* Notes that the delta's live rows have been logged, so that the deleted keys among them have returned. */
void
logged_note_rows(Write *write)
{
	const Load *load = write->load;
	Entries entries = entries_open(write);
	Change change = change_of(write, NULL);
	char *live = sql_live(load);

	/*
	 * An update sets a key column only if equal values can differ, as 1.0 and 1.00 do. Then the log has to be
	 * asked how its delete spells the key.
	 */
	bool one_spelling =
		list_length(list_difference_int(load->map.key, load->map.updated)) == list_length(load->map.key);

	if (entry_find(&entries, PointerGetDatum(&adopted), true))
		change_select(&change,
					  one_spelling ? key_hashes(load, psprintf("%s WHERE %s", delta_alias(load), live))
								   : key_states(write, live, NULL),
					  note_return, &entries);
	entries_close(&entries);
}

/*
 * Deletes a load's entries, when it is dropped or stops keeping them up to date. The caller holds the load's
 * lock.
 */
void
logged_forget(int32 load_id)
{
	if (catalog_is_updated())
		catalog_query("DELETE FROM delta_load.logged_delete WHERE load_id = $1::int",
					  TEXTS(int_text(load_id)));
}
