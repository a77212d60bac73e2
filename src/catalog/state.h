/* What changes about a load as it runs. */
#ifndef DELTA_LOAD_CATALOG_STATE_H
#define DELTA_LOAD_CATALOG_STATE_H

#include "catalog/definition.h"

/* Rewritten whenever anything stored about the load changes, so its version stands for all of it. */
typedef struct State
{
	Stored stored;
	int32 load_id;
	bool started;
	char *unfinished; /* the kind of a run of which more batches are due */
	bool need_reload;
	char *reload_reason;
	bool position_lost; /* running without a reload would deliver rows twice */
	char *mark;
	char *held_by;
	TimestampTz last_stamp; /* the latest time written to a history or tracking table */
	TimestampTz last_run;
	TimestampTz last_full_load;
	int64 failures;
	TimestampTz last_failure;
	char *last_error;
	/* The source's columns as last seen; see drift.c. */
	char *shape_origin;
	List *shape_names;
	List *shape_types;
	List *shape_numbers;
	List *shape_loaded;
	List *shape_remote;
	List *shape_key;      /* the key, if the source has kept it unique */
	List *shape_premises; /* see premises.c */

	/* The qualified names that the tables have had, which reveal a swap by renaming. */
	List *source_names;
	List *target_names;
} State;

extern const RecordType state_type;

extern State *state_of(const Definition *definition);
extern void state_doubt(State *state, const char *reason);

#endif
