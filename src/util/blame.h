/* Telling the errors that a row causes from those of its surroundings. */
#ifndef DELTA_LOAD_UTIL_BLAME_H
#define DELTA_LOAD_UTIL_BLAME_H

extern ErrorData *try_with_rows(void (*action)(void *), void *arg);
extern char *error_text(const ErrorData *error);

#endif
