/* Starting and stopping captures, and adding and removing their subscribers. */
#ifndef DELTA_LOAD_CAPTURE_TRACK_H
#define DELTA_LOAD_CAPTURE_TRACK_H

#include "capture/capture.h"

extern bool may_read_keys(const Capture *capture);
extern Capture *capture_start(Oid source, List *key_columns, bool explicit);
extern bool capture_restore(Capture *capture);
extern void capture_stop(Capture *capture);
extern void capture_register(Capture *capture, const char *reader_id, const char *label, bool positioned);
extern void capture_release(Oid source, const char *reader_id, bool wait);

#endif
