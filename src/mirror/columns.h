/* Making a member's foreign table, and keeping its columns and the target's in step with the source's. */
#ifndef DELTA_LOAD_MIRROR_COLUMNS_H
#define DELTA_LOAD_MIRROR_COLUMNS_H

#include "mirror/loads.h"

extern void foreign_table_create(Pairing *pairing);
extern void foreign_table_drop(const Member *member);
extern void columns_follow(Pairing *pairing);

#endif
