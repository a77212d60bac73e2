/*
 * How the private tables refer to users' tables: the type delta_load.relation, and the names that a table has
 * had. These functions only look into pg_class, which every role may read, and take no lock on the table.
 */
#include "delta_load.h"

#include "catalog/catalog.h"
#include "catalog/namespace.h"
#include "utils/varlena.h"

/* The text form of a table that does not exist. Its bare OID might be another table's in another cluster. */
#define MISSING_RELATION "-"

PG_FUNCTION_INFO_V1(delta_load_relation_in);
PG_FUNCTION_INFO_V1(delta_load_relation_out);
PG_FUNCTION_INFO_V1(delta_load_name_taken_from);

/* Returns an OID that no relation has. Each call gives another, so unique indexes accept them all. */
static Oid
unused_relation_oid(void)
{
	Relation classes = table_open(RelationRelationId, AccessShareLock);
	Oid unused = GetNewOidWithIndex(classes, ClassOidIndexId, Anum_pg_class_oid);

	table_close(classes, AccessShareLock);
	return unused;
}

/*
 * Reads a name as regclass does. A table that a partial dump has left out becomes a reference to nothing, so
 * only the loads that use it fail. A bare number is how 0.1.0 dumped a table that had been dropped.
 */
Datum
delta_load_relation_in(PG_FUNCTION_ARGS)
{
	char *name = PG_GETARG_CSTRING(0);
	Oid relid = InvalidOid;

	if (!same_text(name, MISSING_RELATION) && !isdigit((unsigned char) name[0]))
		relid = RangeVarGetRelid(makeRangeVarFromNameList(textToQualifiedNameList(cstring_to_text(name))),
								 NoLock, true);
	PG_RETURN_OID(OidIsValid(relid) ? relid : unused_relation_oid());
}

/* Writes a name as regclass does, but never a bare OID. */
Datum
delta_load_relation_out(PG_FUNCTION_ARGS)
{
	Oid relid = PG_GETARG_OID(0);

	PG_RETURN_CSTRING(get_rel_name(relid) ? relation_label(relid) : pstrdup(MISSING_RELATION));
}

/*
 * Returns the first of a table's former names that another table has now, or NULL. A view that takes a
 * table's old name is the usual way to keep old queries working after a rename, so that does not count.
 */
Datum
delta_load_name_taken_from(PG_FUNCTION_ARGS)
{
	Oid relid = PG_GETARG_OID(0);
	char kind = get_rel_relkind(relid);

	if (kind == '\0')
		PG_RETURN_NULL();
	each (char, name, array_to_texts(PG_GETARG_DATUM(1)))
	{
		List *parts;

		if (name == NULL || !SplitIdentifierString(pstrdup(name), '.', &parts) || list_length(parts) != 2)
			continue;

		Oid holder = get_relname_relid(lsecond(parts), get_namespace_oid(linitial(parts), true));

		if (OidIsValid(holder) && holder != relid &&
			(get_rel_relkind(holder) != RELKIND_VIEW || kind == RELKIND_VIEW))
			PG_RETURN_TEXT_P(cstring_to_text(name));
	}
	PG_RETURN_NULL();
}
