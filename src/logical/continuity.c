/*
 * Whether the log has all that happened to a source between two runs. A publication that is right at both
 * ends does not prove that, so a load stores a fingerprint of the catalog rows that decide what is published.
 * Their OIDs and xmins show a change even after it has been undone.
 *
 * Questions about rows are asked only after DDL, under the run's snapshot and with the mapped user's rights.
 * A replica identity that was changed and changed back leaves no trace here; the log itself shows it.
 */
#include "delta_load.h"

#include "catalog/query.h"
#include "logical/continuity.h"
#include "source/xids.h"

/* The items of a fingerprint. Each table's is an array literal of its own, and they are sorted by OID. */
enum
{
	AT_STAMP,
	AT_KEY,
	AT_EARLY_WRITERS,
	AT_FIRST_TABLE
};

enum
{
	OF_RELID,
	OF_LINKS,
	OF_FILE,
	OF_TOAST,
	OF_IS_BLANK,
	OF_WIDTH,
	OF_FIRST_ROUTE
};

/*
 * The transactions that are open for the snapshot and may have written to the tables $1. One that has ended
 * since has lost its locks, and counts too. A prepared one has no process, but has a virtual id.
 */
static const char *const writers_sql =
	"WITH locks AS (SELECT * FROM pg_locks WHERE granted)"
	"SELECT open FROM txid_snapshot_xip(txid_current_snapshot()) AS open"
	"  WHERE NOT EXISTS (SELECT FROM locks own WHERE own.transactionid::text = (open % 4294967296)::text"
	"    AND NOT EXISTS (SELECT FROM locks WHERE virtualtransaction = own.virtualtransaction"
	"      AND relation = ANY ($1::oid[]) AND mode = 'RowExclusiveLock'))";

/* Returns those of the transactions $1 that the snapshot counts as ended. */
static const char *const ended_sql =
	"SELECT FROM unnest($1::int8[]) AS id WHERE txid_visible_in_snapshot(id, txid_current_snapshot())";

static char *
table_item(const PublishedTable *table)
{
	List *items = list_make5(psprintf("%u", table->relid), table->links, table->file, table->toast,
							 table->is_blank ? "t" : "f");

	return texts_to_literal(list_concat(lappend(items, table->width), table->routes));
}

/* Says whether the table has a row that meets a condition. Without the right to look, it may have one. */
static bool
may_have_row(const Source *source, const PublishedTable *table, const char *condition)
{
	/* Rights on a partitioned table are enough to read its partitions through it. */
	char *sql = psprintf("SELECT FROM %s AS source WHERE tableoid = %u AND %s LIMIT 1", source->name,
						 table->relid, condition);

	return !source->shows_xids || source_rows(source, (Statement){.sql = sql}) != NIL;
}

/* Returns the condition that a row is no younger than the table's row in a catalog. */
static char *
sql_as_old_as(const char *catalog, const char *column, const PublishedTable *table)
{
	return psprintf("age(source.xmin) >= (SELECT min(age(xmin)) FROM %s WHERE %s = %u)", catalog, column,
					table->relid);
}

/* Looks at a partition or child that is new. Rows that it brought along were not published. */
static void
follow_joined(Continuity *continuity, const Source *source, PublishedTable *table)
{
	/* A whole tree may have been attached, so the youngest link counts. */
	char *brought = psprintf("age(source.xmin) >= (SELECT min(age(link)) FROM unnest(%s::xid[]) AS link)",
							 quote_literal_cstr(psprintf("{%s}", table->links)));

	if (table->links[0] == '\0')
		continuity->gap = psprintf(GAP_OTHER_TABLE, table->name);
	else if (!may_have_row(source, table, "true"))
		return;
	else if (may_have_row(source, table, brought))
		continuity->gap = psprintf("table %s was attached with rows that the log does not have", table->name);
	else
		continuity->joined = lappend(continuity->joined, table);
}

/* Says whether one of the columns that a table had `then` has been altered since. */
static bool
has_altered_column(const Source *source, const PublishedTable *table, const List *then, Past past)
{
	char *sql = psprintf(
		"SELECT FROM pg_catalog.pg_attribute AS a WHERE attrelid = %u AND attnum BETWEEN 1 AND %ld"
		" AND NOT attisdropped AND %s LIMIT 1",
		table->relid, strtol(list_nth(then, OF_WIDTH), NULL, 10), sql_written_since("a", past.floor));

	return source_rows(source, (Statement){.sql = sql}) != NIL;
}

/*
 * Looks at a table that has a new file. VACUUM FULL and CLUSTER are harmless, but it may also have been
 * truncated, unlogged for a while, or given other values by ALTER COLUMN ... TYPE, which the log does not
 * show. The last two make a new TOAST table and give all rows their own xmin, so an older row rules out all
 * three.
 */
static void
follow_rewritten(Continuity *continuity, const Source *source, const PublishedTable *table, const List *then,
				 Past past)
{
	bool kept_toast = !same_text(table->toast, "0") && same_text(table->toast, list_nth(then, OF_TOAST));
	bool may_have_been_unlogged = !table->is_named && !kept_toast;
	bool may_be_converted = !kept_toast && has_altered_column(source, table, then, past);

	if (!may_have_been_unlogged && !may_be_converted && !table->hides_truncate)
		return;
	if (past.floor > 0 && source->shows_xids &&
		may_have_row(source, table, psprintf("NOT (%s)", sql_written_since("source", past.floor))))
		return;
	continuity->emptied |= !is_true(list_nth(then, OF_IS_BLANK));
	if (!(may_have_been_unlogged || may_be_converted) ||
		!may_have_row(source, table, sql_as_old_as("pg_class", "oid", table)))
		return;

	/*
	 * Rows that were written after a TRUNCATE, in its transaction, look like those of a rewrite. In both
	 * cases all rows are new, so the whole table is read.
	 */
	if ((past.truncated && table->links[0] == '\0') ||
		((past.truncated || may_be_converted) && past.takes_repeats))
		continuity->joined = lappend(continuity->joined, unconstify(PublishedTable *, table));
	else if (may_be_converted)
		continuity->gap =
			psprintf("table %s was rewritten, and a column may have got other values", table->name);
	else
		continuity->gap = psprintf("table %s was rewritten, and may have been unlogged", table->name);
}

/* Looks at a table that the fingerprint has too, as `then`. */
static void
follow_known(Continuity *continuity, const Published *publication, const Source *source,
			 const PublishedTable *table, const List *then, Past past)
{
	bool stayed = false;

	each (char, route, list_copy_tail(then, OF_FIRST_ROUTE))
		stayed |= has_text(table->routes, route);
	if (!same_text(table->links, list_nth(then, OF_LINKS)))
		continuity->gap = psprintf("table %s was detached or attached", table->name);
	else if (!stayed)
		continuity->gap =
			psprintf("table %s was not in publication \"%s\" all the time", table->name, publication->name);
	else if (!same_text(table->file, list_nth(then, OF_FILE)))
		follow_rewritten(continuity, source, table, then, past);
}

/* Goes through the tables of both times in the order of their OIDs. One that has gone took its rows along. */
static void
follow_tables(Continuity *continuity, const Published *publication, const Source *source, Past past)
{
	int next = AT_FIRST_TABLE;

	each (PublishedTable, table, publication->tables)
	{
		List *then = NIL;

		while (then == NIL && next < list_length(past.fingerprint))
		{
			List *items = literal_to_texts(list_nth(past.fingerprint, next));
			Oid relid = atooid(linitial(items));

			if (relid > table->relid)
				break;
			next++;
			if (relid == table->relid)
				then = items;
			else
				continuity->emptied = true;
		}
		if (then)
			follow_known(continuity, publication, source, table, then, past);
		else
			follow_joined(continuity, source, table);
		if (continuity->gap)
			return;
	}
	continuity->emptied |= next < list_length(past.fingerprint);
}

/*
 * Returns the open transactions that may have written to the source before it was published, as an array
 * literal, or "". ALTER PUBLICATION does not wait for them, so neither the log nor the first load has those
 * rows.
 */
static char *
early_writers(const Published *publication, const Source *source)
{
	List *relids = NIL;
	List *writers = NIL;

	each (PublishedTable, table, publication->tables)
		if (table->is_recent)
			relids = lappend(relids, psprintf("%u", table->relid));
	if (relids == NIL)
		return "";
	each (char *, row, source_catalog_query(source, writers_sql, TEXTS(texts_to_literal(relids))))
		writers = lappend(writers, row[0]);
	return writers ? texts_to_literal(writers) : "";
}

/*
 * Compares a publication with a stored fingerprint. The publication was described under the run's snapshot,
 * and has no problem. After DDL this may ask the source about its rows.
 */
Continuity
publication_continuity(const Published *publication, const Source *source, Past past)
{
	Continuity continuity = {0};
	bool is_first = list_length(past.fingerprint) < AT_FIRST_TABLE;
	char *writers =
		is_first ? early_writers(publication, source) : list_nth(past.fingerprint, AT_EARLY_WRITERS);
	char *key = join_texts(publication_key_numbers(publication, source), " ");

	Assert(publication->problem == NULL);
	continuity.fingerprint = list_make3(publication->stamp, key, writers);
	each (PublishedTable, table, publication->tables)
		continuity.fingerprint = lappend(continuity.fingerprint, table_item(table));
	if (is_first)
		return continuity;

	if (!same_text(publication->stamp, list_nth(past.fingerprint, AT_STAMP)))
		continuity.gap = psprintf(GAP_OTHER_PUBLICATION, publication->name);
	else if (!same_text(key, list_nth(past.fingerprint, AT_KEY)))
		continuity.gap = psprintf(GAP_OTHER_IDENTITY, source->name);
	else if (writers[0] && source_catalog_query(source, ended_sql, TEXTS(writers)) != NIL)
		continuity.gap =
			psprintf("a transaction that wrote to table %s before it was published has ended", source->name);
	else if (!same_texts(continuity.fingerprint, past.fingerprint))
		follow_tables(&continuity, publication, source, past);
	return continuity;
}
