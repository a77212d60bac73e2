/* The capture trigger. */
#ifndef DELTA_LOAD_CAPTURE_BUFFER_H
#define DELTA_LOAD_CAPTURE_BUFFER_H

#include "capture/capture.h"
#include "capture/entry.h"

extern void capture_flush(void);
extern bool relation_has_rows(Relation relation);
extern void capture_all_rows(const Capture *capture, Relation relation, Operation operation);

#endif
