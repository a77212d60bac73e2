/* The premises of an ordinary source on this server, without the statement that finds those of any source. */
#ifndef DELTA_LOAD_SOURCE_LOCAL_PREMISES_H
#define DELTA_LOAD_SOURCE_LOCAL_PREMISES_H

/* The texts in a row about a premise. The first five are also the parts of a stored premise. */
enum
{
	AT_ID,
	AT_INNER,
	AT_OUTER,
	AT_NAME,
	AT_PORTABLE,
	AT_EFFECT,
	AT_COLUMNS,
	AT_CHANGE,
	PREMISE_ROW_WIDTH
};

/*
 * A definition that was printed and parsed again, as in a restore, can differ in its casts, aliases and
 * parentheses. The portable form leaves out what this regular expression matches.
 */
#define UNPORTABLE_PATTERN                                                                                   \
	"::[[:alnum:]_.]+( varying| precision| with(out)? time zone)?([[][]])?| AS [^ ,)[:space:]]+|[()[:space:]]"

extern bool local_premise_rows(Oid relid, const List *column_names, const List *key_names, List **rows);

#endif
