/*
 * Finding the names of tables and routines in SQL text, by the words that precede them.
 *
 * This uses the server's scanner but not its parser, which would refuse placeholders and PL/pgSQL, and could
 * not analyze a statement without locking its tables. The price is that a WITH query counts as a table.
 */
#include "delta_load.h"

#include <ctype.h>

#include "common/keywords.h"
#include "parser/scanner.h"

#include "load/names.h"

/* The numbers that parser/scanner.h promises for these tokens. Keywords come after the operator. */
#define TOKEN_IDENTIFIER 258
#define TOKEN_STRING 261
#define TOKEN_OPERATOR 265

typedef struct Lexeme
{
	int kind;
	const char *name; /* an identifier or keyword; else NULL */
	const char *word; /* the same unless it is quoted; else "" */
	const char *text; /* the value of a string constant; else NULL */
} Lexeme;

/* What is known of the text between a pair of brackets. */
typedef struct Level
{
	bool in_query; /* FROM begins a list of tables here, unlike in extract() */
	bool in_list;  /* a comma is followed by another table */
} Level;

static List *
lexemes_of(const char *sql)
{
	core_yy_extra_type extra;
	core_yyscan_t scanner = scanner_init(sql, &extra, &ScanKeywords, ScanKeywordTokens);
	core_YYSTYPE value;
	List *lexemes = NIL;
	int start;

	for (int kind; (kind = core_yylex(&value, &start, scanner)) != 0;)
	{
		Lexeme *lexeme = palloc(sizeof(Lexeme));

		*lexeme = (Lexeme){.kind = kind, .text = kind == TOKEN_STRING ? value.str : NULL};
		if (kind == TOKEN_IDENTIFIER)
			lexeme->name = value.str;
		else if (kind > TOKEN_OPERATOR && isalpha((unsigned char) sql[start]))
			lexeme->name = value.keyword;
		lexeme->word = lexeme->name && sql[start] != '"' ? lexeme->name : "";
		lexemes = lappend(lexemes, lexeme);
	}
	scanner_finish(scanner);
	return lexemes;
}

/* Returns a blank lexeme for a place outside the list. */
static const Lexeme *
lexeme_at(const List *lexemes, int place)
{
	static const Lexeme blank = {.word = ""};

	return place >= 0 && place < list_length(lexemes) ? list_nth(lexemes, place) : &blank;
}

/* Says whether the lexeme is one of the words, each of which has a space on either side. */
static bool
is_one_of(const Lexeme *lexeme, const char *words)
{
	size_t length = strlen(lexeme->word);

	for (const char *at = words; length > 0 && (at = strstr(at, lexeme->word)) != NULL; at++)
		if (at[-1] == ' ' && at[length] == ' ')
			return true;
	return false;
}

/*
 * If the word at `place` tells where a table's name can follow, this updates `level`, sets *next to what
 * would be done with that table, and returns true.
 */
static bool
follow_keyword(const List *lexemes, int place, Level *level, Use *next)
{
	const Lexeme *word = lexeme_at(lexemes, place);
	const Lexeme *before = lexeme_at(lexemes, place - 1);

	if (is_one_of(word, " only lateral "))
		return true;
	if (is_one_of(word, " select perform where group order window set values returning loop "))
	{
		*level = (Level){.in_query = level->in_query || is_one_of(word, " select perform ")};
		*next = USE_NONE;
	}
	else if ((is_one_of(word, " update ") && !is_one_of(before, " for key do then ")) ||
			 (is_one_of(word, " from into ") && is_one_of(before, " delete merge ")))
	{
		*level = (Level){.in_query = true};
		*next = is_one_of(before, " merge ") ? USE_MERGES : USE_READS;
	}
	else if (is_one_of(word, " into ") && is_one_of(before, " insert "))
		*next = USE_FILLS;
	else if (is_one_of(word, " join ") ||
			 (is_one_of(word, " from ") && level->in_query && !is_one_of(before, " distinct ")) ||
			 (is_one_of(word, " using ") && lexeme_at(lexemes, place + 1)->kind != '('))
	{
		level->in_list = true;
		*next = USE_READS;
	}
	else if (is_one_of(word, " table "))
		*next = USE_READS;
	else
		return false;
	return true;
}

/* Reads a name that may be qualified, and moves *place to its last part. Returns NULL if it is not used. */
static UsedName *
take_name(const List *lexemes, int *place, Use use)
{
	const char *schema = NULL;

	for (; lexeme_at(lexemes, *place + 1)->kind == '.' && lexeme_at(lexemes, *place + 2)->name; *place += 2)
		schema = lexeme_at(lexemes, *place)->name;

	/* After the target of an INSERT, a parenthesis begins its columns. */
	if (use != USE_FILLS && lexeme_at(lexemes, *place + 1)->kind == '(')
		use = USE_CALLS;
	if (use == USE_NONE)
		return NULL;

	UsedName *used = palloc(sizeof(UsedName));

	*used = (UsedName){schema ? pstrdup(schema) : NULL, pstrdup(lexeme_at(lexemes, *place)->name), use};
	return used;
}

/*
 * Returns a UsedName for each use in an expression, in statements or in PL/pgSQL. Of the string constants,
 * only the body of DO counts as SQL. It raises an error for text that cannot be split into tokens.
 */
List *
names_used_in(const char *sql)
{
	List *lexemes = lexemes_of(sql);
	Level *levels = palloc0((list_length(lexemes) + 1) * sizeof(Level));
	Level *level = levels;
	Use next = USE_NONE;
	List *names = NIL;

	check_stack_depth();
	for (int place = 0; place < list_length(lexemes); place++)
	{
		const Lexeme *lexeme = lexeme_at(lexemes, place);
		UsedName *used = NULL;

		if (lexeme->name && follow_keyword(lexemes, place, level, &next))
			continue;
		if (lexeme->name && (used = take_name(lexemes, &place, next)) != NULL)
			names = lappend(names, used);
		else if (lexeme->text && is_one_of(lexeme_at(lexemes, place - 1), " do plpgsql "))
			names = list_concat(names, names_used_in(lexeme->text));
		else if (lexeme->kind == '(' || lexeme->kind == '[')
			*++level = (Level){0};
		else if ((lexeme->kind == ')' || lexeme->kind == ']') && level > levels)
			level--;
		else if (lexeme->kind == ';')
			*level = (Level){0};

		/* A join may stand in parentheses. */
		if (lexeme->kind != '(' || next != USE_READS)
			next = lexeme->kind == ',' && level->in_list ? USE_READS : USE_NONE;
	}
	return names;
}
