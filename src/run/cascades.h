/* Changes that pass through a foreign key into the target of another load. */
#ifndef DELTA_LOAD_RUN_CASCADES_H
#define DELTA_LOAD_RUN_CASCADES_H

#include "writers/write.h"

extern bool load_writes_to(const Definition *def, Oid relid);
extern void report_cascades(const Write *write);

#endif
