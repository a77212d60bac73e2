/* Preparing a statement to share a message with the SET commands before it. */
#ifndef DELTA_LOAD_REMOTE_LITERALS_H
#define DELTA_LOAD_REMOTE_LITERALS_H

extern const char *with_expressions(const char *sql, int count, const char **expressions);
extern const char *with_literals(const char *sql, int count, const char **texts);

#endif
