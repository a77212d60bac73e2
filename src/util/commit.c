/* Work that may fail while its transaction is about to commit. */
#include "delta_load.h"

#include "util/commit.h"

typedef struct Attempt
{
	void (*action)(void *);
	void *arg;
	ErrorData *error; /* what the action raised, or NULL */
} Attempt;

static void
make_attempt(void *arg)
{
	Attempt *attempt = arg;

	attempt->error = try_in_subtransaction(attempt->action, attempt->arg);
}

/*
 * Does what try_in_subtransaction() does, and may also be called from a pre-commit or pre-prepare callback. A
 * cancel is raised again instead of being returned.
 *
 * The server lets a subtransaction begin and commit during COMMIT or PREPARE TRANSACTION. But when one is
 * rolled back, it asserts that the parent is still in progress. So the action runs two levels down, and the
 * level in between commits whatever happens.
 */
ErrorData *
try_before_commit(void (*action)(void *), void *arg)
{
	Attempt attempt = {action, arg, NULL};
	ErrorData *error = try_in_subtransaction(make_attempt, &attempt);

	if (error == NULL)
		error = attempt.error;
	if (error && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		ReThrowError(error);
	return error;
}
