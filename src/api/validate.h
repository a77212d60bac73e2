/* Completing and checking a new or edited definition. */
#ifndef DELTA_LOAD_API_VALIDATE_H
#define DELTA_LOAD_API_VALIDATE_H

#include "api/define.h"
#include "load/load.h"

extern Load *validate_load(Definition *def, const Request *request);

#endif
