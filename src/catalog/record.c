/*
 * Direct access to the private tables, the way the server treats its own catalogs: no rights are checked,
 * reads see the latest committed rows whatever the isolation level, and callers hold a lock that excludes
 * other writers.
 */
#include "delta_load.h"

#include "access/genam.h"
#include "access/tableam.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/pg_extension.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "catalog/record.h"

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define MEMBER(type, record, field) (*(type *) ((char *) (record) + (field)->offset))

/* The schema of the installed extension, or InvalidOid if it has to be looked up. */
static Oid known_schema;

/* Tables cannot come or go without a change to pg_class, so that is when the schema is looked up again. */
static void
forget_schema(Datum arg, int cache, uint32 hash)
{
	known_schema = InvalidOid;
}

/*
 * Returns the schema of the private tables, or InvalidOid if the extension is not installed. Its name is no
 * proof: this library stays loaded after DROP EXTENSION, when any role may make a schema and tables of the
 * same names. pg_extension is proof, since only a superuser can install the extension, and only into a schema
 * that a superuser owns. The owner is not checked again, because that role may since have been demoted.
 */
static Oid
catalog_schema(void)
{
	static bool callback_registered;
	ScanKeyData key;

	if (OidIsValid(known_schema))
		return known_schema;
	if (!callback_registered)
		CacheRegisterSyscacheCallback(RELOID, forget_schema, (Datum) 0);
	callback_registered = true;
	ScanKeyInit(&key, Anum_pg_extension_extname, BTEqualStrategyNumber, F_NAMEEQ,
				CStringGetDatum(EXTENSION_NAME));

	Relation extensions = table_open(ExtensionRelationId, AccessShareLock);
	SysScanDesc scan = systable_beginscan(extensions, ExtensionNameIndexId, true, NULL, 1, &key);
	HeapTuple tuple = systable_getnext(scan);
	Oid schema = tuple ? ((Form_pg_extension) GETSTRUCT(tuple))->extnamespace : InvalidOid;

	systable_endscan(scan);
	table_close(extensions, AccessShareLock);
	if (schema != get_namespace_oid(EXTENSION_NAME, true))
		return InvalidOid;
	known_schema = schema;
	return schema;
}

/*
 * Says whether the extension is installed and has a table, index or sequence of this name. A command that
 * drops the extension may have taken some already; an index goes before its table.
 */
bool
catalog_has(const char *name)
{
	return OidIsValid(get_relname_relid(name, catalog_schema()));
}

/* Says whether the extension is installed, with all its tables. */
bool
catalog_exists(void)
{
	return catalog_has("definition") && catalog_has("shadow");
}

/* Returns false while this library runs with the tables of 0.1.0, before ALTER EXTENSION ... UPDATE. */
bool
catalog_is_updated(void)
{
	return catalog_has("definition_source");
}

/* Returns the OID of a private table, index or sequence, which has to exist. */
Oid
catalog_relid(const char *name)
{
	Oid relid = get_relname_relid(name, catalog_schema());

	if (!OidIsValid(relid))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation \"delta_load.%s\" does not exist", name));
	return relid;
}

/* Opens a private table. */
Relation
catalog_open(const char *table, LOCKMODE lock)
{
	return table_open(catalog_relid(table), lock);
}

/* Returns the field that has the column's name, or NULL. */
static const Field *
field_of(const RecordType *type, Form_pg_attribute attribute)
{
	const char *name = NameStr(attribute->attname);

	for (const Field *field = type->fields; field->name; field++)
		if (field->name[0] == name[0] && strcmp(field->name, name) == 0)
			return field;
	return NULL;
}

/* Returns a value's text. A time is printed in ISO form, since a run reads it back under other settings. */
static char *
field_text(Datum value, Oid type)
{
	if (type != TIMESTAMPTZOID)
		return type == TEXTOID ? TextDatumGetCString(value) : datum_to_text(value, type);

	int guc_level = NewGUCNestLevel();

	use_portable_output();

	char *text = datum_to_text(value, type);

	AtEOXact_GUC(false, guc_level);
	return text;
}

/*
 * Makes a record from a row. Columns without a field are skipped, as is a name where the field wants an OID.
 */
void *
record_from_row(const RecordType *type, TupleDesc desc, Row row)
{
	void *record = palloc0(type->size);

	for (int i = 0; i < desc->natts; i++)
	{
		const Field *field = row.nulls[i] ? NULL : field_of(type, TupleDescAttr(desc, i));
		Oid column_type = TupleDescAttr(desc, i)->atttypid;
		Datum value = row.values[i];

		if (field == NULL)
			continue;
		switch (field->kind)
		{
			case FIELD_TEXT:
				MEMBER(char *, record, field) = field_text(value, column_type);
				break;
			case FIELD_LIST:
				MEMBER(List *, record, field) = array_to_texts(value);
				break;
			case FIELD_BOOL:
				MEMBER(bool, record, field) = DatumGetBool(value);
				break;
			case FIELD_INT4:
				MEMBER(int32, record, field) = DatumGetInt32(value);
				break;
			case FIELD_INT8:
			case FIELD_TIME:
				MEMBER(int64, record, field) = DatumGetInt64(value);
				break;
			case FIELD_OID:
				MEMBER(Oid, record, field) = column_type == TEXTOID ? InvalidOid : DatumGetObjectId(value);
				break;
		}
	}
	return record;
}

/* Makes a record from a stored tuple, which record_save() can then update. */
void *
record_from_tuple(const RecordType *type, TupleDesc desc, HeapTuple tuple)
{
	Row row = make_row(desc->natts);

	heap_deform_tuple(tuple, desc, row.values, row.nulls);

	Stored *record = record_from_row(type, desc, row);

	record->tid = tuple->t_self;
	record->xmin = HeapTupleHeaderGetRawXmin(tuple->t_data);
	return record;
}

/* Returns the records whose first column in `index` equals `key`; with no index, all records. */
List *
record_find(const RecordType *type, const char *index, Datum key)
{
	Relation table = catalog_open(type->table, AccessShareLock);
	Oid index_id = index ? catalog_relid(index) : InvalidOid;
	ScanKeyData condition;
	HeapTuple tuple;
	List *records = NIL;

	if (index)
	{
		Relation opened = index_open(index_id, AccessShareLock);
		Oid equality = lookup_type_cache(opened->rd_opcintype[0], TYPECACHE_EQ_OPR)->eq_opr;

		Assert(OidIsValid(equality));
		ScanKeyEntryInitialize(&condition, 0, opened->rd_index->indkey.values[0], BTEqualStrategyNumber,
							   InvalidOid, opened->rd_indcollation[0], get_opcode(equality), key);
		index_close(opened, NoLock);
	}

	SysScanDesc scan = systable_beginscan(table, index_id, index != NULL, NULL, index ? 1 : 0, &condition);

	while ((tuple = systable_getnext(scan)) != NULL)
		records = lappend(records, record_from_tuple(type, RelationGetDescr(table), tuple));
	systable_endscan(scan);
	table_close(table, NoLock);
	return records;
}

/* Returns the record with that key in a unique index, or NULL. */
void *
record_find_one(const RecordType *type, const char *index, Datum key)
{
	List *records = record_find(type, index, key);

	return records ? linitial(records) : NULL;
}

/* Says whether this version of a stored record is visible to the transaction's statements. */
bool
record_in_transaction_snapshot(const RecordType *type, const void *record)
{
	Relation table = catalog_open(type->table, AccessShareLock);
	TupleTableSlot *slot = table_slot_create(table, NULL);
	ItemPointerData tid = ((const Stored *) record)->tid;
	bool visible = table_tuple_fetch_row_version(table, &tid, GetTransactionSnapshot(), slot);

	ExecDropSingleTupleTableSlot(slot);
	table_close(table, NoLock);
	return visible;
}

/* Puts a field into a row as a value of `type`. One that stands for NULL leaves the row as it is. */
static void
field_to_datum(const Field *field, const void *record, Oid type, Row row, int index)
{
	switch (field->kind)
	{
		case FIELD_TEXT:
			if (MEMBER(char *, record, field))
				row_set(row, index, text_to_datum(MEMBER(char *, record, field), type));
			break;
		case FIELD_LIST:
			if (MEMBER(List *, record, field))
				row_set(row, index, texts_to_array(MEMBER(List *, record, field)));
			break;
		case FIELD_BOOL:
			row_set(row, index, BoolGetDatum(MEMBER(bool, record, field)));
			break;
		case FIELD_INT4:
			row_set(row, index, Int32GetDatum(MEMBER(int32, record, field)));
			break;
		case FIELD_INT8:
		case FIELD_TIME:
			if (field->kind == FIELD_INT8 || MEMBER(int64, record, field) != 0)
				row_set(row, index, Int64GetDatum(MEMBER(int64, record, field)));
			break;
		case FIELD_OID:
			if (OidIsValid(MEMBER(Oid, record, field)))
				row_set(row, index, ObjectIdGetDatum(MEMBER(Oid, record, field)));
			break;
	}
}

/* Refuses a value for which the installed table has no column, since it would be lost without a word. */
static void
require_columns(const RecordType *type, const void *record, Relation table)
{
	const void *blank = palloc0(type->size);

	for (const Field *field = type->fields; field->name; field++)
		if (!record_same_field(field, record, blank) &&
			get_attnum(RelationGetRelid(table), field->name) == InvalidAttrNumber)
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("the installed version of delta_load cannot store %s", field->name),
					errhint("Run ALTER EXTENSION delta_load UPDATE."));
}

/* Inserts the record, or updates it if it has been stored. No triggers fire. */
void
record_save(const RecordType *type, void *record)
{
	Relation table = catalog_open(type->table, RowExclusiveLock);
	TupleDesc desc = RelationGetDescr(table);
	Stored *stored = record;
	Row row = make_row(desc->natts);

	require_columns(type, record, table);
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);
		const Field *field = field_of(type, attribute);

		if (field)
			field_to_datum(field, record, attribute->atttypid, row, i);

		/* A column that belongs to another kind of record gets false or zero if it cannot be NULL. */
		if (field == NULL && attribute->attnotnull && attribute->attbyval)
			row_set(row, i, (Datum) 0);
		if (row.nulls[i] && attribute->attnotnull)
			elog(ERROR, "no value for delta_load.%s.%s", type->table, NameStr(attribute->attname));
	}

	HeapTuple tuple = heap_form_tuple(desc, row.values, row.nulls);

	if (ItemPointerIsValid(&stored->tid))
		CatalogTupleUpdate(table, &stored->tid, tuple);
	else
		CatalogTupleInsert(table, tuple);
	stored->tid = tuple->t_self;
	stored->xmin = GetCurrentTransactionId();
	table_close(table, NoLock);
	CommandCounterIncrement();
}

/* Deletes the record's row, if it has one. */
void
record_delete(const RecordType *type, void *record)
{
	Stored *stored = record;

	if (!ItemPointerIsValid(&stored->tid))
		return;

	Relation table = catalog_open(type->table, RowExclusiveLock);

	CatalogTupleDelete(table, &stored->tid);
	ItemPointerSetInvalid(&stored->tid);
	table_close(table, NoLock);
	CommandCounterIncrement();
}

/* Returns the size of a field that is neither text nor a list. */
static size_t
field_size(const Field *field)
{
	if (field->kind == FIELD_BOOL)
		return sizeof(bool);
	return field->kind == FIELD_INT4 || field->kind == FIELD_OID ? sizeof(int32) : sizeof(int64);
}

/* Copies a field between records of one type, with any text that it points to. */
void
record_copy_field(const Field *field, void *to, const void *from)
{
	if (field->kind == FIELD_TEXT)
		MEMBER(char *, to, field) = MEMBER(char *, from, field) ? pstrdup(MEMBER(char *, from, field)) : NULL;
	else if (field->kind == FIELD_LIST)
		MEMBER(List *, to, field) = copy_texts(MEMBER(List *, from, field));
	else
		memcpy(&MEMBER(char, to, field), &MEMBER(char, from, field), field_size(field));
}

/* Makes a deep copy in the current memory context. */
void *
record_copy(const RecordType *type, const void *record)
{
	void *copy = memcpy(palloc(type->size), record, type->size);

	for (const Field *field = type->fields; field->name; field++)
		record_copy_field(field, copy, record);
	return copy;
}

/* Says whether two records of one type agree in a field. */
bool
record_same_field(const Field *field, const void *a, const void *b)
{
	if (field->kind == FIELD_TEXT)
		return same_text(MEMBER(char *, a, field), MEMBER(char *, b, field));
	if (field->kind == FIELD_LIST)
		return same_texts(MEMBER(List *, a, field), MEMBER(List *, b, field));
	return memcmp(&MEMBER(char, a, field), &MEMBER(char, b, field), field_size(field)) == 0;
}

/* Says whether two records of one type agree in all stored fields. */
bool
record_same(const RecordType *type, const void *a, const void *b)
{
	for (const Field *field = type->fields; field->name; field++)
		if (!record_same_field(field, a, b))
			return false;
	return true;
}
