/* One face for tuplestores and tuplesorts. */
#include "delta_load.h"

#include "utils/datum.h"
#include "utils/typcache.h"

#include "spool.h"

Column *
make_column(const char *name, Oid type)
{
	Column *column = palloc0(sizeof(Column));

	column->name = pstrdup(name);
	column->type = type;
	column->typmod = -1;
	column->collation = get_typcollation(type);
	return column;
}

Column *
copy_column(const Column *column)
{
	return memcpy(palloc(sizeof(Column)), column, sizeof(Column));
}

int
column_index(const List *columns, const char *name)
{
	each (Column, column, columns)
		if (same_text(column->name, name))
			return index_of(column);
	return -1;
}

Column *
find_column(const List *columns, const char *name)
{
	int index = column_index(columns, name);

	return index < 0 ? NULL : list_nth(columns, index);
}

List *
column_names(const List *columns)
{
	List *names = NIL;

	each (Column, column, columns)
		names = lappend(names, column->name);
	return names;
}

List *
columns_of_desc(TupleDesc desc)
{
	List *columns = NIL;

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);

		if (attribute->attisdropped)
			continue;

		Column *column = make_column(NameStr(attribute->attname), attribute->atttypid);

		column->typmod = attribute->atttypmod;
		column->collation = attribute->attcollation;
		column->not_null = attribute->attnotnull;
		column->sql = pstrdup(quote_identifier(column->name));
		column->plain = column->name;
		column->reads = list_make1(column->name);
		columns = lappend(columns, column);
	}
	return columns;
}

TupleDesc
desc_of_columns(const List *columns)
{
	if (list_length(columns) > MaxTupleAttributeNumber)
		ereport(ERROR, errcode(ERRCODE_TOO_MANY_COLUMNS),
				errmsg("a row of the load would have more than %d columns", MaxTupleAttributeNumber));

	TupleDesc desc = CreateTemplateTupleDesc(list_length(columns));

	each (Column, column, columns)
	{
		AttrNumber number = (AttrNumber) (index_of(column) + 1);

		TupleDescInitEntry(desc, number, column->name, column->type, column->typmod, 0);
		TupleDescInitEntryCollation(desc, number, column->collation);
	}
	return desc;
}

/* All NULL. */
Row
make_row(int width)
{
	Row row = {palloc0(width * sizeof(Datum)), palloc(width * sizeof(bool))};

	memset(row.nulls, true, width * sizeof(bool));
	return row;
}

void
row_set(Row row, int index, Datum value)
{
	row.values[index] = value;
	row.nulls[index] = false;
}

/* The comparison of sql_same_image(). */
bool
same_image(Form_pg_attribute attribute, Row a, int a_index, Row b, int b_index)
{
	if (a.nulls[a_index] || b.nulls[b_index])
		return a.nulls[a_index] == b.nulls[b_index];
	return datum_image_eq(a.values[a_index], b.values[b_index], attribute->attbyval, attribute->attlen);
}

static Spool *
allocate(List *columns)
{
	Spool *spool = palloc0(sizeof(Spool));

	spool->columns = columns;
	spool->desc = desc_of_columns(columns);
	spool->in = MakeSingleTupleTableSlot(spool->desc, &TTSOpsVirtual);
	spool->out = MakeSingleTupleTableSlot(spool->desc, &TTSOpsMinimalTuple);
	return spool;
}

Spool *
spool_create(List *columns)
{
	Spool *spool = allocate(columns);

	spool->store = tuplestore_begin_heap(false, false, work_mem);
	return spool;
}

Spool *
spool_create_sorted(List *columns, const List *keys)
{
	Spool *spool = allocate(columns);
	int count = list_length(keys);
	AttrNumber *numbers = palloc(count * sizeof(AttrNumber));
	Oid *operators = palloc(count * sizeof(Oid));
	Oid *collations = palloc(count * sizeof(Oid));
	bool *nulls_first = palloc(count * sizeof(bool));

	for (int i = 0; i < count; i++)
	{
		Column *column = list_nth(columns, list_nth_int(keys, i));
		TypeCacheEntry *type = lookup_type_cache(column->type, TYPECACHE_LT_OPR | TYPECACHE_GT_OPR);

		numbers[i] = (AttrNumber) (list_nth_int(keys, i) + 1);
		operators[i] = column->descending ? type->gt_opr : type->lt_opr;
		collations[i] = column->collation;
		nulls_first[i] = column->nulls_first;
	}
	spool->sort = tuplesort_begin_heap(spool->desc, count, numbers, operators, collations, nulls_first,
									   work_mem, NULL, TUPLESORT_NONE);
	return spool;
}

/* Takes as many of the row's leading values as the spool has columns. */
void
spool_put(Spool *spool, Row row)
{
	spool->count++;
	if (spool->store)
	{
		tuplestore_putvalues(spool->store, spool->desc, row.values, row.nulls);
		return;
	}
	ExecClearTuple(spool->in);
	memcpy(spool->in->tts_values, row.values, spool->desc->natts * sizeof(Datum));
	memcpy(spool->in->tts_isnull, row.nulls, spool->desc->natts * sizeof(bool));
	tuplesort_puttupleslot(spool->sort, ExecStoreVirtualTuple(spool->in));
}

bool
spool_next(Spool *spool, Row *row)
{
	CHECK_FOR_INTERRUPTS();
	if (spool->sort && !spool->reading)
		tuplesort_performsort(spool->sort);
	spool->reading = true;

	/* A row that comes from disk is allocated here, and freed by the slot. */
	MemoryContext caller = MemoryContextSwitchTo(spool->out->tts_mcxt);

	if (spool->store)
	{
		/* Queries read the store through pointers of their own. */
		tuplestore_select_read_pointer(spool->store, 0);
		tuplestore_gettupleslot(spool->store, true, false, spool->out);
	}
	else
		tuplesort_gettupleslot(spool->sort, true, false, spool->out, NULL);
	MemoryContextSwitchTo(caller);

	if (TupIsNull(spool->out))
		return false;
	slot_getallattrs(spool->out);
	*row = (Row){spool->out->tts_values, spool->out->tts_isnull};
	return true;
}

void
spool_rewind(Spool *spool)
{
	tuplestore_select_read_pointer(spool->store, 0);
	tuplestore_rescan(spool->store);
}

void
spool_clear(Spool *spool)
{
	ExecClearTuple(spool->out);
	tuplestore_clear(spool->store);
	spool->count = 0;
}

/* Accepts NULL. */
void
spool_end(Spool *spool)
{
	if (spool == NULL)
		return;
	ExecClearTuple(spool->out);
	if (spool->store)
		tuplestore_end(spool->store);
	else
		tuplesort_end(spool->sort);
}
