/* Work that is done as a favour, and whose failure must not fail the transaction. */
#include "delta_load.h"

#include "utils/guc.h"

#include "util/housekeeping.h"

typedef struct Attempt
{
	void (*action)(void *);
	void *arg;
	const char *lock_timeout; /* NULL for the session's own */
	ErrorData *error;         /* what the action raised, or NULL */
} Attempt;

/* Does what try_in_subtransaction() does, but raises the error again if the query was cancelled. */
ErrorData *
try_unless_cancelled(void (*action)(void *), void *arg)
{
	ErrorData *error = try_in_subtransaction(action, arg);

	if (error && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		ReThrowError(error);
	return error;
}

/* Runs the action under its lock timeout, and then puts the settings back. */
static void
run_action(void *arg)
{
	Attempt *attempt = arg;
	int guc_level = NewGUCNestLevel();

	if (attempt->lock_timeout)
		set_for_now("lock_timeout", attempt->lock_timeout);
	attempt->action(attempt->arg);

	/* A timeout that came just as its lock was granted has to be raised in here. */
	CHECK_FOR_INTERRUPTS();
	AtEOXact_GUC(false, guc_level);
}

/* Runs the action in the inner subtransaction, and keeps its error. */
static void
try_action(void *attempt)
{
	((Attempt *) attempt)->error = try_in_subtransaction(run_action, attempt);
}

/*
 * Returns the error that `action` raised, if any, after undoing what it did. A cancel is raised again. If
 * `lock_timeout` is given, it bounds the wait for each lock on the way.
 *
 * This may be called from a pre-commit callback. The server lets a subtransaction begin and commit during
 * COMMIT or PREPARE TRANSACTION, but when one is rolled back it asserts that the parent is still in progress.
 * So the action runs two levels down, and the level in between commits whatever happens.
 */
ErrorData *
try_housekeeping(void (*action)(void *), void *arg, const char *lock_timeout)
{
	Attempt attempt = {action, arg, lock_timeout, NULL};
	ErrorData *error = try_in_subtransaction(try_action, &attempt);

	if (error == NULL)
		error = attempt.error;
	if (error && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		ReThrowError(error);
	return error;
}
