/*
 * Running a statement on this server, as the current role. Apart from sync's commits, only this file uses
 * SPI.
 */
#include "delta_load.h"

#include "common/hashfn.h"
#include "executor/spi.h"
#include "lib/ilist.h"
#include "parser/analyze.h"
#include "parser/parse_coerce.h"
#include "tcop/tcopprot.h"
#include "tcop/utility.h"
#include "utils/hsearch.h"
#include "utils/plancache.h"
#include "utils/resowner.h"

#define MAX_KEPT_PLANS 4096

/* The plan of a statement with keep_plan. */
typedef struct KeptPlan
{
	uint64 hash;     /* of the signature; the key in kept_plans */
	char *signature; /* the role, the parameters' types and the text */
	SPIPlanPtr plan;
	dlist_node use; /* in plans_by_use, where the most recent comes last */
} KeptPlan;

/* Where the executor sends a statement's rows. */
typedef struct Receiver
{
	DestReceiver base;
	const Statement *statement;
	MemoryContext result_context; /* the caller's, for `rows` */
	MemoryContext row_context;    /* reset after each row */
	List **rows;                  /* collects the rows as text; NULL if a callback takes them */
} Receiver;

bool (*statement_hook)(const Statement *statement, DestReceiver *receiver, uint64 *processed);

static HTAB *kept_plans;
static dlist_head plans_by_use = DLIST_STATIC_INIT(plans_by_use);

/*
 * Frees the plans that were used longest ago, if there are too many. Between transactions none is in use.
 */
static void
evict_plans(XactEvent event, void *arg)
{
	if (event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT)
		return;
	while (hash_get_num_entries(kept_plans) > MAX_KEPT_PLANS)
	{
		KeptPlan *oldest = dlist_container(KeptPlan, use, dlist_pop_head_node(&plans_by_use));

		SPI_freeplan(oldest->plan);
		pfree(oldest->signature);
		hash_search(kept_plans, &oldest->hash, HASH_REMOVE, NULL);
	}
}

static int
param_count(const Statement *statement)
{
	return statement->params ? list_length(statement->params->types) : 0;
}

static Oid *
param_types(const Statement *statement)
{
	Oid *types = palloc(param_count(statement) * sizeof(Oid));

	for (int i = 0; i < param_count(statement); i++)
		types[i] = list_nth_oid(statement->params->types, i);
	return types;
}

static SPIPlanPtr
prepare(const Statement *statement)
{
	SPIPlanPtr plan = SPI_prepare(statement->sql, param_count(statement), param_types(statement));

	if (plan == NULL)
		elog(ERROR, "SPI_prepare failed: %s", SPI_result_code_string(SPI_result));
	return plan;
}

/*
 * Returns the statement's kept plan, which it makes if need be. After a hash collision the plan is not kept.
 */
static SPIPlanPtr
kept_plan(const Statement *statement)
{
	if (kept_plans == NULL)
	{
		HASHCTL control = {.keysize = sizeof(uint64), .entrysize = sizeof(KeptPlan)};

		kept_plans = hash_create("delta_load plans", 64, &control, HASH_ELEM | HASH_BLOBS);
		RegisterXactCallback(evict_plans, NULL);
	}

	char *signature =
		psprintf("%u %s %s", GetUserId(), nodeToString(statement->params ? statement->params->types : NIL),
				 statement->sql);
	uint64 hash = hash_bytes_extended((unsigned char *) signature, (int) strlen(signature), 0);
	KeptPlan *kept = hash_search(kept_plans, &hash, HASH_FIND, NULL);

	if (kept && !same_text(kept->signature, signature))
		return prepare(statement);
	if (kept)
		dlist_delete(&kept->use);
	else
	{
		SPIPlanPtr plan = prepare(statement);

		signature = MemoryContextStrdup(TopMemoryContext, signature);
		SPI_keepplan(plan);
		kept = hash_search(kept_plans, &hash, HASH_ENTER, NULL);
		kept->plan = plan;
		kept->signature = signature;
	}
	dlist_push_tail(&plans_by_use, &kept->use);
	return kept->plan;
}

static EphemeralNamedRelation
named_relation(const Input *input)
{
	EphemeralNamedRelation relation = palloc0(sizeof(EphemeralNamedRelationData));

	relation->md.name = pstrdup(input->name);
	relation->md.tupdesc = input->spool->desc;
	relation->md.enrtype = ENR_NAMED_TUPLESTORE;
	relation->md.enrtuples = (double) input->spool->count;
	relation->reldata = input->spool->store;
	return relation;
}

/* Connects to SPI, makes the statement's spools known as relations, and returns its plan. */
static SPIPlanPtr
connect_and_prepare(const Statement *statement)
{
	SPI_connect();
	for (size_t i = 0; i < lengthof(statement->inputs) && statement->inputs[i].spool; i++)
		SPI_register_relation(named_relation(&statement->inputs[i]));
	return statement->keep_plan ? kept_plan(statement) : prepare(statement);
}

/* Turns the parameters' texts into values, which runs their input functions as the current role. */
static ParamListInfo
bind_params(const Params *params)
{
	int count = params ? list_length(params->texts) : 0;

	/* The server passes NULL for no parameters, and extensions such as Citus rely on that. */
	if (count == 0)
		return NULL;

	ParamListInfo bound = makeParamList(count);

	for (int i = 0; i < count; i++)
	{
		ParamExternData *one = &bound->params[i];
		char *text = list_nth(params->texts, i);

		one->ptype = list_nth_oid(params->types, i);
		one->pflags = PARAM_FLAG_CONST;
		one->isnull = text == NULL;
		one->value = text ? text_to_datum(text, one->ptype) : (Datum) 0;
	}
	return bound;
}

static void
keep_as_text(Receiver *receiver, TupleTableSlot *slot)
{
	char **row = palloc0(slot->tts_nvalid * sizeof(char *));

	for (int i = 0; i < slot->tts_nvalid; i++)
		if (!slot->tts_isnull[i])
			row[i] =
				datum_to_text(slot->tts_values[i], TupleDescAttr(slot->tts_tupleDescriptor, i)->atttypid);
	*receiver->rows = lappend(*receiver->rows, row);
}

static bool
receive_slot(TupleTableSlot *slot, DestReceiver *self)
{
	Receiver *receiver = (Receiver *) self;

	if (receiver->statement->on_tuple)
	{
		receiver->statement->on_tuple(slot, receiver->statement->arg);
		return true;
	}

	MemoryContext executor =
		MemoryContextSwitchTo(receiver->rows ? receiver->result_context : receiver->row_context);

	slot_getallattrs(slot);
	if (receiver->rows)
		keep_as_text(receiver, slot);
	else if (receiver->statement->on_row)
		receiver->statement->on_row((Row){slot->tts_values, slot->tts_isnull}, receiver->statement->arg);
	MemoryContextSwitchTo(executor);
	MemoryContextReset(receiver->row_context);
	return true;
}

/*
 * Checks that the result has the expected types. Nothing locks a user's functions between resolving a load
 * and running it, and a wrong type would be a wild pointer.
 */
static void
receiver_start(DestReceiver *self, int operation, TupleDesc desc)
{
	const Statement *statement = ((Receiver *) self)->statement;
	const List *expected =
		statement->on_row == spool_row ? ((Spool *) statement->arg)->columns : statement->expects;

	each (Column, column, expected)
	{
		Oid given = index_of(column) < desc->natts
						? getBaseType(TupleDescAttr(desc, index_of(column))->atttypid)
						: VOIDOID;

		if (!IsBinaryCoercible(given, getBaseType(column->type)))
			ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
					errmsg("a value of type %s came where type %s was expected", format_type_be(given),
						   format_type_be(column->type)),
					errhint("If a function or table that the load uses was just changed, run it again."));
	}
}

static void
receiver_end(DestReceiver *self)
{
}

/* Runs a plan without firing its AFTER triggers. Only this older SPI function can do that. */
static int
execute_holding_triggers(SPIPlanPtr plan, ParamListInfo bound)
{
	int count = bound ? bound->numParams : 0;
	Datum *values = palloc(count * sizeof(Datum));
	char *nulls = palloc(count);

	for (int i = 0; i < count; i++)
	{
		values[i] = bound->params[i].value;
		nulls[i] = bound->params[i].isnull ? 'n' : ' ';
	}
	return SPI_execute_snapshot(plan, values, nulls, InvalidSnapshot, InvalidSnapshot, false, false, 0);
}

/* Makes the receiver for a statement. The caller gives it a row_context. */
static Receiver
receiver_for(const Statement *statement, List **rows)
{
	return (Receiver){
		.base = {receive_slot, receiver_start, receiver_end, receiver_end, DestTuplestore},
		.statement = statement,
		.result_context = CurrentMemoryContext,
		.rows = rows,
	};
}

static MemoryContext
make_row_context(void)
{
	return AllocSetContextCreate(CurrentMemoryContext, "delta_load row", ALLOCSET_DEFAULT_SIZES);
}

/* Offers the statement to the hook, in a memory context that lasts no longer than one of SPI would. */
static bool
run_by_hook(Receiver *receiver, uint64 *processed)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load statement", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);

	receiver->row_context = make_row_context();

	bool has_run = statement_hook(receiver->statement, &receiver->base, processed);

	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return has_run;
}

/* Runs a statement, and appends its rows to *rows unless that is NULL. */
static uint64
execute(const Statement *statement, List **rows)
{
	Receiver receiver = receiver_for(statement, rows);
	uint64 processed = 0;

	if (statement->inputs[0].spool && run_by_hook(&receiver, &processed))
		return processed;

	SPIPlanPtr plan = connect_and_prepare(statement);
	SPIExecuteOptions options = {
		.params = bind_params(statement->params),
		.read_only = statement->snapshot != NULL,
		.dest = &receiver.base,
	};

	receiver.row_context = make_row_context();
	if (statement->snapshot)
		PushActiveSnapshot(statement->snapshot);

	Assert(!statement->hold_triggers || statement->snapshot == NULL);

	int outcome = statement->hold_triggers ? execute_holding_triggers(plan, options.params)
										   : SPI_execute_plan_extended(plan, &options);

	processed = SPI_processed;
	if (outcome < 0)
		elog(ERROR, "SPI failed: %s", SPI_result_code_string(outcome));
	if (statement->snapshot)
		PopActiveSnapshot();
	SPI_finish();
	return processed;
}

/* SPI quotes the whole statement on a line of the context. This puts the label in that line's place. */
static void
label_error(ErrorData *error, const Statement *statement)
{
	char *start = error->context ? strstr(error->context, statement->sql) : NULL;

	if (start)
	{
		char *end = start + strlen(statement->sql);

		while (start > error->context && start[-1] != '\n')
			start--;
		error->context = psprintf("%.*s%s%s", (int) (start - error->context), error->context,
								  statement->label, end + strcspn(end, "\n"));
	}
	if (same_text(error->internalquery, statement->sql))
	{
		error->internalquery = NULL;
		error->internalpos = 0;
		error->context =
			error->context ? psprintf("%s\n%s", statement->label, error->context) : pstrdup(statement->label);
	}
}

/* Does what execute() does, but shows the statement's label in an error, if it has one. */
static uint64
execute_labelled(const Statement *statement, List **rows)
{
	MemoryContext caller = CurrentMemoryContext;
	volatile uint64 processed = 0;

	if (statement->label == NULL)
		return execute(statement, rows);
	PG_TRY();
	{
		processed = execute(statement, rows);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);

		ErrorData *error = CopyErrorData();

		FlushErrorState();
		label_error(error, statement);
		ReThrowError(error);
	}
	PG_END_TRY();
	return processed;
}

/* Runs a statement, and returns the number of rows that were inserted, updated or deleted. */
uint64
sql_run(Statement statement)
{
	return execute_labelled(&statement, NULL);
}

/* Runs a statement and returns a char *[] for each row, so it is only for few rows. */
List *
sql_rows(Statement statement)
{
	List *rows = NIL;

	execute_labelled(&statement, &rows);
	return rows;
}

/* Returns the first value in the first of such rows, or NULL if there are none. */
char *
first_value(const List *rows)
{
	return rows ? ((char **) linitial(rows))[0] : NULL;
}

/* Runs a statement and returns its first value as text, or NULL. */
char *
sql_value(Statement statement)
{
	return first_value(sql_rows(statement));
}

/* Parses and rewrites a statement without running it, and returns its Query nodes. */
List *
sql_analyze(Statement statement)
{
	MemoryContext caller = CurrentMemoryContext;
	SPIPlanPtr plan = connect_and_prepare(&statement);
	List *queries = NIL;

	MemoryContextSwitchTo(caller);
	each (CachedPlanSource, source, SPI_plan_get_plan_sources(plan))
		queries = list_concat(queries, copyObject(source->query_list));
	SPI_finish();
	return queries;
}

/* Parses a single statement, and neither rewrites nor runs it. */
Query *
sql_parse(const Statement *statement)
{
	QueryEnvironment *environment = create_queryEnv();
	List *parsed = pg_parse_query(statement->sql);

	if (list_length(parsed) != 1)
		elog(ERROR, "expected one statement, but got %d", list_length(parsed));
	for (size_t i = 0; i < lengthof(statement->inputs) && statement->inputs[i].spool; i++)
		register_ENR(environment, named_relation(&statement->inputs[i]));
	return parse_analyze_fixedparams(linitial(parsed), statement->sql, param_types(statement),
									 param_count(statement), environment);
}

/*
 * Runs what sql_parse() gave, which may have been changed since, and returns the number of rows. `inputs` has
 * an Input for each spool that it reads. Without a receiver, the rows go where the statement says.
 */
uint64
sql_run_tree(const Statement *statement, Query *tree, const List *inputs, DestReceiver *receiver)
{
	QueryEnvironment *environment = create_queryEnv();
	ParamListInfo params = bind_params(statement->params);
	Receiver own = receiver_for(statement, NULL);
	uint64 processed = 0;

	own.row_context = make_row_context();
	receiver = receiver ? receiver : &own.base;
	each (Input, input, inputs)
		register_ENR(environment, named_relation(input));
	each (Query, query, pg_rewrite_query(tree))
	{
		CommandCounterIncrement();
		PushCopiedSnapshot(statement->snapshot ? statement->snapshot : GetTransactionSnapshot());

		PlannedStmt *plan = linitial(pg_plan_queries(list_make1(query), "", 0, params));

		if (plan->utilityStmt)
			ProcessUtility(plan, statement->sql, false, PROCESS_UTILITY_QUERY, params, environment, receiver,
						   NULL);
		else
		{
			QueryDesc *running =
				CreateQueryDesc(plan, statement->sql, GetActiveSnapshot(), InvalidSnapshot,
								plan->canSetTag ? receiver : None_Receiver, params, environment, 0);

			ExecutorStart(running, statement->hold_triggers ? EXEC_FLAG_SKIP_TRIGGERS : 0);
			run_executor(running);
			processed = plan->canSetTag ? running->estate->es_processed : processed;
			ExecutorFinish(running);
			ExecutorEnd(running);
			FreeQueryDesc(running);
		}
		PopActiveSnapshot();
	}
	CommandCounterIncrement();
	return processed;
}

/* Plans a query for the values of its parameters, without running it. It needs a snapshot. */
Estimate
sql_estimate(Statement statement)
{
	SPIPlanPtr prepared = connect_and_prepare(&statement);
	CachedPlanSource *source = linitial(SPI_plan_get_plan_sources(prepared));

	PushActiveSnapshot(statement.snapshot);

	Plan *plan = pg_plan_query(linitial(source->query_list), statement.sql, 0, bind_params(statement.params))
					 ->planTree;
	Estimate estimate = {plan->total_cost, plan->plan_rows};

	PopActiveSnapshot();
	SPI_finish();
	return estimate;
}

/*
 * Calls `action`. If that raises an error, this undoes what it did and returns the error; otherwise NULL.
 */
ErrorData *
try_in_subtransaction(void (*action)(void *), void *arg)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData *volatile error = NULL;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		action(arg);
		ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;
	return error;
}

/*
 * Adds a row to the result of a set-returning function, after InitMaterializedSRF(). It is a RowCallback.
 */
void
return_row(Row row, void *result)
{
	tuplestore_putvalues(((ReturnSetInfo *) result)->setResult, ((ReturnSetInfo *) result)->setDesc,
						 row.values, row.nulls);
}

/* Adds a row to a spool. It is a RowCallback. */
void
spool_row(Row row, void *spool)
{
	spool_put(spool, row);
}
