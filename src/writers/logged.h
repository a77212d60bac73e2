/* Which keys are live in a log that marks deletes. */
#ifndef DELTA_LOAD_WRITERS_LOGGED_H
#define DELTA_LOAD_WRITERS_LOGGED_H

#include "writers/statements.h"

extern Spool *logged_live_keys(const Change *change, const char *in_delta, const char *in_log);
extern void logged_adopt(Write *write);
extern void logged_note_deletes(const Change *change, const char *rows);
extern void logged_note_rows(Write *write);
extern char *sql_key_hash(const char *key);
extern void logged_forget(int32 load_id);

#endif
