/* Finding the values of a source, and reading their rows. */
#ifndef DELTA_LOAD_READERS_VALUE_SCANS_H
#define DELTA_LOAD_READERS_VALUE_SCANS_H

#include "readers/known.h"

extern Spool *values_present(const Known *known, Source *source);
extern Spool *values_still_present(const Known *known, Source *source, Spool *values);
extern Spool *values_passing_filter(const Known *known, Source *source, Spool *values);
extern void deliver_values(const Known *known, Source *source, Spool *values);
extern void deliver_all_values(const Known *known, Source *source);

#endif
