/* Reading the part of a source that a comparison within a range needs. */
#ifndef DELTA_LOAD_RUN_EXCERPT_H
#define DELTA_LOAD_RUN_EXCERPT_H

#include "run/within.h"
#include "scan/scope.h"

extern Spool *read_excerpt(Load *load, ReadScope *scope, const Within *within, bool by_key);

#endif
