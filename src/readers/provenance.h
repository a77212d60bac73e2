/* Where a watermark's values come from. */
#ifndef DELTA_LOAD_READERS_PROVENANCE_H
#define DELTA_LOAD_READERS_PROVENANCE_H

#include "load/load.h"

extern bool value_is_from_sequence(const Load *load, const Source *source);
extern bool value_is_an_instant(const Load *load, const Source *source);
extern char *sequence_disorder(const Load *load, const Source *source);
extern void provenance_warn(const Load *load);
extern void provenance_check_zones(const Load *load);

#endif
