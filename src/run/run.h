/* One run of one load, in phases that can be called apart. */
#ifndef DELTA_LOAD_RUN_RUN_H
#define DELTA_LOAD_RUN_RUN_H

#include "catalog/identity.h"
#include "scan/reading.h"

typedef struct Run
{
	MemoryContext context;  /* all that the run allocates; a child of the caller's */
	MemoryContext delivery; /* a child of that, for a member of a group from its reading on; else NULL */
	RunRequest request;
	Definition *def;
	State *state;
	State *state_before; /* as it is stored */
	RunRecord record;

	ReadScope *scope;    /* set by run_join() */
	Load *load;          /* set by run_open_load(); run_resolve() may replace it */
	CommandId opened_at; /* the transaction's command counter when the load was opened */
	Reading *reading;    /* set by run_plan(); NULL if the run ended before that */
	bool has_new_source; /* by_name has just given the load another source */
	bool starts_over;    /* it is the first batch of a reload */
	bool is_fed;         /* its source reads what another member of its group writes */
	bool is_linked;      /* foreign keys link its target to those that its group writes */

	/* See run/freshness.c. Each is NEVER_FRESH if it is not known. */
	TimestampTz seen_as_of;  /* set by run_plan(): the reading shows all earlier commits */
	TimestampTz fresh_as_of; /* set by run_store(): the target has them */

	/* What run_leave() restores. */
	Acting caller;
	MemoryContext caller_context;
	ErrorContextCallback error_context;
} Run;

extern Run *run_create(Definition *def, RunRequest request);
extern void run_enter(Run *run);
extern void run_leave(Run *run);
extern bool run_is_under_way(const Definition *def);
extern void run_join(Run *run, ReadScope *scope);
extern void run_open_load(Run *run);
extern void run_resolve(Run *run);
extern bool run_mend(Run *run);
extern void run_plan(Run *run, Sink *sink);
extern void run_prepare(Run *run);
extern void run_ask_under_snapshots(Run *run);
extern bool run_take_snapshots(Run *run);
extern void run_prepare_reload(Run *run);
extern void run_read(Run *run);
extern void run_write(Run *run);
extern void run_end_reading(Run *run);
extern void run_begin_delivery(Run *run);
extern void run_free_delivery(Run *run);
extern bool run_is_in_batches(const Run *run);
extern Run *run_open(Definition *def, RunRequest request);
extern void run_deliver(Run *run, Sink *sink);
extern void run_close(Run *run);
extern Run *run_load(const Definition *def, RunRequest request);
extern void run_retry_rejects(Run *run);

#endif
