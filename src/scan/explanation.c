/* The lines that explain() returns. */
#include "delta_load.h"

#include "scan/explanation.h"

void
explain_line(Explanation *explanation, char *line)
{
	explanation->lines = lappend(explanation->lines, line);
}

/* Adds a statement and its plan to the explanation. With no source, it runs on this server. */
void
explain_query(Explanation *explanation, const Source *source, const char *label, Statement statement)
{
	explain_line(explanation,
				 psprintf("%s%s: %s", label, source && source->remote ? " (Remote SQL)" : "", statement.sql));
	each (char, text, statement.params ? statement.params->texts : NIL)
		explain_line(explanation,
					 psprintf("  $%d = %s", index_of(text) + 1, text ? quote_literal_cstr(text) : "NULL"));
	statement.sql = psprintf("EXPLAIN %s", statement.sql);
	statement.snapshot = NULL;
	each (char *, line, source ? source_rows(source, statement) : sql_rows(statement))
		explain_line(explanation, psprintf("  %s", line[0]));
}
