/* What is particular to tables that Citus manages, on this server or on another. */
#ifndef DELTA_LOAD_NEIGHBOURS_CITUS_H
#define DELTA_LOAD_NEIGHBOURS_CITUS_H

/* The function of a trigger that Citus puts on each table that it manages. It is NULL without Citus. */
#define CITUS_MARK_SQL "to_regproc('pg_catalog.citus_truncate_trigger')"

/* A condition for any server: Citus manages the table c.oid. */
#define IN_CITUS_SQL                                                                                         \
	"(" CITUS_MARK_SQL " IS NOT NULL AND EXISTS (SELECT FROM pg_trigger"                                     \
	" WHERE tgrelid = c.oid AND tgfoid = " CITUS_MARK_SQL " OFFSET 0))"

/* A pid or a transaction id of a node is made unique by adding the node's number times this. */
#define CITUS_NODE_FACTOR INT64CONST(10000000000)

/* A sequence gives out values from here up on the workers, each in a range of its own. */
#define CITUS_WORKER_VALUES "281474976710656"

extern const char *const citus_activity_sql;
extern const char *const citus_commits_sql;

extern bool citus_is_installed(void);
extern bool citus_manages(Oid relid);
extern bool citus_manages_any(const List *relids);
extern AttrNumber citus_distribution_column(Oid relid);
extern char *sql_citus_shard(Oid relid, const char *value);
extern int64 citus_table_pages(Oid relid);
extern Oid citus_table_of_shard(Oid relid);
extern char *citus_other_zone(const char *zone);
extern bool citus_is_replacing(Node *command);
extern void citus_limit_connections(int64 rows);
extern bool foreign_keys_refer_to(Oid relid);
extern void citus_allow_writing(Oid relid);
extern void citus_commit_in_two_phases(void);
extern bool citus_can_note_inserts(Oid relid);
extern void citus_note_inserts(Oid relid);
extern void citus_finish_commits(void);

#endif
