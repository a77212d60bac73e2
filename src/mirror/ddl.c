/* What the files that make and alter a mirror's objects have in common. */
#include "delta_load.h"

#include "catalog/namespace.h"
#include "commands/defrem.h"

#include "mirror/ddl.h"

/* Quotes a name from the source. In this database's encoding it may be too long, and would be cut short. */
char *
sql_new_name(const char *name)
{
	if (strlen(name) >= NAMEDATALEN)
		ereport(ERROR, errcode(ERRCODE_NAME_TOO_LONG),
				errmsg("the name \"%s\" is longer than %d bytes here", name, NAMEDATALEN - 1));
	return pstrdup(quote_identifier(name));
}

/* Returns name_suffix, shortened to fit. Each attempt after the first, which is 0, adds its number. */
char *
name_with_suffix(const char *name, const char *suffix, int attempt)
{
	return makeObjectName(name, NULL, attempt > 0 ? psprintf("%s%d", suffix, attempt) : suffix);
}

/* Returns the schema, which the current role creates if it is missing. */
Oid
provide_schema(const char *name)
{
	if (!OidIsValid(get_namespace_oid(name, true)))
		run_ddl("CREATE SCHEMA %s", sql_new_name(name));
	return get_namespace_oid(name, false);
}

/* Says whether the error is about this moment rather than about the table or type in hand. */
static bool
is_passing(const ErrorData *error)
{
	switch (ERRCODE_TO_CATEGORY(error->sqlerrcode))
	{
		case ERRCODE_CONNECTION_EXCEPTION:
		case ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION:
		case ERRCODE_INVALID_TRANSACTION_STATE:
		case ERRCODE_TRANSACTION_ROLLBACK:
		case ERRCODE_INSUFFICIENT_RESOURCES:
		case ERRCODE_OPERATOR_INTERVENTION:
		case ERRCODE_SYSTEM_ERROR:
			return true;
		default:
			return error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE;
	}
}

/*
 * Returns an error in words. One that could have hit any table, such as a lost connection, is raised instead.
 */
char *
problem_in(ErrorData *error)
{
	if (is_passing(error))
		ReThrowError(error);
	return error->hint ? psprintf("%s. %s", error->message, error->hint) : error->message;
}

/* Runs `action` in a subtransaction. Returns NULL, or problem_in() the error that has undone it. */
char *
problem_of(void (*action)(void *), void *arg)
{
	ErrorData *error = try_in_subtransaction(action, arg);

	return error ? problem_in(error) : NULL;
}

static void
run_command(void *sql)
{
	sql_run((Statement){.sql = sql});
}

/* Does the same for one command. */
char *
problem_of_ddl(char *sql)
{
	return problem_of(run_command, sql);
}
