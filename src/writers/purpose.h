/* What each pass of a direct write does to the target. */
#ifndef DELTA_LOAD_WRITERS_PURPOSE_H
#define DELTA_LOAD_WRITERS_PURPOSE_H

#include "writers/handle.h"
#include "writers/write.h"

extern Purpose purpose_to_find(const Write *write, bool owned, bool current);
extern Purpose purpose_to_merge(const Write *write, bool owned);
extern Bitmapset *places_of(const Write *write, const List *indexes);
extern Bitmapset *inserted_places(const Write *write);
extern Purpose purpose_to_remove(const Write *write);

#endif
