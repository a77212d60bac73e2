/* Runs that commit batch by batch and leave a record of their failures. */
#ifndef DELTA_LOAD_RUN_SYNC_H
#define DELTA_LOAD_RUN_SYNC_H

#include "catalog/definition.h"

/* How a background worker keeps control of a load that commits batch by batch. */
typedef struct Supervisor
{
	void (*begin_transaction)(void);
	Definition *(*lock_for_batch)(bool first); /* NULL: not now */
	void (*found_at_rest)(void); /* the run was idle, and so will the next be unless someone commits */
	void (*found_busy)(void);    /* another transaction has a member of the load's group */
	void (*explain_error)(ErrorData *error);
} Supervisor;

extern ErrorData *sync_batches(int32 load_id, const Supervisor *supervisor, bool in_routine);
extern ErrorData *sync_prelude(const char *group, const Supervisor *supervisor, void (*action)(void *),
							   void *arg);
extern ErrorData *sync_with_relatives(int32 load_id, const List *relatives, bool in_routine);
extern void sync_paused(void);
extern ErrorData *sync_group(const char *group, bool in_routine);

#endif
