/* The keys that a command has been given. */
#ifndef DELTA_LOAD_RUN_KNOWN_KEYS_H
#define DELTA_LOAD_RUN_KNOWN_KEYS_H

#include "load/load.h"

extern void known_keys_add(const Load *load, Spool *keys);
extern Spool *known_keys_absent(const Load *load, Spool *present, bool forgets);

#endif
