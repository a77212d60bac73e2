/* The pieces that statements are built from. */
#include "delta_load.h"

#include "catalog/pg_operator.h"
#include "utils/ruleutils.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

/* Makes an empty set of parameters for one statement. */
Params *
make_params(bool as_literals)
{
	Params *params = palloc0(sizeof(Params));

	params->as_literals = as_literals;
	return params;
}

/*
 * Adds a value, and returns what stands for it in the statement. A literal is untyped, so it takes the type
 * of its context.
 */
char *
param(Params *params, const char *text, Oid type)
{
	if (params->as_literals)
		return text ? quote_literal_cstr(text) : "NULL";
	params->texts = lappend(params->texts, text ? pstrdup(text) : NULL);
	params->types = lappend_oid(params->types, type);
	return psprintf("$%d", list_length(params->texts));
}

/* Returns a relation's name, qualified and quoted. */
char *
sql_relation(Oid relid)
{
	char *name = get_rel_name(relid);

	if (name == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation with OID %u does not exist", relid));
	return quote_qualified_identifier(get_namespace_name(get_rel_namespace(relid)), name);
}

/* Returns a relation's name for a message, qualified only if the search_path does not find it. */
char *
relation_label(Oid relid)
{
	return datum_to_text(ObjectIdGetDatum(relid), REGCLASSOID);
}

/* Returns alias.name, quoted. The alias may be NULL. */
char *
sql_column(const char *alias, const char *name)
{
	return quote_qualified_identifier(alias, name);
}

/* Returns the list "alias.a, alias.b", quoted. The alias may be NULL. */
char *
sql_names(const List *names, const char *alias)
{
	List *quoted = NIL;

	each (char, name, names)
		quoted = lappend(quoted, sql_column(alias, name));
	return join_texts(quoted, ", ");
}

/* Returns a type's name, which means the same under any search_path. */
char *
sql_type(Oid type, int32 typmod)
{
	return format_type_extended(type, typmod, FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY);
}

/* Returns the type as in a column definition, with its collation. */
char *
sql_column_type(const Column *column)
{
	char *type = sql_type(column->type, column->typmod);

	if (!OidIsValid(column->collation) || column->collation == get_typcollation(column->type))
		return type;
	return psprintf("%s COLLATE %s", type, generate_collation_name(column->collation));
}

/* Returns a comparison operator from the schema that holds the type's own equality. */
char *
sql_operator(Oid type, const char *symbol)
{
	HeapTuple equality =
		SearchSysCache1(OPEROID, ObjectIdGetDatum(lookup_type_cache(type, TYPECACHE_EQ_OPR)->eq_opr));

	if (!HeapTupleIsValid(equality))
		elog(ERROR, "type %s has no equality operator", format_type_be(type));

	char *schema = get_namespace_name(((Form_pg_operator) GETSTRUCT(equality))->oprnamespace);

	ReleaseSysCache(equality);
	return psprintf("OPERATOR(%s.%s)", quote_identifier(schema), symbol);
}

/*
 * Returns the condition that two expressions are equal. With `nullable`, NULL equals NULL. Arrays compare
 * that way and, unlike IS NOT DISTINCT FROM, can be hashed and merged; but they use no index, so callers ask
 * for this only when they have met a NULL.
 */
char *
sql_equal(const char *a, const char *b, Oid type, bool nullable)
{
	Oid base = getBaseType(type);

	/* The operators of enums do not accept a domain over one. */
	if (base != type && type_is_enum(base))
	{
		a = psprintf("(%s)::%s", a, sql_type(base, -1));
		b = psprintf("(%s)::%s", b, sql_type(base, -1));
	}
	if (!nullable)
		return psprintf("%s %s %s", a, sql_operator(type, "="), b);
	return psprintf(
		"ARRAY[%s] OPERATOR(pg_catalog.=) ARRAY[%s] AND (%s IS NULL) OPERATOR(pg_catalog.=) (%s IS NULL)", a,
		b, a, b);
}

/*
 * Returns the condition that two lists of values of the same types are stored alike. It needs no equality
 * operator.
 */
char *
sql_same_image(const List *a, const List *b)
{
	if (a == NIL)
		return "true";
	return psprintf("pg_catalog.record_image_eq(ROW(%s), ROW(%s))", join_texts(a, ", "), join_texts(b, ", "));
}

/* Returns the condition that both hold. Either may be NULL, for no condition. */
char *
sql_and(const char *a, const char *b)
{
	if (a && b)
		return psprintf("(%s) AND (%s)", a, b);
	return a || b ? pstrdup(a ? a : b) : NULL;
}

/* Returns a WHERE clause with a space before it, or an empty string if the condition is NULL. */
char *
sql_where(const char *condition)
{
	return condition ? psprintf(" WHERE %s", condition) : "";
}

/* Returns a column name that no user's expression refers to. It is not quoted. */
char *
private_name(int number)
{
	return psprintf("delta_load %d", number);
}

/* Returns the condition that at least one of the columns is NULL. */
char *
sql_any_null(const List *columns)
{
	List *tests = NIL;

	each (Column, column, columns)
		tests = lappend(tests, psprintf("%s IS NULL", column->sql));
	return tests ? join_texts(tests, " OR ") : "false";
}
