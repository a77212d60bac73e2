/* Starting and stopping captures, and adding and removing their subscribers. */
#ifndef DELTA_LOAD_CAPTURE_TRACK_H
#define DELTA_LOAD_CAPTURE_TRACK_H

#include "capture/capture.h"

#define GENERATED_VIRTUAL 'v' /* from PostgreSQL 18 on */

extern bool may_read_columns(Oid source, const List *columns);
extern bool may_install(Oid source);
extern void check_trackable(Oid source);
extern void capture_create(Capture *capture);
extern Capture *capture_start(Oid source, List *key_columns, bool explicit);
extern bool capture_can_be_restored(const Capture *capture);
extern bool capture_restore(Capture *capture);
extern void capture_stop(Capture *capture);
extern void capture_register(Capture *capture, const char *reader_id, const char *label, bool positioned);
extern bool capture_ends_without(const Capture *capture, const char *reader_id);
extern void lock_for_stop(Oid source);
extern void capture_leave(Capture *capture, const char *reader_id, bool wait);
extern void capture_release(Oid source, const char *reader_id, bool wait);
extern Oid source_argument(FunctionCallInfo fcinfo, const char *call);
extern void check_may_change(const Capture *capture);

#endif
