/* Cleaning up options, filling in their defaults, and refusing those that contradict each other. */
#ifndef DELTA_LOAD_API_OPTIONS_H
#define DELTA_LOAD_API_OPTIONS_H

#include "catalog/definition.h"

extern void options_normalize(Definition *def);
extern void options_check_operation(const Definition *def);
extern void options_check(const Definition *def);

#endif
