/* The columns of a watch. */
#ifndef DELTA_LOAD_CAPTURE_SLOTS_H
#define DELTA_LOAD_CAPTURE_SLOTS_H

#include "capture/capture.h"

/* Stands in a watch's slots for a column that is no longer recorded. No column has this name. */
#define VACANT_SLOT ""

extern List *slots_of(const Capture *capture);
extern void slots_set(Capture *watch, List *slots);
extern List *recorded_columns(const Capture *capture);
extern void slots_add(Capture *watch, const List *columns);
extern void slots_vacate(Capture *watch, const char *column);
extern void slots_vacate_unused(Capture *watch);
extern void slots_rename(Capture *capture, const char *old_name, const char *new_name);

#endif
