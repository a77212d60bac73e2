/* create_load, drop_load and edits of the view "loads". */
#ifndef DELTA_LOAD_API_DEFINE_H
#define DELTA_LOAD_API_DEFINE_H

#include "catalog/state.h"

/*
 * What a user says about a load, beside its Definition. Its tables may not exist yet, so they come by name.
 */
typedef struct Request
{
	Stored stored;
	char *target;
	char *tracking_table;
	bool need_reload;
	bool or_replace;
	bool omits_active;   /* the call does not say whether the load is active */
	bool key_is_settled; /* if the definition has no key, none is looked for */
} Request;

extern char *session_date_order(void);
extern void redefine_for_tables(Definition *def, const Definition *before, State *state);
extern void refuse_own_run(const Definition *def);
extern void apply_edit(Definition *def, const Definition *before, const Request *request, State *state);
extern Definition *lock_for_change(const Definition *def);
extern void remove_load(Definition *def, bool source_is_gone);

#endif
