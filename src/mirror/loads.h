/* Creating and editing the load of a mirror's member. */
#ifndef DELTA_LOAD_MIRROR_LOADS_H
#define DELTA_LOAD_MIRROR_LOADS_H

#include "mirror/inventory.h"

/* A table of the source, and what stands for it here. */
typedef struct Pairing
{
	const Mirror *mirror;
	const RemoteTable *table;
	Member *member;
	Definition *def;   /* the member's load, or NULL */
	bool run_follows;  /* the group can be run before this transaction commits */
	bool needs_run;    /* the target must not be seen before it has reloaded */
	bool concerns_all; /* the error that was raised is not about this table */
	bool added_labels; /* an enum of the target has gained a label */
} Pairing;

extern bool target_is_disposable(const Pairing *pairing);
extern void require_run(Pairing *pairing);
extern void load_create(Pairing *pairing);
extern void load_rename_key(Pairing *pairing, const List *key);
extern void load_follow_options(Pairing *pairing);
extern List *load_caveats(const Pairing *pairing);
extern void load_set_aside(const Mirror *mirror, Member *member);
extern void load_bring_back(const Mirror *mirror, Member *member);
extern void load_drop(const Member *member);

#endif
