/* Doing the work of a writer's statements directly, row by row. */
#ifndef DELTA_LOAD_WRITERS_DIRECT_H
#define DELTA_LOAD_WRITERS_DIRECT_H

#include "writers/purpose.h"

/* Deals with one row in a pass. It is called in a memory context that is reset after each. */
typedef void (*RowAction)(Write *write, Handle *handle, Row row, void *arg);

/* Each of these stands for statements. It returns false, having changed nothing, if they have to run. */
extern bool direct_remove(Write *write);
extern bool direct_merge(Write *write, bool takes_over_rows);
extern bool direct_insert(Write *write, Spool *rows);

extern bool direct_has_key_index(const Load *load);

/* The pieces that they are made of. */
extern const Way *direct_way(Write *write);
extern void direct_note_key(Write *write, Row row);
extern bool direct_is_scattered(const Write *write);
extern Handle *direct_open_to_find(Write *write, Purpose purpose, int64 keys);
extern bool direct_explain(Write *write, Handle *handle, const char *label, const char *verb);
extern void direct_pass(Write *write, Handle *handle, Spool *rows, const char *verb, RowAction action,
						void *arg);
extern bool direct_same_values(const Handle *handle, Row row, Row found);
extern void direct_insert_row(Write *write, Handle *handle, Row row);
extern bool direct_update_rows(Write *write, Handle *handle, Row row);

#endif
