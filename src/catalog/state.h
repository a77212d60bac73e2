/* What changes about a load as it runs. */
#ifndef DELTA_LOAD_CATALOG_STATE_H
#define DELTA_LOAD_CATALOG_STATE_H

#include "catalog/definition.h"

/* The row is rewritten whenever anything stored about the load changes, so its version stands for all. */
typedef struct State
{
	Stored stored;
	int32 load_id;
	bool started;        /* a run has completed since the load was created or reset */
	char *unfinished;    /* the kind of a run of which more batches are due */
	bool need_reload;    /* the target may be wrong */
	char *reload_reason; /* the first reason for that, in words */
	bool position_lost;  /* running without a reload would deliver rows twice */
	char *mark;          /* the position, in words */
	char *held_by;       /* what keeps the mark from moving, in words */
	char *out_of_step;   /* why the target may show another state of the source than the rest of its group */
	TimestampTz last_stamp;     /* the latest time written to a history or tracking table */
	TimestampTz last_run;       /* the start of the last run that was logged */
	TimestampTz last_full_load; /* the same for a run that read the whole source */
	TimestampTz fresh_as_of;    /* the target has all earlier commits; idle runs note later times elsewhere */
	TimestampTz batches_as_of;  /* what that will be once the batches that are due have been loaded */
	int64 failures;             /* how many runs in a row have failed */
	TimestampTz last_failure;   /* when the last of them did */
	char *last_error;           /* and with which error */

	/* The source as last seen; see run/shape.c. */
	char *shape_origin;   /* the physical table to which the numbers belong */
	List *shape_names;    /* the name of each column */
	List *shape_types;    /* the type of each */
	List *shape_numbers;  /* the number of each, on the server that holds the rows */
	List *shape_loaded;   /* the names of those that were loaded */
	List *shape_remote;   /* the type and name of each column of a remote table */
	List *shape_key;      /* the key, if the source has kept it unique */
	List *shape_premises; /* see source/premises.c */

	/* The qualified names that the tables have had, which reveal a swap by renaming. */
	List *source_names;
	List *target_names;
	List *history_names;

	List *edited_from; /* the options before the edits that can still be taken back; see catalog/undo.c */
} State;

extern const RecordType state_type;

extern State *state_of(const Definition *definition);
extern void state_doubt(State *state, const char *reason);

#endif
