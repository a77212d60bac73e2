/*
 * What is particular to tables that Citus manages. Such a table is a shell: its rows are in shards on several
 * nodes, any node takes writes, and each shard is read under a snapshot of its own.
 *
 * A transaction that writes on several nodes is prepared on all of them before it commits on any. So whoever
 * has seen one part of it finds every other part either committed or among the prepared transactions.
 */
#include "delta_load.h"

#include "access/genam.h"
#include "access/twophase.h"
#include "access/xlog.h"
#include "catalog/namespace.h"
#include "catalog/pg_namespace.h"
#include "common/hashfn.h"
#include "nodes/nodeFuncs.h"
#include "rewrite/rewriteHandler.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"

#include "catalog/query.h"
#include "neighbours/citus.h"
#include "util/pause.h"

/* Opening a connection and preparing its transaction pays for about so many rows. */
#define ROWS_PER_CONNECTION 50000

/* How often, and how many milliseconds apart, the nodes are asked about an unfinished commit. */
#define LOOKS_AT_COMMITS 12
#define PAUSE_BETWEEN_LOOKS 100

/* The ids of shards start above 100,000. */
#define SHARD_ID_DIGITS 6

/*
 * The CTE "answers" has a row for each node: what it said, or why it could not be asked. "prepared" has the
 * prepared transactions of them all. Asking takes no privilege, and a new connection to each other node.
 *
 * A node runs the question under the role's own search_path, so that names everything in full, and leaves
 * all comparing to the server that asks.
 */
#define NODES_SQL                                                                                                   \
	"WITH question(sql) AS (SELECT 'SELECT pg_catalog.json_build_object(''start'', pg_catalog.now(),"               \
	"      ''zone'', pg_catalog.current_setting(''TimeZone''),"                                                     \
	"      ''clock'', pg_catalog.clock_timestamp(), ''standby'', pg_catalog.pg_is_in_recovery(),"                   \
	"      ''sessions'', (SELECT pg_catalog.json_agg(a.*) FROM (SELECT datname, pid, usesysid, application_name,"   \
	"        backend_type, state, xact_start, query_start, backend_xid FROM pg_catalog.pg_stat_activity) a),"       \
	"      ''open'', (SELECT pg_catalog.json_agg(l.*) FROM (SELECT pid, virtualxid FROM pg_catalog.pg_locks"        \
	"        WHERE virtualxid OPERATOR(pg_catalog.=) virtualtransaction) l),"                                       \
	"      ''prepared'', (SELECT pg_catalog.json_agg(p.*) FROM pg_catalog.pg_prepared_xacts p))'::text),"           \
	"  nodes AS (SELECT nodeid, nodename, nodeport, groupid, groupid = (TABLE pg_dist_local_group) AS is_own"       \
	"    FROM pg_dist_node WHERE isactive AND noderole = 'primary'),"                                               \
	"  answers(node, said, problem) AS MATERIALIZED (SELECT nodeid, CASE WHEN success THEN result::json END,"       \
	"      CASE WHEN NOT success THEN format('Citus node %s, which cannot be asked (%s)', nodeid, result) END"      \
	"    FROM (SELECT array_agg(nodename), array_agg(nodeport), array_agg(sql) FROM nodes, question"                \
	"        WHERE NOT is_own HAVING count(*) > 0) AS others(names, ports, questions),"                             \
	"      master_run_on_worker(names, ports, questions, true)"                                                     \
	"      LEFT JOIN nodes ON (nodename, nodeport) = (node_name, node_port)"                                        \
	"    UNION ALL SELECT 0, NULL, 'the Citus coordinator, which is not in pg_dist_node'"                           \
	"      WHERE (TABLE pg_dist_local_group) <> 0 AND NOT EXISTS (SELECT FROM nodes WHERE groupid = 0)"             \
	"    UNION ALL SELECT 0, NULL, 'the Citus nodes, which a standby cannot ask' WHERE pg_is_in_recovery()),"       \
	"  prepared AS (SELECT * FROM (SELECT 0 AS node, transaction::text::int8, gid, database FROM pg_prepared_xacts" \
	"      UNION ALL SELECT node, p.* FROM answers, json_to_recordset((said ->> 'prepared')::json)"                 \
	"        AS p(transaction int8, gid text, database name)) AS p WHERE database = current_database())"

/*
 * Returns the sessions of the other nodes and the prepared transactions of all, in the columns of
 * readers/local_activity.h. There is at least one row for each other node, with its clock.
 *
 * Any write counts as one to the source, whose shards have other names. The connections that Citus has
 * opened for the asking session are left out.
 */
const char *const citus_activity_sql = NODES_SQL
	"SELECT (said ->> 'start')::timestamptz, (said ->> 'clock')::timestamptz, NULL, NULL, NULL, NULL,"
	"    'v ' || id || ' ' || virtualxid, writes, writes, id, began, hidden, false,"
	"    CASE WHEN (said ->> 'standby')::bool THEN format('Citus node %s, which is a standby', node) ELSE problem END"
	"  FROM answers LEFT JOIN LATERAL (SELECT * FROM (SELECT node * 10000000000 + pid AS id, virtualxid,"
	"        backend_xid IS NOT NULL AND virtualxid IS NOT NULL AS writes,"
	"        xact_start IS NULL AND coalesce(state, 'disabled') = 'disabled' AS hidden,"
	"        least(xact_start, CASE WHEN state = 'active' AND backend_type <> 'walsender' THEN query_start END) AS began"
	"      FROM json_to_recordset((said ->> 'sessions')::json) AS a(datname name, pid int, usesysid oid,"
	"          application_name text, backend_type text, state text, xact_start timestamptz,"
	"          query_start timestamptz, backend_xid text)"
	"        LEFT JOIN json_to_recordset((said ->> 'open')::json) AS l(pid int, virtualxid text) USING (pid)"
	"      WHERE datname = current_database() AND usesysid IS NOT NULL"
	"        AND coalesce(application_name, '') !~ ('^citus_\\w+ gpid=' || citus_backend_gpid() || '$')) AS s"
	"    WHERE virtualxid IS NOT NULL OR began IS NOT NULL) AS busy ON true "
	"UNION ALL SELECT NULL, NULL, NULL, NULL, NULL, NULL, 'p ' || node * 10000000000 + transaction, true, true,"
	"    NULL, NULL, NULL, false, NULL FROM prepared";

/* Names each commit that may be visible on only some nodes, or in a second column a node that cannot tell. */
const char *const citus_commits_sql =
	NODES_SQL "SELECT format('prepared transaction %s%s', gid, ' on Citus node ' || nullif(node, 0)), NULL"
			  "  FROM prepared WHERE gid LIKE 'citus\\_%' "
			  "UNION ALL SELECT NULL, problem FROM answers WHERE problem IS NOT NULL";

/* Returns the time zone of another node whose clock differs from that of `zone` in some season, or NULL. */
char *
citus_other_zone(const char *zone)
{
	return first_value(catalog_query(
		NODES_SQL "SELECT said ->> 'zone' FROM answers, unnest(ARRAY[now(), now() + '6 months']) AS moment"
				  "  WHERE timezone(said ->> 'zone', moment) <> timezone($1, moment)",
		TEXTS(zone)));
}

static Oid
citus_catalog(const char *name)
{
	return get_relname_relid(name, PG_CATALOG_NAMESPACE);
}

bool
citus_is_installed(void)
{
	return OidIsValid(citus_catalog("pg_dist_partition"));
}

/* Reads a column of the table's row in pg_dist_partition as text. Returns NULL if either is missing. */
static char *
partition_fact(Oid relid, const char *name)
{
	Oid catalog = citus_catalog("pg_dist_partition");

	if (!OidIsValid(catalog))
		return NULL;

	Relation tables = table_open(catalog, AccessShareLock);
	Oid index = citus_catalog("pg_dist_partition_logical_relid_index");
	AttrNumber number = get_attnum(catalog, name);
	ScanKeyData key;

	ScanKeyInit(&key, get_attnum(catalog, "logicalrelid"), BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(relid));

	SysScanDesc scan = systable_beginscan(tables, index, OidIsValid(index), NULL, 1, &key);
	HeapTuple row = systable_getnext(scan);
	bool null = true;
	Datum value = row ? heap_getattr(row, number, RelationGetDescr(tables), &null) : (Datum) 0;
	char *fact = null ? NULL : datum_to_text(value, get_atttype(catalog, number));

	systable_endscan(scan);
	table_close(tables, AccessShareLock);
	return fact;
}

/* Does the query of the view whose OID is at `view` read a table that Citus manages? It may name itself. */
static bool
reads_managed_table(Node *node, void *view)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, reads_managed_table, view, QTW_EXAMINE_RTES_BEFORE);
	if (!IsA(node, RangeTblEntry))
		return expression_tree_walker(node, reads_managed_table, view);

	RangeTblEntry *entry = (RangeTblEntry *) node;

	return entry->rtekind == RTE_RELATION && entry->relid != *(Oid *) view && citus_manages(entry->relid);
}

/* Says whether Citus manages a relation of this server or, if that is a view, a table behind it. */
bool
citus_manages(Oid relid)
{
	if (!citus_is_installed() || get_rel_relkind(relid) != RELKIND_VIEW)
		return partition_fact(relid, "partmethod") != NULL;

	Relation view = table_open(relid, AccessShareLock);
	Query *query = copyObject(get_view_query(view));

	table_close(view, NoLock);
	return reads_managed_table((Node *) query, &relid);
}

/* Says whether Citus manages any of these tables of this server. It does not look behind views, or lock. */
bool
citus_manages_any(const List *relids)
{
	foreach_oid (relid, relids)
		if (partition_fact(relid, "partmethod"))
			return true;
	return false;
}

/* Returns the number of the column that decides a row's shard, or 0 if there is none. */
AttrNumber
citus_distribution_column(Oid relid)
{
	char *key = partition_fact(relid, "partkey");

	if (key == NULL)
		return InvalidAttrNumber;
	return castNode(Var, stringToNode(key))->varattno;
}

/*
 * Returns an expression for the id of the table's shard that holds a value. It takes the right to read the
 * table.
 */
char *
sql_citus_shard(Oid relid, const char *value)
{
	return psprintf("pg_catalog.get_shard_id_for_distribution_column('%u'::pg_catalog.regclass, %s)", relid,
					value);
}

/*
 * Returns the size of all the table's shards as their statistics have it. The nodes are asked over new
 * connections, which must not wait for a lock of this transaction, so they do not look at the files. They
 * run the question as the owner of the private tables but under its own search_path, so it names all in full.
 */
int64
citus_table_pages(Oid relid)
{
	char *pages = first_value(catalog_query(
		"SELECT sum(result::int8) FROM run_command_on_shards($1::oid::regclass,"
		"  'SELECT coalesce(pg_catalog.sum(greatest(relpages, 0)), 0)"
		"   FROM pg_catalog.pg_class, pg_catalog.to_regclass(%L) AS shard"
		"   WHERE oid OPERATOR(pg_catalog.=) shard OR oid OPERATOR(pg_catalog.=) ANY ("
		"     SELECT inhrelid FROM pg_catalog.pg_inherits WHERE inhparent OPERATOR(pg_catalog.=) shard)')"
		"  WHERE success",
		TEXTS(int_text(relid))));

	return pages ? strtoi64(pages, NULL, 10) : 0;
}

/* Returns the digits at the end of a name that has the form of a shard's, or NULL. */
static const char *
shard_id_in(const char *name)
{
	const char *id = name && strrchr(name, '_') ? strrchr(name, '_') + 1 : "";

	return strlen(id) >= SHARD_ID_DIGITS && strspn(id, "0123456789") == strlen(id) ? id : NULL;
}

/*
 * Returns the table of which a relation is a shard, or InvalidOid. When Citus adds a local table to its
 * metadata, that table becomes the shard, and a new one takes its name.
 */
Oid
citus_table_of_shard(Oid relid)
{
	const char *id = OidIsValid(citus_catalog("pg_dist_shard")) ? shard_id_in(get_rel_name(relid)) : NULL;
	char *table = id ? first_value(catalog_query(
						   "SELECT logicalrelid::oid FROM pg_dist_shard WHERE shardid = $1::numeric"
						   " AND relation_is_a_known_shard($2::oid)",
						   TEXTS(id, int_text(relid))))
					 : NULL;

	return table ? atooid(table) : InvalidOid;
}

/* Says whether Citus has made a copy of the table, whose name ends in the hash of the table's name. */
static bool
has_replacement(Oid relid)
{
	char *name = get_rel_name(relid);

	return name &&
		   catalog_query("SELECT FROM pg_class WHERE relnamespace = $1::oid AND relname LIKE '%\\_' || $2",
						 TEXTS(int_text(get_rel_namespace(relid)),
							   int_text(hash_bytes((unsigned char *) name, (int) strlen(name))))) != NIL;
}

/*
 * Says whether a DDL command drops relations that Citus is about to make anew under the same names. It has to
 * be shown each command as that starts.
 *
 * To distribute a table in another way, Citus copies it, and drops it with its views. To add a local table to
 * its metadata, it renames that like a shard, and drops the views in the commands that follow.
 */
bool
citus_is_replacing(Node *command)
{
	static TimestampTz renamed_in; /* the start of the client's statement in which that happened */

	if (!OidIsValid(citus_catalog("pg_dist_shard")))
		return false;
	if (IsA(command, RenameStmt) && ((RenameStmt *) command)->renameType == OBJECT_TABLE &&
		shard_id_in(((RenameStmt *) command)->newname))
		renamed_in = GetCurrentStatementStartTimestamp();
	else if (IsA(command, CreateStmt))
		renamed_in = 0;
	if (!IsA(command, DropStmt))
		return false;

	DropStmt *drop = (DropStmt *) command;

	if (drop->removeType == OBJECT_VIEW || drop->removeType == OBJECT_MATVIEW)
		return drop->missing_ok && renamed_in == GetCurrentStatementStartTimestamp();
	return (drop->removeType == OBJECT_TABLE || drop->removeType == OBJECT_FOREIGN_TABLE) &&
		   drop->behavior == DROP_CASCADE && list_length(linitial(drop->objects)) == 2 &&
		   has_replacement(RangeVarGetRelid(makeRangeVarFromNameList(linitial(drop->objects)), NoLock, true));
}

/*
 * Lets a statement that sends so many rows use no more connections to each node than are worth it, until the
 * current GUC nest level ends. `rows` is negative if unknown. Each connection that writes also needs one of
 * the node's prepared transactions, of which it has as many as this server, as a rule.
 */
void
citus_limit_connections(int64 rows)
{
	const char *setting = "citus.max_adaptive_executor_pool_size";
	int64 limit = Min(pg_strtoint32(GetConfigOption(setting, false, false)), Max(max_prepared_xacts / 2, 1));

	set_for_now(setting, int_text(rows < 0 ? limit : Min(limit, 1 + rows / ROWS_PER_CONNECTION)));
}

bool
foreign_keys_refer_to(Oid relid)
{
	return catalog_query("SELECT FROM pg_constraint WHERE confrelid = $1::oid", TEXTS(int_text(relid))) !=
		   NIL;
}

/*
 * Citus changes a reference table that foreign keys refer to only if the transaction has used one connection
 * for each node all along. So this has to come before a run reads anything, and lasts until the commit. It
 * must not be called while acting as another role, whose settings are undone.
 */
void
citus_allow_writing(Oid relid)
{
	if (same_text(partition_fact(relid, "repmodel"), "t") && foreign_keys_refer_to(relid))
		set_config_option("citus.multi_shard_modify_mode", "sequential", PGC_USERSET, PGC_S_SESSION,
						  GUC_ACTION_LOCAL, true, 0, false);
}

/*
 * Has what this transaction writes on other nodes commit if and only if it commits here. Left to itself,
 * Citus commits a write to a single shard before the local commit, or even at once. It has no SQL function
 * for this.
 */
void
citus_commit_in_two_phases(void)
{
	const char *functions[] = {"UseCoordinatedTransaction", "Use2PCForCoordinatedTransaction"};

	for (size_t i = 0; i < lengthof(functions) && citus_is_installed(); i++)
		((void (*)(void)) load_external_function("$libdir/citus", functions[i], true, NULL))();
}

/* Says whether the current role may call citus_note_inserts() for the relation. */
bool
citus_can_note_inserts(Oid relid)
{
	return citus_distribution_column(relid) != InvalidAttrNumber &&
		   pg_class_aclmask(relid, GetUserId(), ACL_SELECT | ACL_INSERT, ACLMASK_ALL) ==
			   (ACL_SELECT | ACL_INSERT);
}

/*
 * Has to follow an INSERT ... SELECT that has neither ON CONFLICT nor RETURNING. If Citus sends such rows
 * over a connection that has read the shard before, it forgets that the connection has written. It then
 * commits there without preparing, and a crash loses the rows with no more than a warning. An insert that
 * runs on all shards, and finds no rows, reminds it.
 */
void
citus_note_inserts(Oid relid)
{
	List *names = NIL;

	each (Column, column, columns_of_relation(relid))
		if (!get_attgenerated(relid, get_attnum(relid, column->name)))
			names = lappend(names, column->name);
	sql_run(
		(Statement){.sql = psprintf("INSERT INTO %1$s (%2$s) OVERRIDING SYSTEM VALUE SELECT %2$s FROM %1$s"
									" WHERE pg_catalog.pg_backend_pid() IS NULL",
									sql_relation(relid), sql_names(names, NULL))});
}

/*
 * Returns the names of the transactions that have committed here and are still prepared on some node, as an
 * array literal, or NULL. Only those among `names` count, unless that is NULL.
 */
static char *
unfinished_commits(const char *names)
{
	char **answer = linitial(catalog_query(
		NODES_SQL
		"SELECT (SELECT array_agg(gid) FROM prepared WHERE gid IN (SELECT gid FROM pg_dist_transaction)"
		"    AND ($1 IS NULL OR gid = ANY ($1::text[]))), (SELECT min(problem) FROM answers)",
		TEXTS(names)));

	if (answer[1])
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("an earlier commit may be unfinished on %s", answer[1]));
	return answer[0];
}

/*
 * Makes sure that the other nodes show all that has committed here. After a crash in mid-commit, the position
 * of a load is committed while its rows are only prepared, and a run that did not see those would miss their
 * deletes and repeat their versions. Citus finishes such commits within a minute, and this has it do so now.
 */
void
citus_finish_commits(void)
{
	static char all_finished[64]; /* describes the contents of pg_dist_transaction at the last look */

	if (!citus_is_installed() || RecoveryInProgress())
		return;

	char *commits = first_value(catalog_query(
		"SELECT count(*) || ' ' || sum(hashtextextended(gid, 0)) FROM pg_dist_transaction", 0, NULL));

	if (commits == NULL || same_text(commits, all_finished))
		return;

	char *names = unfinished_commits(NULL);

	for (int look = 1; names != NULL; look++)
	{
		if (look == LOOKS_AT_COMMITS)
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("a transaction has committed on only some Citus nodes"),
					errdetail("These are still prepared: %s.", names),
					errhint("Check that all nodes are up, and call recover_prepared_transactions()."));

		/*
		 * Most are just being finished. Recovery needs a transaction of its own, which a connection gives it.
		 */
		if (look == 2)
			catalog_query(
				"SELECT FROM run_command_on_all_nodes('SELECT pg_catalog.recover_prepared_transactions()')",
				0, NULL);
		else if (look > 2)
			pause_for(PAUSE_BETWEEN_LOOKS);
		names = unfinished_commits(names);
	}
	strlcpy(all_finished, commits, sizeof(all_finished));
}
