/* The calls that run a load, look ahead, or move its position. */
#include "delta_load.h"

#include "tcop/pquery.h"
#include "tcop/utility.h"
#include "utils/guc.h"

#include "api/calls.h"
#include "api/define.h"
#include "api/successor.h"
#include "catalog/group.h"
#include "catalog/undo.h"
#include "load/expression.h"
#include "mirror/follow.h"
#include "run/group.h"
#include "run/rebind.h"
#include "run/registry.h"
#include "run/resolve.h"
#include "run/sinks.h"
#include "run/verify.h"
#include "writers/direct.h"

PG_FUNCTION_INFO_V1(delta_load_run);
PG_FUNCTION_INFO_V1(delta_load_run_group);
PG_FUNCTION_INFO_V1(delta_load_pending);
PG_FUNCTION_INFO_V1(delta_load_explain);
PG_FUNCTION_INFO_V1(delta_load_changes);
PG_FUNCTION_INFO_V1(delta_load_verify);
PG_FUNCTION_INFO_V1(delta_load_repair);
PG_FUNCTION_INFO_V1(delta_load_retry_rejects);
PG_FUNCTION_INFO_V1(delta_load_set_watermark);
PG_FUNCTION_INFO_V1(delta_load_reset);
PG_FUNCTION_INFO_V1(delta_load_reset_value);

/* Returns the caller's load that the first argument names. */
static Definition *
named_load(FunctionCallInfo fcinfo)
{
	return definition_by_name(required_text_arg(fcinfo, 0, "name"));
}

/* Returns the record as a row of the view "runs". */
static Row
row_of_runs(TupleDesc desc, const RunRecord *record, const char *name)
{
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
						   NULL,
						   int_text(record->rows_rejected)};
	Row row = make_row(desc->natts);

	for (int i = 0; i < Min(desc->natts, (int) lengthof(texts)); i++)
	{
		Oid type = TupleDescAttr(desc, i)->atttypid;

		if (type == TIMESTAMPTZOID)
			row_set(row, i, TimestampTzGetDatum(record->started_at));
		else if (texts[i])
			row_set(row, i, text_to_datum(texts[i], type));
	}
	return row;
}

/* Returns that row as the result of a function. */
static Datum
record_as_row(FunctionCallInfo fcinfo, const RunRecord *record, const char *name)
{
	TupleDesc desc;

	get_call_result_type(fcinfo, NULL, &desc);

	Row row = row_of_runs(desc, record, name);

	return HeapTupleGetDatum(heap_form_tuple(desc, row.values, row.nulls));
}

/* Returns the run as a row of the view "runs". It frees the run, since one query may make thousands. */
static Datum
run_result(FunctionCallInfo fcinfo, Run *run)
{
	Datum result = record_as_row(fcinfo, &run->record, run->def->name);

	MemoryContextDelete(run->context);
	return result;
}

/*
 * Is this call a part of the client's own SELECT? Then it belongs to the executor of the unnamed portal. A
 * function's statements have executors of their own, and its cursors have names.
 */
static bool
is_clients_select(FunctionCallInfo fcinfo)
{
	return ActivePortal && ActivePortal->name[0] == '\0' && ActivePortal->strategy == PORTAL_ONE_SELECT &&
		   ActivePortal->queryDesc && ActivePortal->queryDesc->estate &&
		   ActivePortal->queryDesc->estate->es_query_cxt == fcinfo->flinfo->fn_mcxt;
}

Datum
delta_load_run(PG_FUNCTION_ARGS)
{
	Definition *def = named_load(fcinfo);
	Run *run = run_load(def, (RunRequest){.reload = !PG_ARGISNULL(1) && PG_GETARG_BOOL(1),
										  .commits_soon = !IsTransactionBlock(),
										  .in_routine = !is_clients_select(fcinfo)});

	if (run == NULL)
		return record_as_row(fcinfo, &(RunRecord){.status = "busy", .started_at = GetCurrentTimestamp()},
							 def->name);
	return run_result(fcinfo, run);
}

Datum
delta_load_run_group(PG_FUNCTION_ARGS)
{
	char *typed = required_text_arg(fcinfo, 0, "name");
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	Round round = {
		.group = group_or_mirror_named(typed),
		.request = {.commits_soon = !IsTransactionBlock(), .in_routine = !is_clients_select(fcinfo)}};
	RunRecord busy = {.status = "busy", .started_at = GetCurrentTimestamp()};

	if (round.group == NULL)
		report_missing_group(typed);
	InitMaterializedSRF(fcinfo, 0);

	Mirror *mirror = mirror_named(round.group);

	round.busy = mirror && !mirror_is_paused(mirror) && !mirror_follow_in_transaction(mirror);
	if (mirror && !mirror_has_loads(mirror))
		return (Datum) 0;
	if (!round.busy)
		group_run(&round);
	each (Run, run, round.runs)
		return_row(row_of_runs(result->setDesc, &run->record, run->def->name), result);
	if (round.busy)
		each (Definition, def, group_members(round.group))
			if (def->active && may_administer(def))
				return_row(row_of_runs(result->setDesc, &busy, def->name), result);
	return (Datum) 0;
}

Datum
delta_load_pending(PG_FUNCTION_ARGS)
{
	Run *run = run_open(named_load(fcinfo), (RunRequest){.changes_nothing = true});

	run_deliver(run, count_sink());
	run_close(run);

	int64 rows = run->reading->sink->rows;

	MemoryContextDelete(run->context);
	PG_RETURN_INT64(rows);
}

/* Warns if the source lacks an index on the delta value, or the target one on the key. */
static void
warn_of_missing_indexes(const Load *load, Explanation *explanation)
{
	Column *leading = load->map.value ? linitial(load->map.value) : NULL;
	List *key = column_names(columns_at(load->map.stored, load->map.key));

	each (Source, source, load->source.shards)
	{
		bool can_have_index = get_rel_relkind(source->relid) != RELKIND_VIEW &&
							  (source->remote || get_rel_relkind(source->relid) != RELKIND_FOREIGN_TABLE);

		if (leading && can_have_index &&
			!(leading->plain ? has_text(source->indexed, leading->plain) : source->has_expression_index))
			explain_warning(explanation, load->name,
							psprintf("no index of %s starts with %s, so every run reads the whole table",
									 source->name, leading->plain ? leading->sql : "the delta value"),
							"Create a b-tree index on it.");
	}
	if (!load->writer->finds_by_key || direct_has_key_index(load))
		return;
	each (char, name, source_describe(load->def->target, NULL)->indexed)
		if (has_text(key, name))
			return;
	explain_warning(explanation, load->name,
					psprintf("no index of %s starts with the key, so every run reads the whole target",
							 load->target.name),
					"Create a b-tree index on the key columns.");
}

Datum
delta_load_explain(PG_FUNCTION_ARGS)
{
	Explanation explanation = {0};
	Row row = make_row(1);

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);

	Run *run = run_open(named_load(fcinfo), (RunRequest){.changes_nothing = true});
	const Definition *def = run->def;

	run_deliver(run, explain_sink(&explanation));
	warn_of_missing_indexes(run->load, &explanation);

	char *title = psprintf("Load %s: %s run, delta type %s, write mode %s", def->name, run->record.kind,
						   def->delta_type, def->write_mode);

	each (char, line, lcons(title, explanation.lines))
	{
		row_set(row, 0, CStringGetTextDatum(line));
		return_row(row, fcinfo->resultinfo);
	}
	run_close(run);
	MemoryContextDelete(run->context);
	return (Datum) 0;
}

Datum
delta_load_changes(PG_FUNCTION_ARGS)
{
	Definition *def = named_load(fcinfo);
	const Reader *reader = reader_of(def);

	if (reader->list_changes == NULL)
		load_error(def->name, ERRCODE_WRONG_OBJECT_TYPE, "Use pending to count its new rows.",
				   "delta_type %s has no shadow table", def->delta_type);
	InitMaterializedSRF(fcinfo, 0);

	Run *run = run_open(def, (RunRequest){.changes_nothing = true});

	reader->list_changes(run->load, run->scope, return_row, fcinfo->resultinfo);
	run_close(run);
	MemoryContextDelete(run->context);
	return (Datum) 0;
}

/* Returns the argument "within", which the functions of 0.1.0 do not have. */
static TypedCondition
range_argument(FunctionCallInfo fcinfo)
{
	return condition_as_typed(PG_NARGS() > 1 && !PG_ARGISNULL(1) ? text_to_cstring(PG_GETARG_TEXT_PP(1))
																 : NULL);
}

/* It holds the load's lock, so that no run comes between reading and comparing. No load runs on a standby. */
Datum
delta_load_verify(PG_FUNCTION_ARGS)
{
	TypedCondition range = range_argument(fcinfo);
	Definition *def = named_load(fcinfo);

	InitMaterializedSRF(fcinfo, 0);

	Run *run = run_open(RecoveryInProgress() ? def : definition_locked(def, true),
						(RunRequest){.changes_nothing = true, .needs_current_target = true});

	verify_list_faults(run, range, return_row, fcinfo->resultinfo);
	run_close(run);
	MemoryContextDelete(run->context);
	return (Datum) 0;
}

/* Returns the named load for a change, once a run in progress has ended. */
static Definition *
locked_load(FunctionCallInfo fcinfo, const char *call)
{
	PreventCommandIfReadOnly(call);

	Definition *def = lock_for_change(named_load(fcinfo));
	State *state = state_of(def);

	undo_forget(state);
	return follow_names(def, state, false);
}

Datum
delta_load_repair(PG_FUNCTION_ARGS)
{
	TypedCondition range = range_argument(fcinfo);
	Run *run = run_open(locked_load(fcinfo, "repair()"), (RunRequest){0});

	verify_mend_faults(run, range);
	run_close(run);
	return run_result(fcinfo, run);
}

Datum
delta_load_retry_rejects(PG_FUNCTION_ARGS)
{
	Run *run = run_open(locked_load(fcinfo, "retry_rejects()"), (RunRequest){0});

	run_retry_rejects(run);
	run_close(run);
	return run_result(fcinfo, run);
}

/*
 * Returns a part of the mark from its argument, in its stored form. Text is read with the caller's zone and
 * order of date fields. A value of another type is printed and read with the load's, which are in force.
 */
static char *
mark_part(const Load *load, FunctionCallInfo fcinfo, int part, const char *zone, const char *order)
{
	const char *option = part == 0 ? "value" : "aux_value";
	char *text = required_text_arg(fcinfo, 1 + part, option);
	Oid type = ((Column *) list_nth(load->map.value, part))->type;

	if (!is_text_argument(fcinfo, 1 + part))
		return canonical_value(load->name, option, text, type);

	int guc_level = NewGUCNestLevel();

	set_for_now("TimeZone", zone);
	set_for_now("DateStyle", order);

	char *value = canonical_value(load->name, option, text, type);

	AtEOXact_GUC(false, guc_level);
	return canonical_value(load->name, option, value, type);
}

/* Returns the mark that the arguments of set_watermark() give. */
static List *
typed_mark(const Load *load, FunctionCallInfo fcinfo, const char *zone, const char *order)
{
	List *mark = list_make1(mark_part(load, fcinfo, 0, zone, order));

	if (PG_ARGISNULL(2))
		return mark;
	if (list_length(load->map.value) < 2)
		option_error(load->name, "Leave aux_value out.", "aux_value needs an aux_column");
	return lappend(mark, mark_part(load, fcinfo, 1, zone, order));
}

Datum
delta_load_set_watermark(PG_FUNCTION_ARGS)
{
	check_right_to_overload(fcinfo);

	Definition *def = locked_load(fcinfo, "set_watermark()");
	State *state = state_of(def);
	Oid chosen = PG_ARGISNULL(3) ? InvalidOid : PG_GETARG_OID(3);
	bool found = false;

	if (reader_of(def)->set_mark == NULL)
		load_error(def->name, ERRCODE_WRONG_OBJECT_TYPE, "Use reset to forget its position.",
				   "delta_type %s has no watermark", def->delta_type);

	char *zone = pstrdup(GetConfigOption("TimeZone", false, false));
	const char *order = session_date_order();
	Acting caller = act_as_owner(def);
	Connections *connections = connections_create();
	Load *load = load_open(def, connections);
	List *mark = typed_mark(load, fcinfo, zone, order);
	List *shards = shards_open(load, false);

	each (Shard, shard, shards)
	{
		if (OidIsValid(chosen) && chosen != shard->source->relid)
			continue;
		load->reader->set_mark(shard, mark);
		record_save(load->reader->position_type, shard->position);
		found = true;
	}
	if (!found)
		option_error(def->name, "Name one of the source's partitions.", "%s is not a shard of the source",
					 relation_label(chosen));
	state->started = true;
	state->position_lost = false;
	state->unfinished = state->held_by = NULL;
	state->mark = shards_describe(load, shards);
	connections_close(connections);
	act_end(caller);
	record_save(&state_type, state);
	PG_RETURN_VOID();
}

Datum
delta_load_reset(PG_FUNCTION_ARGS)
{
	Definition *def = locked_load(fcinfo, "reset()");
	State *state = state_of(def);

	shards_rewind(def->load_id, reader_of(def));
	state->started = state->position_lost = false;
	state->unfinished = state->mark = state->held_by = NULL;
	record_save(&state_type, state);
	PG_RETURN_VOID();
}

/* A NULL argument stands for the NULL value, which a distinct load can have loaded. */
Datum
delta_load_reset_value(PG_FUNCTION_ARGS)
{
	check_right_to_overload(fcinfo);

	Definition *def = locked_load(fcinfo, "reset()");
	State *state = state_of(def);

	if (reader_of(def)->forget_value == NULL)
		load_error(def->name, ERRCODE_WRONG_OBJECT_TYPE, "Call reset without a value, or use set_watermark.",
				   "delta_type %s does not remember single values", def->delta_type);

	Acting caller = act_as_owner(def);
	Connections *connections = connections_create();
	Load *load = load_open(def, connections);

	/* The value is printed under the settings with which it will be read. */
	load->reader->forget_value(load, PG_ARGISNULL(1) ? NULL : required_text_arg(fcinfo, 1, "value"));
	connections_close(connections);
	act_end(caller);
	record_save(&state_type, state);
	PG_RETURN_VOID();
}
