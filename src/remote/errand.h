/* Statements for another server that are sent when a transaction here has ended. */
#ifndef DELTA_LOAD_REMOTE_ERRAND_H
#define DELTA_LOAD_REMOTE_ERRAND_H

/* How to log in to a server without the catalogs. It lasts until the transaction ends. */
typedef struct Login Login;

typedef struct Errand
{
	const Login *login;
	bool on_commit;  /* it is for a commit; otherwise for a rollback, also to a savepoint */
	const char *sql; /* returns one value: NULL if it has succeeded, and else the reason */

	/* The warning if it fails. Without a message there is none. */
	const char *message;
	const char *hint;
} Errand;

extern Login *login_prepare(Oid server_id, Oid role);
extern void errand_schedule(Errand errand);

#endif
