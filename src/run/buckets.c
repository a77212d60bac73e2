/*
 * Narrowing a comparison with another server to the rows that may differ. Both sides sort their rows into
 * buckets by a hash of the key, and sum a hash of each row's text. Where the two print a value differently,
 * the only harm is that its bucket is fetched.
 */
#include "delta_load.h"

#include "utils/guc.h"

#include "run/buckets.h"
#include "scan/scan.h"
#include "source/copy.h"
#include "source/filter.h"
#include "writers/statements.h"

#define ROWS_PER_BUCKET 200
#define MAX_BUCKETS 65536

/* Are all shards on other servers, which can compute the load's columns and filter by themselves? */
static bool
can_sum_remotely(Load *load)
{
	each (Column, mapped, load->map.mapped)
		if (mapped->plain == NULL)
			return false;
	each (Source, source, load->source.shards)
	{
		if (source->remote && load->map.filter && source->shipped_filter == NULL)
			remote_ship_filter(source, load->source.alias, load->map.filter->sql);
		if (source->remote == NULL || (load->map.filter && !source->filter_is_shipped))
			return false;
	}
	return true;
}

/* Returns those columns, of the target or of the source, as one text. */
static char *
text_of(const Load *load, const List *indexes, bool of_target)
{
	List *items = NIL;

	if (of_target)
		return sql_row_text(load, indexes, true);
	each (Column, mapped, columns_at(load->map.mapped, indexes))
		items = lappend(items, sql_column(load->source.alias, mapped->plain));
	return psprintf("ROW(%s)::text", join_texts(items, ", "));
}

/* Returns a number made of the first hexadecimal digits of the hash of `text`. */
static char *
hash_of(const char *text, int digits)
{
	return psprintf("('x' OPERATOR(pg_catalog.||) pg_catalog.left(pg_catalog.md5(%s), %d))::bit(%d)::bigint",
					text, digits, 4 * digits);
}

static char *
bucket_of(const Load *load, const List *identity, int64 buckets, bool of_target)
{
	return psprintf("(%s OPERATOR(pg_catalog.%%) %s)", hash_of(text_of(load, identity, of_target), 7),
					int_text(buckets));
}

/* Returns a query for the sum of the hashes of `rows` in each bucket. */
static char *
sums_sql(const Load *load, const List *identity, int64 buckets, bool of_target, const char *rows)
{
	List *compared = list_concat_unique_int(list_copy(identity), load->map.compared);

	return psprintf("SELECT %s AS bucket,\n    pg_catalog.sum(%s) AS total\n  FROM %s GROUP BY 1",
					bucket_of(load, identity, buckets, of_target),
					hash_of(text_of(load, compared, of_target), 15), rows);
}

/*
 * Returns the conditions for the rows in those buckets whose sums differ between the source and the target.
 */
Suspects
suspect_rows(Load *load, ReadScope *scope, const List *identity)
{
	if (!can_sum_remotely(load))
		return (Suspects){0};

	Snapshot snapshot = scope_snapshot(scope, linitial(load->source.shards));
	char *target = psprintf("%s%s", target_item(load), sql_where(sql_current(load)));
	int64 rows = strtoi64(sql_value((Statement){.sql = psprintf("SELECT pg_catalog.count(*) FROM %s", target),
												.snapshot = snapshot}),
						  NULL, 10);
	int64 buckets = Min(rows / ROWS_PER_BUCKET + 1, MAX_BUCKETS);
	List *columns = list_make2(make_column("bucket", INT8OID), make_column("total", NUMERICOID));
	Spool *theirs = spool_create(columns);

	each (Source, source, load->source.shards)
	{
		SourceScan scan = scan_of(source);

		scope_snapshot(scope, source);
		remote_copy(source, sums_sql(load, identity, buckets, false, scan_from(load, &scan)), columns,
					spool_row, theirs);
	}

	int guc_level = NewGUCNestLevel();

	set_for_now("TimeZone", "UTC");

	StringInfo sql = makeStringInfo();

	appendStringInfo(sql, "SELECT ARRAY(SELECT bucket FROM (SELECT * FROM %s", delta_alias(load));
	appendStringInfo(sql, "\n  UNION ALL SELECT bucket, OPERATOR(pg_catalog.-) total");
	appendStringInfo(sql, "\n  FROM (%s) AS ours) AS sums", sums_sql(load, identity, buckets, true, target));
	appendStringInfo(sql, "\n  GROUP BY bucket HAVING pg_catalog.sum(total) OPERATOR(pg_catalog.<>) 0)");

	char *differing = sql_value(
		(Statement){.sql = sql->data, .inputs = {{delta_alias(load), theirs}}, .snapshot = snapshot});
	char *is_among = psprintf("OPERATOR(pg_catalog.=) ANY (%s::bigint[])", quote_literal_cstr(differing));

	AtEOXact_GUC(false, guc_level);
	spool_end(theirs);
	if (same_text(differing, "{}"))
		return (Suspects){"false", "false"};
	return (Suspects){psprintf("%s %s", bucket_of(load, identity, buckets, false), is_among),
					  psprintf("%s %s", bucket_of(load, identity, buckets, true), is_among)};
}
