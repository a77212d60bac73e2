/*
 * Local copies of the rows that a query needs of tables on other nodes. Each reference to such a table is
 * replaced by one to a spool, its image, and the query can then run here whatever its form.
 *
 * An image may have more rows than the query needs, since the query keeps all its conditions. It is narrowed
 * by those that compare the table with one spool, and by the immutable ones on the table alone. It is fetched
 * under the current role, by a plain query that names the table.
 */
#include "delta_load.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteManip.h"
#include "utils/guc.h"
#include "utils/ruleutils.h"
#include "utils/typcache.h"

#include "neighbours/citus.h"
#include "neighbours/image.h"

/*
 * Each shard reads all keys that do not tell their shard. If they match a good part of the table, none are
 * sent.
 */
#define FEW_KEYS 20000
#define KEYS_PER_PAGE 8

/* The search for the references to one entry of a range table. */
typedef struct VarSearch
{
	int index;
	int depth;       /* of the query that is being walked, below the entry's */
	List *found;     /* Var *, in place */
	bool has_others; /* a reference to something else was met */
} VarSearch;

/* What narrows an image. */
typedef struct Narrowing
{
	List *conditions;    /* as SQL, on the table alone */
	RangeTblEntry *keys; /* the reference to the spool whose rows it has to match, or NULL */
	List *matched;       /* Column: those of the table that are compared */
	List *matching;      /* Column: the spool's that they equal */
	int routing;         /* the index among those of the distribution column, or -1 */
} Narrowing;

/* The walk of run_over_images(). */
typedef struct Walk
{
	Split *split;
	List *queries; /* the one that is being walked, and then those around it */
} Walk;

static bool
search_vars(Node *node, void *arg)
{
	VarSearch *search = arg;

	if (node == NULL)
		return false;
	if (IsA(node, Var) && ((Var *) node)->varno == search->index &&
		(int) ((Var *) node)->varlevelsup == search->depth)
		search->found = lappend(search->found, node);
	else if (IsA(node, Var))
		search->has_others = true;
	if (!IsA(node, Query))
		return expression_tree_walker(node, search_vars, arg);
	search->has_others = true;
	search->depth++;
	query_tree_walker((Query *) node, search_vars, arg, QTW_IGNORE_JOINALIASES);
	search->depth--;
	return false;
}

/* Returns the Vars that refer to an entry of the query's range table, also from subqueries. */
List *
vars_of_entry(Query *query, int index)
{
	VarSearch search = {.index = index, .depth = -1};

	search_vars((Node *) query, &search);
	return search.found;
}

/* Makes a column for an expression's values. Its name in the table is `plain`, which may be NULL. */
Column *
column_for(const Expr *value, const char *name, char *plain)
{
	Column *column = make_column(name, exprType((Node *) value));

	column->typmod = exprTypmod((Node *) value);
	column->collation = exprCollation((Node *) value);
	column->plain = plain;
	return column;
}

static List *
with_conjuncts(List *conjuncts, Node *condition)
{
	if (!is_andclause(condition))
		return condition ? lappend(conjuncts, condition) : conjuncts;
	check_stack_depth();
	each (Node, part, ((BoolExpr *) condition)->args)
		conjuncts = with_conjuncts(conjuncts, part);
	return conjuncts;
}

/*
 * Adds the conditions that a row of the entry has to meet to have any effect, and returns whether the entry
 * lies below `node`. Above an outer join that may miss the row, its absence has an effect too: *is_optional.
 */
static bool
find_restrictions(Node *node, int index, List **conjuncts, bool *is_optional)
{
	if (IsA(node, RangeTblRef))
		return ((RangeTblRef *) node)->rtindex == index;

	JoinExpr *join = IsA(node, JoinExpr) ? (JoinExpr *) node : NULL;
	JoinType type = join ? join->jointype : JOIN_INNER;

	each (Node, item, join ? list_make2(join->larg, join->rarg) : ((FromExpr *) node)->fromlist)
	{
		if (!find_restrictions(item, index, conjuncts, is_optional))
			continue;

		bool is_outer_side = type == JOIN_LEFT && index_of(item) == 0;

		if (!*is_optional && !is_outer_side && (type == JOIN_INNER || type == JOIN_LEFT))
			*conjuncts = with_conjuncts(*conjuncts, join ? join->quals : ((FromExpr *) node)->quals);
		*is_optional |= type != JOIN_INNER && !is_outer_side;
		return true;
	}
	return false;
}

static Var *
as_var(Node *node)
{
	while (IsA(node, RelabelType))
		node = (Node *) ((RelabelType *) node)->arg;
	return IsA(node, Var) ? (Var *) node : NULL;
}

static Spool *
spool_named(const Split *split, const char *name)
{
	each (Input, input, split->inputs)
		if (same_text(input->name, name))
			return input->spool;
	elog(ERROR, "a statement has no input \"%s\"", name);
}

/*
 * Follows a column through subqueries to a spool. Returns the spool's column and sets *from, or returns NULL.
 */
static Column *
origin_of(const Split *split, const Var *var, List *queries, RangeTblEntry **from)
{
	while (var != NULL && var->varattno > 0)
	{
		queries = list_copy_tail(queries, (int) var->varlevelsup);
		*from = rt_fetch(var->varno, linitial_node(Query, queries)->rtable);
		if ((*from)->rtekind == RTE_NAMEDTUPLESTORE)
			return list_nth(spool_named(split, (*from)->enrname)->columns, var->varattno - 1);
		if ((*from)->rtekind != RTE_SUBQUERY || (*from)->subquery->setOperations)
			break;

		Query *inner = palloc(sizeof(Query));

		*inner = *(*from)->subquery;
		spell_out_grouping(inner);
		queries = lcons(inner, queries);
		var = as_var((Node *) get_tle_by_resno(inner->targetList, var->varattno)->expr);
	}
	return NULL;
}

/*
 * Notes the condition if it says that the argument at `side`, a column of the entry, equals one of a spool.
 */
static void
note_equality(const Walk *walk, int index, const OpExpr *test, int side, Narrowing *narrowing)
{
	Var *own = as_var(list_nth(test->args, side));
	RangeTblEntry *from = NULL;

	if (own == NULL || own->varno != index || own->varlevelsup > 0 || own->varattno <= 0 ||
		test->opno != lookup_type_cache(getBaseType(own->vartype), TYPECACHE_EQ_OPR)->eq_opr)
		return;

	Column *other = origin_of(walk->split, as_var(list_nth(test->args, 1 - side)), walk->queries, &from);
	Oid relid = rt_fetch(index, linitial_node(Query, walk->queries)->rtable)->relid;

	if (other == NULL || other->type != own->vartype || other->collation != own->varcollid ||
		test->inputcollid != own->varcollid || (narrowing->keys && narrowing->keys != from) ||
		list_member_ptr(narrowing->matching, other) || !type_is_sortable(other->type))
		return;
	narrowing->keys = from;
	narrowing->matched =
		lappend(narrowing->matched, column_for((Expr *) own, get_attname(relid, own->varattno, false), NULL));
	narrowing->matching = lappend(narrowing->matching, other);
}

/* A condition that is not immutable could come out differently there, as under another time zone. */
static Narrowing
narrowing_of(const Walk *walk, int index)
{
	Query *query = linitial(walk->queries);
	Oid relid = rt_fetch(index, query->rtable)->relid;
	Narrowing narrowing = {0};
	List *conjuncts = NIL;
	bool is_optional = false;

	find_restrictions((Node *) query->jointree, index, &conjuncts, &is_optional);
	each (Node, conjunct, conjuncts)
	{
		VarSearch search = {.index = index};

		search_vars(conjunct, &search);
		if (search.found && !search.has_others && !contain_mutable_functions(conjunct))
		{
			Node *alone = copyObject(conjunct);
			List *context = deparse_context_for("shards", relid);

			ChangeVarNodes(alone, index, 1, 0);
			narrowing.conditions =
				lappend(narrowing.conditions, deparse_expression(alone, context, true, false));
		}
		else if (is_opclause(conjunct) && list_length(((OpExpr *) conjunct)->args) == 2)
			for (int side = 0; side < 2; side++)
				note_equality(walk, index, (OpExpr *) conjunct, side, &narrowing);
	}
	narrowing.routing =
		column_index(narrowing.matched, get_attname(relid, citus_distribution_column(relid), true));
	return narrowing;
}

/* Returns the distinct keys to which the image is narrowed, or NULL if it is better not to send any. */
static Spool *
keys_to_send(const Split *split, Oid relid, const Narrowing *narrowing)
{
	if (narrowing->keys == NULL)
		return NULL;

	Spool *keys = spool_create(narrowing->matching);
	List *names = column_names(narrowing->matching);
	List *tests = NIL;

	each (char, name, names)
		tests = lappend(tests, psprintf("%s IS DISTINCT FROM NULL", quote_identifier(name)));
	sql_run((Statement){.sql = psprintf("SELECT DISTINCT %s FROM keys WHERE %s", sql_names(names, NULL),
										join_texts(tests, " AND ")),
						.inputs = {{"keys", spool_named(split, narrowing->keys->enrname)}},
						.on_row = spool_row,
						.arg = keys});
	if (keys->count <= FEW_KEYS || narrowing->routing >= 0 || get_rel_relkind(relid) == RELKIND_VIEW ||
		keys->count <= citus_table_pages(relid) * KEYS_PER_PAGE)
		return keys;
	spool_end(keys);
	return NULL;
}

/* A spool that is being filled with some of its columns. */
typedef struct Filling
{
	Spool *image;
	List *places; /* of the fetched columns in the image */
} Filling;

static void
fill_row(Row fetched, void *arg)
{
	Filling *filling = arg;
	Row row = make_row(list_length(filling->image->columns));

	for (int i = 0; i < list_length(filling->places); i++)
		if (!fetched.nulls[i])
			row_set(row, list_nth_int(filling->places, i), fetched.values[i]);
	spool_put(filling->image, row);
}

/*
 * Fetches those columns into the image.
 *
 *     SELECT <columns> FROM <table> AS shards
 *     WHERE EXISTS (SELECT FROM keys WHERE <same key>) AND CASE WHEN <conditions> THEN true END
 *
 * The CASE hides the conditions from the statistics, by which a node might expect one row and read all the
 * keys again for each.
 */
static void
fetch_image(Split *split, const RangeTblEntry *entry, const Narrowing *narrowing, Filling *filling)
{
	Spool *keys = keys_to_send(split, entry->relid, narrowing);
	List *columns = columns_at(filling->image->columns, filling->places);
	char *condition = NULL;
	char *match = NULL;

	each (char, one, narrowing->conditions)
		condition = sql_and(condition, one);
	each (Column, column, narrowing->matched)
		match = sql_and(
			match,
			sql_equal(sql_column("shards", column->name),
					  sql_column("keys", ((Column *) list_nth(narrowing->matching, index_of(column)))->name),
					  column->type, false));
	if (keys)
		condition = sql_and(psprintf("EXISTS (SELECT FROM keys WHERE %s)", match),
							condition ? psprintf("CASE WHEN %s THEN true END", condition) : NULL);

	Statement query = {.sql = psprintf("SELECT %s FROM %s%s AS shards%s",
									   columns ? sql_names(column_names(columns), "shards") : "1",
									   entry->inh ? "" : "ONLY ", sql_relation(entry->relid),
									   sql_where(condition)),
					   .label = psprintf("SELECT on %s", sql_relation(entry->relid)),
					   .params = narrowing->conditions ? split->whole->params : NULL,
					   .inputs = {{"keys", keys}},
					   .snapshot = split->whole->snapshot,
					   .on_row = fill_row,
					   .arg = filling,
					   .expects = columns};

	if (keys == NULL || split->explains || (keys->count > 0 && narrowing->routing < 0))
		send_part(split, query);
	else if (keys->count > 0)
		send_by_shard(split, query, entry->relid, narrowing->routing);
	spool_end(keys);
}

/*
 * Returns an empty image with the table's columns in their places, followed by the system columns that the
 * query uses. The references to those are renumbered.
 */
static Filling
lay_out_image(Query *query, int index)
{
	Oid relid = rt_fetch(index, query->rtable)->relid;
	List *columns = NIL;
	List *places = NIL;

	each (Column, column, columns_of_relation(relid))
	{
		while (list_length(columns) + 1 < get_attnum(relid, column->name))
			columns = lappend(columns, make_column(private_name(list_length(columns)), BOOLOID));
		columns = lappend(columns, column);
	}
	each (Var, var, vars_of_entry(query, index))
	{
		if (var->varattno == InvalidAttrNumber)
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("a load cannot refer to whole rows of Citus table %s", relation_label(relid)),
					errhint("Name the columns."));

		char *name = get_attname(relid, var->varattno, false);

		if (find_column(columns, name) == NULL)
			columns = lappend(columns, column_for((Expr *) var, name, NULL));
		places = list_append_unique_int(places, column_index(columns, name));
		var->varattno = (AttrNumber) (column_index(columns, name) + 1);
	}
	return (Filling){spool_create(columns), places};
}

/* Fetches the image for an entry of the walked query, and makes the entry refer to it. */
static void
take_image(const Walk *walk, int index)
{
	Split *split = walk->split;
	Query *query = linitial(walk->queries);
	RangeTblEntry *entry = rt_fetch(index, query->rtable);
	Narrowing narrowing = narrowing_of(walk, index);
	Filling filling = lay_out_image(query, index);
	Input *input = palloc(sizeof(Input));

	fetch_image(split, entry, &narrowing, &filling);
	*input = (Input){psprintf("delta_load image %d", list_length(split->inputs)), filling.image};
	split->inputs = lappend(split->inputs, input);
	*entry = (RangeTblEntry){.type = T_RangeTblEntry,
							 .rtekind = RTE_NAMEDTUPLESTORE,
							 .enrname = pstrdup(input->name),
							 .enrtuples = (double) filling.image->count,
							 .eref = makeAlias(entry->eref->aliasname, NIL),
							 .inFromCl = true};
	each (Column, column, filling.image->columns)
	{
		entry->eref->colnames = lappend(entry->eref->colnames, makeString(column->name));
		entry->coltypes = lappend_oid(entry->coltypes, column->type);
		entry->coltypmods = lappend_int(entry->coltypmods, column->typmod);
		entry->colcollations = lappend_oid(entry->colcollations, column->collation);
	}
}

/* A query's own tables come before those of its subqueries, whose images can then be narrowed by theirs. */
static bool
walk_queries(Node *node, void *arg)
{
	Walk *outer = arg;

	if (node == NULL || !IsA(node, Query))
		return expression_tree_walker(node, walk_queries, arg);

	Walk walk = {outer->split, lcons(node, list_copy(outer->queries))};

	each (RangeTblEntry, entry, ((Query *) node)->rtable)
		if (entry->rtekind == RTE_RELATION && citus_manages(entry->relid))
			take_image(&walk, index_of(entry) + 1);
	return query_tree_walker((Query *) node, walk_queries, &walk, QTW_IGNORE_JOINALIASES);
}

/*
 * Runs a parsed statement with images in place of all the tables on other nodes, and returns the number of
 * rows. Without a receiver, the rows go where `statement` says. An explanation only describes the fetching.
 */
uint64
run_over_images(Split *split, const Statement *statement, Query *query, DestReceiver *receiver)
{
	walk_queries((Node *) query, &(Walk){split, NIL});
	if (split->explains)
		return 0;

	int guc_level = NewGUCNestLevel();

	/* Images have no statistics, so a nested loop would be a guess. */
	set_for_now("enable_nestloop", "off");

	uint64 processed = sql_run_tree(statement, query, split->inputs, receiver);

	AtEOXact_GUC(false, guc_level);
	return processed;
}
