/*
 * The questions that an xmin load asks about its source, all under the run's snapshot and after the tables
 * have been locked. They need no more than SELECT, and run on a standby. The caller acts as the load's owner.
 */
#include "delta_load.h"

#include "access/transam.h"

#include "catalog/identity.h"
#include "catalog/query.h"
#include "source/census.h"

/* The name of the source in the statements here, which hold no user's expression. */
#define ALIAS "source"

/*
 * Describes the snapshot and the tables under $1. A partition that is being detached concurrently is left
 * out, as queries leave it out; older servers lack the column that says so.
 *
 * A server resets its statistics when it recovers from a crash or a backup.
 */
static const char *const census_sql =
	"WITH RECURSIVE tree(relid) AS (SELECT $1::regclass::oid"
	"    UNION SELECT inhrelid FROM tree, LATERAL (SELECT inhrelid FROM pg_inherits i WHERE inhparent = relid"
	"      AND (SELECT relhassubclass FROM pg_class WHERE oid = relid)"
	"      AND (to_jsonb(i) ->> 'inhdetachpending')::bool IS NOT TRUE OFFSET 0) AS children)"
	"SELECT tables, files, txid_snapshot_xmin(s), txid_snapshot_xmax(s), ARRAY(SELECT txid_snapshot_xip(s)),"
	"    pg_is_in_recovery(), extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()),"
	"    extract(epoch FROM pg_postmaster_start_time())"
	"  FROM txid_current_snapshot() AS s,"
	"    (SELECT array_agg(relid ORDER BY relid) AS tables, array_agg(file ORDER BY relid) AS files"
	"      FROM tree, pg_relation_filenode(relid) AS file WHERE file IS NOT NULL) AS stored";

/* The columns of census_sql. */
enum
{
	AT_TABLES,
	AT_FILES,
	AT_XMIN,
	AT_XMAX,
	AT_OPEN,
	AT_IS_STANDBY,
	AT_STATISTICS_RESET,
	AT_START
};

/* The age of another server's ceiling, for a statement that is sent before that is known. */
#define REMOTE_CEILING_AGE                                                                                   \
	"(SELECT age((txid_snapshot_xmax(txid_current_snapshot()) % 4294967296)::text::xid))"

/* Returns the SQL for a row's place: a text that no other version of a row has while the files stay. */
char *
sql_place(const char *alias)
{
	return psprintf("pg_catalog.concat_ws(' ', %s, %s, %s)", sql_column(alias, "xmin"),
					sql_column(alias, "tableoid"), sql_column(alias, "ctid"));
}

/*
 * Returns the condition that a row lies in one of the tables. A query also reads the partitions that were
 * attached after its snapshot, which a census does not list.
 */
char *
sql_in_tables(const char *alias, const List *tables)
{
	return psprintf("%s OPERATOR(pg_catalog.=) ANY (%s::pg_catalog.oid[])", sql_column(alias, "tableoid"),
					quote_literal_cstr(tables ? texts_to_literal(tables) : "{}"));
}

/*
 * Returns the query that counts the rows. `ceiling_age` is SQL.
 *
 *     SELECT [tableoid], count(*), count(*) FILTER (WHERE <watched>), sum(<hash>) FILTER (WHERE <watched>)
 *     FROM <source> [GROUP BY tableoid]
 */
static char *
count_sql(const Source *source, Watch watch, const char *ceiling_age, bool by_table)
{
	StringInfo sql = makeStringInfo();
	char *watched = "false";

	if (watch.from > 0)
		watched = psprintf("%s AND pg_catalog.age(xmin) OPERATOR(pg_catalog.>) LEAST(%s, %s)",
						   sql_written_since(ALIAS, watch.from), sql_xid_age(watch.to), ceiling_age);
	appendStringInfo(sql, "SELECT %s, pg_catalog.count(*),", by_table ? "tableoid" : "NULL");
	appendStringInfo(sql, "\n  pg_catalog.count(*) FILTER (WHERE %s)", watched);
	if (watch.sums)
		appendStringInfo(sql, ",\n  pg_catalog.sum(pg_catalog.hashtext(%s)) FILTER (WHERE %s)",
						 sql_place(ALIAS), watched);
	appendStringInfo(sql, "\nFROM %s AS " ALIAS "%s", source->name, by_table ? " GROUP BY 1" : "");
	return sql->data;
}

/* Asks another server ahead for a census and, if `watch` is given, for the count that follows it. */
void
census_ask_ahead(const Source *source, const Watch *watch)
{
	source_ask_alike(source, census_sql, TEXTS(source->name));
	if (watch)
		source_ask_ahead(source, count_sql(source, *watch, REMOTE_CEILING_AGE, source->has_children), 0,
						 NULL);
}

/* Runs census_sql on this server. */
static char **
local_census(const Source *source, Snapshot snapshot)
{
	Statement statement = catalog_statement(census_sql, TEXTS(source->name));
	Acting caller = act_as_catalog_owner();

	statement.snapshot = snapshot;
	statement.keep_plan = true;

	char **row = linitial(sql_rows(statement));

	act_end(caller);
	return row;
}

/* Describes the run's snapshot of the source, without reading its rows. */
Census *
census_take(const Source *source, Snapshot snapshot)
{
	char **row = source->remote ? linitial(source_catalog_query(source, census_sql, TEXTS(source->name)))
								: local_census(source, snapshot);
	Census *census = palloc(sizeof(Census));

	*census = (Census){.origin = source->origin,
					   .tables = literal_to_texts(row[AT_TABLES]),
					   .files = literal_to_texts(row[AT_FILES]),
					   .floor = strtou64(row[AT_XMIN], NULL, 10),
					   .ceiling = strtou64(row[AT_XMAX], NULL, 10)};

	/* A standby's snapshot does not list the open transactions, so all from the oldest on count as open. */
	if (is_true(row[AT_IS_STANDBY]))
		census->view.xmax = census->floor;
	else
		census->view = (XidView){.xmax = census->ceiling, .open = literal_to_texts(row[AT_OPEN])};

	/* What this server loses in a crash, it loses together with the position. */
	if (source->remote)
	{
		census->recovery =
			psprintf("%s %s", row[AT_IS_STANDBY], row[AT_STATISTICS_RESET] ? row[AT_STATISTICS_RESET] : "");
		census->start = row[AT_START];
	}
	else if (FullTransactionIdIsValid(GetTopFullTransactionIdIfAny()))
	{
		/* The snapshot also shows the rows of this transaction and its subtransactions. */
		census->view.own = psprintf(UINT64_FORMAT, U64FromFullTransactionId(GetTopFullTransactionIdIfAny()));
		census->ceiling = U64FromFullTransactionId(ReadNextFullTransactionId());
	}
	return census;
}

static int64
number_at(char **row, int index)
{
	return row[index] ? strtoi64(row[index], NULL, 10) : 0;
}

/* Reads all rows where they live, and returns a TableCount for each table of the census that has any. */
List *
census_count(const Source *source, Snapshot snapshot, const Census *census, Watch watch)
{
	bool by_table = source->has_children || list_length(census->tables) != 1;
	char *sql = count_sql(source, watch, source->remote ? REMOTE_CEILING_AGE : sql_xid_age(census->ceiling),
						  by_table);
	List *counts = NIL;

	each (char *, row, source_rows(source, (Statement){.sql = sql, .snapshot = snapshot}))
	{
		TableCount *count = palloc(sizeof(TableCount));

		*count = (TableCount){by_table ? row[0] : linitial(census->tables),
							  number_at(row, 1),
							  {number_at(row, 2), watch.sums ? number_at(row, 3) : 0}};
		if (has_text(census->tables, count->table))
			counts = lappend(counts, count);
	}
	return counts;
}

/* Returns the tables that are in both censuses, and have been given a new file in between. */
List *
census_rewritten(const Census *then, const Census *now)
{
	List *tables = NIL;

	if (same_texts(then->files, now->files))
		return NIL;
	each (char, table, now->tables)
	{
		int old = text_position_in(then->tables, table);

		if (old >= 0 && !same_text(list_nth(then->files, old), list_nth(now->files, index_of(table))))
			tables = lappend(tables, table);
	}
	return tables;
}

/*
 * Says whether old rows of those rewritten tables may have got an xmin between `from` and `to`. VACUUM FULL
 * and CLUSTER keep each xmin, which any older row proves. ALTER TABLE gives all rows its own, which is no
 * younger than that of the table's row in pg_class. A TRUNCATE that refills in the same transaction looks
 * alike.
 */
bool
census_may_be_renumbered(const Source *source, Snapshot snapshot, const List *tables, uint64 from, uint64 to)
{
	StringInfo sql = makeStringInfo();

	appendStringInfoString(sql, "SELECT FROM pg_catalog.pg_class AS class,");
	appendStringInfoString(sql,
						   "\n  (SELECT tableoid AS relid, pg_catalog.max(pg_catalog.age(xmin)) AS oldest");
	appendStringInfo(sql, "\n    FROM %s AS " ALIAS " WHERE %s", source->name, sql_in_tables(ALIAS, tables));
	appendStringInfo(sql, "\n    GROUP BY 1 HAVING pg_catalog.bool_and(%s)) AS all_new",
					 sql_written_between(ALIAS, from, to));
	appendStringInfoString(sql, "\nWHERE class.oid OPERATOR(pg_catalog.=) relid");
	appendStringInfoString(sql, " AND oldest OPERATOR(pg_catalog.>=) pg_catalog.age(class.xmin)");
	return source_rows(source, (Statement){.sql = sql->data, .snapshot = snapshot}) != NIL;
}

/*
 * Returns the first of the future ids between `from` and `to` that a row has as its xmin, or `to`. Such a row
 * was frozen, and has kept the id since the counter was last there.
 */
uint64
census_next_frozen(const Source *source, Snapshot snapshot, uint64 from, uint64 to)
{
	char *sql = psprintf("SELECT %s OPERATOR(pg_catalog.-) pg_catalog.max(pg_catalog.age(xmin))"
						 "\nFROM %s AS " ALIAS " WHERE %s",
						 sql_xid_age(from), source->name, sql_written_between(ALIAS, from, to));
	char *distance = first_value(source_rows(source, (Statement){.sql = sql, .snapshot = snapshot}));

	return distance ? from + strtou64(distance, NULL, 10) : to;
}

/*
 * Returns the id that another server's counter had at its last checkpoint, or 0 if it is a standby, whose
 * checkpoints lag, or if the role may not ask.
 */
uint64
census_checkpoint_xid(const Source *source)
{
	const char *may_ask =
		"SELECT NOT pg_is_in_recovery() AND has_function_privilege('pg_control_checkpoint()', 'EXECUTE')";
	const char *sql =
		"SELECT split_part(next_xid, ':', 1)::int8 * 4294967296 + split_part(next_xid, ':', 2)::int8"
		"  FROM pg_control_checkpoint()";

	if (!is_true(first_value(source_catalog_query(source, may_ask, 0, NULL))))
		return 0;
	return strtou64(first_value(source_catalog_query(source, sql, 0, NULL)), NULL, 10);
}
