/* Noticing partitions and child tables that join a source with rows below its mark. */
#ifndef DELTA_LOAD_READERS_MEMBERS_H
#define DELTA_LOAD_READERS_MEMBERS_H

#include "readers/settle.h"

extern char *members_take(SettledPosition *position);
extern void members_ask_ahead(const Load *load, const Source *source);
extern void members_inspect(Reading *reading, Shard *shard);

#endif
