/* Telling the errors that a row causes from those of its surroundings. */
#include "delta_load.h"

#include "util/blame.h"

/*
 * Could the values of a row have caused the error? A trigger may raise any code that it has made up, so this
 * lists the classes that speak of the connection, the transaction, the statement, the schema or the server.
 */
static bool
is_fault_of_row(const ErrorData *error)
{
	static const char *const other_classes[] = {"03", "08", "0A", "0B", "0F", "0L", "0P", "0Z", "24", "25",
												"26", "28", "2B", "2D", "34", "3B", "3D", "3F", "40", "42",
												"53", "54", "55", "57", "58", "72", "F0", "HV", "XX"};
	const char *code = unpack_sql_state(error->sqlerrcode);

	/* A value that is too large for an index or a page has this code. */
	if (error->sqlerrcode == ERRCODE_PROGRAM_LIMIT_EXCEEDED)
		return true;
	if (error->sqlerrcode == ERRCODE_SEQUENCE_GENERATOR_LIMIT_EXCEEDED ||
		error->sqlerrcode == ERRCODE_BAD_COPY_FILE_FORMAT)
		return false;
	for (size_t i = 0; i < lengthof(other_classes); i++)
		if (strncmp(code, other_classes[i], 2) == 0)
			return false;
	return true;
}

/* Does what try_in_subtransaction() does, but raises an error that no row can be blamed for. */
ErrorData *
try_with_rows(void (*action)(void *), void *arg)
{
	ErrorData *error = try_in_subtransaction(action, arg);

	if (error && !is_fault_of_row(error))
		ReThrowError(error);
	return error;
}

/* Returns the message of an error, and its detail on a second line. */
char *
error_text(const ErrorData *error)
{
	return error->detail ? psprintf("%s\n%s", error->message, error->detail) : pstrdup(error->message);
}
