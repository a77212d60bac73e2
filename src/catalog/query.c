/* Fixed statements that run as the owner of the private tables. */
#include "delta_load.h"

#include "commands/sequence.h"

#include "catalog/identity.h"
#include "catalog/query.h"

Statement
catalog_statement(const char *sql, int count, const char **texts)
{
	Params *params = make_params(false);

	for (int i = 0; i < count; i++)
		param(params, texts[i], TEXTOID);
	return (Statement){.sql = sql, .params = params};
}

List *
catalog_query(const char *sql, int count, const char **texts)
{
	Statement statement = catalog_statement(sql, count, texts);
	Acting caller = act_as_catalog_owner();

	statement.keep_plan = true;

	List *rows = sql_rows(statement);

	act_end(caller);
	return rows;
}

uint64
catalog_run(Statement statement)
{
	Acting caller = act_as_catalog_owner();
	uint64 processed = sql_run(statement);

	act_end(caller);
	return processed;
}

int64
catalog_next(const char *sequence)
{
	return nextval_internal(catalog_relid(sequence), false);
}
