/* Describing and querying a source. The same SQL serves this server and others, back to PostgreSQL 10. */
#include "delta_load.h"

#include "access/relation.h"
#include "access/xlog.h"
#include "commands/extension.h"

#include "catalog/query.h"
#include "neighbours/citus.h"
#include "neighbours/timescale.h"
#include "remote/options.h"
#include "remote/query.h"
#include "source/source.h"

/*
 * In the statements here, OFFSET keeps a subquery a lookup for each row. As a join it may be planned to read
 * a whole catalog. The test of relhassubclass spares each leaf partition a scan of pg_inherits.
 */
const char *const relations_behind_sql =
	"RECURSIVE behind(relid) AS ("
	"  SELECT unnest($1::text::regclass[])::oid"
	"  UNION SELECT next FROM behind, LATERAL ("
	"    (SELECT inhrelid FROM pg_inherits WHERE inhparent = relid"
	"      AND (SELECT relhassubclass FROM pg_class WHERE oid = relid) OFFSET 0)"
	"    UNION ALL SELECT refobjid FROM pg_class c, pg_rewrite r, pg_depend"
	"      WHERE c.oid = relid AND relkind = 'v' AND ev_class = relid AND classid = 'pg_rewrite'::regclass"
	"      AND objid = r.oid AND refclassid = 'pg_class'::regclass"
	"    UNION ALL SELECT refobjid FROM pg_attrdef a, LATERAL (SELECT refobjid FROM pg_depend"
	"      WHERE classid = 'pg_attrdef'::regclass AND objid = a.oid AND refclassid = 'pg_class'::regclass OFFSET 0) d"
	"      WHERE adrelid = relid"
	"    UNION ALL SELECT objid FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = relid"
	"      AND classid = 'pg_class'::regclass AND EXISTS (SELECT FROM pg_sequence WHERE seqrelid = objid OFFSET 0)"
	"  ) AS step(next))";

/*
 * Returns a row for the table, then one for each column and one for each index.
 *
 * NOT NULL counts only if it is enforced for every row that a scan returns. A child may lack it, a foreign
 * table never checks it, and since PostgreSQL 18 it may be NOT VALID.
 *
 * The rows of an inheritance parent are not unique by its indexes, unless it is a hypertable. An index column
 * with a collation or an operator class other than the column's own has another idea of equality, so it is
 * listed without a name, like an expression. A default operator class can be such a one too: that of text on
 * citext, or of bpchar on text.
 *
 * Reading ctid and xmin takes a right on the whole table. $2 is the role that will read, if that is not the
 * one that runs this statement.
 */
static const char *const describe_sql =
	"WITH RECURSIVE tree(relid) AS (SELECT $1::regclass::oid"
	"    UNION SELECT inhrelid FROM tree, LATERAL (SELECT inhrelid FROM pg_inherits WHERE inhparent = relid"
	"      AND (SELECT relhassubclass FROM pg_class WHERE oid = relid) OFFSET 0) AS children),"
	"  nullable(name) AS (SELECT attname FROM pg_class c, LATERAL (SELECT attname FROM pg_attribute"
	"      WHERE attrelid = c.oid AND attnum > 0 AND (NOT attnotnull OR relkind = 'f' OR attnum IN ("
	"        SELECT conkey[1] FROM pg_constraint WHERE conrelid = c.oid AND contype = 'n' AND NOT convalidated)) OFFSET 0) a"
	"    WHERE c.oid = ANY (ARRAY(TABLE tree)) AND (c.oid = $1::regclass OR relkind = 'f' OR NOT relispartition)),"
	"  types(number, base, kind, next) AS (SELECT attnum, t.oid, typtype, typbasetype"
	"      FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = $1::regclass AND attnum > 0"
	"    UNION ALL SELECT number, t.oid, typtype, typbasetype FROM types JOIN pg_type t ON t.oid = next)"
	"SELECT 0, 0, ARRAY[(SELECT concat_ws(':', system_identifier, d.oid, c.oid) FROM pg_control_system(), pg_database d"
	"                    WHERE datname = current_database()),"
	"    ((relkind IN ('r', 'p') OR (relkind = 'v' AND current_setting('server_version_num')::int >= 110000))"
	"     AND has_table_privilege(c.oid, 'SELECT'))::text,"
	"    EXISTS (SELECT FROM pg_extension WHERE extname = 'periods')::text,"
	"    EXISTS (SELECT FROM pg_extension WHERE extname = 'delta_load' AND has_schema_privilege(extnamespace, 'USAGE')"
	"            AND NOT pg_is_in_recovery())::text, (relkind = 'v')::text, relhassubclass::text,"
	"    (relkind IN ('r', 'p', 'm') AND has_table_privilege(coalesce($2::name, current_user), c.oid, 'SELECT')"
	"     AND NOT row_security_active(c.oid)"
	"     AND NOT EXISTS (SELECT FROM tree JOIN pg_class m ON m.oid = relid LEFT JOIN pg_am a ON a.oid = m.relam"
	"       WHERE m.relkind = 'f' OR amname <> 'heap'))::text,"
	"    " IN_HYPERTABLE_SQL "::text,"
	"    (relkind = 'v' AND " CITUS_MARK_SQL " IS NOT NULL OR " IN_CITUS_SQL ")::text,"
	"    (relkind = 'v' AND EXISTS (SELECT FROM pg_extension WHERE extname = 'timescaledb'))::text]"
	"  FROM pg_class c WHERE oid = $1::regclass "
	"UNION ALL SELECT 1, attnum, ARRAY[attname::text, base::text,"
	"    format_type(atttypid, atttypmod), (typtype = 'e')::text, (attname NOT IN (TABLE nullable))::text,"
	"    has_column_privilege(attrelid, attnum, 'SELECT')::text,"
	"    seqrelid::regclass::text, has_table_privilege(seqrelid, 'SELECT')::text, (seqcache > 1)::text,"
	"    (SELECT format('%s.%I', collnamespace::regnamespace, collname) FROM pg_collation l"
	"      WHERE l.oid = attcollation AND (collnamespace, collname) <> ('pg_catalog'::regnamespace, 'default')),"
	"    (seqincrement < 0 OR seqcycle)::text]"
	"  FROM types CROSS JOIN LATERAL (SELECT * FROM pg_attribute"
	"      WHERE attrelid = $1::regclass AND attnum = number OFFSET 0) a JOIN pg_type t ON t.oid = atttypid"
	"  LEFT JOIN LATERAL (SELECT oid FROM pg_attrdef WHERE (adrelid, adnum) = (attrelid, attnum) OFFSET 0) d ON true"
	"  LEFT JOIN LATERAL (SELECT * FROM pg_sequence WHERE seqrelid = ANY (ARRAY("
	"      SELECT refobjid FROM pg_depend WHERE classid = 'pg_attrdef'::regclass AND objid = d.oid"
	"        AND refclassid = 'pg_class'::regclass"
	"      UNION ALL SELECT objid FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = attrelid"
	"        AND refobjsubid = attnum AND classid = 'pg_class'::regclass AND deptype = 'i')) ORDER BY seqrelid LIMIT 1) s ON true"
	"  WHERE next = 0 "
	"UNION ALL SELECT 2, 0, ARRAY[indisprimary::text,"
	"    (indisunique AND indimmediate AND NOT EXISTS (SELECT FROM pg_inherits, pg_class p"
	"       WHERE inhparent = indrelid AND p.oid = indrelid AND p.relkind = 'r' AND p.oid <> ALL " HYPERTABLES_SQL
	"))::text]"
	"    || ARRAY(SELECT attname::text FROM generate_series(0, cardinality(indclass::oid[]) - 1) n"
	"      JOIN pg_opclass o ON o.oid = indclass[n] LEFT JOIN types ON number = indkey[n] AND next = 0"
	"      LEFT JOIN pg_attribute ON (attrelid, attnum) = (indrelid, number) AND attcollation = indcollation[n]"
	"        AND opcdefault AND (opcintype = base OR (opcintype <> 'bpchar'::regtype AND NOT EXISTS ("
	"          SELECT FROM pg_opclass own WHERE own.opcmethod = a.oid AND own.opcdefault AND own.opcintype = base)))"
	"      ORDER BY n)"
	"  FROM pg_index JOIN pg_class i ON i.oid = indexrelid JOIN pg_am a ON a.oid = i.relam"
	"  WHERE indrelid = $1::regclass AND indisvalid AND indpred IS NULL AND amname = 'btree' "
	"ORDER BY 1, 2";

/* Says whether an item of a row of describe_sql is true. */
static bool
says(const List *items, int index)
{
	return same_text(list_nth(items, index), "true");
}

/* Adds a column's row of describe_sql to the source, under its local name. */
static void
add_column(Source *source, char *name, const List *items, char *number)
{
	ColumnFacts *facts = palloc0(sizeof(ColumnFacts));

	facts->real_name = linitial(items);
	facts->name = name;
	facts->number = number;
	facts->base_type = atooid(lsecond(items));
	facts->type_name = lthird(items);
	facts->is_enum = says(items, 3);
	facts->not_null = says(items, 4);
	facts->readable = says(items, 5);
	facts->sequence = list_nth(items, 6);
	facts->sequence_readable = says(items, 7);
	facts->sequence_cached = says(items, 8);
	facts->collation = list_nth(items, 9);
	facts->sequence_falls = says(items, 10);
	source->facts = lappend(source->facts, facts);
}

/*
 * Does the same for a column on another server. A foreign table may leave it out, or show it under several
 * names.
 */
static void
add_remote_column(Source *source, const List *local_names, const List *real_names, const List *items,
				  char *number)
{
	each (char, real_name, real_names)
		if (same_text(real_name, linitial(items)))
			add_column(source, list_nth(local_names, index_of(real_name)), items, number);
	if (!has_text(real_names, linitial(items)))
		add_column(source, NULL, items, number);
}

/*
 * Adds an index's row of describe_sql to the source. Only an index whose columns admit no NULL gives a key.
 */
static void
add_index(Source *source, const List *items)
{
	List *names = NIL;
	bool not_null = true;

	each (char, real_name, list_copy_tail(items, 2))
	{
		char *name = real_name ? source_local_name(source, real_name) : NULL;

		names = lappend(names, name);
		not_null = not_null && name && !source_may_be_null(source, name);
		source->has_expression_index |= real_name == NULL;
	}
	if (linitial(names))
		source->indexed = add_text_once(source->indexed, linitial(names));
	if (not_null && says(items, 0))
		source->primary_key = names;
	if (not_null && says(items, 1))
		source->unique_keys = lappend(source->unique_keys, names);
}

/* Describes the table `name`, on this server or on `remote`. Its columns go by their names in `relid`. */
static Source *
describe(Oid relid, Remote *remote, const char *name)
{
	Source *source = palloc0(sizeof(Source));
	List *local_names = NIL;
	List *real_names = remote ? remote_column_names(relid, &local_names) : NIL;

	source->relid = relid;
	source->remote = remote;
	source->name = pstrdup(name);
	each (char *, row,
		  source_catalog_query(source, describe_sql,
							   TEXTS(name, remote ? NULL : GetUserNameFromId(GetUserId(), false))))
	{
		List *items = literal_to_texts(row[2]);

		if (row[0][0] == '1' && remote)
			add_remote_column(source, local_names, real_names, items, row[1]);
		else if (row[0][0] == '1')
			add_column(source, linitial(items), items, row[1]);
		else if (row[0][0] == '2')
			add_index(source, items);
		else
		{
			source->origin = linitial(items);
			source->lockable = says(items, 1);
			source->has_periods = says(items, 2);
			source->has_capture = says(items, 3);
			source->is_view = says(items, 4);
			source->has_children = says(items, 5);
			source->in_hypertable = says(items, 7);
			source->is_distributed = says(items, 8);
			source->may_read_chunks = source->in_hypertable || says(items, 9);
			source->shows_xids = says(items, 6) && !source->in_hypertable && !source->is_distributed;
		}
	}

	/* So far, any view of a database with Citus counts as distributed. */
	if (source->is_view && source->is_distributed)
		source->is_distributed =
			source_catalog_query(source,
								 psprintf("WITH %s SELECT 1 FROM behind AS c(oid) WHERE %s LIMIT 1",
										  relations_behind_sql, IN_CITUS_SQL),
								 TEXTS(texts_to_literal(list_make1(source->name)))) != NIL;
	return source;
}

/* Asks ahead for the description of a remote source that has no more than its names and its connection. */
void
source_ask_about(const Source *source)
{
	source_ask_alike(source, describe_sql, TEXTS(source->name, NULL));
}

/*
 * Asks ahead what source_describe() will ask about a postgres_fdw table. Returns a source that has no more
 * than its names and its connection, for further questions.
 */
Source *
source_ask_description(Oid relid, Connections *connections)
{
	Source *source = palloc(sizeof(Source));

	*source = (Source){
		.relid = relid, .remote = remote_connect(relid, connections), .name = remote_table_name(relid)};
	source_ask_about(source);
	return source;
}

/*
 * Describes a view of this server, or returns NULL if it has defaults, which may draw on sequences. Little is
 * to be known about any other view, so a new backend is spared the planning of describe_sql. The facts that
 * only matter on other servers are left out.
 */
static Source *
describe_view(Oid relid)
{
	Relation view = relation_open(relid, AccessShareLock);
	TupleDesc desc = RelationGetDescr(view);
	Source *source = NULL;

	if (desc->constr == NULL || desc->constr->num_defval == 0)
	{
		source = palloc(sizeof(Source));
		*source = (Source){
			.relid = relid,
			.name = sql_relation(relid),
			.origin = psprintf(INT64_FORMAT ":%u:%u", (int64) GetSystemIdentifier(), MyDatabaseId, relid),
			.is_view = true,
			.is_distributed = citus_manages_any(relations_behind(list_make1_oid(relid), false)),
			.has_periods = OidIsValid(get_extension_oid("periods", true))};
		each (Column, column, columns_of_desc(desc))
		{
			ColumnFacts *facts = palloc(sizeof(ColumnFacts));

			*facts = (ColumnFacts){.name = column->name,
								   .real_name = column->name,
								   .number = int_text(index_of(column) + 1),
								   .base_type = getBaseType(column->type),
								   .type_name = format_type_with_typemod(column->type, column->typmod),
								   .is_enum = type_is_enum(column->type),
								   .readable = true};
			source->facts = lappend(source->facts, facts);
		}
	}
	relation_close(view, NoLock);
	return source;
}

/*
 * Describes a relation. A postgres_fdw table is described on its own server, unless `connections` is NULL;
 * then its rows will come through the wrapper.
 */
Source *
source_describe(Oid relid, Connections *connections)
{
	if (connections && is_postgres_fdw_table(relid))
		return describe(relid, remote_connect(relid, connections), remote_table_name(relid));

	Source *view = get_rel_relkind(relid) == RELKIND_VIEW ? describe_view(relid) : NULL;

	return view ? view : describe(relid, NULL, sql_relation(relid));
}

/* Describes another table of the source's server, whose columns go by the source's local names. */
Source *
source_describe_beside(const Source *source, const char *name)
{
	return describe(source->relid, source->remote, name);
}

/* Returns the facts of the column that has this local name, or NULL if its server lacks it. */
ColumnFacts *
source_facts(const Source *source, const char *name)
{
	each (ColumnFacts, facts, source->facts)
		if (same_text(facts->name, name))
			return facts;
	return NULL;
}

/* Returns the local name of a column of the source's server, or NULL if it has none. */
char *
source_local_name(const Source *source, const char *real_name)
{
	each (ColumnFacts, facts, source->facts)
		if (same_text(facts->real_name, real_name))
			return facts->name;
	return NULL;
}

/* Says whether no two rows can agree in all these columns. */
bool
source_is_unique(const Source *source, const List *names)
{
	each (List, key, source->unique_keys)
		if (has_all_texts(names, key))
			return true;
	return false;
}

/* Says whether the column may be NULL. So may a NULL name, which stands for an expression. */
bool
source_may_be_null(const Source *source, const char *name)
{
	ColumnFacts *facts = name ? source_facts(source, name) : NULL;

	return facts == NULL || !facts->not_null;
}

/* Returns a FROM item, without its alias, that has the source's rows under their local column names. */
char *
source_relation(const Source *source)
{
	return source_relation_with(source, NIL);
}

/* Does the same, and keeps these system columns in reach. */
char *
source_relation_with(const Source *source, const List *system_columns)
{
	List *columns = list_copy(system_columns);

	if (source->remote == NULL)
		return source->name;
	each (ColumnFacts, facts, source->facts)
		if (facts->name && facts->readable)
			columns = lappend(columns, psprintf("%s AS %s", quote_identifier(facts->real_name),
												quote_identifier(facts->name)));
	return psprintf("(SELECT %s FROM %s%s)", join_texts(columns, ", "), source->name,
					sql_where(source->shipped_filter));
}

static bool
type_is_string(Oid type)
{
	return type == TEXTOID || type == VARCHAROID;
}

/* Does the source's server have the column with the local base type, or with one that compares alike? */
static bool
has_like_type(const Source *source, const ColumnFacts *facts, Oid type)
{
	return source->remote == NULL || facts == NULL ||
		   (type < FirstGenbkiObjectId && facts->base_type == type) ||
		   (type_is_integer(type) && type_is_integer(facts->base_type)) ||
		   (type_is_string(type) && type_is_string(facts->base_type)) ||
		   (facts->is_enum && type_is_enum(type));
}

/*
 * Does the source's server hold the very values that the column shows here? A foreign table may round them.
 */
bool
source_holds_as_shown(const Source *source, const Column *column)
{
	ColumnFacts *facts = source_facts(source, column->name);
	int32 typmod = column->typmod;
	Oid type = getBaseTypeAndTypmod(column->type, &typmod);

	return has_like_type(source, facts, type) &&
		   (source->remote == NULL || facts == NULL || typmod < 0 || type_is_string(type) ||
			same_text(facts->type_name, sql_type(column->type, column->typmod)));
}

/*
 * Returns a plain column in a form that the source's server orders as the local type would. That server's
 * own types are compared as text, because their operators are not on the connection's search_path.
 */
char *
source_comparable(const Source *source, const char *alias, const Column *column)
{
	char *reference = sql_column(alias, column->plain);
	ColumnFacts *facts = source_facts(source, column->plain);
	Oid type = getBaseType(column->type);
	bool built_in = type < FirstGenbkiObjectId;

	if (has_like_type(source, facts, type))
		return reference;
	return psprintf("%s::%s", reference, built_in ? sql_type(type, -1) : "text");
}

/* Returns a comparison operator for a statement on the source's server. */
char *
source_operator(const Source *source, Oid type, const char *symbol)
{
	return source->remote ? pstrdup(symbol) : sql_operator(type, symbol);
}

/* Returns an empty list of parameters for a statement on the source's server. */
Params *
source_params(const Source *source)
{
	return make_params(source->remote != NULL);
}

/* Runs a query on the source's server, with the rights of the current role or of its user mapping. */
List *
source_rows(const Source *source, Statement statement)
{
	return source->remote ? remote_answer(source->remote, source->relid, statement.sql, 0, NULL)
						  : sql_rows(statement);
}

/*
 * Tells a remote source's connection that source_rows() or source_catalog_query() will be given this query,
 * so that it can share a message with others; see remote/query.c. It waits for nothing, and returns NIL.
 */
List *
source_ask_ahead(const Source *source, const char *sql, int count, const char **texts)
{
	if (source->remote)
		remote_ask_ahead(source->remote, source->relid, sql, count, texts);
	return NIL;
}

/* Does the same for a query that other sources are asked too, on the terms of remote_ask_alike(). */
List *
source_ask_alike(const Source *source, const char *sql, int count, const char **texts)
{
	if (source->remote)
		remote_ask_alike(source->remote, source->relid, sql, count, texts);
	return NIL;
}

/* Runs a fixed query about the catalogs on the source's server, with only pg_catalog on the search_path. */
List *
source_catalog_query(const Source *source, const char *sql, int count, const char **texts)
{
	return source->remote ? remote_answer(source->remote, source->relid, sql, count, texts)
						  : system_query(sql, count, texts);
}

/* Returns the first value of such a query. For a local source it is kept; see fact_about(). */
char *
source_catalog_fact(const Source *source, const char *sql, int count, const char **texts)
{
	return source->remote ? first_value(source_catalog_query(source, sql, count, texts))
						  : fact_about(source->relid, sql, count, texts);
}
