/* What the loaded values depend on, apart from the source's rows and its columns' types. */
#ifndef DELTA_LOAD_SOURCE_PREMISES_H
#define DELTA_LOAD_SOURCE_PREMISES_H

#include "source/source.h"

/* What it means for the loaded rows that a premise has changed. The catalog query gives the letters. */
typedef enum Effect
{
	CHANGES_TABLE = 'T',      /* the rows come from another table now */
	CHANGES_DATABASE = 'd',   /* the source was restored or upgraded, or the server names another one */
	CHANGES_VALUES = 'v',     /* the rows have other values now */
	MAY_CHANGE_VALUES = 'm',  /* ALTER TABLE may have computed other values; only the rows can tell */
	CHANGES_TYPE = 't',       /* a type's values print differently, in the target too if it has that type */
	CHANGES_PRINTING = 'p',   /* only text that the load stored for itself reads differently */
	CHANGES_EXPRESSION = 'e', /* one of the load's own expressions may give other values */
	EMPTIES_COLUMN = 'c',     /* a target column has lost its values */

	/* These two are facts about the load's key, and are never compared with an earlier state. */
	KEEPS_KEY = 'k',   /* a table behind a view keeps it unique */
	LOOSENS_KEY = 'l', /* rows may share it, although a constraint seems to be about it */
} Effect;

typedef struct Premise
{
	Effect effect;
	char *id;            /* identifies it within one database */
	char *inner;         /* its definition by OIDs, which a rename leaves as it is */
	char *outer;         /* its definition by names, which the layout of a statement leaves as it is */
	char *name;          /* identifies it after a restore; NULL if nothing does */
	char *portable;      /* as much of its definition as a restore leaves as it is */
	List *columns;       /* the names of the source columns that it bears on */
	char *target_column; /* or else the name of the target column; NULL for the filter */
	char *change;        /* in words, without row values */
} Premise;

extern List *premises_of(const Source *source, const char *label, const List *column_names,
						 const List *key_names, Asker ask);
extern List *premises_of_expression(Oid source, const Column *expression, char *target_column);
extern Premise *premise_of_target_column(Oid target, char *name);
extern bool premises_have_target_column(const List *stored_texts, const char *name);
extern List *premises_as_texts(const List *premises);
extern List *premises_changed(const List *premises, const List *stored_texts);

#endif
