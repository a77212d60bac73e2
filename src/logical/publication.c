/*
 * Reading what a publication says about a source, and judging whether the log then has the key of every
 * change. Only a fixed statement about the catalogs runs here, on PostgreSQL 11 or later, and it needs no
 * rights. A publication is never changed: to publish a table without a replica identity makes the
 * application's updates fail. logical/continuity.c looks at the time between two runs.
 */
#include "delta_load.h"

#include "catalog/pg_class.h"
#include "utils/varlena.h"

#include "catalog/query.h"
#include "logical/publication.h"

/*
 * Returns a row for the publication, and then one for the source $1 and each table under it. $2 is the name
 * as it was typed, and $3 as SQL would read it.
 *
 * A table's "line" holds the tables through which it may be published: itself and those that it is a
 * partition of. Columns that older servers lack are read through to_jsonb(), and pg_depend stands in for
 * pg_publication_namespace. SET SCHEMA gives the table's own row in pg_depend a new xmin.
 */
static const char *const publication_sql =
	"WITH RECURSIVE pub AS (SELECT oid, xmin AS version, pubname, puballtables, to_jsonb(p) AS facts FROM pg_publication p"
	"    WHERE pubname IN ($2::name, $3::name) ORDER BY pubname <> $2::name LIMIT 1),"
	"  up(relid, link) AS (SELECT $1::regclass::oid, NULL::text UNION SELECT inhparent, i.xmin::text"
	"    FROM up, pg_inherits i WHERE inhrelid = relid AND (SELECT relispartition FROM pg_class WHERE oid = relid)),"
	"  tree(relid, links, line) AS (SELECT $1::regclass::oid, ARRAY(SELECT link FROM up WHERE link <> '' ORDER BY relid),"
	"      ARRAY(SELECT relid FROM up)"
	"    UNION ALL SELECT inhrelid, links || link, CASE relkind WHEN 'p' THEN line || inhrelid ELSE ARRAY[inhrelid] END"
	"    FROM tree, LATERAL (SELECT relkind FROM pg_class WHERE oid = relid AND relhassubclass OFFSET 0) AS parent,"
	"      LATERAL (SELECT inhrelid, i.xmin::text AS link FROM pg_inherits i WHERE inhparent = relid AND relkind IN ('r', 'p')"
	"        AND (to_jsonb(i) ->> 'inhdetachpending')::bool IS NOT TRUE OFFSET 0) AS children),"
	"  by_root(is_used) AS (SELECT EXISTS (SELECT FROM pub WHERE facts ->> 'pubviaroot' = 'true')),"
	"  schemas AS (SELECT objid AS entry, d.xmin AS version, refobjid AS namespace FROM pg_depend d"
	"    WHERE classid = to_regclass('pg_catalog.pg_publication_namespace') AND refclassid = 'pg_namespace'::regclass"
	"      AND EXISTS (SELECT FROM pg_depend p WHERE (p.classid, p.objid) = (d.classid, d.objid)"
	"        AND p.refclassid = 'pg_publication'::regclass AND p.refobjid = (SELECT oid FROM pub) OFFSET 0))"
	"SELECT 0::oid, ARRAY[pubname::text, oid || ':' || version::text, facts ->> 'pubviaroot',"
	"    (SELECT string_agg(upper(o), ', ') FROM unnest('{insert,update,delete,truncate}'::text[]) AS o"
	"      WHERE facts ->> ('pub' || o) = 'false'), current_setting('server_version_num'),"
	"    ARRAY(SELECT relid FROM up WHERE link <> '')::text, $1::regclass::oid::text,"
	"    (SELECT min(pubname::text) FROM pg_publication WHERE lower(pubname) = lower($3::text))]"
	"  FROM (SELECT) AS always LEFT JOIN pub ON true "
	"UNION ALL SELECT relid, ARRAY[relid::regclass::text, relkind::text, relispartition::text,"
	"    (relpersistence = 'p')::text, array_to_string(links, ','), relfilenode::text, reltoastrelid::text,"
	"    (relreplident = 'f')::text,"
	"    ARRAY(SELECT attname FROM pg_index, generate_series(0, cardinality(indclass::oid[]) - 1) AS n,"
	"        LATERAL (SELECT attname FROM pg_attribute WHERE attrelid = relid AND attnum = indkey[n] OFFSET 0) AS a"
	"      WHERE indrelid = relid AND indisvalid AND indimmediate"
	"        AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END ORDER BY n)::text,"
	"    ARRAY(SELECT attname FROM pg_attribute a WHERE attrelid = relid AND atthasdef"
	"      AND to_jsonb(a) ->> 'attgenerated' <> '')::text,"
	"    routes::text, named::text, above::text, filtered, left_out::text,"
	"    EXISTS (SELECT FROM unnest(links || versions) AS v, txid_snapshot_xip(txid_current_snapshot()) AS open"
	"      WHERE age((open % 4294967296)::text::xid) > age(v::xid))::text,"
	"    CASE WHEN relispartition AND relkind = 'r' AND (TABLE by_root) THEN pg_relation_size(relid) = 0 END::text,"
	"    relnatts::text]"
	"  FROM (SELECT DISTINCT ON (relid) * FROM tree ORDER BY relid, links) AS t,"
	"    LATERAL (SELECT * FROM pg_class WHERE oid = relid OFFSET 0) AS c,"
	"    LATERAL (SELECT array_agg(route ORDER BY route) AS routes, array_agg(version::text) AS versions,"
	"        bool_or(route LIKE 't%' AND via = relid) AS named,"
	"        bool_or(via IN (SELECT relid FROM up WHERE link <> '')) AS above,"
	"        min(via::regclass::text) FILTER (WHERE facts ->> 'prqual' <> '') AS filtered,"
	"        string_agg((SELECT string_agg(quote_ident(attname), ',') FROM pg_attribute WHERE attrelid = via AND attnum > 0"
	"          AND NOT attisdropped AND facts ->> 'prattrs' <> '' AND NOT facts -> 'prattrs' @> to_jsonb(attnum)), ',') AS left_out"
	"      FROM unnest(line) AS via, LATERAL ("
	"        SELECT 'all', version, NULL::jsonb FROM pub WHERE puballtables"
	"        UNION ALL (SELECT 't' || r.oid, r.xmin, to_jsonb(r) FROM pg_publication_rel r"
	"          WHERE prrelid = via AND prpubid = (SELECT oid FROM pub) OFFSET 0)"
	"        UNION ALL SELECT 's' || entry || '/' || moved::text, CASE WHEN age(moved) < age(version) THEN moved ELSE version END, NULL"
	"          FROM schemas, LATERAL (SELECT xmin AS moved FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = via"
	"            AND refclassid = 'pg_namespace'::regclass AND refobjid = namespace OFFSET 0) AS d"
	"      ) AS r(route, version, facts)) AS published "
	"ORDER BY 1";

/* The items of the publication's row. */
enum
{
	AT_PUBLICATION,
	AT_STAMP,
	AT_VIA_ROOT,
	AT_OMITTED,
	AT_VERSION,
	AT_ANCESTORS,
	AT_SOURCE,
	AT_SIMILAR
};

/* The items of a table's row. */
enum
{
	AT_NAME,
	AT_KIND,
	AT_IS_PARTITION,
	AT_IS_LOGGED,
	AT_LINKS,
	AT_FILE,
	AT_TOAST,
	AT_LOGS_ALL,
	AT_IDENTITY,
	AT_GENERATED,
	AT_ROUTES,
	AT_IS_NAMED,
	AT_IS_ABOVE,
	AT_FILTERED,
	AT_LEFT_OUT,
	AT_IS_RECENT,
	AT_IS_BLANK,
	AT_WIDTH
};

/* What is needed to judge a publication, and no longer. */
typedef struct Judging
{
	Published *publication;
	const Source *source;
	PublishedTable *root; /* the source itself */
	List *keyed;          /* PublishedTable: those whose replica identity has to hold the key */
	const char *name;     /* the publication's, quoted */
	bool via_root;        /* it has publish_via_partition_root */
	char *omitted;        /* the operations that it leaves out, or NULL */
	char *similar;        /* a publication whose name differs only in case, or NULL */
	int version;          /* of the server */
} Judging;

/* Returns a name as SQL would read it: without the spaces around it, and unquoted or in lower case. */
static char *
as_identifier(const char *typed)
{
	List *names;

	if (SplitIdentifierString(pstrdup(typed), ',', &names) && list_length(names) == 1)
		return linitial(names);
	return trimmed(typed);
}

/* Asks ahead what publication_describe() will ask. */
void
publication_ask_ahead(const Source *source, const char *typed)
{
	source_ask_alike(source, publication_sql, TEXTS(source->name, typed, as_identifier(typed)));
}

/* Returns an item of a row of publication_sql, which a faulty server may have left out. */
static char *
item(const List *items, int index)
{
	return index < list_length(items) ? list_nth(items, index) : NULL;
}

static bool
says(const List *items, int index)
{
	return same_text(item(items, index), "true");
}

static char *
text_at(const List *items, int index)
{
	return item(items, index) ? item(items, index) : "";
}

static List *
list_at(const List *items, int index)
{
	return item(items, index) ? literal_to_texts(item(items, index)) : NIL;
}

static PublishedTable *
table_of(const char *relid, const List *items)
{
	PublishedTable *table = palloc(sizeof(PublishedTable));

	*table = (PublishedTable){.relid = atooid(relid),
							  .name = text_at(items, AT_NAME),
							  .kind = text_at(items, AT_KIND)[0],
							  .is_partition = says(items, AT_IS_PARTITION),
							  .is_logged = says(items, AT_IS_LOGGED),
							  .links = text_at(items, AT_LINKS),
							  .file = text_at(items, AT_FILE),
							  .toast = text_at(items, AT_TOAST),
							  .width = text_at(items, AT_WIDTH),
							  .logs_all = says(items, AT_LOGS_ALL),
							  .identity = list_at(items, AT_IDENTITY),
							  .generated = list_at(items, AT_GENERATED),
							  .routes = list_at(items, AT_ROUTES),
							  .is_named = says(items, AT_IS_NAMED),
							  .is_above = says(items, AT_IS_ABOVE),
							  .filtered = item(items, AT_FILTERED),
							  .is_recent = says(items, AT_IS_RECENT),
							  .is_blank = says(items, AT_IS_BLANK)};
	if (!SplitIdentifierString(pstrdup(text_at(items, AT_LEFT_OUT)), ',', &table->left_out))
		elog(ERROR, "invalid list of columns for remote table %s", table->name);
	return table;
}

/* Notes what is wrong. Returns true, for the checks below. */
static bool
refuse(const Judging *judging, char *problem, char *remedy)
{
	judging->publication->problem = problem;
	judging->publication->remedy = remedy;
	return true;
}

/* Returns a hint with a statement for the source's owner. */
static char *
advice(const char *statement)
{
	return psprintf("On the source's server, run: %s", statement);
}

/* Returns the first of the columns that is among the others, or NULL. */
static char *
first_among(const List *columns, const List *others)
{
	each (char, column, columns)
		if (has_text(others, column))
			return column;
	return NULL;
}

/* Returns the first table whose replica identity lacks a column of the key, or NULL. */
static PublishedTable *
table_without(const Judging *judging, const List *key)
{
	each (PublishedTable, table, judging->keyed)
		if (!table->logs_all && !has_all_texts(table->identity, key))
			return table;
	return NULL;
}

/* Returns the names that the source's server has for these columns. */
static List *
real_names(const Source *source, const List *names)
{
	List *real = NIL;

	each (char, name, names)
		real = lappend(real, source_facts(source, name)->real_name);
	return real;
}

/*
 * Returns the best key that every table's replica identity holds. If there is none, it returns the one that
 * the messages should be about.
 */
static List *
choose_key(const Judging *judging)
{
	const Source *source = judging->source;
	List *keys = list_make2(real_names(source, source->primary_key), judging->root->identity);
	List *guess = NIL;

	each (List, key, source->unique_keys)
		keys = lappend(keys, real_names(source, key));
	each (PublishedTable, table, judging->keyed)
		if (table->identity)
		{
			keys = lappend(keys, table->identity);
			break;
		}
	each (List, key, keys)
	{
		if (key && !table_without(judging, key) && !first_among(key, judging->root->generated))
			return key;
		guess = guess ? guess : key;
	}
	return guess;
}

/*
 * Takes a load's own key instead, if the log has it and the load cannot do with the best one. That is of use
 * under REPLICA IDENTITY FULL, where the source need not have any key.
 */
static void
consider_own_key(const Judging *judging, OwnKey own)
{
	Published *publication = judging->publication;

	each (char, name, own.columns)
		if (source_facts(judging->source, name) == NULL)
			return;

	List *key = real_names(judging->source, own.columns);

	if (key && !table_without(judging, key) && !first_among(key, judging->root->generated) &&
		(publication->key == NIL || (own.is_needed && !has_all_texts(publication->key, key))))
		publication->key = key;
}

/* Only a logged, ordinary table leaves its changes in the log. */
static bool
refuses_storage(const Judging *judging)
{
	each (PublishedTable, table, judging->publication->tables)
	{
		if (table->kind != RELKIND_RELATION)
			return refuse(judging,
						  psprintf("%s is a %s, whose changes are not in the write-ahead log", table->name,
								   table->kind == RELKIND_FOREIGN_TABLE ? "foreign table"
								   : table->kind == RELKIND_SEQUENCE    ? "sequence"
								   : table->kind == RELKIND_MATVIEW     ? "materialized view"
																		: "view"),
						  "Load the tables that hold its rows, or use another delta type.");
		if (!table->is_logged)
			return refuse(judging, psprintf("table %s is unlogged", table->name),
						  advice(psprintf("ALTER TABLE %s SET LOGGED;", table->name)));
	}
	return false;
}

/* This comes before any advice to publish a table, which would make its updates fail if it has no key. */
static bool
refuses_key(const Judging *judging)
{
	List *key = judging->publication->key;

	if (key == NIL)
		return refuse(judging, psprintf("table %s has no key for the write-ahead log", judging->root->name),
					  psprintf("Use delta type xmin, or run on the source's server: "
							   "ALTER TABLE %s ADD PRIMARY KEY (...);",
							   judging->root->name));

	PublishedTable *lacking = table_without(judging, key);

	if (lacking)
	{
		const Source *source = judging->source;
		bool has_primary_key = source->primary_key && source_is_unique(source, source->primary_key);

		return refuse(judging,
					  psprintf("the replica identity of table %s lacks the key (%s)", lacking->name,
							   sql_names(key, NULL)),
					  advice(psprintf("ALTER TABLE %s REPLICA IDENTITY %s;", lacking->name,
									  has_primary_key ? "DEFAULT" : "FULL")));
	}
	each (PublishedTable, table, judging->keyed)
		if (first_among(key, table->generated))
			return refuse(
				judging,
				psprintf("key column \"%s\" of table %s is generated, so the log lacks it",
						 first_among(key, table->generated), table->name),
				"Give the table a replica identity without generated columns, or use delta type xmin.");
	each (char, column, key)
		if (source_local_name(judging->source, column) == NULL)
			return refuse(judging,
						  psprintf("the foreign table lacks column \"%s\" of the replica identity", column),
						  "Add the column to the foreign table.");
	return false;
}

/* Returns the tables that the publication has to gain, as a list for SQL, or NULL. */
static char *
missing_tables(const Judging *judging)
{
	const PublishedTable *root = judging->root;
	List *tables = judging->publication->tables;
	List *names = NIL;

	each (PublishedTable, table, tables ? tables : list_make1(judging->root))
	{
		if (table->routes)
			continue;

		/* A partitioned table can be published since PostgreSQL 13, and then covers later partitions. */
		if (root->kind == RELKIND_PARTITIONED_TABLE && judging->version >= 130000)
			return root->name;
		names = lappend(names, psprintf("%s%s", list_length(tables) > 1 ? "ONLY " : "", table->name));
	}
	return names ? join_texts(names, ", ") : NULL;
}

/* The publication has to exist, and to send every change of every table. */
static bool
refuses_publication(const Judging *judging)
{
	const char *name = judging->publication->name;
	char *missing = missing_tables(judging);

	judging->publication->is_unusable = judging->publication->stamp == NULL || (judging->omitted && !missing);
	if (judging->publication->stamp == NULL)
		return refuse(judging, psprintf("publication \"%s\" does not exist in the source's database", name),
					  judging->similar
						  ? psprintf("Perhaps you meant \"%s\".", judging->similar)
						  : advice(psprintf("CREATE PUBLICATION %s FOR TABLE %s;", judging->name, missing)));
	if (missing)
		return refuse(judging, psprintf("publication \"%s\" does not include %s", name, missing),
					  advice(psprintf("ALTER PUBLICATION %s ADD TABLE %s;", judging->name, missing)));
	if (judging->omitted)
		return refuse(
			judging, psprintf("publication \"%s\" does not publish %s", name, judging->omitted),
			psprintf(
				"Use another publication. Or, if all its tables have a replica identity, run on "
				"the source's server: ALTER PUBLICATION %s SET (publish = 'insert, update, delete, truncate');",
				judging->name));
	return false;
}

/* Others may rely on what a publication leaves out, so the advice is to make another. */
static bool
refuses_selection(const Judging *judging)
{
	const Published *publication = judging->publication;
	const char *name = publication->name;
	char *problem = NULL;

	each (PublishedTable, table, publication->tables)
	{
		char *column = first_among(publication->key, table->left_out);

		if (table->filtered)
			problem = psprintf("publication \"%s\" filters the rows of %s", name, table->filtered);
		else if (column)
			problem =
				psprintf("publication \"%s\" leaves out key column \"%s\" of %s", name, column, table->name);
		else if (table->is_above && judging->via_root)
			problem = psprintf("publication \"%s\" publishes %s only as a part of its partitioned table",
							   name, judging->root->name);
		if (problem)
			return refuse(judging, problem,
						  psprintf("Use another publication. On the source's server, run: "
								   "CREATE PUBLICATION %s FOR TABLE %s;",
								   quote_identifier(psprintf("%s_whole", name)), judging->root->name));
	}
	return false;
}

/* Says what a publication has of a described source. Whatever is wrong with it is returned, not raised. */
Published *
publication_describe(const Source *source, const char *typed)
{
	return publication_describe_for(source, typed, (OwnKey){0});
}

/* Does the same for a load that has a key. */
Published *
publication_describe_for(const Source *source, const char *typed, OwnKey own)
{
	Published *publication = palloc0(sizeof(Published));
	Judging judging = {.publication = publication, .source = source};

	publication->name = as_identifier(typed);
	if (source->remote == NULL)
	{
		refuse(&judging, "delta type logical needs a postgres_fdw table as its source",
			   "For a table of this database, use delta type trigger or xmin.");
		return publication;
	}

	List *rows = source_catalog_query(source, publication_sql, TEXTS(source->name, typed, publication->name));
	List *facts = rows ? literal_to_texts(((char **) linitial(rows))[1]) : NIL;

	if (item(facts, AT_PUBLICATION))
		publication->name = item(facts, AT_PUBLICATION);
	publication->stamp = item(facts, AT_STAMP);
	each (char, relid, list_at(facts, AT_ANCESTORS))
		publication->above = lappend_oid(publication->above, atooid(relid));
	judging.name = quote_identifier(publication->name);
	judging.via_root = says(facts, AT_VIA_ROOT);
	judging.omitted = item(facts, AT_OMITTED);
	judging.similar = item(facts, AT_SIMILAR);
	judging.version = (int) strtol(text_at(facts, AT_VERSION), NULL, 10);

	each (char *, row, list_copy_tail(rows, 1))
	{
		PublishedTable *table = table_of(row[0], literal_to_texts(row[1]));
		bool holds_rows = table->kind != RELKIND_PARTITIONED_TABLE;

		/* The truncation of a partition that is published by its root is not sent. */
		table->hides_truncate = table->is_partition && judging.via_root;
		publication->relids = lappend_oid(publication->relids, table->relid);
		if (table->relid == atooid(text_at(facts, AT_SOURCE)))
			judging.root = table;
		if (holds_rows)
			publication->tables = lappend(publication->tables, table);
		if (holds_rows || (judging.via_root && table->routes))
			judging.keyed = lappend(judging.keyed, table);
	}
	if (judging.root == NULL)
		elog(ERROR, "remote table %s is missing from its catalog", source->name);

	publication->key = choose_key(&judging);
	consider_own_key(&judging, own);
	(void) (refuses_storage(&judging) || refuses_key(&judging) || refuses_publication(&judging) ||
			refuses_selection(&judging));
	return publication;
}

/* Returns the key's columns by their numbers, which a new name does not change. */
List *
publication_key_numbers(const Published *publication, const Source *source)
{
	List *numbers = NIL;

	each (char, name, publication->key)
		each (ColumnFacts, facts, source->facts)
			if (same_text(facts->real_name, name))
				numbers = add_text_once(numbers, facts->number);
	return numbers;
}

/* Raises the publication's problem, if it has one. */
void
publication_require(const Published *publication, const char *load_name)
{
	if (publication->problem)
		load_error(load_name,
				   publication->is_unusable ? ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE
											: ERRCODE_UNFIT_FOR_PUBLICATION,
				   publication->remedy, "%s", publication->problem);
}
