/* The rules for names and groups, when a load is defined or edited. */
#ifndef DELTA_LOAD_API_MEMBERSHIP_H
#define DELTA_LOAD_API_MEMBERSHIP_H

#include "catalog/state.h"

extern Definition *claim_load_name(const char *name);
extern void claim_names(const Definition *def, const Definition *before);
extern void membership_check(const Definition *def, const Definition *before);
extern void membership_follow_edit(const Definition *def, const Definition *before, State *state);
extern void check_owners_of_groups(void);

#endif
