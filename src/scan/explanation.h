/* The lines that explain() returns. */
#ifndef DELTA_LOAD_SCAN_EXPLANATION_H
#define DELTA_LOAD_SCAN_EXPLANATION_H

#include "source/source.h"

typedef struct Explanation
{
	List *lines;
} Explanation;

extern void explain_line(Explanation *explanation, char *line);
extern void explain_warning(Explanation *explanation, const char *load_name, const char *problem,
							const char *hint);
extern void explain_sql(Explanation *explanation, const char *label, const char *sql);
extern void explain_query(Explanation *explanation, const Source *source, const char *label,
						  Statement statement);

#endif
