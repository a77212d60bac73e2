/* Turning rows of the delta into waiting rows, and back. */
#ifndef DELTA_LOAD_RUN_REJECT_ROWS_H
#define DELTA_LOAD_RUN_REJECT_ROWS_H

#include "catalog/reject.h"
#include "run/delta.h"
#include "scan/sieve.h"

extern char *bad_row_key(const Load *load, const BadRow *bad);
extern char *bad_row_data(const BadRow *bad);
extern Reject *reject_of_row(const Load *load, Row row, const BadRow *bad, char *error);
extern char *reject_to_row(const Load *load, Delta *casts, const Reject *reject, bool key_only, Row *row);

#endif
