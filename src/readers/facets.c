/*
 * Tracing a load's view, and sorting the traces by the columns for which they give values. All of this runs
 * as the load's owner.
 */
#include "delta_load.h"

#include "catalog/state.h"
#include "load/values.h"
#include "readers/facets.h"

static bool
compares_bytes(Oid collation)
{
	return !OidIsValid(collation) || get_collation_isdeterministic(collation);
}

/*
 * Says whether the view's column has outgrown the target's since the last run, so that the next one widens
 * that before it reads (run/drift.c). The load has to resolve until then.
 */
static bool
awaits_widening(const Load *load, const Column *mapped, const Column *stored)
{
	Column old = *mapped;

	if (!same_text(load->def->on_schema_change, "add") || !type_widens(stored, mapped))
		return false;

	/* Of several copies of a column, only the first is widened. */
	each (Column, earlier,
		  list_truncate(list_copy(load->map.mapped), column_index(load->map.mapped, mapped->name)))
		if (same_text(earlier->plain, mapped->plain))
			return false;

	State *state = record_find_one(&state_type, "state_pkey", Int32GetDatum(load->def->load_id));

	each (char, name, state ? state->shape_names : NIL)
		if (same_text(name, mapped->plain))
			return parse_known_type(list_nth(state->shape_types, index_of(name)), &old.type, &old.typmod) &&
				   type_widens(&old, stored);
	return false;
}

/*
 * Says whether the target's copy of a mapped column always has the value that the row last had in the view,
 * and compares as the view does.
 */
static bool
arrives_unchanged(const Load *load, int index)
{
	Column *mapped = list_nth(load->map.mapped, index);
	Column *stored = list_nth(load->map.stored, index);

	if (mapped->plain == NULL || !type_is_sortable(mapped->type) ||
		!(type_widens(mapped, stored) || awaits_widening(load, mapped, stored)))
		return false;

	/* Values pass between the two types as text, which a float4 would not survive. */
	if (mapped->type == FLOAT4OID && stored->type != FLOAT4OID)
		return false;
	if (mapped->collation != stored->collation &&
		!(compares_bytes(mapped->collation) && compares_bytes(stored->collation)))
		return false;

	/* If order_by chooses among the rows of a key, they have to be found together. */
	return list_member_int(load->map.key, index) ||
		   (list_member_int(load->map.compared, index) && !load->policy.ranks_rows);
}

/* Returns the index of the mapped column that carries a column of the view, or -1. One of the key is best. */
static int
carrier_of(const Load *load, const char *name)
{
	int found = -1;

	each (Column, mapped, load->map.mapped)
		if (same_text(mapped->plain, name) && arrives_unchanged(load, index_of(mapped)) &&
			(found < 0 || list_member_int(load->map.key, index_of(mapped))))
			found = index_of(mapped);
	return found;
}

static Tracing *
trace_load(const Load *load)
{
	TraceRequest request = {.load_name = load->name,
							.view = load->def->source,
							.follow = load->def->follow,
							.alias = CAPTURED_ALIAS};

	each (Column, mapped, load->map.mapped)
	{
		if (!arrives_unchanged(load, index_of(mapped)))
			continue;
		request.usable = add_text_once(request.usable, mapped->plain);
		if (list_member_int(load->map.key, index_of(mapped)))
			request.key = add_text_once(request.key, mapped->plain);
	}
	return trace_view(&request);
}

static void
add_to_table(TracedView *view, const Trace *trace)
{
	Watched *table = NULL;

	each (Watched, known, view->tables)
		if (known->relid == trace->table)
			table = known;
	if (table == NULL)
	{
		table = palloc(sizeof(Watched));
		*table = (Watched){.relid = trace->table};
		view->tables = lappend(view->tables, table);
	}
	each (char, name, trace->captured)
		table->columns = add_text_once(table->columns, name);
}

static void
add_to_facet(const Load *load, TracedView *view, Trace *trace)
{
	Facet *facet = NULL;
	List *indexes = NIL;

	each (TracedColumn, column, trace->columns)
	{
		Assert(carrier_of(load, column->name) >= 0);
		indexes = list_append_unique_int(indexes, carrier_of(load, column->name));
	}
	list_sort(indexes, list_int_cmp);
	each (Facet, known, view->facets)
		if (equal(known->indexes, indexes))
			facet = known;
	if (facet == NULL)
	{
		facet = palloc(sizeof(Facet));
		*facet = (Facet){.indexes = indexes};
		view->facets = lappend(view->facets, facet);
	}
	facet->traces = lappend(facet->traces, trace);
	view->key_has_facets &= list_difference_int(indexes, load->map.key) == NIL;
}

static int
compare_table_names(const ListCell *a, const ListCell *b)
{
	return strcmp(sql_relation(((Watched *) lfirst(a))->relid), sql_relation(((Watched *) lfirst(b))->relid));
}

/* Traces the view, and keeps the result as the load's reader_data. The columns have been mapped. */
void
facets_resolve(Load *load)
{
	TracedView *view = palloc(sizeof(TracedView));

	*view = (TracedView){.tracing = trace_load(load),
						 .order = columns_read_by(columns_at(load->map.mapped, load->map.key)),
						 .key_has_facets = true};
	each (Trace, trace, view->tracing->traces)
	{
		add_to_table(view, trace);
		add_to_facet(load, view, trace);
		load->source.relations = list_append_unique_oid(load->source.relations, trace->table);
	}
	for (int i = 0; i < list_length(load->map.key); i++)
		if (arrives_unchanged(load, list_nth_int(load->map.key, i)))
			view->plain_key = lappend_int(view->plain_key, list_nth_int(load->map.key, i));
	list_sort(view->tables, compare_table_names);
	if (batch_order(load, linitial(load->source.shards), view->order) == NIL)
		view->order = NIL;
	load->reader_data = view;
}

/*
 * Returns texts that say in which order batches go, and which tables and columns are watched. A position is
 * of no use once they have changed. A restore leaves them as they are.
 */
List *
traces_signature(const Load *load)
{
	const TracedView *view = traced_view(load);
	List *texts = list_make1(sql_names(view->order, NULL));

	each (Watched, table, view->tables)
		texts =
			lappend(texts, psprintf("%s (%s)", sql_relation(table->relid), sql_names(table->columns, NULL)));
	return texts;
}

/* Returns the view's columns behind those mapped ones, in their base types, with SQL for view_item(). */
List *
columns_in_view(const Load *load, const List *indexes)
{
	List *columns = NIL;

	each (Column, mapped, columns_at(load->map.mapped, indexes))
		columns = lappend(columns, value_column(mapped, load->source.alias));
	return columns;
}

/* Does the same for the target's columns, under the target's own name. */
List *
columns_in_target(const Load *load, const List *indexes)
{
	List *columns = NIL;

	each (Column, stored, columns_at(load->map.stored, indexes))
		columns = lappend(columns, value_column(stored, get_rel_name(load->def->target)));
	return columns;
}

/* Returns the view as a FROM item. */
char *
view_item(const Load *load)
{
	return psprintf("%s AS %s", source_relation(linitial(load->source.shards)),
					quote_identifier(load->source.alias));
}
