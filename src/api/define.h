/* create_load, drop_load and edits of the view "loads". */
#ifndef DELTA_LOAD_API_DEFINE_H
#define DELTA_LOAD_API_DEFINE_H

#include "catalog/definition.h"

extern char *session_date_order(void);
extern Definition *lock_for_change(const Definition *def);
extern void remove_load(Definition *def, bool source_is_gone);

#endif
