/*
 * Telling by xmin which rows may have been written since an earlier snapshot, so that the others can be left
 * where they live. The answer errs only towards "written". It needs source->shows_xids.
 *
 * That a row was visible to a snapshot does not mean that it was read: the caller has to know which rows its
 * query covered then.
 */
#include "delta_load.h"

#include "catalog/identity.h"
#include "catalog/query.h"
#include "source/xids.h"

/* A row's xmin has 32 bits, and age() compares within 2^31. This leaves room for long transactions. */
#define MAX_XID_DISTANCE (UINT64CONST(1) << 30)

/*
 * Describes the snapshot and the storage of the tables in $1. A rewrite, a restore and an attached partition
 * all bring rows whose xmin says nothing about when they appeared. The storage is NULL if some rows are not
 * in a heap of this server.
 *
 * Another server ($2) can also lose transactions that we have seen and use their ids again, after a failover,
 * a recovery to an earlier time, or a crash. The last of these leaves the postmaster running, but resets the
 * statistics. On this server, the stored view would be lost together with those transactions.
 */
static const char *const view_sql =
	"WITH RECURSIVE tree(relid, since) AS (SELECT unnest($1::text::regclass[])::oid, ''::text"
	"    UNION SELECT inhrelid, i.xmin::text FROM tree, pg_inherits i WHERE inhparent = relid)"
	"SELECT (SELECT md5(concat_ws(' ', $3::text, string_agg(concat_ws('/', relid, since, pg_relation_filenode(relid)),"
	"        ' ' ORDER BY relid, since), CASE WHEN $2::bool THEN concat_ws(' ', pg_is_in_recovery(),"
	"        pg_postmaster_start_time(), pg_stat_get_bgwriter_stat_reset_time()) END))"
	"      FROM tree JOIN pg_class c ON c.oid = relid LEFT JOIN pg_am a ON a.oid = relam"
	"      HAVING bool_and(relkind = 'p' OR (relkind IN ('r', 'm') AND coalesce(amname, 'heap') = 'heap'))),"
	"    txid_snapshot_xmin(s), txid_snapshot_xmax(s), ARRAY(SELECT txid_snapshot_xip(s)), pg_is_in_recovery(),"
	"    CASE WHEN NOT pg_is_in_recovery() THEN txid_current_if_assigned() END"
	"  FROM txid_current_snapshot() AS s";

/* The columns of view_sql. */
enum
{
	AT_STORAGE,
	AT_XMIN,
	AT_XMAX,
	AT_OPEN,
	AT_IS_STANDBY,
	AT_OWN
};

static uint64
xid_of(const char *text)
{
	return strtou64(text, NULL, 10);
}

/*
 * Returns the view that a snapshot has of some tables of one server, or NULL if their ids cannot be used. The
 * caller has locked the tables. On another server the snapshot is that of the open transaction.
 */
XidView *
xid_view_take(const List *sources, Snapshot snapshot)
{
	const Source *first = linitial(sources);
	List *names = NIL;
	char **row;

	each (Source, source, sources)
	{
		Assert(source->shows_xids && source->remote == first->remote);
		names = lappend(names, source->name);
	}
	if (first->remote)
		row = linitial(
			source_catalog_query(first, view_sql, TEXTS(texts_to_literal(names), "t", first->origin)));
	else
	{
		Statement statement = catalog_statement(view_sql, TEXTS(texts_to_literal(names), "f", first->origin));
		Acting caller = act_as_catalog_owner();

		statement.snapshot = snapshot;
		statement.keep_plan = true;
		row = linitial(sql_rows(statement));
		act_end(caller);
	}
	if (row[AT_STORAGE] == NULL)
		return NULL;

	XidView *view = palloc(sizeof(XidView));

	/* A standby's snapshot does not list the open transactions, so all from the oldest on count as open. */
	if (is_true(row[AT_IS_STANDBY]))
		*view = (XidView){row[AT_STORAGE], xid_of(row[AT_XMIN]), NIL, NULL};
	else
		*view = (XidView){row[AT_STORAGE], xid_of(row[AT_XMAX]), literal_to_texts(row[AT_OPEN]), row[AT_OWN]};
	return view;
}

/* Returns the stored form, an array literal: the storage, xmax and the open transactions. */
char *
xid_view_to_text(const XidView *view)
{
	List *items = list_concat(list_make2(view->storage, psprintf(UINT64_FORMAT, view->xmax)), view->open);

	if (view->own && xid_of(view->own) < view->xmax)
		items = lappend(items, view->own);
	return texts_to_literal(items);
}

XidView *
xid_view_from_text(const char *text)
{
	List *items = literal_to_texts(text);
	XidView *view = palloc(sizeof(XidView));

	*view = (XidView){linitial(items), xid_of(lsecond(items)), list_copy_tail(items, 2), NULL};
	return view;
}

/*
 * Returns an id such that every row which `now` shows with a lower xmin was also visible to `then`, which is
 * a stored view. Returns 0 if there is no such proof.
 *
 * It is the lowest transaction that has ended in between. No snapshot lists subtransactions, but their ids
 * are above their parent's. A transaction that is still open has shown no rows, so it holds nothing back.
 */
uint64
xid_limit(const XidView *then, const XidView *now)
{
	uint64 limit = then->xmax;

	if (!same_text(then->storage, now->storage) || now->xmax < then->xmax)
		return 0;

	/* Under REPEATABLE READ `now` may be the older one, and show rows that were gone for `then`. */
	each (char, xid, now->open)
		if (xid_of(xid) < then->xmax && !has_text(then->open, xid))
			return 0;
	each (char, xid, then->open)
		if (!has_text(now->open, xid))
			limit = Min(limit, xid_of(xid));
	return now->xmax - limit < MAX_XID_DISTANCE ? limit : 0;
}

/* Returns the SQL for an id's age, computed once. The counter skips the lowest ids, which have no age. */
char *
sql_xid_age(uint64 xid)
{
	return psprintf("(SELECT pg_catalog.age('%u'::pg_catalog.xid))",
					Max((TransactionId) xid, FirstNormalTransactionId));
}

/*
 * Returns the condition that the row called `alias` may have been written by `limit` or a later transaction.
 * A frozen row keeps its xmin, so one that is over 2^31 transactions old may pass as well.
 */
char *
sql_written_since(const char *alias, uint64 limit)
{
	return psprintf("pg_catalog.age(%s.xmin) OPERATOR(pg_catalog.<=) %s", quote_identifier(alias),
					sql_xid_age(limit));
}

/* Does the same for the transactions from `from` up to but without `to`, both within 2^31 of the counter. */
char *
sql_written_between(const char *alias, uint64 from, uint64 to)
{
	return psprintf("%s AND pg_catalog.age(%s.xmin) OPERATOR(pg_catalog.>) %s",
					sql_written_since(alias, from), quote_identifier(alias), sql_xid_age(to));
}

/* Returns a FROM item as source_relation() does, whose rows also have their tableoid, ctid and xmin. */
char *
source_relation_with_xids(const Source *source)
{
	Assert(source->shows_xids);
	return source_relation_with(source, list_make3("tableoid", "ctid", "xmin"));
}
