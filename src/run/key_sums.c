/*
 * Narrowing a comparison of keys with another server to those that may have gone. Both sides sort their keys
 * into buckets, and count them and sum their 64-bit hashes. Only the buckets that differ are suspects.
 *
 * The buckets are ranges if the key starts with an evenly spread integer, so that indexes find the suspects.
 * Otherwise they go by the hash. A key that the two sides spell differently, such as 1.0 and 1.00, makes its
 * bucket differ on each side. It is then fetched and compared by its type's equality, so only time is lost.
 */
#include "delta_load.h"

#include "optimizer/plancat.h"
#include "port/pg_bitutils.h"
#include "storage/bufmgr.h"

#include "neighbours/citus.h"
#include "remote/link.h"
#include "run/key_sums.h"
#include "scan/scan.h"
#include "source/copy.h"
#include "writers/statements.h"

#define KEYS_PER_BUCKET 256
#define MAX_BUCKETS 65536

/* Fewer keys cost less to fetch than to sum. */
#define MIN_KEYS 2000

/* Ranges are given up if the average key shares its bucket with so many times more keys than it should. */
#define MAX_CROWDING 8

/* More ranges than these are not looked up one by one. */
#define MAX_LISTED_RANGES 1000

/* The first version that has 64-bit hash functions. */
#define HASHING_SERVER 110000

/* Sums are kept modulo this, which fits a bigint with either sign. */
#define MODULUS (UINT64CONST(1) << 62)

/* What the target has more of than the source. */
typedef struct Balance
{
	int64 keys;
	uint64 sum;
} Balance;

typedef struct Buckets
{
	Load *load;
	Write *comparing;
	Spool *arrived; /* the keys of the delta's rows; may be NULL */
	int count;
	bool by_range;
	int shift;      /* a range has 2^shift values */
	int64 first;    /* the lowest value of the first range, shifted */
	bool has_null;  /* a key starts with NULL, and so is in no range */
	bool is_uneven; /* the target's keys have turned out not to suit the ranges */
	Balance *balances;
	int sign; /* of the sums that are being added */
} Buckets;

/* Can the source's servers hash the load's keys? They do not evaluate users' expressions. */
bool
keys_can_be_summed(const Load *load)
{
	each (Column, mapped, columns_at(load->map.mapped, load->map.key))
		if (mapped->plain == NULL)
			return false;
	each (Source, source, load->source.shards)
		if (source->remote == NULL || source->remote->facts.version < HASHING_SERVER)
			return false;
	return true;
}

/* Does the key's column at `place` have such a type in the target, in the foreign table and behind that? */
static bool
has_everywhere(const Load *load, int place, bool (*is_such)(Oid))
{
	Column *mapped = list_nth(load->map.mapped, list_nth_int(load->map.key, place));
	Column *stored = list_nth(load->map.stored, list_nth_int(load->map.key, place));

	each (Source, source, load->source.shards)
		if (!is_such(source_facts(source, mapped->plain)->base_type))
			return false;
	return is_such(getBaseType(mapped->type)) && is_such(getBaseType(stored->type));
}

static bool
is_uuid(Oid type)
{
	return type == UUIDOID;
}

static bool
is_timestamptz(Oid type)
{
	return type == TIMESTAMPTZOID;
}

/* Returns references to the key's columns in the source. */
static List *
key_in_source(const Load *load)
{
	List *key = NIL;

	each (Column, mapped, columns_at(load->map.mapped, load->map.key))
		key = lappend(key, sql_column(load->source.alias, mapped->plain));
	return key;
}

/* Does the same for the target, or if `rows` is given for a relation that has the delta's names. */
static List *
key_in(const Load *load, const char *rows)
{
	List *key = NIL;

	each (Column, column, columns_at(rows ? delta_columns(load) : load->map.stored, load->map.key))
		key = lappend(key, rows ? sql_column(rows, column->name) : target_column(load, column->name));
	return key;
}

/*
 * Returns the hash of a key. The hash of each column is the seed for the next column. It depends on no
 * collation or time zone.
 */
static char *
sql_hash(const Load *load, const List *key)
{
	char *hash = "0";

	each (char, column, key)
	{
		Column *mapped = list_nth(load->map.mapped, list_nth_int(load->map.key, index_of(column)));
		bool nullable = false;
		char *value = column;

		each (Source, source, load->source.shards)
			nullable |= source_may_be_null(source, mapped->plain);
		if (has_everywhere(load, index_of(column), is_timestamptz))
			value = psprintf("pg_catalog.timezone('UTC', %s)", column);
		if (!nullable && has_everywhere(load, index_of(column), type_is_integer))
			hash = psprintf("pg_catalog.hashint8extended(%s, %s)", value, hash);
		else if (!nullable && has_everywhere(load, index_of(column), is_uuid))
			hash = psprintf("pg_catalog.uuid_hash_extended(%s, %s)", value, hash);
		else
			hash =
				psprintf("pg_catalog.hashtextextended(%s(%s)::pg_catalog.text COLLATE pg_catalog.\"C\", %s)",
						 nullable ? "ROW" : "", value, hash);
	}

	/* The target can have a NULL where the source cannot. */
	return psprintf("COALESCE(%s, 1)", hash);
}

/* Returns a key's bucket. Those of ranges are numbered from buckets->first. */
static char *
sql_bucket(const Buckets *buckets, const List *key)
{
	if (buckets->by_range)
		return psprintf("(%s::pg_catalog.int8 OPERATOR(pg_catalog.>>) %d)", (char *) linitial(key),
						buckets->shift);
	return psprintf("(%s OPERATOR(pg_catalog.&) %d)", sql_hash(buckets->load, key), buckets->count - 1);
}

/*
 * Returns a query that gives each key as a bucket of its own: the number, the count and the sum. `rows` is
 * all that follows FROM. On this server add_sums() adds those up faster than an aggregate would.
 */
static char *
hashes_sql(const Buckets *buckets, const List *key, const char *rows)
{
	return psprintf("SELECT %s AS bucket, 1::pg_catalog.int8 AS keys,\n  %s AS total\nFROM %s",
					sql_bucket(buckets, key), sql_hash(buckets->load, key), rows);
}

/* Adds them up on another server. OFFSET keeps the planner from expecting a group for each key. */
static char *
sums_sql(const Buckets *buckets, const List *key, const char *rows)
{
	return psprintf("SELECT bucket, count(*) AS keys, (sum(total) %% " UINT64_FORMAT ")::int8 AS total\n"
					"FROM (%s OFFSET 0) AS hashes GROUP BY 1",
					MODULUS, hashes_sql(buckets, key, rows));
}

/* Takes a row of either query. A range in which the target has no keys cannot have lost any. */
static void
add_sums(Row row, void *arg)
{
	Buckets *buckets = arg;
	uint64 index = (uint64) DatumGetInt64(row.values[0]) - (uint64) buckets->first;

	buckets->has_null |= row.nulls[0];
	if (row.nulls[0] || index >= (uint64) buckets->count)
		return;
	buckets->balances[index].keys += buckets->sign * DatumGetInt64(row.values[1]);
	buckets->balances[index].sum += (uint64) buckets->sign * (uint64) DatumGetInt64(row.values[2]);
}

static char *
current_rows(const Load *load)
{
	return psprintf("%s%s", target_item(load), sql_where(sql_current(load)));
}

/* Starts the balances with the keys of the target, where a log has each many times. */
static void
sum_target(Buckets *buckets)
{
	const Load *load = buckets->load;
	List *key = key_in(load, NULL);
	char *rows = current_rows(load);

	if (load->writer->keeps_log)
		rows =
			psprintf("(SELECT DISTINCT %s FROM %s) AS %s", join_texts(key, ", "), rows, load->target.alias);
	sql_run((Statement){.sql = hashes_sql(buckets, key, rows),
						.snapshot = buckets->comparing->snapshot,
						.on_row = add_sums,
						.arg = buckets});
}

/* Returns about how many rows the target has, from the size of its tables if it has such. */
static double
target_size(const Load *load, Snapshot snapshot)
{
	bool is_distributed = citus_manages(load->def->target);
	double rows = 0;

	/* Other nodes would sum the keys, and might judge the filter differently. A size of 0 rules sums out. */
	if (is_distributed && load->target.filter)
		return 0;
	foreach_oid (relid, tables_of(load->def->target))
	{
		char kind = get_rel_relkind(relid);
		BlockNumber pages;
		double tuples;
		double all_visible;

		if (kind == RELKIND_PARTITIONED_TABLE)
			continue;
		if (kind != RELKIND_RELATION || is_distributed)
			return strtod(sql_value((Statement){
							  .sql = psprintf("SELECT pg_catalog.count(*) FROM %s", current_rows(load)),
							  .snapshot = snapshot}),
						  NULL);

		Relation table = table_open(relid, AccessShareLock);

		estimate_rel_size(table, NULL, &pages, &tuples, &all_visible);
		rows += pages > 0 ? tuples * RelationGetNumberOfBlocks(table) / pages : 0;
		table_close(table, NoLock);
	}
	return rows;
}

/* Returns how many keys a range may hold, as seen from the average key. */
static double
crowding_limit(double keys, int count)
{
	return MAX_CROWDING * Max(keys / count, KEYS_PER_BUCKET);
}

/*
 * Turns the buckets into about as many ranges, for a target of about `size` keys. Returns false if that is
 * plainly no use.
 */
static bool
choose_ranges(Buckets *buckets, double size)
{
	const Load *load = buckets->load;
	Snapshot snapshot = buckets->comparing->snapshot;
	char *column = linitial(key_in(load, NULL));

	if (!has_everywhere(load, 0, type_is_integer))
		return false;

	char **row =
		linitial(sql_rows((Statement){.sql = psprintf("SELECT pg_catalog.min(%s), pg_catalog.max(%s) FROM %s",
													  column, column, current_rows(load)),
									  .snapshot = snapshot}));

	if (row[0] == NULL)
		return false;

	int64 low = strtoi64(row[0], NULL, 10);
	int64 high = strtoi64(row[1], NULL, 10);
	int shift = 0;

	while ((uint64) (high >> shift) - (uint64) (low >> shift) >= (uint64) buckets->count)
		shift++;

	int count = (int) ((high >> shift) - (low >> shift) + 1);

	if (size / count > crowding_limit(size, buckets->count))
		return false;
	buckets->by_range = true;
	buckets->shift = shift;
	buckets->first = low >> shift;
	buckets->count = count;
	return true;
}

/* Says whether the ranges, whose balances hold just the target's keys, would narrow nothing down. */
static bool
ranges_are_uneven(const Buckets *buckets)
{
	double keys = 0;
	double pairs = 0;

	for (int i = 0; i < buckets->count; i++)
	{
		keys += (double) buckets->balances[i].keys;
		pairs += (double) buckets->balances[i].keys * (double) buckets->balances[i].keys;
	}
	return buckets->has_null || pairs > keys * crowding_limit(keys, buckets->count);
}

/* Adds the keys that the run is inserting, which would otherwise make their buckets differ. */
static void
sum_new_keys(Buckets *buckets)
{
	Write *comparing = buckets->comparing;
	const Load *load = buckets->load;
	const char *keys = keys_alias(load);
	Change change = change_of(comparing, buckets->arrived);
	char *is_new = sql_none(target_item(load),
							sql_and(sql_key_match(comparing, load->target.alias, keys), sql_current(load)));
	char *rows = psprintf("(SELECT DISTINCT * FROM %s WHERE %s) AS %s", keys, is_new, keys);

	change_select(&change, hashes_sql(buckets, key_in(load, keys), rows), add_sums, buckets);
}

/* Adds the keys on this server to the balances, and readies those for the source's. */
static void
sum_here(void *arg)
{
	Buckets *buckets = arg;
	MemoryContext caller = MemoryContextSwitchTo(buckets->comparing->context);

	buckets->sign = 1;
	sum_target(buckets);
	buckets->is_uneven = buckets->by_range && ranges_are_uneven(buckets);
	if (buckets->arrived && buckets->arrived->count > 0 && !buckets->is_uneven)
		sum_new_keys(buckets);
	buckets->sign = -1;
	MemoryContextSwitchTo(caller);
}

/* Works out the balances. This server sums its keys while the first shard's server sums its own. */
static void
sum_both_sides(Buckets *buckets, Reading *reading)
{
	const Load *load = buckets->load;
	List *columns = list_make3(make_column("bucket", INT8OID), make_column("keys", INT8OID),
							   make_column("total", INT8OID));
	Meanwhile here = {sum_here, buckets};

	buckets->balances = palloc0(buckets->count * sizeof(Balance));
	each (Source, source, load->source.shards)
	{
		SourceScan scan = scan_of(source);

		(void) scope_snapshot(reading->scope, source);
		remote_copy_during(source, sums_sql(buckets, key_in_source(load), scan_from(load, &scan)), columns,
						   add_sums, buckets, index_of(source) == 0 ? &here : NULL);
		if (buckets->is_uneven)
			return;
	}
}

static bool
is_suspect(const Buckets *buckets, int index)
{
	return index >= 0 && index < buckets->count &&
		   (buckets->balances[index].keys != 0 || buckets->balances[index].sum % MODULUS != 0);
}

/* Returns the condition that `column` lies in one of the ranges from `first` to `last`. */
static char *
sql_in_ranges(const Buckets *buckets, const char *column, int first, int last)
{
	int64 low = (int64) ((uint64) (buckets->first + first) << buckets->shift);
	int64 high = (int64) (((uint64) (buckets->first + last) << buckets->shift) +
						  ((UINT64CONST(1) << buckets->shift) - 1));

	return psprintf(
		"%s OPERATOR(pg_catalog.>=) '%s'::pg_catalog.int8 AND %s OPERATOR(pg_catalog.<=) '%s'::pg_catalog.int8",
		column, int_text(low), column, int_text(high));
}

/* Returns the suspects as a list of ranges for an index to look up, or NULL if there are too many. */
static char *
sql_listed_ranges(const Buckets *buckets, const char *column)
{
	List *ranges = NIL;
	int first = 0;

	for (int i = 0; i < buckets->count; i++)
	{
		if (!is_suspect(buckets, i))
			continue;
		if (!is_suspect(buckets, i - 1))
			first = i;
		if (!is_suspect(buckets, i + 1))
			ranges = lappend(ranges, sql_in_ranges(buckets, column, first, i));
		if (list_length(ranges) > MAX_LISTED_RANGES)
			return NULL;
	}
	return psprintf("(%s)", join_texts(ranges, "\n  OR "));
}

/*
 * Returns the condition that a key is in a bucket that differs. Without an index, a bitmap of those is
 * fastest.
 */
static char *
sql_is_suspect(const Buckets *buckets, const List *key, bool indexed)
{
	char *listed = buckets->by_range && indexed ? sql_listed_ranges(buckets, linitial(key)) : NULL;
	StringInfo bits = makeStringInfo();

	if (listed)
		return listed;
	for (int i = 0; i < buckets->count; i++)
		appendStringInfoChar(bits, is_suspect(buckets, i) ? '1' : '0');

	char *index = psprintf("(%s OPERATOR(pg_catalog.-) '%s'::pg_catalog.int8)::pg_catalog.int4",
						   sql_bucket(buckets, key), int_text(buckets->first));
	char *is_set = psprintf("pg_catalog.get_bit(B'%s', %s) OPERATOR(pg_catalog.=) 1", bits->data, index);

	if (!buckets->by_range)
		return is_set;
	return psprintf("CASE WHEN %s THEN %s END", sql_in_ranges(buckets, linitial(key), 0, buckets->count - 1),
					is_set);
}

/*
 * Returns the conditions for the keys that the source may lack, which are "false" if it has all. `arrived`,
 * if given, has the keys of the delta's rows. keys_can_be_summed() must have agreed.
 */
Suspects
suspect_keys(Reading *reading, Write *comparing, Spool *arrived)
{
	Load *load = reading->load;
	double size = target_size(load, comparing->snapshot);

	if (size < MIN_KEYS)
		return (Suspects){0};

	Buckets by_hash = {.load = load,
					   .comparing = comparing,
					   .arrived = arrived,
					   .count = (int) pg_nextpower2_32((uint32) Min(size / KEYS_PER_BUCKET, MAX_BUCKETS))};
	Buckets buckets = by_hash;
	int suspects = 0;

	if (choose_ranges(&buckets, size))
		sum_both_sides(&buckets, reading);
	if (!buckets.by_range || buckets.is_uneven)
	{
		buckets = by_hash;
		sum_both_sides(&buckets, reading);
	}
	for (int i = 0; i < buckets.count; i++)
		suspects += is_suspect(&buckets, i);
	if (suspects == 0)
		return (Suspects){"false", "false"};

	/* With many suspects the planner would read the whole table, and try each range on each row. */
	bool few = buckets.by_range && suspects <= buckets.count / 16 + 1;
	Column *mapped = list_nth(load->map.mapped, linitial_int(load->map.key));
	bool source_indexed = few;

	each (Source, source, load->source.shards)
		source_indexed &= has_text(source->indexed, mapped->plain);
	return (Suspects){
		sql_is_suspect(&buckets, key_in_source(load), source_indexed),
		sql_is_suspect(&buckets, key_in(load, NULL),
					   few && has_text(source_describe(load->def->target, NULL)->indexed, mapped->name))};
}
