/* Keeping the labels of an enum in step with those on the source. */
#ifndef DELTA_LOAD_MIRROR_ENUMS_H
#define DELTA_LOAD_MIRROR_ENUMS_H

#include "mirror/inventory.h"

extern List *labels_to_remember(const Inventory *inventory);
extern void enum_follow_renames(Oid local, const RemoteType *type, const List *remembered);
extern bool enum_has_order_of(Oid local, const RemoteType *type);
extern bool enum_add_labels(Oid local, const RemoteType *type);

#endif
