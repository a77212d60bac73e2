/* The objects of a capture. */
#ifndef DELTA_LOAD_CAPTURE_INSTALL_H
#define DELTA_LOAD_CAPTURE_INSTALL_H

#include "capture/capture.h"

/* The trigger function has two names. */
typedef struct CaptureFunctions
{
	Oid usual;   /* in the extension's schema */
	Oid for_all; /* in pg_catalog, where every role can name it; InvalidOid before the update to 0.2.0 */
} CaptureFunctions;

#define is_capture_function(functions, id) ((id) == (functions).usual || (id) == (functions).for_all)

extern CaptureFunctions capture_functions(void);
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
