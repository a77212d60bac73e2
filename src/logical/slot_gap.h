/* Whether a slot can continue from its feed's position. */
#ifndef DELTA_LOAD_LOGICAL_SLOT_GAP_H
#define DELTA_LOAD_LOGICAL_SLOT_GAP_H

#include "logical/members.h"
#include "logical/slot.h"

extern void slot_remember(FeedRow *row, const SlotView *view);
extern const char *slot_gap(const FeedRow *row, const SlotView *view);

#endif
