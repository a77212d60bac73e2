/*
 * Reading what a publication says about a source. logical/verdict.c judges that, and logical/continuity.c
 * looks at the time between two runs.
 *
 * Only a fixed statement about the catalogs runs here, on PostgreSQL 11 or later, and it needs no rights. A
 * publication is never changed: to publish a table without a replica identity makes the application's updates
 * fail.
 */
#include "delta_load.h"

#include "catalog/pg_class.h"
#include "utils/varlena.h"

#include "catalog/query.h"
#include "logical/publication.h"
#include "logical/verdict.h"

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
		publication->problem = "delta type logical needs a postgres_fdw table as its source";
		publication->remedy = "For a table of this database, use delta type trigger or xmin.";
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

	judge_publication(&judging, own);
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
