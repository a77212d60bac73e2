/* Work that is done as a favour, and whose failure must not fail the transaction. */
#ifndef DELTA_LOAD_UTIL_HOUSEKEEPING_H
#define DELTA_LOAD_UTIL_HOUSEKEEPING_H

extern ErrorData *try_unless_cancelled(void (*action)(void *), void *arg);
extern ErrorData *try_housekeeping(void (*action)(void *), void *arg, const char *lock_timeout);

#endif
