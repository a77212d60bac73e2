/* Deleting the shadow entries that nobody needs. */
#ifndef DELTA_LOAD_CAPTURE_TRIM_H
#define DELTA_LOAD_CAPTURE_TRIM_H

#include "capture/capture.h"

extern void shadow_trim(const Capture *capture, int64 most_entries);
extern void shadow_trim_for_writer(int32 capture_id, int64 most_entries);

#endif
