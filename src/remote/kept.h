/* The connections that this process keeps between runs. */
#ifndef DELTA_LOAD_REMOTE_KEPT_H
#define DELTA_LOAD_REMOTE_KEPT_H

#include "remote/connection.h"

extern uint64 kept_generation(void);
extern bool kept_take(Remote *remote);
extern bool kept_put(Remote *remote);
extern int kept_close_all(void);
extern long kept_close_unused(void);

#endif
