/* Rows of the private tables as C structs, matched by column name. */
#ifndef DELTA_LOAD_CATALOG_RECORD_H
#define DELTA_LOAD_CATALOG_RECORD_H

/* How a column's value is held in a struct. */
typedef enum FieldKind
{
	FIELD_TEXT, /* char *: any type, in its text form */
	FIELD_LIST, /* List * of char *; NIL is NULL */
	FIELD_BOOL,
	FIELD_INT4,
	FIELD_INT8,
	FIELD_OID,  /* InvalidOid is NULL */
	FIELD_TIME, /* TimestampTz; 0 is NULL */
} FieldKind;

/* The C types of the kinds that an option can have. */
#define FIELD_TYPE_TEXT char *
#define FIELD_TYPE_LIST List *
#define FIELD_TYPE_BOOL bool
#define FIELD_TYPE_INT8 int64
#define FIELD_TYPE_OID Oid

/* A member of a record, which has the name of its column. */
typedef struct Field
{
	const char *name;
	FieldKind kind;
	size_t offset;
} Field;

#define FIELD(type, kind, member)                                                                            \
	{                                                                                                        \
#member, FIELD_##kind, offsetof(type, member)                                                        \
	}

/* The first member of every record. */
typedef struct Stored
{
	ItemPointerData tid; /* invalid until stored */
	TransactionId xmin;  /* the transaction that wrote this version */
} Stored;

/* How the rows of one private table map to a struct. */
typedef struct RecordType
{
	const char *table;
	size_t size;         /* of the struct */
	const Field *fields; /* ends with a NULL name */
} RecordType;

extern bool catalog_has(const char *name);
extern bool catalog_exists(void);
extern bool catalog_is_updated(void);
extern Oid catalog_relid(const char *name);
extern Relation catalog_open(const char *table, LOCKMODE lock);
extern void *record_from_row(const RecordType *type, TupleDesc desc, Row row);
extern void *record_from_tuple(const RecordType *type, TupleDesc desc, HeapTuple tuple);
extern List *record_find(const RecordType *type, const char *index, Datum key);
extern void *record_find_one(const RecordType *type, const char *index, Datum key);
extern bool record_in_transaction_snapshot(const RecordType *type, const void *record);
extern void record_save(const RecordType *type, void *record);
extern void record_delete(const RecordType *type, void *record);
extern void record_copy_field(const Field *field, void *to, const void *from);
extern void *record_copy(const RecordType *type, const void *record);
extern bool record_same_field(const Field *field, const void *a, const void *b);
extern bool record_same(const RecordType *type, const void *a, const void *b);

#endif
