/* Waiting for the open transactions of a source's server. */
#ifndef DELTA_LOAD_LOGICAL_OPEN_WRITERS_H
#define DELTA_LOAD_LOGICAL_OPEN_WRITERS_H

#include "source/source.h"

extern bool announce_writers(Remote *remote, const char *load);
extern void await_writers(const Source *source, const List *relids, const char *load_name);

#endif
