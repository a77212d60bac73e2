/* Announcements of complete batches. */
#ifndef DELTA_LOAD_CATALOG_ANNOUNCEMENT_H
#define DELTA_LOAD_CATALOG_ANNOUNCEMENT_H

#include "catalog/definition.h"

extern void announce_batch(Oid source, const char *column, const char *id);
extern void copy_announcements(const Definition *def);
extern bool may_announce(Oid source);
extern void forget_announcements(Oid source);

#endif
