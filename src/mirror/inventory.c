/*
 * Asking a mirror's server what the schema holds. That is one statement, which serves PostgreSQL 10 and
 * later, and whose answer is one row if nothing has changed.
 *
 * The answer has names and numbers only. No expression or other SQL text of the source is fetched, so none
 * can be run here.
 */
#include "delta_load.h"

#include "access/xlog.h"
#include "catalog/pg_foreign_server.h"
#include "foreign/foreign.h"

#include "catalog/query.h"
#include "mirror/inventory.h"
#include "neighbours/citus.h"
#include "neighbours/timescale.h"
#include "remote/options.h"
#include "remote/query.h"

/*
 * The CTE "chosen": the relations to mirror. $1 is the schema, and $2 and $3 hold the LIKE patterns of tables
 * and except_tables. $4 has those of $2 that are plain names. A pattern that matches nothing as it was typed
 * is tried in any letter case.
 *
 * A partition's rows come with those of its parent. An inheritance child is a table in its own right. OFFSET
 * keeps a subquery a lookup for each row.
 */
static const char *const chosen_sql =
	"present AS (SELECT oid, relname, relkind, relispartition, relispopulated, relpersistence, relnamespace"
	"    FROM pg_class WHERE relnamespace = (SELECT oid FROM pg_namespace WHERE nspname::text = $1::text)"
	"      AND relkind IN ('r', 'p', 'v', 'm', 'f')),"
	"  patterns AS (SELECT purpose, pattern, EXISTS (SELECT FROM present WHERE relname::text LIKE pattern) AS is_exact"
	"    FROM (VALUES ('take', $2::text[]), ('leave', $3::text[]), ('name', $4::text[])) AS p(purpose, list),"
	"      unnest(list) AS pattern),"
	"  matches AS (SELECT oid, purpose, pattern FROM patterns, present"
	"    WHERE CASE WHEN is_exact THEN relname::text LIKE pattern ELSE relname::text ILIKE pattern END),"
	"  ancestors(relid, ancestor) AS (SELECT inhrelid, inhparent FROM pg_inherits"
	"    UNION SELECT relid, inhparent FROM ancestors JOIN pg_inherits ON inhrelid = ancestor),"
	"  covered AS (SELECT relid FROM ancestors"
	"    WHERE ancestor IN (SELECT oid FROM matches WHERE purpose = 'take')"
	"      AND (SELECT relispartition FROM pg_class WHERE oid = relid)),"
	"  chosen AS (SELECT *, has_schema_privilege(relnamespace, 'USAGE') AS reachable FROM present"
	"    WHERE oid NOT IN (SELECT oid FROM matches WHERE purpose = 'leave')"
	"      AND (oid IN (SELECT oid FROM matches WHERE purpose = 'name')"
	"        OR (relkind IN ('r', 'p') AND oid IN (SELECT oid FROM matches WHERE purpose = 'take')"
	"          AND oid NOT IN (TABLE covered) AND NOT EXISTS (SELECT FROM pg_depend"
	"            WHERE classid = 'pg_class'::regclass AND objid = present.oid AND deptype = 'e' OFFSET 0))))";

/*
 * The CTEs "columns", "types" and "fields". The types are those of the readable columns, and all that those
 * are built on. Before PostgreSQL 14, pg_range has no multiranges.
 */
static const char *const parts_sql =
	"columns AS (SELECT a.*, reachable AND has_column_privilege(attrelid, attnum, 'SELECT') AS readable"
	"    FROM chosen, LATERAL (SELECT attrelid, attnum, attname, atttypid, atttypmod, attcollation FROM pg_attribute"
	"      WHERE attrelid = chosen.oid AND attnum > 0 AND NOT attisdropped OFFSET 0) AS a),"
	"  ranges AS (SELECT rngtypid, rngsubtype, rngcollation, (to_jsonb(r) ->> 'rngmultitypid')::oid AS multirange"
	"    FROM pg_range r),"
	"  used(id) AS (SELECT atttypid FROM columns WHERE readable"
	"    UNION SELECT next FROM used, LATERAL ("
	"      SELECT unnest(ARRAY[typbasetype, typelem]) FROM pg_type WHERE oid = id"
	"      UNION ALL SELECT rngsubtype FROM ranges WHERE rngtypid = id"
	"      UNION ALL SELECT rngtypid FROM ranges WHERE multirange = id"
	"      UNION ALL SELECT atttypid FROM pg_attribute"
	"        WHERE attrelid = (SELECT typrelid FROM pg_type WHERE oid = id) AND attnum > 0) AS step(next)"
	"    WHERE next <> 0),"
	"  types AS (SELECT id, t.* FROM used, LATERAL (SELECT typname, typnamespace, typtype, typrelid, typelem,"
	"      typbasetype, typtypmod, typcollation FROM pg_type WHERE oid = id OFFSET 0) AS t),"
	"  fields AS (SELECT id, a.* FROM types, LATERAL (SELECT attnum, attname, atttypid, atttypmod, attcollation"
	"    FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped OFFSET 0) AS a),"
	"  here(database) AS (SELECT system_identifier || ':' || d.oid FROM pg_control_system(), pg_database d"
	"    WHERE datname = current_database())";

/*
 * The CTE "publishing": what bears on whether the publication $6 serves a table. It need only change when the
 * verdict of logical/verdict.c may, and stays the same when a partition is added that is like the others.
 */
static const char *const publishing_sql =
	"publishing(relid, state) AS (SELECT top, md5(string_agg(DISTINCT concat_ws(' ', relreplident, relpersistence,"
	"      ARRAY(SELECT indkey::text FROM pg_index WHERE indrelid = m.oid AND indisreplident),"
	"      ARRAY(SELECT oid FROM pg_publication_rel WHERE prrelid = m.oid AND prpubid = ANY (ids) ORDER BY 1),"
	"      ARRAY(SELECT objid FROM pg_depend WHERE classid = to_regclass('pg_catalog.pg_publication_namespace')"
	"        AND refobjid = ANY (ids) ORDER BY 1), ids), ','))"
	"    FROM (SELECT ARRAY(SELECT oid FROM pg_publication WHERE lower(pubname) = lower(btrim($6::text, '\"'))"
	"        ORDER BY 1) OFFSET 0) AS p(ids),"
	"      (SELECT oid, oid FROM chosen UNION SELECT ancestor, relid FROM ancestors) AS t(top, part),"
	"      LATERAL (SELECT oid, relreplident, relpersistence FROM pg_class WHERE oid = part OFFSET 0) AS m"
	"    GROUP BY top)";

/*
 * Rows for the CTE "facts", about types. Each has a section, an owner, a kind and a place, by which they are
 * ordered, then a name, the type, modifier and collation that it refers to, and some items.
 */
static const char *const type_facts_sql =
	"SELECT 1, id::text, 'T'::text, 0::float8, typname::text,"
	"    CASE WHEN is_array THEN typelem WHEN typtype = 'd' THEN typbasetype"
	"      ELSE coalesce(r.rngsubtype, m.rngtypid) END, typtypmod, coalesce(r.rngcollation, typcollation),"
	"    ARRAY[(SELECT nspname::text FROM pg_namespace WHERE oid = typnamespace),"
	"      CASE WHEN is_array THEN 'a' WHEN (SELECT relkind <> 'c' FROM pg_class WHERE oid = typrelid) THEN 't'"
	"        ELSE typtype::text END,"
	"      (SELECT extname::text FROM pg_depend, pg_extension e WHERE classid = 'pg_type'::regclass AND objid = id"
	"        AND deptype = 'e' AND e.oid = refobjid)]"
	"  FROM types LEFT JOIN ranges r ON r.rngtypid = id LEFT JOIN ranges m ON m.multirange = id,"
	"    LATERAL (SELECT (SELECT typarray FROM pg_type WHERE oid = types.typelem) = id) AS a(is_array) "
	"UNION ALL SELECT 1, id::text, 'f', attnum, attname::text, atttypid, atttypmod, attcollation, NULL FROM fields "
	"UNION ALL SELECT 1, id::text, 'l', enumsortorder, enumlabel::text, NULL, NULL, NULL,"
	"    ARRAY[concat_ws(':', database, id, e.oid)] FROM types JOIN pg_enum e ON enumtypid = id, here";

/*
 * Such rows about tables. A key is a unique index on plain columns that admit no NULL; a deferrable one will
 * do, since it holds at each commit. The indexes of an inheritance parent do not cover its children, unless
 * it is a hypertable.
 */
static const char *const table_facts_sql =
	"SELECT 2, relname::text, 'R', 0, relname::text, NULL, NULL, NULL, ARRAY[database || ':' || c.oid,"
	"    CASE WHEN NOT reachable THEN 'the role on the source lacks USAGE on the schema'"
	"      WHEN NOT has_any_column_privilege(c.oid, 'SELECT') THEN 'the role on the source lacks permission to SELECT from it'"
	"      WHEN row_security_active(c.oid) THEN 'row security would hide rows from the role on the source'"
	"      WHEN NOT relispopulated THEN 'the materialized view has not been populated'"
	"      WHEN relpersistence = 'u' AND pg_is_in_recovery() THEN 'it is unlogged, and the source is a standby' END,"
	"    (relkind IN ('r', 'p', 'm') AND has_table_privilege(c.oid, 'SELECT') AND c.oid <> ALL " HYPERTABLES_SQL
	"      AND NOT in_citus)::text,"
	"    EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT in_citus AND NOT pg_is_in_recovery() AND tgfoid IN ("
	"      SELECT p.oid FROM pg_proc p, pg_namespace n"
	"      WHERE n.oid = pronamespace AND (nspname, proname) IN (('delta_load', 'capture_change'),"
	"        ('pg_catalog', 'delta_load_capture_change'))) OFFSET 0)::text,"
	"    state]"
	"  FROM chosen c LEFT JOIN publishing ON relid = c.oid, here, LATERAL (SELECT " IN_CITUS_SQL
	") AS n(in_citus) "
	"UNION ALL SELECT 2, relname::text, 'c', attnum, attname::text, atttypid, atttypmod, attcollation,"
	"    ARRAY[format_type(atttypid, atttypmod), readable::text] FROM columns JOIN chosen ON oid = attrelid "
	"UNION ALL SELECT 2, relname::text, 'k', CASE WHEN indisprimary THEN 0 ELSE indexrelid::int8 END, NULL,"
	"    NULL, NULL, NULL, names"
	"  FROM chosen c, LATERAL (SELECT * FROM pg_index WHERE indrelid = c.oid AND indisunique AND indisvalid"
	"      AND indpred IS NULL AND indexprs IS NULL OFFSET 0) AS i,"
	"    LATERAL (SELECT array_agg(attname::text ORDER BY n),"
	"        bool_and(attnotnull AND has_column_privilege(attrelid, attnum, 'SELECT'))"
	"      FROM generate_series(0, cardinality(indclass::oid[]) - 1) AS n, LATERAL (SELECT * FROM pg_attribute"
	"        WHERE attrelid = c.oid AND attnum = indkey[n] OFFSET 0) AS a) AS k(names, usable)"
	"  WHERE usable AND (relkind <> 'r' OR c.oid NOT IN (SELECT ancestor FROM ancestors) OR c.oid = ANY " HYPERTABLES_SQL
	") "
	"UNION ALL SELECT 3, pattern, 'N', 0, pattern, NULL, NULL, NULL, NULL FROM patterns"
	"  WHERE purpose = 'name' AND pattern NOT IN (SELECT pattern FROM matches)";

/* Returns a row with the hash of the facts, and then the facts unless $5 is that hash. */
static const char *const result_sql =
	"described AS (SELECT section, owner COLLATE \"C\", kind COLLATE \"C\", place, name, type, typmod, items,"
	"      (SELECT ARRAY[nspname, collname]::text[] FROM pg_collation l, pg_namespace n WHERE l.oid = collid"
	"        AND n.oid = collnamespace AND collid NOT IN (0, 100)) AS collation_name"
	"    FROM facts AS f(section, owner, kind, place, name, type, typmod, collid, items)),"
	"  summary(hash) AS (SELECT md5(concat(string_agg(d::text, '' ORDER BY section, owner, kind, place)))"
	"    FROM described d) "
	"SELECT 0, NULL, 'H', 0, hash, NULL, NULL,"
	"    ARRAY[database, EXISTS (SELECT FROM pg_namespace WHERE nspname::text = $1::text)::text], NULL"
	"  FROM summary, here "
	"UNION ALL SELECT * FROM described WHERE (TABLE summary) IS DISTINCT FROM $5::text ORDER BY 1, 2, 3, 4";

/* The columns of result_sql. */
enum
{
	AT_SECTION,
	AT_OWNER,
	AT_KIND,
	AT_PLACE,
	AT_NAME,
	AT_TYPE,
	AT_TYPMOD,
	AT_ITEMS,
	AT_COLLATION
};

/* Turns a name or a pattern with "*" into a LIKE pattern. Double quotes around it are left out. */
static char *
like_pattern(const char *typed)
{
	size_t length = strlen(typed);
	bool is_quoted = length > 2 && typed[0] == '"' && typed[length - 1] == '"';
	StringInfoData pattern;

	initStringInfo(&pattern);
	for (const char *c = typed + is_quoted; c < typed + length - is_quoted; c++)
	{
		if (*c == '\\' || *c == '%' || *c == '_')
			appendStringInfoChar(&pattern, '\\');
		appendStringInfoChar(&pattern, *c == '*' ? '%' : *c);
		if (is_quoted && c[0] == '"' && c[1] == '"')
			c++;
	}
	return pattern.data;
}

/* Returns an array literal of LIKE patterns, for all the entries or for those without "*". */
static char *
like_patterns(const List *entries, bool only_names)
{
	List *patterns = NIL;

	each (char, entry, entries)
		if (!only_names || strchr(entry, '*') == NULL)
			patterns = add_text_once(patterns, like_pattern(entry));
	return patterns ? texts_to_literal(patterns) : "{}";
}

/* Returns the type that has this OID on the source's server, or NULL if it has not been listed. */
static RemoteType *
listed_type(const Inventory *inventory, const char *id)
{
	Oid wanted = id ? atooid(id) : InvalidOid;

	each (RemoteType, type, inventory->types)
		if (type->id == wanted)
			return type;
	return NULL;
}

static RemoteColumn *
column_from_row(const Inventory *inventory, char **row)
{
	RemoteColumn *column = palloc(sizeof(RemoteColumn));
	List *collation = literal_to_texts(row[AT_COLLATION]);

	*column = (RemoteColumn){.number = row[AT_PLACE],
							 .name = row[AT_NAME],
							 .type = listed_type(inventory, row[AT_TYPE]),
							 .typmod = pg_strtoint32(row[AT_TYPMOD]),
							 .collation_schema = collation ? linitial(collation) : NULL,
							 .collation_name = collation ? lsecond(collation) : NULL};
	return column;
}

/* Lists a type without what it is built on, which may come later in the answer. */
static void
add_type(Inventory *inventory, char **row)
{
	List *items = literal_to_texts(row[AT_ITEMS]);
	RemoteType *type = palloc(sizeof(RemoteType));

	*type = (RemoteType){.id = atooid(row[AT_OWNER]),
						 .name = row[AT_NAME],
						 .schema = linitial(items),
						 .kind = *(char *) lsecond(items),
						 .extension = lthird(items)};
	inventory->types = lappend(inventory->types, type);
}

static void
add_type_fact(const Inventory *inventory, char **row)
{
	RemoteType *type = listed_type(inventory, row[AT_OWNER]);

	if (row[AT_KIND][0] == 'T')
		type->base = *column_from_row(inventory, row);
	else if (row[AT_KIND][0] == 'f')
		type->fields = lappend(type->fields, column_from_row(inventory, row));
	else
	{
		type->labels = lappend(type->labels, row[AT_NAME]);
		type->label_ids = lappend(type->label_ids, linitial(literal_to_texts(row[AT_ITEMS])));
	}
}

/* Takes in a row about a table. That of the table itself comes first. */
static void
add_table_fact(Inventory *inventory, char **row)
{
	List *items = literal_to_texts(row[AT_ITEMS]);

	if (row[AT_KIND][0] == 'R')
		inventory->tables = lappend(inventory->tables, palloc0(sizeof(RemoteTable)));

	RemoteTable *table = llast(inventory->tables);

	if (row[AT_KIND][0] == 'R')
		*table = (RemoteTable){.name = row[AT_NAME],
							   .origin = linitial(items),
							   .obstacle = lsecond(items),
							   .shows_xids = same_text(lthird(items), "true"),
							   .is_tracked = same_text(lfourth(items), "true"),
							   .publishing = list_nth(items, 4)};
	else if (row[AT_KIND][0] == 'k')
		table->keys = lappend(table->keys, items);
	else
	{
		RemoteColumn *column = column_from_row(inventory, row);

		column->type_label = linitial(items);
		column->readable = same_text(lsecond(items), "true");
		table->columns = lappend(table->columns, column);
	}
}

/* Lists the entry of "tables" that has this LIKE pattern and names nothing, so that it is reported. */
static void
add_missing_table(Inventory *inventory, const Mirror *mirror, const char *pattern)
{
	RemoteTable *table = palloc0(sizeof(RemoteTable));

	each (char, entry, mirror->tables)
		if (same_text(like_pattern(entry), pattern))
			table->name = entry;
	table->obstacle = "it does not exist on the source";
	inventory->tables = lappend(inventory->tables, table);
}

/* Returns the mirror's server, which the current role has to be allowed to use. */
static Oid
usable_server(const Mirror *mirror)
{
	ForeignServer *server = GetForeignServerByName(mirror->server, true);

	if (server == NULL)
		mirror_error(mirror, ERRCODE_UNDEFINED_OBJECT,
					 "Create it with CREATE SERVER, name another with create_mirror, or drop the mirror.",
					 "server \"%s\" does not exist", mirror->server);
	if (!may_use_server(server->serverid, GetUserId()))
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_FOREIGN_SERVER, server->servername);
	if (!is_postgres_fdw_server(server->serverid))
		mirror_error(mirror, ERRCODE_WRONG_OBJECT_TYPE,
					 "Import its tables yourself, and give their loads one load_group.",
					 "server \"%s\" does not use postgres_fdw", mirror->server);
	return server->serverid;
}

/* Asks the mirror's server. The caller acts as the mirror's owner. `known_hash` may be NULL. */
Inventory *
inventory_take(const Mirror *mirror, const char *known_hash)
{
	Connections *connections = connections_create();
	char *sql = psprintf("WITH RECURSIVE %s, %s, %s, facts AS (%s UNION ALL %s), %s", chosen_sql, parts_sql,
						 mirror->publication ? publishing_sql
											 : "publishing(relid, state) AS (SELECT 0::oid, NULL::text)",
						 type_facts_sql, table_facts_sql, result_sql);
	List *rows = remote_query(remote_connect_to_server(usable_server(mirror), connections), sql,
							  TEXTS(mirror->source_schema,
									mirror->tables ? like_patterns(mirror->tables, false) : "{%}",
									like_patterns(mirror->except_tables, false),
									like_patterns(mirror->tables, true), known_hash, mirror->publication));

	connections_close(connections);

	char **summary = linitial(rows);
	List *items = literal_to_texts(summary[AT_ITEMS]);
	Inventory *inventory = palloc(sizeof(Inventory));

	*inventory = (Inventory){
		.hash = summary[AT_NAME],
		.is_known = same_text(summary[AT_NAME], known_hash),
		.has_schema = same_text(lsecond(items), "true"),
		.is_this_database = same_text(
			linitial(items), psprintf(INT64_FORMAT ":%u", (int64) GetSystemIdentifier(), MyDatabaseId))};
	each (char *, row, rows)
		if (row[AT_KIND][0] == 'T')
			add_type(inventory, row);
	each (char *, row, rows)
	{
		CHECK_FOR_INTERRUPTS();
		if (row[AT_SECTION][0] == '1')
			add_type_fact(inventory, row);
		else if (row[AT_SECTION][0] == '2')
			add_table_fact(inventory, row);
		else if (row[AT_SECTION][0] == '3')
			add_missing_table(inventory, mirror, row[AT_NAME]);
	}
	return inventory;
}

/* Returns the RemoteColumns that the role on the source may read. */
List *
readable_columns(const RemoteTable *table)
{
	List *columns = NIL;

	each (RemoteColumn, column, table->columns)
		if (column->readable)
			columns = lappend(columns, column);
	return columns;
}
