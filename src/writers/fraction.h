/* The option max_delete_fraction. Writers call count_rows_before(), which write.h declares. */
#ifndef DELTA_LOAD_WRITERS_FRACTION_H
#define DELTA_LOAD_WRITERS_FRACTION_H

#include "writers/write.h"

extern void check_delete_fraction(Write *write);

#endif
