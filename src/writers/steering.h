/* Plans for the statements that join a delta to a table, which hold whatever the table's statistics say. */
#ifndef DELTA_LOAD_WRITERS_STEERING_H
#define DELTA_LOAD_WRITERS_STEERING_H

extern void with_steering(const char *sql, List *tables, int key_width, void (*action)(void *), void *arg);

#endif
