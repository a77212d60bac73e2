/* Finding the names of tables and routines in SQL text. */
#ifndef DELTA_LOAD_LOAD_NAMES_H
#define DELTA_LOAD_LOAD_NAMES_H

/*
 * What the text does with a name. UPDATE and DELETE count as reading only: a command that marks or purges
 * rows must not be taken to feed the other loads that still need them.
 */
typedef enum Use
{
	USE_NONE = 0,
	USE_READS = 1,
	USE_FILLS = 2,
	USE_MERGES = USE_READS | USE_FILLS,
	USE_CALLS = 4,
} Use;

typedef struct UsedName
{
	char *schema; /* NULL if it is not qualified */
	char *name;
	Use use;
} UsedName;

extern List *names_used_in(const char *sql);

#endif
