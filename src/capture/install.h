/* The objects of a capture. */
#ifndef DELTA_LOAD_CAPTURE_INSTALL_H
#define DELTA_LOAD_CAPTURE_INSTALL_H

#include "capture/capture.h"

extern Oid capture_function(void);
extern int32 unused_capture_id(void);
extern void provide_shadow_index(const Capture *capture);
extern void create_shadow(Capture *capture);
extern void drop_shadow(const Capture *capture);
extern void drop_stray_shadows(void);
extern void empty_shadow(const Capture *capture);
extern void install_triggers(const Capture *capture, Oid relid);
extern void remove_triggers(const Capture *capture, Oid relid);
extern bool remove_stray_triggers(Oid relid);
extern char *capture_problem(const Capture *capture);
extern char *capture_problem_among(const Capture *capture, const List *tables);

#endif
