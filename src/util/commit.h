/* Work that may fail while its transaction is about to commit. */
#ifndef DELTA_LOAD_UTIL_COMMIT_H
#define DELTA_LOAD_UTIL_COMMIT_H

extern ErrorData *try_before_commit(void (*action)(void *), void *arg);

#endif
