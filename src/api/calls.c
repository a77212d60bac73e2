/* The calls that run a load, look ahead, or move its position. */
#include "delta_load.h"

#include "tcop/utility.h"
#include "utils/guc.h"

#include "api/calls.h"
#include "api/define.h"
#include "catalog/definition.h"
#include "catalog/identity.h"
#include "catalog/position.h"
#include "catalog/record.h"
#include "catalog/run_log.h"
#include "catalog/state.h"
#include "load/expression.h"
#include "load/load.h"
#include "load/writer.h"
#include "readers/values.h"
#include "readers/watermark.h"
#include "run/registry.h"
#include "run/resolve.h"
#include "run/run.h"
#include "source/source.h"
#include "util/column.h"
#include "util/settings.h"
#include "util/sql.h"
#include "util/strings.h"

PG_FUNCTION_INFO_V1(delta_load_run);
PG_FUNCTION_INFO_V1(delta_load_pending);
PG_FUNCTION_INFO_V1(delta_load_explain);
PG_FUNCTION_INFO_V1(delta_load_set_watermark);
PG_FUNCTION_INFO_V1(delta_load_reset);
PG_FUNCTION_INFO_V1(delta_load_reset_value);

static Definition *
named_load(FunctionCallInfo fcinfo)
{
	return definition_by_name(required_text_arg(fcinfo, 0, "name"));
}

/* A row of the view "runs". Frees the run, since one query may make thousands. */
Datum
run_result(FunctionCallInfo fcinfo, const Run *run, const char *name)
{
	const RunRecord *record = &run->record;
	const char *texts[] = {record->run_id ? int_text(record->run_id) : NULL,
						   name,
						   record->kind,
						   record->status,
						   int_text(record->rows_read),
						   int_text(record->rows_inserted),
						   int_text(record->rows_updated),
						   int_text(record->rows_deleted),
						   record->mark_from,
						   record->mark_to,
						   NULL,
						   record->duration,
						   NULL};
	TupleDesc desc;

	get_call_result_type(fcinfo, NULL, &desc);

	Row row = make_row(desc->natts);

	for (int i = 0; i < Min(desc->natts, (int) lengthof(texts)); i++)
	{
		Oid type = TupleDescAttr(desc, i)->atttypid;

		if (type == TIMESTAMPTZOID)
			row_set(row, i, TimestampTzGetDatum(record->started_at));
		else if (texts[i])
			row_set(row, i, text_to_datum(texts[i], type));
	}

	Datum result = HeapTupleGetDatum(heap_form_tuple(desc, row.values, row.nulls));

	if (run->context)
		MemoryContextDelete(run->context);
	return result;
}

Datum
delta_load_run(PG_FUNCTION_ARGS)
{
	Definition *def = named_load(fcinfo);
	Run run = {.reload = !PG_ARGISNULL(1) && PG_GETARG_BOOL(1), .commits_soon = !IsTransactionBlock()};

	run_load(&run, def);
	return run_result(fcinfo, &run, def->name);
}

Datum
delta_load_pending(PG_FUNCTION_ARGS)
{
	Run run = {.purpose = PURPOSE_COUNT};

	run_within(&run, named_load(fcinfo), run_read_delta);
	MemoryContextDelete(run.context);
	PG_RETURN_INT64(run.record.rows_read);
}

static void
warn_of(Run *run, const char *problem, const char *hint)
{
	load_report(WARNING, run->load->name, ERRCODE_WARNING, hint, "%s", problem);
	run->explanation = lappend(run->explanation, psprintf("WARNING: %s", problem));
}

static void
warn_of_missing_indexes(Run *run)
{
	Load *load = run->load;
	Column *leading = load->map.value ? linitial(load->map.value) : NULL;
	List *key = column_names(columns_at(load->map.stored, load->map.key));

	each (Source, source, leading ? load->source.shards : NIL)
	{
		bool can_have_index = get_rel_relkind(source->relid) != RELKIND_VIEW &&
							  (source->remote || get_rel_relkind(source->relid) != RELKIND_FOREIGN_TABLE);

		if (can_have_index &&
			!(leading->plain ? has_text(source->indexed, leading->plain) : source->has_expression_index))
			warn_of(run,
					psprintf("no index of %s starts with %s, so every run reads the whole table",
							 source->name, leading->plain ? leading->sql : "the delta value"),
					"Create a b-tree index on it.");
	}
	if (!load->writer->finds_by_key)
		return;
	each (char, name, source_describe(load->def->target, NULL)->indexed)
		if (has_text(key, name))
			return;
	warn_of(run,
			psprintf("no index of %s starts with the key, so every run reads the whole target",
					 load->target.name),
			"Create a b-tree index on the key columns.");
}

static void
explain_next_run(Run *run)
{
	run_read_delta(run);
	run->explanation =
		lcons(psprintf("Load %s: %s run, delta type %s, write mode %s", run->load->name, run->record.kind,
					   run->load->def->delta_type, run->load->def->write_mode),
			  run->explanation);
	warn_of_missing_indexes(run);
}

Datum
delta_load_explain(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	Run run = {.purpose = PURPOSE_EXPLAIN};
	Row row = make_row(1);

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	run_within(&run, named_load(fcinfo), explain_next_run);
	each (char, line, run.explanation)
	{
		row_set(row, 0, CStringGetTextDatum(line));
		tuplestore_putvalues(result->setResult, result->setDesc, row.values, row.nulls);
	}
	return (Datum) 0;
}

/* Waits for a run in progress. */
static Definition *
locked_load(FunctionCallInfo fcinfo, const char *call)
{
	PreventCommandIfReadOnly(call);
	return lock_for_change(named_load(fcinfo));
}

/* A typed time means what it does in the caller's session, whose settings are given. */
static char *
as_caller_means(const Load *load, const char *option, const char *text, Oid type, const char *zone,
				const char *order)
{
	int guc_level = NewGUCNestLevel();

	set_for_now("TimeZone", zone);
	set_for_now("DateStyle", order);

	char *value = canonical_value(load->name, option, text, type);

	AtEOXact_GUC(false, guc_level);
	return canonical_value(load->name, option, value, type);
}

static List *
typed_mark(const Load *load, FunctionCallInfo fcinfo, const char *zone, const char *order)
{
	List *typed = list_make1(required_text_arg(fcinfo, 1, "value"));
	List *mark = NIL;

	if (!PG_ARGISNULL(2))
		typed = lappend(typed, required_text_arg(fcinfo, 2, "aux_value"));
	if (list_length(typed) > list_length(load->map.value))
		option_error(load->name, "Leave aux_value out.", "aux_value needs an aux_column");
	each (char, text, typed)
		mark = lappend(mark, as_caller_means(load, index_of(text) == 0 ? "value" : "aux_value", text,
											 ((Column *) list_nth(load->map.value, index_of(text)))->type,
											 zone, order));
	return mark;
}

Datum
delta_load_set_watermark(PG_FUNCTION_ARGS)
{
	Definition *def = locked_load(fcinfo, "set_watermark()");
	State *state = state_of(def);
	Oid chosen = PG_ARGISNULL(3) ? InvalidOid : PG_GETARG_OID(3);
	bool found = false;

	if (!(reader_named(def->delta_type)->options & FOR_MARK))
		load_error(def->name, ERRCODE_WRONG_OBJECT_TYPE, "Use reset to forget its position.",
				   "delta_type %s has no watermark", def->delta_type);

	char *zone = pstrdup(GetConfigOption("TimeZone", false, false));
	const char *order = session_date_order();
	Acting caller = act_as_owner(def);
	Load *load = load_open(def);
	List *mark = typed_mark(load, fcinfo, zone, order);
	List *shards = open_shards(load, false);

	each (Shard, shard, shards)
	{
		if (OidIsValid(chosen) && chosen != shard->source->relid)
			continue;
		watermark_set(shard->position, mark);
		record_save(&position_type, shard->position);
		found = true;
	}
	if (!found)
		option_error(def->name, "Name one of the source's partitions.", "%s is not a shard of the source",
					 relation_label(chosen));
	state->started = true;
	state->position_lost = false;
	state->unfinished = state->held_by = NULL;
	state->mark = describe_marks(load, shards);
	load_close(load);
	act_end(caller);
	record_save(&state_type, state);
	PG_RETURN_VOID();
}

Datum
delta_load_reset(PG_FUNCTION_ARGS)
{
	Definition *def = locked_load(fcinfo, "reset()");
	State *state = state_of(def);

	forget_positions(def->load_id, true);
	state->started = state->position_lost = false;
	state->unfinished = state->mark = state->held_by = NULL;
	record_save(&state_type, state);
	PG_RETURN_VOID();
}

/* A NULL value is the NULL of a distinct load. */
Datum
delta_load_reset_value(PG_FUNCTION_ARGS)
{
	Definition *def = locked_load(fcinfo, "reset()");
	State *state = state_of(def);
	char *typed = PG_ARGISNULL(1) ? NULL : required_text_arg(fcinfo, 1, "value");

	if (!same_text(def->delta_type, "run_id") && !same_text(def->delta_type, "distinct"))
		load_error(def->name, ERRCODE_WRONG_OBJECT_TYPE, "Call reset without a value, or use set_watermark.",
				   "delta_type %s does not remember single values", def->delta_type);

	Acting caller = act_as_owner(def);
	Load *load = load_open(def);

	values_forget(load, typed);
	load_close(load);
	act_end(caller);
	record_save(&state_type, state);
	PG_RETURN_VOID();
}
