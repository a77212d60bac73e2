/*
 * Whether a target is known to be ordinary, so that writing it directly gives what the writer's statements
 * give. Whatever the rewriter or the planner would add to a statement is an obstacle. Everything here runs as
 * the load's owner.
 */
#include "delta_load.h"

#include "access/transam.h"
#include "catalog/namespace.h"
#include "catalog/pg_am.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/paths.h"
#include "optimizer/plancat.h"
#include "optimizer/planner.h"
#include "parser/analyze.h"
#include "parser/parse_coerce.h"
#include "parser/parsetree.h"
#include "partitioning/partdesc.h"
#include "rewrite/rewriteHandler.h"
#include "tcop/tcopprot.h"
#include "utils/fmgroids.h"
#include "utils/partcache.h"
#include "utils/rls.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "load/mapping.h"
#include "load/writer.h"
#include "writers/ordinary.h"

/*
 * Does an INSERT into the target go nowhere but to its own heap? An extension can keep a table's rows
 * elsewhere and leave no mark on the table, as TimescaleDB does, but it has to change the plan for that.
 */
static bool
insert_is_plain(const Load *load)
{
	List *nulls = NIL;

	if (!planner_hook && !post_parse_analyze_hook && !create_upper_paths_hook && !set_rel_pathlist_hook &&
		!get_relation_info_hook)
		return true;
	for (int i = 0; i < list_length(load->map.stored); i++)
		nulls = lappend(nulls, "NULL");

	char *sql = psprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE VALUES (%s)", load->target.name,
						 sql_names(column_names(load->map.stored), NULL), join_texts(nulls, ", "));
	List *queries = sql_analyze((Statement){.sql = sql});

	if (list_length(queries) != 1 || linitial_node(Query, queries)->commandType != CMD_INSERT)
		return false;

	PlannedStmt *planned = pg_plan_query(linitial(queries), sql, 0, NULL);
	Plan *plan = planned->planTree;

	return plan != NULL && IsA(plan, ModifyTable) && IsA(outerPlan(plan), Result) &&
		   outerPlan(outerPlan(plan)) == NULL && planned->subplans == NIL &&
		   list_length(planned->resultRelations) == 1 &&
		   rt_fetch(linitial_int(planned->resultRelations), planned->rtable)->relid == load->def->target;
}

/*
 * A volatile function takes a new snapshot for each query, and a stable one may call a volatile one. The
 * built-in functions that run queries, such as query_to_xml, are all volatile and parallel unsafe. So is
 * nextval, which is passed over if `context` is not NULL.
 */
static bool
function_may_see_writes(Oid function, void *context)
{
	if (function == F_NEXTVAL && context != NULL)
		return false;
	if (function >= FirstNormalObjectId)
		return func_volatile(function) != PROVOLATILE_IMMUTABLE;
	return func_volatile(function) == PROVOLATILE_VOLATILE && func_parallel(function) == PROPARALLEL_UNSAFE;
}

/* Could the query or expression see rows that are written while it is evaluated? A subquery cannot. */
static bool
may_see_writes(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, may_see_writes, context, 0);
	if (IsA(node, CoerceToDomain))
	{
		DomainConstraintRef *domain = palloc(sizeof(DomainConstraintRef));

		InitDomainConstraintRef(((CoerceToDomain *) node)->resulttype, domain, CurrentMemoryContext, false);
		each (DomainConstraintState, constraint, domain->constraints)
			if (may_see_writes((Node *) constraint->check_expr, context))
				return true;
	}
	return check_functions_in_node(node, function_may_see_writes, context) ||
		   expression_tree_walker(node, may_see_writes, context);
}

/*
 * Could selecting the expressions from the relation see the writes? Rewriting the query brings in the
 * definitions of views.
 */
static bool
query_may_see_writes(Oid relid, const List *expressions)
{
	if (expressions == NIL && get_rel_relkind(relid) != RELKIND_VIEW)
		return false;

	char *sql = psprintf("SELECT %s FROM %s", join_texts(expressions, ", "), sql_relation(relid));

	return may_see_writes((Node *) sql_analyze((Statement){.sql = sql}), NULL);
}

static bool
source_may_see_writes(const Load *load)
{
	const Definition *def = load->def;
	List *columns = list_concat_copy(load->map.mapped, load->map.order);
	List *expressions = NIL;

	if (def->delta_expression)
		columns = list_concat(columns, load->map.value);
	if (load->map.filter)
		columns = lappend(columns, load->map.filter);
	each (Column, column, columns)
		if (column->sql && !column->plain)
			expressions = lappend(expressions, column->sql);
	return query_may_see_writes(def->source, expressions) ||
		   (OidIsValid(def->history_table) && query_may_see_writes(def->history_table, NIL));
}

static bool
casts_may_see_writes(const Load *load)
{
	each (Column, from, load->map.mapped)
	{
		Column *to = list_nth(load->map.stored, index_of(from));

		if (from->type == to->type)
			continue;

		Node *input = (Node *) makeVar(1, 1, from->type, from->typmod, from->collation, 0);

		if (may_see_writes(coerce_to_target_type(NULL, input, from->type, to->type, to->typmod,
												 COERCION_ASSIGNMENT, COERCE_IMPLICIT_CAST, -1),
						   NULL))
			return true;
	}
	return false;
}

/* Could the delta come out differently if its first rows were written before its last are read? */
bool
reading_may_see_writes(const Load *load)
{
	return source_may_see_writes(load) || casts_may_see_writes(load);
}

/* Could one of the table's checks or of those defaults see the rows that were written before its own? */
static bool
sees_own_rows(Relation target, List *defaults)
{
	TupleConstr *constraints = RelationGetDescr(target)->constr;

	for (int i = 0; constraints && i < constraints->num_check; i++)
		if (may_see_writes(stringToNode(constraints->check[i].ccbin), NULL))
			return true;
	return may_see_writes((Node *) defaults, target);
}

/* What lies below a partitioned table. */
typedef struct Tree
{
	bool has_triggers;
	bool has_other_storage; /* a partition is foreign, or no heap */
	bool has_inner_key;     /* a foreign key refers to a partition that is partitioned itself */
	List *routing_columns;  /* routing_column() of each part of each partition key */
} Tree;

static bool
is_referred_to(Relation table)
{
	for (int i = 0; table->trigdesc && i < table->trigdesc->numtriggers; i++)
		if (!table->trigdesc->triggers[i].tgisclone &&
			RI_FKey_trigger_type(table->trigdesc->triggers[i].tgfoid) == RI_TRIGGER_PK)
			return true;
	return false;
}

/*
 * Returns the name of the column that is a part of the table's partition key. Returns "" for an expression,
 * or if values that are equal as keys might go to different partitions.
 */
char *
routing_column(Relation parent, int part)
{
	PartitionKey key = RelationGetPartitionKey(parent);
	TypeCacheEntry *type =
		lookup_type_cache(key->parttypid[part], TYPECACHE_BTREE_OPFAMILY | TYPECACHE_HASH_OPFAMILY);

	if (key->partattrs[part] == 0 || key->partcollation[part] != key->parttypcoll[part] ||
		(key->partopfamily[part] != type->btree_opf && key->partopfamily[part] != type->hash_opf))
		return "";
	return get_attname(RelationGetRelid(parent), key->partattrs[part], false);
}

/* Fills in `tree` from the catalog's caches. It neither opens nor locks the partitions that hold rows. */
static void
survey_partitions(Relation parent, Tree *tree)
{
	PartitionKey key = RelationGetPartitionKey(parent);
	PartitionDesc partitions = RelationGetPartitionDesc(parent, false);
	int count = partitions->nparts;
	Oid *relids = palloc(count * sizeof(Oid));

	/* The descriptor may be replaced at the next catalog access. */
	for (int i = 0; i < count; i++)
		relids[i] = partitions->oids[i];
	check_stack_depth();
	for (int i = 0; i < key->partnatts; i++)
		tree->routing_columns = add_text_once(tree->routing_columns, routing_column(parent, i));
	for (int i = 0; i < count; i++)
	{
		HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relids[i]));

		if (!HeapTupleIsValid(tuple))
			continue;

		Form_pg_class class = (Form_pg_class) GETSTRUCT(tuple);
		bool is_parent = class->relkind == RELKIND_PARTITIONED_TABLE;

		tree->has_triggers |= class->relhastriggers;
		tree->has_other_storage |= !is_parent && class->relam != HEAP_TABLE_AM_OID;
		ReleaseSysCache(tuple);

		Relation child = is_parent ? try_table_open(relids[i], AccessShareLock) : NULL;

		if (child)
		{
			tree->has_inner_key |= is_referred_to(child);
			survey_partitions(child, tree);
			table_close(child, NoLock);
		}
	}
	pfree(relids);
}

/* Could a write to the relation fire a trigger? Foreign keys and deferrable constraints have such. */
bool
may_have_triggers(Oid relid)
{
	Relation table = table_open(relid, AccessShareLock);
	Tree tree = {.has_triggers = table->trigdesc != NULL};

	if (table->rd_rel->relkind != RELKIND_PARTITIONED_TABLE)
		tree.has_triggers |= table->rd_rel->relkind != RELKIND_RELATION || table->rd_rel->relhassubclass;
	else if (!tree.has_triggers)
		survey_partitions(table, &tree);
	table_close(table, NoLock);
	return tree.has_triggers;
}

/* Returns what it is about the table's triggers that needs a statement, or NULL. */
static const char *
trigger_obstacle(Relation table, Way *way)
{
	for (int i = 0; table->trigdesc && i < table->trigdesc->numtriggers; i++)
	{
		const Trigger *trigger = &table->trigdesc->triggers[i];
		bool on_rows = trigger->tgtype & (TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE);

		/* Citus marks its tables in this way. */
		if (trigger->tgisinternal && !OidIsValid(trigger->tgconstraint))
			return "another extension manages the target";
		if (on_rows && (!TRIGGER_FOR_ROW(trigger->tgtype) || trigger->tgoldtable || trigger->tgnewtable))
			return "the target has a statement trigger or a transition table";
		way->has_user_triggers |= on_rows && !trigger->tgisinternal;
	}
	return NULL;
}

/* Returns what it is about the kind of table that needs a statement, or NULL. */
static const char *
table_obstacle(const Load *load, Relation table, Way *way)
{
	Tree tree = {0};

	way->is_partitioned = table->rd_rel->relkind == RELKIND_PARTITIONED_TABLE;
	if (table->rd_rel->relkind == RELKIND_VIEW)
		return "the target is a view";
	if (table->rd_rel->relkind == RELKIND_FOREIGN_TABLE)
		return "the target is a foreign table";
	if (!way->is_partitioned && table->rd_rel->relam != HEAP_TABLE_AM_OID)
		return "the target has another access method than heap";
	if (!way->is_partitioned && table->rd_rel->relhassubclass)
		return "other tables inherit from the target";
	if (table->rd_rules)
		return "the target has a rule";
	if (check_enable_rls(RelationGetRelid(table), InvalidOid, true) == RLS_ENABLED)
		return "row-level security applies to the target";
	if (way->is_partitioned)
		survey_partitions(table, &tree);
	if (tree.has_other_storage)
		return "a partition is foreign, or has another access method than heap";
	if (tree.has_inner_key)
		return "a foreign key refers to a partitioned partition";
	way->has_triggers = tree.has_triggers || table->trigdesc != NULL;
	way->routes_by_key =
		has_all_texts(column_names(columns_at(load->map.stored, load->map.key)), tree.routing_columns);
	return trigger_obstacle(table, way);
}

/* Returns the place of a column that the load keeps itself, or -1 if it keeps none of that name. */
static int
managed_place(const Load *load, const List *managed, const char *name)
{
	return name && find_column(managed, name) ? get_attnum(load->def->target, name) - 1 : -1;
}

/* Returns what an INSERT that leaves the column out puts there, or NULL for a plain null. */
static Expr *
default_of(Relation table, Form_pg_attribute attribute)
{
	Node *value = build_column_default(table, attribute->attnum);

	if (value == NULL && get_typtype(attribute->atttypid) == TYPTYPE_DOMAIN)
		value = coerce_to_domain(
			(Node *) makeNullConst(getBaseType(attribute->atttypid), -1, attribute->attcollation), InvalidOid,
			-1, attribute->atttypid, COERCION_IMPLICIT, COERCE_IMPLICIT_CAST, -1, false);
	return (Expr *) value;
}

/* Finds the places and the defaults. Returns what it is about a column that needs a statement, or NULL. */
static const char *
column_obstacle(const Load *load, Relation table, Way *way)
{
	TupleDesc desc = RelationGetDescr(table);
	List *managed = managed_columns(load);
	Bitmapset *written = NULL;

	way->places = palloc(list_length(load->map.stored) * sizeof(int));
	each (Column, column, list_concat_copy(load->map.stored, managed))
	{
		int place = get_attnum(load->def->target, column->name) - 1;
		bool is_stored = index_of(column) < list_length(load->map.stored);
		Form_pg_attribute attribute = place >= 0 ? TupleDescAttr(desc, place) : NULL;

		if (attribute == NULL || attribute->atttypid != column->type || attribute->attgenerated ||
			(!is_stored && (attribute->attidentity ||
							(attribute->atttypmod >= 0 && attribute->atttypmod != MAX_TIMESTAMP_PRECISION))))
			return psprintf("column %s of the target is not a plain %s", quote_identifier(column->name),
							format_type_be(column->type));
		if (is_stored)
			way->places[index_of(column)] = place;
		written = bms_add_member(written, place);
	}
	way->run_id = managed_place(load, managed, load->def->run_id_column);
	way->deleted_at = managed_place(load, managed, DELETED_AT);
	way->valid_from = managed_place(load, managed, VALID_FROM);
	way->valid_to = managed_place(load, managed, VALID_TO);
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);
		Expr *value = attribute->attisdropped || attribute->attgenerated || bms_is_member(i, written)
						  ? NULL
						  : default_of(table, attribute);

		if (value)
			way->defaults = lappend(way->defaults, makeTargetEntry(value, attribute->attnum, NULL, false));
	}
	way->sees_own_rows = sees_own_rows(table, way->defaults);
	return NULL;
}

/* Prepares target_filter. Returns what it is about it that needs a statement, or NULL. */
static const char *
filter_obstacle(const Load *load, Relation table, Way *way)
{
	if (load->target.filter == NULL)
		return NULL;

	char *sql = psprintf("SELECT FROM %s AS %s WHERE %s", load->target.name, load->target.alias,
						 load->target.filter->sql);
	Query *query = linitial_node(Query, sql_analyze((Statement){.sql = sql}));

	if (query->hasSubLinks)
		return "target_filter has a subquery";
	way->filter = make_ands_implicit(
		expression_planner((Expr *) expand_virtual_columns(query->jointree->quals, table)));
	return NULL;
}

/* Works out how the target can be written. It takes the lock that a statement would take. */
Way *
find_way(const Load *load)
{
	Way *way = palloc0(sizeof(Way));

	if (!setting_fast_paths)
	{
		way->obstacle = "delta_load.fast_paths is off";
		return way;
	}

	Relation table = table_open(load->def->target, RowExclusiveLock);

	/* This fails without USAGE on the schema, as any statement that names the table would. */
	(void) LookupExplicitNamespace(get_namespace_name(RelationGetNamespace(table)), false);
	way->obstacle = table_obstacle(load, table, way);
	if (way->obstacle == NULL)
		way->obstacle = column_obstacle(load, table, way);
	if (way->obstacle == NULL)
		way->obstacle = filter_obstacle(load, table, way);
	if (way->obstacle == NULL && !insert_is_plain(load))
		way->obstacle = "another extension manages the target";
	table_close(table, NoLock);
	return way;
}
