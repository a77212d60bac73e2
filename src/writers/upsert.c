/*
 * Merging with INSERT ... ON CONFLICT. That is the fastest way into a table that another extension spreads
 * over shards or chunks. All runs as the load's owner.
 */
#include "delta_load.h"

#include "access/genam.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteHandler.h"
#include "utils/rls.h"

#include "load/mapping.h"
#include "neighbours/citus.h"
#include "writers/probe.h"
#include "writers/statements.h"
#include "writers/upsert.h"

/* Is the key's unique index the only one that could refuse a row, and does it do so at once? */
bool
key_is_only_arbiter(const Load *load, Relation target)
{
	Oid arbiter = unique_key_index(load, target);
	bool is_only = OidIsValid(arbiter);

	foreach_oid (relid, RelationGetIndexList(target))
	{
		Relation index = index_open(relid, AccessShareLock);

		is_only &= relid == arbiter ? index->rd_index->indimmediate
									: !index->rd_index->indisunique && !index->rd_index->indisexclusion;
		index_close(index, NoLock);
	}
	return is_only;
}

/* An upsert builds a whole new row even for a key that is there. Could that fail, or use up a sequence? */
static bool
new_row_has_effects(const Load *load, Relation target)
{
	List *written = list_concat_copy(load->map.stored, managed_columns(load));
	TupleConstr *constraints = RelationGetDescr(target)->constr;

	each (Column, column, columns_of_desc(RelationGetDescr(target)))
	{
		if (find_column(written, column->name))
			continue;

		Node *value = build_column_default(target, get_attnum(load->def->target, column->name));

		if ((constraints && constraints->num_check > 0) || get_typtype(column->type) == TYPTYPE_DOMAIN ||
			(value ? contain_volatile_functions(value) : column->not_null))
			return true;
	}
	return false;
}

static bool
has_user_triggers(Relation target)
{
	for (int i = 0; target->trigdesc && i < target->trigdesc->numtriggers; i++)
		if (!target->trigdesc->triggers[i].tgisinternal)
			return true;
	return false;
}

/* Would INSERT ... ON CONFLICT give just what the UPDATE and the INSERT of a merge give? */
bool
can_upsert(const Write *write)
{
	const Load *load = write->load;
	Oid relid = load->def->target;
	char *shard_column = get_attname(relid, citus_distribution_column(relid), true);

	for (int i = 0; i < list_length(load->map.key); i++)
		if (write->null_in_key[i])
			return false;
	if (load->target.filter || same_text(load->target.alias, "excluded") ||
		(shard_column && find_column(columns_at(load->map.stored, load->map.updated), shard_column)))
		return false;

	Relation target = table_open(relid, RowExclusiveLock);
	bool can = target->rd_rules == NULL && !has_user_triggers(target) &&
			   check_enable_rls(relid, InvalidOid, true) != RLS_ENABLED &&
			   key_is_only_arbiter(load, target) && !new_row_has_effects(load, target);

	table_close(target, NoLock);
	return can;
}

/* A RowCallback for a row that an upsert returns. Citus's own count includes the rows that it left alone. */
static void
count_written(Row row, void *arg)
{
	RunRecord *record = arg;

	record->rows_inserted += row_flag(row, 0);
	record->rows_updated += !row_flag(row, 0);
}

static void
keep_number(Row row, void *number)
{
	*(int64 *) number = DatumGetInt64(row.values[0]);
}

/* Returns how many of the delta's live rows have a key that the target lacks. The nodes count them. */
static int64
count_new_keys(Write *write)
{
	const Load *load = write->load;
	Spool *keys = spool_create(columns_at(write->rows->columns, load->map.key));
	Change change = {.write = write, .params = make_params(false), .delta = keys, .as_written = true};
	int64 present = 0;

	/* Citus sends the whole of a spool to each node. */
	sql_run((Statement){.sql = psprintf("SELECT %s FROM %s WHERE %s", sql_key_list(load, NULL),
										delta_alias(load), sql_live(load)),
						.inputs = {{delta_alias(load), write->rows}},
						.on_row = spool_row,
						.arg = keys});
	change_select(&change,
				  psprintf("SELECT pg_catalog.count(*) FROM %s\n  WHERE %s", target_item(load),
						   sql_exists(delta_alias(load), sql_same_key(write))),
				  keep_number, &present);
	spool_end(keys);
	return write->rows->count - write->gone_rows - present;
}

/*
 * Sends each row to its node once, and leaves it to that node to insert or update.
 *
 *     INSERT INTO <target> (<columns>) SELECT <columns> FROM delta WHERE <live>
 *     ON CONFLICT (<key>) DO UPDATE SET <updated> WHERE <changed> RETURNING <it was inserted>
 *
 * A row that has just been inserted has no xmax. A partitioned table does not show that, so its new keys are
 * counted beforehand.
 */
void
upsert(Write *write)
{
	const Load *load = write->load;
	Change change = change_of(write, NULL);
	bool shows_xmax = get_rel_relkind(load->def->target) == RELKIND_RELATION;
	int64 new_keys = shows_xmax ? 0 : count_new_keys(write);
	List *names = column_names(load->map.stored);
	List *values = list_make1(sql_delta_as_target(load, all_indexes(load)));
	List *updated = column_names(columns_at(load->map.stored, load->map.updated));
	List *old = NIL;
	List *new = NIL;
	List *assignments = NIL;
	StringInfo sql = makeStringInfo();

	each (Column, column, managed_columns(load))
	{
		bool is_run_id = same_text(column->name, load->def->run_id_column);

		names = lappend(names, column->name);
		updated = lappend(updated, column->name);
		values =
			lappend(values, is_run_id ? sql_run_id(write, change.params) : "NULL::pg_catalog.timestamptz");
	}
	each (char, name, updated)
		assignments =
			lappend(assignments, psprintf("%s = %s", quote_identifier(name), sql_column("excluded", name)));
	each (Column, column, columns_at(load->map.stored, load->map.compared))
	{
		old = lappend(old, target_column(load, column->name));
		new = lappend(new, sql_column("excluded", column->name));
	}
	appendStringInfo(sql, "INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE", target_item(load),
					 sql_names(names, NULL));
	appendStringInfo(sql, "\n  SELECT %s\n  FROM %s WHERE %s", join_texts(values, ", "), delta_alias(load),
					 sql_live(load));
	appendStringInfo(sql, "\n  ON CONFLICT (%s) DO ",
					 sql_names(column_names(columns_at(load->map.stored, load->map.key)), NULL));
	if (load->map.compared == NIL && !load->policy.marks_deletes)
		appendStringInfoString(sql, "NOTHING");
	else
		appendStringInfo(sql, "UPDATE SET %s\n  WHERE NOT %s", join_texts(assignments, ", "),
						 sql_same_image(old, new));
	if (load->policy.marks_deletes)
		appendStringInfo(sql, " OR %s IS NOT NULL", target_column(load, DELETED_AT));
	append_clause(sql, "RETURNING",
				  shows_xmax
					  ? psprintf("%s OPERATOR(pg_catalog.=) '0'::pg_catalog.xid", target_column(load, "xmax"))
					  : "false");
	change_returning(&change, sql->data, count_written, write->record);
	write->record->rows_inserted += new_keys;
	write->record->rows_updated -= new_keys;
}
