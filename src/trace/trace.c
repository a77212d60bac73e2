/*
 * Tracing a view: working out which of its rows a change to one of its tables can affect. This file puts
 * together what the walk has proved and what the option `follow` says, and refuses a table that has neither.
 */
#include "delta_load.h"

#include "catalog/catalog.h"
#include "utils/ruleutils.h"

#include "load/expression.h"
#include "load/mentions.h"
#include "trace/choice.h"
#include "trace/equality.h"
#include "trace/steady.h"
#include "trace/trace.h"
#include "trace/walk.h"
#include "util/inheritance.h"

#define EXAMPLE_USE "{\"view column\": \"expression\"}"

/* One use of a table, before its expressions are turned into SQL. */
typedef struct Use
{
	Oid table;
	bool followed;
	List *pairings; /* Pairing */
} Use;

/* Returns an example of the option that says `json` about a table. */
static char *
follow_example(Oid table, const char *json)
{
	return psprintf("follow => %s",
					quote_literal_cstr(psprintf("{%s: %s}", json_string(relation_label(table)), json)));
}

/* Refuses a relation on which no trigger would see the changes. */
static void
check_kind(const TraceRequest *request, Oid relid)
{
	char kind = get_rel_relkind(relid);
	const char *what = kind == RELKIND_SEQUENCE ? "a sequence" : "a system catalog";
	const char *remedy = "Use another delta type";

	if ((kind == RELKIND_RELATION || kind == RELKIND_PARTITIONED_TABLE) && !IsCatalogRelationOid(relid))
		return;
	if (kind == RELKIND_FOREIGN_TABLE)
	{
		what = "a foreign table";
		remedy = "Mirror the tables of other servers first, and define the view on the copies";
	}
	else if (kind == RELKIND_MATVIEW)
	{
		what = "a materialized view";
		remedy = "Read its tables instead, or replace it with the target of a load";
	}
	load_error(request->load_name, ERRCODE_WRONG_OBJECT_TYPE,
			   psprintf("%s. If its changes do not matter, say %s.", remedy, follow_example(relid, "null")),
			   "view %s reads %s, %s, whose changes cannot be captured", relation_label(request->view),
			   relation_label(relid), what);
}

/* Refuses a table whose impact tells the value of no usable column. */
static void
refuse_impact(const TraceRequest *request, const Impact *impact, const List *view_columns)
{
	List *unusable = pairings_on_row(pairings_of(impact, view_columns, column_names(view_columns)));
	const char *obstacle = impact->obstacle;
	const char *remedy = impact->remedy;

	if (unusable)
	{
		const char *name = ((Pairing *) linitial(unusable))->column->name;

		obstacle = psprintf(
			"It can be traced to column \"%s\", but that does not reach the target unchanged.", name);
		remedy = psprintf("Load \"%s\" into a target column of the same type", name);
	}
	else if (obstacle == NULL)
	{
		obstacle =
			"The columns that follow from its row have a type or collation by which rows cannot be looked up.";
		remedy = "Add the column that it is joined on to the view";
	}

	char *hint =
		psprintf("%s which rows it affects with %s. There, {} stands for all rows.",
				 remedy ? psprintf("%s, or say", remedy) : "Say", follow_example(impact->table, EXAMPLE_USE));

	if (impact->lookup && remedy)
		hint = psprintf("%s, or have the group looked up with %s.", remedy,
						follow_example(impact->table, impact->lookup));
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("load \"%s\": cannot tell which rows of view %s a change to table %s affects",
				   request->load_name, relation_label(request->view), relation_label(impact->table)),
			errdetail("%s", obstacle), errhint("%s", hint));
}

/* Returns the pairings by which a run finds the rows of an impact, or NIL if it computes them all. */
static List *
pairings_for_impact(const TraceRequest *request, const Impact *impact, const List *view_columns, bool one_row)
{
	List *pairings = pairings_of(impact, view_columns, request->usable);

	if (pairings_on_row(pairings))
		return choose_pairings(pairings, impact->table, request->key);

	/* A total is refused only where it would make every run compute a view of many rows. */
	if (!one_row && !pairings_cover(pairings, request->key))
		refuse_impact(request, impact, view_columns);
	return NIL;
}

/* Makes `wide` stand for `narrow` too, if it has no pairing that the other lacks. Says whether it did. */
static bool
absorb(Use *wide, const Use *narrow)
{
	List *matches = NIL;

	if (wide->table != narrow->table)
		return false;
	each (Pairing, own, wide->pairings)
		each (Pairing, other, narrow->pairings)
			if (same_text(own->column->name, other->column->name) && equal(own->value, other->value))
				matches = lappend(matches, other);
	if (list_length(matches) < list_length(wide->pairings))
		return false;
	each (Pairing, own, wide->pairings)
		own->null_matters |= ((Pairing *) list_nth(matches, index_of(own)))->null_matters;
	return true;
}

/* Adds a use to a list in which none covers another. */
static List *
add_use(List *uses, Use use)
{
	List *kept = NIL;

	each (Use, other, uses)
		if (absorb(other, &use))
			return uses;
	each (Use, other, uses)
		if (!absorb(&use, other))
			kept = lappend(kept, other);
	return lappend(kept, memcpy(palloc(sizeof(Use)), &use, sizeof(Use)));
}

/* Adds the uses that the option gives for a table. */
static List *
add_followed(List *uses, const TraceRequest *request, const Followed *followed)
{
	each (List, pairings, followed->uses)
	{
		check_kind(request, followed->table);
		each (Pairing, pairing, pairings)
			if (!has_text(request->usable, pairing->column->name))
				option_error(request->load_name, "Load it into a target column of the same type.",
							 "column \"%s\" in follow does not reach the target unchanged",
							 pairing->column->name);
		uses = add_use(uses, (Use){.table = followed->table, .followed = true, .pairings = pairings});
	}
	return uses;
}

static char *
value_as_sql(Node *value, Oid table, const char *alias)
{
	return deparse_expression(value, deparse_context_for(alias, table), true, true);
}

static Trace *
make_trace(const Use *use, const char *alias)
{
	Trace *trace = palloc(sizeof(Trace));

	*trace = (Trace){.table = use->table, .followed = use->followed};
	each (Pairing, pairing, use->pairings)
	{
		TracedColumn *column = palloc(sizeof(TracedColumn));

		*column =
			(TracedColumn){.name = pairing->column->name,
						   .sql = value_as_sql(with_collation(pairing->value, pairing->column->collation),
											   use->table, alias),
						   .null_matters = pairing->null_matters};
		trace->columns = lappend(trace->columns, column);
		trace->captured = add_columns_read(trace->captured, pairing->value, use->table);
	}
	return trace;
}

/* Returns the line that explain() shows for a use. */
static char *
describe_use(const Use *use)
{
	List *conditions = NIL;

	each (Pairing, pairing, use->pairings)
		conditions =
			lappend(conditions, psprintf("%s = %s", quote_identifier(pairing->column->name),
										 value_as_sql(pairing->value, use->table, get_rel_name(use->table))));
	return psprintf("A change to %s affects %s (%s).", relation_label(use->table),
					conditions ? psprintf("the rows with %s", join_texts(conditions, " and ")) : "all rows",
					use->followed ? "from follow" : "traced");
}

static TraceWarning *
make_warning(Oid view, const char *unsteady)
{
	TraceWarning *warning = palloc(sizeof(TraceWarning));

	warning->message =
		psprintf("view %s uses %s, whose value may change without a write to the view's tables",
				 relation_label(view), unsteady);
	warning->hint =
		"If it reads tables, name them in follow. If it reads the clock, reload the load from time to "
		"time. Declare a function that does neither IMMUTABLE.";
	return warning;
}

Tracing *
trace_view(const TraceRequest *request)
{
	Tracing *tracing = palloc0(sizeof(Tracing));
	Findings findings = {0};
	List *impacts = walk_view(request->view, &findings);
	List *view_columns = columns_of_relation(request->view);
	List *named = NIL;
	List *uses = NIL;

	each (Followed, followed, follow_parse(request->load_name, request->view, request->follow))
	{
		named = lappend_oid(named, followed->table);
		uses = add_followed(uses, request, followed);
		if (followed->uses == NIL)
			tracing->ignored = lappend_oid(tracing->ignored, followed->table);
	}
	each (Impact, impact, impacts)
	{
		if (list_member_oid(named, impact->table))
			continue;
		check_kind(request, impact->table);

		/* An entry of follow would replace the table's other uses, and one lookup cannot rely on another. */
		each (Impact, other, impact->lookup ? impacts : NIL)
			if (other != impact && (other->table == impact->table || !impact_is_traced(other)))
				impact->lookup = NULL;
		uses = add_use(
			uses, (Use){.table = impact->table,
						.pairings = pairings_for_impact(request, impact, view_columns, findings.one_row)});
	}
	each (Use, use, uses)
	{
		tracing->traces = lappend(tracing->traces, make_trace(use, request->alias));
		tracing->lines = lappend(tracing->lines, describe_use(use));
	}
	foreach_oid (relid, tracing->ignored)
		tracing->lines = lappend(tracing->lines,
								 psprintf("Changes to %s are ignored (from follow).", relation_label(relid)));
	tracing->unsteady = findings.unsteady;
	return tracing;
}

/*
 * Says whether `follow` names a table that the function reads, which shows that the user has thought of it.
 */
static bool
is_followed(const Definition *def, const Tracing *tracing, Oid function)
{
	List *named = list_copy(tracing->ignored);

	each (Trace, trace, tracing->traces)
		if (trace->followed)
			named = lappend_oid(named, trace->table);
	foreach_oid (relid, named ? mentioned_by_routine(def, function) : NIL)
		if (list_member_oid(named, relid))
			return true;
	return false;
}

List *
trace_warnings(const Definition *def, const Tracing *tracing)
{
	List *known = list_copy(tracing->ignored);
	List *warnings = NIL;

	each (Trace, trace, tracing->traces)
		known = lappend_oid(known, trace->table);
	each (Unsteady, part, tracing->unsteady)
		if (!is_followed(def, tracing, part->function))
			warnings = lappend(warnings, make_warning(def->source, part->name));
	foreach_oid (relid, mentioned_by_source(def))
	{
		char kind = get_rel_relkind(relid);
		List *family = with_ancestors(relid);

		if ((kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE && kind != RELKIND_FOREIGN_TABLE &&
			 kind != RELKIND_MATVIEW) ||
			list_length(list_difference_oid(family, known)) < list_length(family))
			continue;

		TraceWarning *warning = palloc(sizeof(TraceWarning));

		warning->message = psprintf("a function of view %s seems to read %s, whose changes are not followed",
									relation_label(def->source), relation_label(relid));
		warning->hint = psprintf("Say which rows it affects with %s, or give null there to ignore it.",
								 follow_example(relid, EXAMPLE_USE));
		warnings = lappend(warnings, warning);
	}
	return warnings;
}
