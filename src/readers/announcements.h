/* Announcements of complete batches. */
#ifndef DELTA_LOAD_READERS_ANNOUNCEMENTS_H
#define DELTA_LOAD_READERS_ANNOUNCEMENTS_H

#include "catalog/definition.h"
#include "catalog/position.h"
#include "load/load.h"

extern void queue_announce(Oid source, const char *column, const char *id);
extern void queue_copy(const Definition *def);
extern void queue_catch_up(const Load *load, Position *position);
extern void queue_forget(const Definition *def);
extern bool may_announce(Oid source);

#endif
