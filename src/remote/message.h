/* Sending one message and reading its reply. */
#ifndef DELTA_LOAD_REMOTE_MESSAGE_H
#define DELTA_LOAD_REMOTE_MESSAGE_H

#include "remote/connection.h"

/* An error that has yet to be raised. Any field but the first two may be NULL. */
typedef struct Failure
{
	int code;
	char *message;
	char *detail;
	char *hint;
	char *context;
	bool from_server; /* if not, it is libpq that has failed */
} Failure;

typedef struct Reply
{
	List *row_sets;   /* for each statement that returned rows, a List with a char *[] for each row */
	bool began;       /* some statement has succeeded, so the message could be parsed */
	bool copies;      /* the last statement is a COPY, whose data follows */
	Failure *failure; /* of the statement after those that succeeded; the rest have not run */
} Reply;

extern void failure_raise(const Remote *remote, const Failure *failure);
extern Reply message_exchange(Remote *remote, const char *sql);
extern Reply message_exchange_during(Remote *remote, const char *sql, const Meanwhile *meanwhile);
extern int remote_next_copy_data(Remote *remote);

#endif
