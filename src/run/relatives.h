/* The loads outside groups with which a load may have to run. */
#ifndef DELTA_LOAD_RUN_RELATIVES_H
#define DELTA_LOAD_RUN_RELATIVES_H

#include "catalog/definition.h"

extern bool acts_on_other_tables(const Definition *def);
extern List *relatives_of(const Definition *def, bool only_scheduled);

#endif
