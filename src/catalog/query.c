/* Fixed statements that run as the owner of the private tables. */
#include "delta_load.h"

#include "commands/sequence.h"

#include "catalog/identity.h"
#include "catalog/query.h"

/* Makes a statement with the texts as its parameters $1, $2 and so on; see TEXTS(). */
Statement
catalog_statement(const char *sql, int count, const char **texts)
{
	Params *params = make_params(false);

	for (int i = 0; i < count; i++)
		param(params, texts[i], TEXTOID);
	return (Statement){.sql = sql, .params = params};
}

/* Runs a short statement with a kept plan, and returns its rows as sql_rows() does. */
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

/*
 * Does the same for a statement that looks a few objects up in the system catalogs. Planning one takes longer
 * than running it, so that is done once. The plan uses indexes, to stay good as the catalogs grow.
 */
List *
system_query(const char *sql, int count, const char **texts)
{
	Acting caller = act_as_catalog_owner();

	set_for_now("plan_cache_mode", "force_generic_plan");
	set_for_now("enable_seqscan", "off");
	set_for_now("enable_mergejoin", "off");
	set_for_now("jit", "off");
	/* Most recursions here end at once, and a high estimate would allocate large hash tables. */
	set_for_now("recursive_worktable_factor", "0.1");

	List *rows = catalog_query(sql, count, texts);

	act_end(caller);
	return rows;
}

/* Runs a statement as sql_run() does. Its callback also runs as the owner of the private tables. */
uint64
catalog_run(Statement statement)
{
	Acting caller = act_as_catalog_owner();
	uint64 processed = sql_run(statement);

	act_end(caller);
	return processed;
}

/* Returns the next value of a private sequence, without checking rights. */
int64
catalog_next(const char *sequence)
{
	return nextval_internal(catalog_relid(sequence), false);
}
