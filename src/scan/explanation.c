/* The lines that explain() returns. */
#include "delta_load.h"

#include "scan/explanation.h"

/* Adds one line to the explanation. */
void
explain_line(Explanation *explanation, char *line)
{
	explanation->lines = lappend(explanation->lines, line);
}

/* Raises a warning about a load, and adds it to the explanation too. */
void
explain_warning(Explanation *explanation, const char *load_name, const char *problem, const char *hint)
{
	load_report(WARNING, load_name, ERRCODE_WARNING, hint, "%s", problem);
	explain_line(explanation, psprintf("WARNING: %s", problem));
}

/* Adds a line for each line of the statement. The first follows the label, and the others are indented. */
void
explain_sql(Explanation *explanation, const char *label, const char *sql)
{
	const char *prefix = psprintf("%s: ", label);

	for (const char *line = sql; line != NULL; prefix = "      ")
	{
		const char *end = strchr(line, '\n');

		explain_line(explanation, psprintf("%s%s", prefix, end ? pnstrdup(line, end - line) : line));
		line = end ? end + 1 : NULL;
	}
}

/* Adds a statement and its plan to the explanation. With no source, it runs on this server. */
void
explain_query(Explanation *explanation, const Source *source, const char *label, Statement statement)
{
	explain_sql(explanation, source && source->remote ? psprintf("%s (Remote SQL)", label) : label,
				statement.sql);
	if (statement.params)
		each (char, text, statement.params->texts)
			explain_line(explanation, psprintf("  $%d = %s", index_of(text) + 1,
											   text ? quote_literal_cstr(text) : "NULL"));
	statement.sql = psprintf("EXPLAIN %s", statement.sql);
	statement.snapshot = NULL;
	each (char *, line, source ? source_rows(source, statement) : sql_rows(statement))
		explain_line(explanation, psprintf("  %s", line[0]));
}
