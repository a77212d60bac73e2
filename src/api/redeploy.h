/* create_load(..., or_replace => true) for a load that exists. */
#ifndef DELTA_LOAD_API_REDEPLOY_H
#define DELTA_LOAD_API_REDEPLOY_H

#include "api/define.h"

extern void note_given_options(Definition *def, const Definition *before);
extern bool redeploy(const Definition *call, const Request *request);

#endif
