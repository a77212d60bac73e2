/* Finding or making the types and collations of the source's columns. */
#ifndef DELTA_LOAD_MIRROR_TYPES_H
#define DELTA_LOAD_MIRROR_TYPES_H

#include "mirror/inventory.h"

extern bool types_provide(const Mirror *mirror, const Inventory *inventory);
extern Oid local_collation(const RemoteColumn *remote);
extern Column *local_column(const RemoteColumn *remote);

#endif
