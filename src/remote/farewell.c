/*
 * What is sent before hanging up. This runs during aborts too, where no error may be raised and cancel is not
 * obeyed. So it gives the server little time and ignores failures: the server cleans up in the end anyway.
 */
#include "delta_load.h"

#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef HAVE_LIBPQSRV_CANCEL
#include "libpq/libpq-be-fe-helpers.h"
#endif

#include "remote/farewell.h"

#define PATIENCE_SECONDS 1

/* Sends a message and returns its last result, or NULL if that has not come by the deadline. */
PGresult *
exchange_quietly(PGconn *conn, const char *sql, TimestampTz deadline)
{
	PGresult *last = NULL;

	if (!PQsendQuery(conn, sql) || PQflush(conn) != 0)
		return NULL;
	for (;;)
	{
		struct pollfd input = {.fd = PQsocket(conn), .events = POLLIN};

		while (PQisBusy(conn))
		{
			long left = TimestampDifferenceMilliseconds(GetCurrentTimestamp(), deadline);

			if (left == 0 || (poll(&input, 1, (int) left) > 0 && !PQconsumeInput(conn)))
			{
				PQclear(last);
				return NULL;
			}
		}

		PGresult *result = PQgetResult(conn);

		if (result == NULL)
			return last;
		PQclear(last);
		last = result;
	}
}

/*
 * Sends COMMIT or ROLLBACK and waits briefly for the answer, without which a pooler would drop its session.
 */
void
end_transaction_quietly(PGconn *conn, const char *command)
{
	PQclear(exchange_quietly(conn, command, GetCurrentTimestamp() + PATIENCE_SECONDS * USECS_PER_SEC));
}

#ifdef HAVE_LIBPQSRV_CANCEL

/* Asks the server to cancel its statement. An interrupt would raise an error, so it has to wait. */
void
cancel_quietly(PGconn *conn)
{
	HOLD_INTERRUPTS();
	(void) libpqsrv_cancel(conn, GetCurrentTimestamp() + PATIENCE_SECONDS * USECS_PER_SEC);
	RESUME_INTERRUPTS();
}

#else

/*
 * PQcancel() waits for the server without a limit and resumes after signals, and before version 17 libpq has
 * no other way to cancel. It is safe to call after fork(), so a child process calls it, and an alarm ends
 * that process if the server is silent. The child must run none of the backend's signal handlers or exit
 * callbacks.
 */
void
cancel_quietly(PGconn *conn)
{
	PGcancel *request = PQgetCancel(conn);
	sigset_t blocked;
	sigset_t before;

	if (request == NULL)
		return;
	sigfillset(&blocked);
	sigprocmask(SIG_SETMASK, &blocked, &before);

	pid_t child = fork();

	if (child == 0)
	{
		char problem[256];

		(void) signal(SIGALRM, SIG_DFL);
		sigdelset(&blocked, SIGALRM);
		sigprocmask(SIG_SETMASK, &blocked, NULL);
		alarm(PATIENCE_SECONDS);
		(void) PQcancel(request, problem, sizeof(problem));
		_exit(0);
	}
	if (child > 0)
		(void) waitpid(child, NULL, 0);
	sigprocmask(SIG_SETMASK, &before, NULL);
	PQfreeCancel(request);
}

#endif
