/* The source's shape as a load last saw it, and what the parts that follow its changes share. */
#ifndef DELTA_LOAD_RUN_SHAPE_H
#define DELTA_LOAD_RUN_SHAPE_H

#include "load/load.h"

#define policy_is(load, policy) same_text((load)->def->on_schema_change, policy)
#define ACCEPT_HINT "or accept the change by calling run with reload => true."

/* The shard that speaks for the source's columns and indexes. */
#define first_shard(load) ((Source *) linitial((load)->source.shards))
#define type_of(column) sql_type((column)->type, (column)->typmod)

extern Column *stored_copy_of(const Load *load, const char *name);
extern List *key_source_names(const Load *load);
extern bool key_is_constrained(const Load *load);
extern char *key_loosened_by(const Load *load);
extern void shape_accept(const Load *load, State *state);
extern char *shape_current_name(const Load *load, const State *state, int index);
extern char *shape_new_name(const Load *load, const State *state, char *name);
extern void refuse_change(const Load *load, const char *name, const char *what);

#endif
