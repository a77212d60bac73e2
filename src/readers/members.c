/*
 * The members of a source are the partitions and child tables behind it. One that is attached may bring rows
 * below the mark, which no run would read. So each run lists the members, and looks into those that are new.
 *
 * A member is known by its OID and the xmin of its row in pg_inherits, so one that was detached and attached
 * again between two runs is new too. The list is stored as the last item of the position's fingerprint: the
 * word "members", and then each server's origin and members, with spaces between them. A restore changes the
 * origin, and so starts a new list.
 */
#include "delta_load.h"

#include "catalog/query.h"
#include "load/values.h"
#include "neighbours/citus.h"
#include "neighbours/timescale.h"
#include "readers/members.h"

#define TAG "members "

/* The columns of newcomers_sql. */
enum
{
	AT_OID,
	AT_NAME,
	AT_READ_THROUGH,
	AT_CONSTRAINT,
	AT_WAS_ATTACHED
};

/*
 * Follows links_sql(), and describes the members that are not empty and not in the old list $2, or that lie
 * below one that is not in it. $3 holds the columns that the value reads, and $4 the role that will read
 * them, if that is not the current one.
 *
 * A role often has rights only on the parent, so a member is read through the nearest table that allows it.
 * Behind a view, that table also has to have the view's columns. A member that joined its parent in the
 * transaction that created its row type counts as created in place.
 *
 * A chunk of a hypertable counts only if it was attached, which leaves it columns of its own. The others hold
 * rows that were written to the hypertable. A compressed chunk has rows although its file is empty.
 */
static const char *const newcomers_sql =
	", joined(relid, was_attached) AS (SELECT inhrelid, since <> t.xmin::text"
	"      FROM links JOIN pg_class c ON c.oid = inhrelid JOIN pg_type t ON t.oid = reltype"
	"      WHERE inhrelid || '/' || since <> ALL (string_to_array($2, ' '))"
	"        AND (inhparent <> ALL " HYPERTABLES_SQL " OR EXISTS (SELECT FROM pg_attribute"
	"          WHERE attrelid = c.oid AND attnum > 0 AND attislocal AND NOT attisdropped))"
	"    UNION SELECT inhrelid, was_attached FROM joined, pg_inherits WHERE inhparent = relid),"
	"  new AS (SELECT c.oid, bool_or(was_attached) AS was_attached FROM joined JOIN pg_class c ON c.oid = relid"
	"    GROUP BY c.oid, relkind HAVING relkind = 'f' OR pg_relation_size(c.oid) > 0 OR " IN_HYPERTABLE_SQL
	"      OR " IN_CITUS_SQL "),"
	"  above(member, relid, depth) AS (SELECT oid, oid, 0 FROM new"
	"    UNION ALL SELECT member, inhparent, depth + 1 FROM above, pg_inherits WHERE inhrelid = relid)"
	"SELECT new.oid, new.oid::regclass, (SELECT format('%s.%I', relnamespace::regnamespace, relname)"
	"    FROM above JOIN pg_class c ON c.oid = relid, coalesce($4::name, current_user) AS who"
	"    WHERE member = new.oid AND has_table_privilege(who, relid, 'SELECT')"
	"      AND has_schema_privilege(who, relnamespace, 'USAGE') AND (relkind <> 'f' OR depth > 0)"
	"      AND cardinality($3::text::name[]) = (SELECT count(*) FROM pg_attribute a JOIN pg_attribute s USING (attname, atttypid)"
	"        WHERE a.attrelid = relid AND s.attrelid = ($1::text::regclass[])[1] AND attname = ANY ($3::text::name[]))"
	"    ORDER BY depth LIMIT 1), pg_get_partition_constraintdef(new.oid), was_attached FROM new ORDER BY 1";

/* Removes the list from the position's fingerprint, and returns it. Returns NULL if there is none. */
char *
members_take(SettledPosition *position)
{
	char *last = position->fingerprint ? llast(position->fingerprint) : NULL;

	if (last == NULL || strncmp(last, TAG, strlen(TAG)) != 0)
		return NULL;
	position->fingerprint = list_delete_last(list_copy(position->fingerprint));
	return last;
}

/*
 * Returns a WITH clause whose CTE "links" has a row for each member of `holder`, which is $1. A local shard
 * of a source with foreign partitions is itself the member.
 */
static char *
links_sql(const Load *load, const Source *holder)
{
	return psprintf("WITH %s, links AS (SELECT inhrelid, inhparent, i.xmin::text AS since"
					" FROM behind JOIN pg_inherits i ON %s = relid)",
					relations_behind_sql, load->source.sharded && !holder->remote ? "inhrelid" : "inhparent");
}

/* Returns the query for list_members(), or NULL for a plain table, which has none. */
static char *
members_sql(const Load *load, const Source *holder)
{
	if (!holder->has_children && !holder->is_view && !load->source.sharded)
		return NULL;
	return psprintf(
		"%s SELECT coalesce(string_agg(inhrelid || '/' || since, ' ' ORDER BY inhrelid, since), '')"
		" FROM links",
		links_sql(load, holder));
}

/* Returns the members of `holder` as "oid/xmin", with spaces between them. */
static char *
list_members(const Load *load, const Source *holder)
{
	char *sql = members_sql(load, holder);

	return sql ? source_catalog_fact(holder, sql, TEXTS(texts_to_literal(list_make1(holder->name)))) : "";
}

/*
 * Asks a remote source ahead for its members. If settle() goes on to ask it anything, this answer is
 * discarded, so the list that counts still follows all that settle() has seen.
 */
void
members_ask_ahead(const Load *load, const Source *source)
{
	char *sql = members_sql(load, source);

	if (sql)
		source_ask_ahead(source, sql, TEXTS(texts_to_literal(list_make1(source->name))));
}

/*
 * Does a new member have rows below the mark? The partition's constraint lets the planner skip its siblings.
 * This runs as the load's owner:
 *
 *     SELECT 1 FROM (SELECT <columns> FROM <table> WHERE tableoid = <member> AND <constraint>) AS source
 *     WHERE <value> <= <mark> LIMIT 1
 */
static bool
has_rows_below_mark(const Load *load, const Shard *shard, char **member, const List *columns)
{
	const SweptPosition *position = swept_position(shard);
	SourceScan scan = scan_of(shard->source);

	/* The rows of a Citus table have the tableoid of their shard, so the constraint has to do. */
	char *is_member = shard->source->is_distributed ? "true"
													: psprintf("tableoid OPERATOR(pg_catalog.=) %s",
															   param(scan.params, member[AT_OID], OIDOID));

	scan.values = delta_values(load, shard->source);

	char *sql = psprintf("SELECT 1\nFROM (SELECT %s FROM %s WHERE %s) AS %s\nWHERE %s\nLIMIT 1",
						 join_texts(columns, ", "), member[AT_READ_THROUGH],
						 sql_and(is_member, member[AT_CONSTRAINT]), quote_identifier(load->source.alias),
						 sql_compare(&scan, position->mark_open ? "<" : "<=", position->mark));

	return source_rows(shard->source, (Statement){.sql = sql, .params = scan.params}) != NIL;
}

/*
 * Asks for a reload if a member of `source` that is not in the `known` list has rows below the mark, or may
 * have. The source is the shard's, or a foreign table behind it, whose members cannot be read one by one.
 */
static void
check_newcomers(Reading *reading, const Shard *shard, const Source *source, const char *known)
{
	List *real_names = NIL;
	List *columns = NIL;

	each (char, name, columns_read_by(reading->load->map.value))
	{
		ColumnFacts *facts = source_facts(source, name);
		char *real_name = facts ? facts->real_name : name;

		real_names = add_text_once(real_names, real_name);
		columns = lappend(columns, psprintf("%s AS %s", quote_identifier(real_name), quote_identifier(name)));
	}

	List *newcomers = source_catalog_query(
		source, psprintf("%s%s", links_sql(reading->load, source), newcomers_sql),
		TEXTS(texts_to_literal(list_make1(source->name)), known, texts_to_literal(real_names),
			  source->remote ? NULL : GetUserNameFromId(GetUserId(), false)));

	each (char *, member, newcomers)
	{
		bool readable = source == shard->source && member[AT_READ_THROUGH] != NULL;

		if (readable ? has_rows_below_mark(reading->load, shard, member, columns)
					 : is_true(member[AT_WAS_ATTACHED]))
			state_doubt(reading->state, psprintf("%s was attached to the source with rows %sbelow the mark",
												 member[AT_NAME], readable ? "" : "that may lie "));
	}
}

/*
 * Checks the members that are new since the last run, and notes the present ones in the position.
 *
 * This has to follow settle(). A partition whose rows this run's new mark passes is then in the list, and the
 * next run does not take those rows for undelivered.
 */
void
members_inspect(Reading *reading, Shard *shard)
{
	SettledPosition *position = settled_position(shard);
	char *before = ((Settling *) shard->plan)->members;
	char *now = "members";

	each (Source, holder, lcons(shard->source, list_copy(mark_setup(reading->load)->watched)))
	{
		char *origin = psprintf(" %s ", holder->origin);
		char *members = psprintf("%s%s ;", origin, list_members(reading->load, holder));

		if (position->sweep.mark && before && strstr(before, origin) && !strstr(before, members))
			check_newcomers(reading, shard, holder, before);
		now = psprintf("%s%s", now, members);
	}

	/* The phase is repeated if another load of the scope has to start over. */
	(void) members_take(position);
	position->fingerprint = lappend(list_copy(position->fingerprint), now);
}
