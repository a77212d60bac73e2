/* What the values of a source depend on, apart from its rows and its columns' types. */
#ifndef DELTA_LOAD_SOURCE_PREMISES_H
#define DELTA_LOAD_SOURCE_PREMISES_H

#include "source/source.h"

/* What it means for the loaded rows that a premise has changed. */
typedef enum Effect
{
	CHANGES_VALUES,   /* the rows have other values now */
	CHANGES_TYPE,     /* a type's values print differently, in the target too if it has that type */
	CHANGES_PRINTING, /* only text that the load stored for itself reads differently */
} Effect;

typedef struct Premise
{
	Effect effect;
	char *id;       /* the same as long as the source is the same physical table */
	char *inner;    /* its definition by OIDs, which a rename leaves as it is */
	char *outer;    /* its definition by names, which the layout of a statement leaves as it is */
	bool may_count; /* false if a difference has a harmless cause */
	List *columns;  /* the names of the source columns that it bears on */
	char *change;   /* in words, without row values */
} Premise;

extern List *premises_of(const Source *source, const List *column_names);
extern List *premises_as_texts(const List *premises);
extern List *premises_changed(const List *premises, const List *stored_texts);

#endif
