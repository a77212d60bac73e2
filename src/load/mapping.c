/* Which source column or expression goes to which target column, and what identifies a row. */
#include "delta_load.h"

#include "catalog/pg_trigger.h"
#include "access/relation.h"
#include "parser/parse_coerce.h"
#include "utils/varlena.h"

#include "load/expression.h"
#include "load/mapping.h"
#include "load/offer.h"
#include "load/reader.h"
#include "load/writer.h"
#include "source/filter.h"
#include "source/premises.h"

/* Returns the column that an option names, or raises an error. `place` says where the columns are. */
static Column *
require_column(const Load *load, const List *columns, const char *name, const char *option, const char *place)
{
	Column *column = match_column(columns, name, load->name, option);

	if (column == NULL)
		load_error(load->name, ERRCODE_UNDEFINED_COLUMN,
				   psprintf("Change %s to name one of: %s.", option, sql_names(column_names(columns), NULL)),
				   "column \"%s\" in %s does not exist in %s", name, option, place);
	return column;
}

/* Returns a copy of the source column that an option names, or raises an error. */
Column *
source_column(const Load *load, const char *name, const char *option)
{
	return copy_column(require_column(load, load->source.columns, name, option, "the source"));
}

/* Returns the target columns that the writer fills itself, and not from the source. */
List *
managed_columns(const Load *load)
{
	List *columns = NIL;

	if (!load->writer->writes_target)
		return NIL;
	if (load->def->run_id_column)
		columns = lappend(columns, make_column(load->def->run_id_column, INT8OID));
	if (load->writer->keeps_versions)
	{
		columns = lappend(columns, make_column(VALID_FROM, TIMESTAMPTZOID));
		columns = lappend(columns, make_column(VALID_TO, TIMESTAMPTZOID));
	}
	else if (load->policy.marks_deletes)
		columns = lappend(columns, make_column(DELETED_AT, TIMESTAMPTZOID));
	return columns;
}

/* Chooses the offered columns that do not clash with one that the writer fills itself. */
static void
choose_wanted(Load *load)
{
	List *managed = managed_columns(load);

	load->map.wanted = NIL;
	each (Column, column, offered_columns(load))
	{
		Column *clash = find_column(managed, column->name);

		if (clash == NULL)
			load->map.wanted = lappend(load->map.wanted, column);
		else if (is_named_column(load, column) || clash->type != INT8OID)
			load_error(load->name, ERRCODE_DUPLICATE_COLUMN,
					   "Use columns to leave it out or to give it another name.",
					   "column \"%s\" would be filled both from the source and by the load itself",
					   column->name);
		/* The id of an upstream run gives way to this load's. Other data must not. */
		else if (!type_is_integer(getBaseType(column->type)) ||
				 same_texts(((Source *) linitial(load->source.shards))->primary_key,
							list_make1(column->name)))
			load_error(load->name, ERRCODE_DUPLICATE_COLUMN, "Choose another name for run_id_column.",
					   "run_id_column would take the place of source column \"%s\"", column->name);
	}
	if (load->map.wanted == NIL && load->writer->writes_target)
		option_error(load->name, "Choose another source.", "the source has no column to load");
}

/* Parses the option valid_from. */
static Column *
parse_date(const Load *load)
{
	const char *text = load->def->valid_from;
	Column *named = match_column(load->source.columns, text, load->name, "valid_from");
	Column *date =
		named ? copy_column(named) : parse_expression(load, "valid_from", text, load->def->source, NULL);

	if (!type_is_clock(getBaseType(date->type)))
		load_error(load->name, ERRCODE_DATATYPE_MISMATCH, "Cast it to date, timestamp or timestamptz.",
				   "valid_from must be a time, but is of type %s", format_type_be(date->type));
	if (date->varies)
		option_error(load->name,
					 "Compute it from the source's columns, or remove valid_from to use the run's time.",
					 "valid_from would give a row another date each time that it is read");
	return date;
}

/* Refuses a source that Citus manages, unless the delta type can read it. The source may be NULL. */
static void
check_distributed(const Load *load, const Source *source)
{
	if (source && source->is_distributed && !load->reader->reads_distributed)
		load_error(load->name, ERRCODE_FEATURE_NOT_SUPPORTED,
				   "Use delta_type watermark, run_id, distinct or full.",
				   "delta_type %s cannot read %s, because Citus keeps its rows in shards", load->reader->name,
				   source->remote ? relation_label(source->relid) : source->name);
}

/*
 * Does the second step of resolving: the reader, the policy, and all of the mapping that does not depend on
 * the target.
 */
void
load_map(Load *load, const struct Reader *reader, const struct Writer *writer)
{
	Definition *def = load->def;

	load->reader = reader;
	load->writer = writer;
	load->policy = policy_of_pair(def, reader, writer);
	load->batch_size = def->batch_size ? strtoi64(def->batch_size, NULL, 10) : 0;
	load->workers = pg_strtoint32(def->workers);

	each (Source, source, load->source.shards)
		check_distributed(load, source);
	if (load->reader->resolve)
		load->reader->resolve(load);
	check_distributed(load, load->source.history);
	choose_wanted(load);
	if (def->filter)
		load->map.filter = parse_condition(load, "filter", def->filter, def->source);

	each (Source, source, load->source.shards)
		if (source->remote && load->map.filter && load->policy.filters_at_source)
			remote_ship_filter(source, load->source.alias, load->map.filter->sql);

	/*
	 * Rows are written in the order of the delta value, unless order_by is given. Batches keep their order
	 * even then.
	 */
	if (def->order_by == NULL || load->policy.has_batch_ids)
		each (Column, part, load->map.value)
		{
			Column *item = copy_column(part);

			item->sql = NULL;
			item->nulls_first = true;
			if (type_is_sortable(item->type))
				load->map.order = lappend(load->map.order, item);
		}
	if (def->order_by)
		load->map.order = list_concat(load->map.order, parse_order_by(load));
	if (def->valid_from)
	{
		load->map.date = parse_date(load);
		load->map.order = lappend(load->map.order, load->map.date);
	}
	if (list_length(load->map.wanted) + list_length(load->map.order) > MAX_ROW_COLUMNS)
		load_error(load->name, ERRCODE_TOO_MANY_COLUMNS, "Shorten order_by, or leave some out with columns.",
				   "the loaded columns and the items of order_by are more than %d together", MAX_ROW_COLUMNS);
}

/* Maps a wanted column to the target column `stored`. Without a target, both are the same column. */
static void
add_mapped(Load *load, const Column *wanted, const Column *stored)
{
	Column *mapped = copy_column(wanted);

	if (find_column(load->map.mapped, stored->name))
		load_error(load->name, ERRCODE_DUPLICATE_COLUMN, "Use columns to say which one is meant.",
				   "two columns go to target column \"%s\"", stored->name);
	mapped->name = stored->name;
	if (mapped->type == UNKNOWNOID)
	{
		mapped->type = stored->type == UNKNOWNOID ? TEXTOID : getBaseType(stored->type);
		mapped->collation = get_typcollation(mapped->type);
		mapped->sql = psprintf("%s::%s", mapped->sql, sql_type(mapped->type, -1));
	}
	if (stored == wanted)
		stored = mapped;
	if (!can_coerce_type(1, &mapped->type, &stored->type, COERCION_ASSIGNMENT))
		load_error(load->name, ERRCODE_DATATYPE_MISMATCH,
				   "Change the target column's type, or add a cast in columns.",
				   "column \"%s\" is of type %s in the target, but the source gives %s", stored->name,
				   format_type_be(stored->type), format_type_be(mapped->type));
	load->map.mapped = lappend(load->map.mapped, mapped);
	load->map.stored = lappend(load->map.stored, copy_column(stored));
}

/* Maps each wanted column to the target column of its name. Generated columns are left to the target. */
static void
match_columns(Load *load, TupleDesc target)
{
	List *managed = managed_columns(load);

	each (Column, column, managed)
		if (find_column(load->target.columns, column->name) == NULL)
			load_error(load->name, ERRCODE_UNDEFINED_COLUMN,
					   psprintf("ALTER TABLE %s ADD %s %s", relation_label(load->def->target),
								quote_identifier(column->name), format_type_be(column->type)),
					   "%s needs column \"%s\", which does not exist in the target",
					   column->type == INT8OID ? "run_id_column"
											   : (load->policy.marks_deletes ? "deletes" : "write_mode"),
					   column->name);
	each (Column, wanted, load->map.wanted)
	{
		Column *stored =
			is_named_column(load, wanted)
				? require_column(load, load->target.columns, wanted->name, "columns", "the target")
				: match_column(load->target.columns, wanted->name, load->name, "the source");

		/* A loose match yields to the source column that has exactly that name. */
		if (stored == NULL || find_column(managed, stored->name) ||
			(!same_text(stored->name, wanted->name) && find_column(load->map.wanted, stored->name)))
			continue;

		Form_pg_attribute attribute = TupleDescAttr(target, get_attnum(load->def->target, stored->name) - 1);

		if (attribute->attgenerated && is_named_column(load, wanted))
			option_error(load->name, "Remove it from columns.", "target column \"%s\" is generated",
						 stored->name);
		if (attribute->attgenerated)
			continue;
		add_mapped(load, wanted, stored);
		if (attribute->attidentity != ATTRIBUTE_IDENTITY_ALWAYS)
			load->map.updated = lappend_int(load->map.updated, list_length(load->map.mapped) - 1);
	}
	if (load->map.mapped == NIL)
		option_error(load->name, "Use columns to say what goes where.",
					 "source and target %s have no column in common", relation_label(load->def->target));
}

/* Can two equal values differ, as 1.0 and 1.00 do? Then an update has to set the key too. */
static bool
equal_means_identical(const Column *column)
{
	Oid type = getBaseType(column->type);

	if (type == TEXTOID || type == VARCHAROID)
		return get_collation_isdeterministic(column->collation);
	return type_is_integer(type) || type_is_clock(type) || type == UUIDOID;
}

/* Finds the key among the mapped columns, and works out which of them are compared and updated. */
static void
resolve_key(Load *load)
{
	List *unchanged = NIL;

	/* The default key of a source with foreign partitions can be longer than any index. */
	if (list_length(load->def->key_columns) > MAX_KEY_COLUMNS)
		load_error(load->name, ERRCODE_PROGRAM_LIMIT_EXCEEDED, "Choose a shorter key.",
				   "key_columns has more than %d columns", MAX_KEY_COLUMNS);

	each (char, name, load->def->key_columns)
	{
		Column *column =
			require_column(load, load->map.stored, name, "key_columns", "what the load writes to the target");
		int index = column_index(load->map.stored, column->name);
		Column *mapped = list_nth(load->map.mapped, index);

		if (!type_is_sortable(column->type))
			load_error(load->name, ERRCODE_DATATYPE_MISMATCH,
					   "Choose other key_columns, or cast this one in columns.",
					   "column \"%s\" in key_columns is of type %s, which has no order", column->name,
					   format_type_be(column->type));
		load->map.key = list_append_unique_int(load->map.key, index);
		if (equal_means_identical(column))
			load->map.updated = list_delete_int(load->map.updated, index);
		if (mapped->plain && type_widens(mapped, column) &&
			(mapped->collation == column->collation || equal_means_identical(column)))
			unchanged = lappend(unchanged, mapped->plain);
	}
	load->map.key_is_unique = !load->source.sharded &&
							  source_is_unique(linitial(load->source.shards), unchanged) &&
							  has_all_texts(unchanged, load->source.change_key);

	policy_complete(load);
	load->map.compared = list_copy(load->map.updated);
	each (char, name, load->def->ignore_changes)
	{
		Column *column = require_column(load, load->map.stored, name, "ignore_changes",
										"what the load writes to the target");
		int index = column_index(load->map.stored, column->name);

		if (list_member_int(load->map.key, index))
			option_error(load->name, "Remove it from ignore_changes.", "column \"%s\" is part of the key",
						 column->name);
		load->map.compared = list_delete_int(load->map.compared, index);
	}
}

/*
 * Says whether anyone could tell in which order the rows were written. For a merge of distinct keys, only a
 * trigger or a column's default could take note of it.
 */
static bool
order_shows(const Load *load, Relation target)
{
	TupleConstr *constraints = RelationGetDescr(target)->constr;
	bool has_triggers = false;

	for (int i = 0; target->trigdesc && i < target->trigdesc->numtriggers; i++)
		has_triggers |=
			(target->trigdesc->triggers[i].tgtype & (TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE)) != 0;
	if (load->def->order_by || !load->writer->updates_in_place || !load->map.key_is_unique || has_triggers ||
		target->rd_rel->relkind != RELKIND_RELATION)
		return true;
	return constraints && list_length(load->target.columns) >
							  list_length(load->map.mapped) + list_length(managed_columns(load));
}

static void
check_remote_columns(const Load *load, const Source *source)
{
	each (char, name, load->source.needed)
	{
		ColumnFacts *facts = source_facts(source, name);

		if (facts == NULL)
			load_error(
				load->name, ERRCODE_UNDEFINED_COLUMN,
				"If it was renamed there, set the foreign table's column_name option; if it was dropped, drop it here too.",
				"column \"%s\" of %s does not exist in remote table %s", name, relation_label(source->relid),
				source->name);
		if (!facts->readable)
			load_error(
				load->name, ERRCODE_INSUFFICIENT_PRIVILEGE, "Grant SELECT to the role of the user mapping.",
				"permission denied for column \"%s\" of remote table %s", facts->real_name, source->name);
	}
}

static List *
premises_of_sources(const Load *load, Asker ask)
{
	List *key =
		load->policy.finds_by_key ? columns_read_by(columns_at(load->map.mapped, load->map.key)) : NIL;
	List *premises = NIL;

	each (Source, source, load->source.shards)
		premises =
			list_concat(premises, premises_of(source, load->source.sharded ? sql_relation(source->relid) : "",
											  load->source.needed, key, ask));
	if (load->source.history && load->source.history->remote)
		premises = list_concat(premises, premises_of(load->source.history, "history", NIL, NIL, ask));
	return premises;
}

static List *
find_premises(const Load *load)
{
	List *premises = premises_of_expression(load->def->source, load->map.filter, NULL);

	premises = list_concat(premises, premises_of_sources(load, source_catalog_query));
	each (Column, mapped, load->map.mapped)
	{
		premises = list_concat(premises, premises_of_expression(load->def->source, mapped, mapped->name));
		if (load->target.name)
			premises = lappend(premises, premise_of_target_column(load->def->target, mapped->name));
	}
	return premises;
}

/*
 * Returns the load's premises. Resolving only asks other servers ahead for them, so that many loads can share
 * a message, and the first call collects the answers. The caller acts as the load's owner.
 */
List *
load_premises(const Load *load)
{
	LoadSource *source = unconstify(LoadSource *, &load->source);

	if (source->has_premises)
		return source->premises;

	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(unconstify(Load *, load)));

	/* A full load reads every value again in each run, whatever has changed it. */
	source->premises = load->policy.whole_source ? NIL : find_premises(load);
	source->has_premises = true;
	MemoryContextSwitchTo(caller);
	return source->premises;
}

/*
 * Lists the source columns that a run reads and their premises, and checks that other servers have those
 * columns.
 */
static void
list_needed(Load *load)
{
	List *expressions = list_concat(list_concat_copy(load->map.mapped, load->map.order), load->map.value);

	expressions = list_concat(expressions, load->source.period);
	if (load->def->partition_column)
		expressions =
			lappend(expressions, source_column(load, load->def->partition_column, "partition_column"));
	load->source.needed =
		columns_read_by(load->map.filter ? lappend(expressions, load->map.filter) : expressions);
	each (Source, source, load->source.shards)
		if (source->remote)
			check_remote_columns(load, source);

	/* A load without remotes may be cached, and has to be complete by then. */
	load->source.has_premises = false;
	if (!load->source.has_remotes)
		(void) load_premises(load);
	else if (!load->policy.whole_source)
		(void) premises_of_sources(load, source_ask_alike);
}

static void
finish_resolving(Load *load)
{
	list_needed(load);
	if (load->reader->resolve_mapped)
		load->reader->resolve_mapped(load);
}

/*
 * Does the last step of resolving, which maps the columns to the target. It can be repeated once the target
 * exists.
 */
void
load_match_target(Load *load)
{
	Definition *def = load->def;

	load->map.mapped = load->map.stored = load->map.key = load->map.updated = NIL;
	if (!load->writer->writes_target || !OidIsValid(def->target))
	{
		each (Column, wanted, load->map.wanted)
		{
			add_mapped(load, wanted, wanted);
			load->map.updated = lappend_int(load->map.updated, index_of(wanted));
		}
		resolve_key(load);
		finish_resolving(load);
		return;
	}

	Relation target = relation_open(def->target, AccessShareLock);

	load->target.name = sql_relation(def->target);
	load->target.alias = pstrdup(quote_identifier(RelationGetRelationName(target)));
	load->target.columns = columns_of_desc(RelationGetDescr(target));
	match_columns(load, RelationGetDescr(target));
	resolve_key(load);
	if (def->target_filter)
		load->target.filter = parse_condition(load, "target_filter", def->target_filter, def->target);
	if (!order_shows(load, target))
		load->map.order = NIL;
	relation_close(target, NoLock);
	finish_resolving(load);
}

/* Returns a query that computes all of the load's expressions from the source, to see what they call. */
Query *
mapping_query(const Load *load, const Source *source)
{
	List *expressions = NIL;

	each (Column, column, list_concat(list_concat_copy(load->map.mapped, load->map.order), load->map.value))
		if (column->sql)
			expressions = lappend(expressions, column->sql);
	if (load->map.filter)
		expressions = lappend(expressions, load->map.filter->sql);

	List *queries = sql_analyze(
		(Statement){.sql = psprintf("SELECT %s FROM %s AS %s", join_texts(expressions, ", "),
									sql_relation(source->relid), quote_identifier(load->source.alias))});

	return linitial_node(Query, queries);
}
