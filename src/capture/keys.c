/*
 * Keys whose usual text depends on the session that prints or reads it.
 *
 * A regclass and its like are stored as the OID, which neither search_path nor a rename affects. Money is
 * stored as under lc_monetary C, and handed to a subscriber as under its own setting. Such a key ends with
 * an extra NULL item, which tells it from one that version 0.1.0 wrote under the writer's settings.
 */
#include "delta_load.h"

#include "access/transam.h"
#include "utils/guc.h"
#include "utils/typcache.h"

#include "capture/horizon.h"
#include "capture/keys.h"

/* Says whether the type is regclass or one of its like, which print an OID as a name. */
static bool
type_names_object(Oid type)
{
	static const Oid types[] = {REGCLASSOID,     REGCOLLATIONOID, REGCONFIGOID,   REGDICTIONARYOID,
								REGNAMESPACEOID, REGOPEROID,      REGOPERATOROID, REGPROCOID,
								REGPROCEDUREOID, REGROLEOID,      REGTYPEOID};

	for (size_t i = 0; i < lengthof(types); i++)
		if (types[i] == type)
			return true;
	return false;
}

/* Returns the KeyTraits of a type and of all that it is made of. */
int
key_type_traits(Oid type)
{
	int traits = 0;

	check_stack_depth();
	type = getBaseType(type);
	if (type == MONEYOID)
		return KEY_HAS_MONEY;
	if (type_names_object(type))
		return KEY_HAS_OBJECT_NAME;
	if (type_is_array(type))
		return key_type_traits(get_element_type(type));
	if (type_is_range(type))
		return key_type_traits(get_range_subtype(type));
	if (type_is_multirange(type))
		return key_type_traits(get_multirange_range(type));
	if (get_typtype(type) != TYPTYPE_COMPOSITE)
		return 0;

	TupleDesc desc = lookup_rowtype_tupdesc(type, -1);

	for (int i = 0; i < desc->natts; i++)
		if (!TupleDescAttr(desc, i)->attisdropped)
			traits |= key_type_traits(TupleDescAttr(desc, i)->atttypid);
	ReleaseTupleDesc(desc);
	return traits;
}

/* Returns the type of a column, which has to exist, or the type that its domain is based on. */
Oid
column_base_type(Oid relid, const char *name)
{
	return getBaseType(get_atttype(relid, get_attnum(relid, name)));
}

/*
 * Returns the type as which a capture prints values of a base type. A watch records an enum by its OID,
 * because a label can be renamed without a lock that writers would wait for.
 */
Oid
recorded_type(const Capture *capture, Oid type)
{
	return capture->for_views && type_is_enum(type) ? OIDOID : type;
}

/* Says whether the text of a base type's value stays valid whatever DDL follows. */
bool
type_reads_back(Oid type)
{
	return type < FirstGenbkiObjectId && type != ACLITEMOID && type != ACLITEMARRAYOID &&
		   key_type_traits(type) == 0;
}

/* Chooses the settings under which keys are printed, until the current GUC nest level ends. */
void
use_key_output(int traits)
{
	use_portable_output();
	if (traits & KEY_HAS_MONEY)
		set_for_now("lc_monetary", "C");

	/* The bounds of a range are printed as names, which this qualifies. */
	if (traits & KEY_HAS_OBJECT_NAME)
		set_for_now("search_path", "pg_catalog, pg_temp");
}

/* Chooses the settings under which such texts are read back, until the current GUC nest level ends. */
void
use_key_input(int traits)
{
	set_for_now("array_nulls", "on");
	set_for_now("xmloption", "content");
	if (traits & KEY_HAS_MONEY)
		set_for_now("lc_monetary", "C");
}

/* Prints an array whose elements hold names of objects; see key_to_text(). */
static char *
array_key_to_text(ArrayType *array)
{
	Oid type = ARR_ELEMTYPE(array);
	TypeCacheEntry *element = lookup_type_cache(type, 0);
	Datum *values;
	bool *nulls;
	int count;

	deconstruct_array(array, type, element->typlen, element->typbyval, element->typalign, &values, &nulls,
					  &count);
	for (int i = 0; i < count; i++)
		if (!nulls[i])
			values[i] = CStringGetTextDatum(key_to_text(values[i], type));
	array = construct_md_array(values, nulls, ARR_NDIM(array), ARR_DIMS(array), ARR_LBOUND(array), TEXTOID,
							   -1, false, TYPALIGN_INT);
	return datum_to_text(PointerGetDatum(array), TEXTARRAYOID);
}

/* Prints a row whose fields hold names of objects; see key_to_text(). */
static char *
composite_key_to_text(HeapTupleHeader header, Oid type)
{
	TupleDesc desc = lookup_rowtype_tupdesc(type, -1);
	HeapTupleData tuple = {.t_len = HeapTupleHeaderGetDatumLength(header), .t_data = header};
	Row row = make_row(desc->natts);
	List *fields = NIL;

	heap_deform_tuple(&tuple, desc, row.values, row.nulls);
	for (int i = 0; i < desc->natts; i++)
	{
		StringInfoData field;

		if (TupleDescAttr(desc, i)->attisdropped)
			continue;
		initStringInfo(&field);
		if (!row.nulls[i])
		{
			appendStringInfoChar(&field, '"');
			for (char *next = key_to_text(row.values[i], TupleDescAttr(desc, i)->atttypid); *next; next++)
			{
				if (*next == '"' || *next == '\\')
					appendStringInfoChar(&field, '\\');
				appendStringInfoChar(&field, *next);
			}
			appendStringInfoChar(&field, '"');
		}
		fields = lappend(fields, field.data);
	}
	ReleaseTupleDesc(desc);
	return psprintf("(%s)", join_texts(fields, ","));
}

/* Prints a value as its type does, but with OIDs in place of the names of objects. */
char *
key_to_text(Datum value, Oid type)
{
	type = getBaseType(type);
	if (type_names_object(type))
		return int_text(DatumGetObjectId(value));
	if (!(key_type_traits(type) & KEY_HAS_OBJECT_NAME))
		return datum_to_text(value, type);
	if (type_is_array(type))
		return array_key_to_text(DatumGetArrayTypeP(value));
	if (get_typtype(type) == TYPTYPE_COMPOSITE)
		return composite_key_to_text(DatumGetHeapTupleHeader(value), type);
	return datum_to_text(value, type);
}

/* Says whether the entry's keys end with the extra NULL item. */
static bool
has_extra_item(const Capture *capture, const Entry *entry)
{
	if (!entry_has_keys(entry))
		return false;

	ArrayType *keys = DatumGetArrayTypeP(entry->keys);

	return ARR_NDIM(keys) == 2 && ARR_DIMS(keys)[1] == list_length(capture->key_columns) + 1;
}

/* Returns the base type of a key column if it has the trait, else InvalidOid. */
static Oid
type_with_trait(const Capture *capture, const char *name, int trait)
{
	Oid type = get_atttype(capture->source, get_attnum(capture->source, name));

	return OidIsValid(type) && (key_type_traits(type) & trait) ? getBaseType(type) : InvalidOid;
}

/* Says whether the entry holds OIDs from before a restore, which has given the objects other ones. */
bool
keys_are_void(const Capture *capture, const Entry *entry)
{
	if (!has_extra_item(capture, entry) || entry->era == era_of(capture->shadow))
		return false;
	each (char, name, capture->key_columns)
		if (OidIsValid(type_with_trait(capture, name, KEY_HAS_OBJECT_NAME)))
			return true;
	return false;
}

/*
 * Turns every `step`th text from lc_monetary C to the session's. The type's input runs as the subscriber.
 */
static void
localize_money(Datum *values, const bool *nulls, int count, int step, Oid type)
{
	int guc_level = NewGUCNestLevel();

	set_for_now("lc_monetary", "C");
	for (int i = 0; i < count; i += step)
		if (!nulls[i])
			values[i] = text_to_datum(TextDatumGetCString(values[i]), type);
	AtEOXact_GUC(false, guc_level);
	for (int i = 0; i < count; i += step)
		if (!nulls[i])
			values[i] = CStringGetTextDatum(key_to_text(values[i], type));
}

/*
 * Turns every `step`th text from an OID into a relation's name. Subscribers of version 0.1.0 cast from text,
 * which for regclass alone takes no OID.
 */
static void
name_relations(Datum *values, const bool *nulls, int count, int step)
{
	for (int i = 0; i < count; i += step)
		if (!nulls[i])
			values[i] = CStringGetTextDatum(relation_label(atooid(TextDatumGetCString(values[i]))));
}

/* Returns the entry's keys as texts that the current session can cast to the types of the key columns. */
Datum
keys_for_subscriber(const Capture *capture, const Entry *entry)
{
	if (!has_extra_item(capture, entry))
		return entry->keys;

	int width = list_length(capture->key_columns);
	Datum *values;
	bool *nulls;
	int count;
	int kept = 0;

	deconstruct_array(DatumGetArrayTypeP(entry->keys), TEXTOID, -1, false, TYPALIGN_INT, &values, &nulls,
					  &count);
	for (int i = 0; i < count; i++)
		if (i % (width + 1) < width)
		{
			values[kept] = values[i];
			nulls[kept++] = nulls[i];
		}
	each (char, name, capture->key_columns)
	{
		Oid type = type_with_trait(capture, name, KEY_HAS_MONEY);
		int first = index_of(name);

		if (OidIsValid(type))
			localize_money(values + first, nulls + first, kept - first, width, type);
		else if (type_with_trait(capture, name, KEY_HAS_OBJECT_NAME) == REGCLASSOID)
			name_relations(values + first, nulls + first, kept - first, width);
	}
	return PointerGetDatum(construct_md_array(values, nulls, 2, (int[]){kept / width, width}, (int[]){1, 1},
											  TEXTOID, -1, false, TYPALIGN_INT));
}
