/* Typed columns, lists of them, and rows of values. */
#ifndef DELTA_LOAD_UTIL_COLUMN_H
#define DELTA_LOAD_UTIL_COLUMN_H

/* A column of a relation, or an expression. */
typedef struct Column
{
	char *name;
	Oid type;
	int32 typmod;
	Oid collation;
	bool not_null;
	char *sql;          /* how to compute it */
	char *plain;        /* the source column, if `sql` is nothing more */
	List *reads;        /* the source columns that `sql` refers to */
	bool varies;        /* like now(): computing it again gives another value */
	bool unsteady;      /* its value can change while the row stays the same */
	bool marks_absence; /* a flag: where it is true, the row's NULLs stand for no value */
	bool descending;    /* as a sort key */
	bool nulls_first;   /* as a sort key */
} Column;

/* The values of a row. Whoever passes it on knows its columns. */
typedef struct Row
{
	Datum *values;
	bool *nulls;
} Row;

#define row_flag(row, index) (!(row).nulls[index] && DatumGetBool((row).values[index]))

/* Takes a row. It is called in a memory context that is reset after each. */
typedef void (*RowCallback)(Row row, void *arg);

/* Takes a row that has not been taken apart. */
typedef void (*TupleCallback)(TupleTableSlot *slot, void *arg);

extern Column *make_column(const char *name, Oid type);
extern Column *copy_column(const Column *column);
extern int column_index(const List *columns, const char *name);
extern Column *find_column(const List *columns, const char *name);
extern List *column_names(const List *columns);
extern List *columns_of_desc(TupleDesc desc);
extern TupleDesc desc_of_columns(const List *columns);
extern List *columns_of_relation(Oid relid);
extern List *columns_at(const List *columns, const List *indexes);
extern List *columns_read_by(const List *columns);
extern Column *match_column(const List *columns, const char *name, const char *load_name, const char *option);
extern Row make_row(int width);
extern void row_set(Row row, int index, Datum value);
extern bool same_image(Form_pg_attribute attribute, Row a, int a_index, Row b, int b_index);
extern int compare_values(const Column *column, Row a, Row b, int index);

#endif
