/*
 * Preparing a statement to share a message with the SET commands before it. Such a message cannot have
 * parameters, and the server splits all of it into tokens before it runs the first command, under whatever
 * standard_conforming_strings the session happens to have.
 */
#include "delta_load.h"

#include "common/keywords.h"
#include "parser/scanner.h"

#include "remote/literals.h"

/*
 * Replaces each $n with an expression in parentheses. Strings that hold a backslash are rewritten as E'...',
 * which reads the same under any setting. The server's own scanner finds both.
 */
const char *
with_expressions(const char *sql, int count, const char **expressions)
{
	if (count == 0 && strchr(sql, '\\') == NULL)
		return sql;

	core_yy_extra_type state;
	core_yyscan_t scanner = scanner_init(sql, &state, &ScanKeywords, ScanKeywordTokens);
	core_YYSTYPE value;
	YYLTYPE start;
	StringInfoData result;
	int copied = 0;

	state.standard_conforming_strings = true;
	initStringInfo(&result);
	while (core_yylex(&value, &start, scanner) != 0)
	{
		/* The scanner ends the current token with a zero byte in its copy of the text. */
		const char *token = state.scanbuf + start;
		char *replacement;

		if (token[0] == '$' && isdigit((unsigned char) token[1]))
		{
			if (value.ival < 1 || value.ival > count)
				elog(ERROR, "no value for parameter $%d of a remote statement", value.ival);
			replacement = psprintf("(%s)", expressions[value.ival - 1]);
		}
		else if (token[0] == '\'' && strchr(token, '\\'))
			replacement = psprintf(" %s", quote_literal_cstr(value.str));
		else
			continue;
		appendBinaryStringInfo(&result, sql + copied, start - copied);
		appendStringInfoString(&result, replacement);
		copied = start + (int) strlen(token);
	}
	scanner_finish(scanner);
	appendStringInfoString(&result, sql + copied);
	return result.data;
}

/* Does the same with values, which become literals of unknown type. */
const char *
with_literals(const char *sql, int count, const char **texts)
{
	const char **literals = palloc(count * sizeof(char *));

	for (int i = 0; i < count; i++)
		literals[i] = texts[i] ? quote_literal_cstr(texts[i]) : "NULL";
	return with_expressions(sql, count, literals);
}
