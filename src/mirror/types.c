/*
 * Finding or making the types and collations of the source's columns. The caller acts as the mirror's owner.
 *
 * A domain is made without its constraints and default. The source has checked the values already, its checks
 * may call functions that are missing or different here, and old rows need not meet a NOT VALID one.
 */
#include "delta_load.h"

#include "catalog/namespace.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_namespace.h"
#include "commands/comment.h"
#include "common/hashfn.h"
#include "mb/pg_wchar.h"
#include "utils/ruleutils.h"
#include "utils/syscache.h"

#include "catalog/query.h"
#include "mirror/ddl.h"
#include "mirror/enums.h"
#include "mirror/types.h"

/* The work on one type. */
typedef struct Making
{
	const Mirror *mirror;
	RemoteType *type;
	Oid local;
	bool added_labels;
} Making;

static Oid
type_in_schema(const char *schema, const char *name)
{
	return GetSysCacheOid2(TYPENAMENSP, Anum_pg_type_oid, CStringGetDatum(name),
						   ObjectIdGetDatum(get_namespace_oid(schema, true)));
}

/* Returns the column's collation, or InvalidOid if it has the default one or one that is missing here. */
Oid
local_collation(const RemoteColumn *remote)
{
	int32 encodings[] = {GetDatabaseEncoding(), -1};
	Oid collation = InvalidOid;

	for (size_t i = 0; i < lengthof(encodings) && remote->collation_name && !OidIsValid(collation); i++)
		collation = GetSysCacheOid3(COLLNAMEENCNSP, Anum_pg_collation_oid,
									CStringGetDatum(remote->collation_name), Int32GetDatum(encodings[i]),
									ObjectIdGetDatum(get_namespace_oid(remote->collation_schema, true)));
	return collation;
}

/* Returns the column as it is to be here. types_provide() has found its type. */
Column *
local_column(const RemoteColumn *remote)
{
	Column *column = make_column(remote->name, remote->type->local);

	Assert(OidIsValid(column->type));
	column->typmod = remote->typmod;
	column->collation = type_is_collatable(column->type) ? local_collation(remote) : InvalidOid;
	return column;
}

static bool
is_built_in(const RemoteType *type)
{
	return same_text(type->schema, "pg_catalog") || same_text(type->schema, "information_schema");
}

/* Says whether the mirror can make the type, which it cannot if that takes code. */
static bool
can_be_made(const RemoteType *type)
{
	return !is_built_in(type) && type->extension == NULL && type->kind != TYPTYPE_BASE;
}

/* Finds a type that the mirror cannot make. An extension may be in another schema here. */
static void
find_type(RemoteType *type)
{
	if (type->extension)
	{
		char *id = first_value(catalog_query(
			"SELECT t.oid FROM pg_type t, pg_depend, pg_extension e WHERE typname = $1::name AND objid = t.oid"
			"  AND classid = 'pg_type'::regclass AND deptype = 'e' AND e.oid = refobjid AND extname = $2::name",
			TEXTS(type->name, type->extension)));

		type->local = id ? atooid(id) : InvalidOid;
	}
	else if (is_built_in(type) && (strncmp(type->name, "reg", strlen("reg")) == 0 ||
								   same_text(type->name, "aclitem") || same_text(type->name, "pg_node_tree")))
	{
		/* Values of regclass and its like name objects of the source's database, which this one lacks. */
		type->local = TEXTOID;
	}
	else
	{
		Oid namesake = type_in_schema(type->schema, type->name);

		/*
		 * Only a superuser can make a base type, so one is safe to use. Anyone can make a domain, whose
		 * checks would then run as the mirror's owner.
		 */
		if (is_built_in(type) || (get_typtype(namesake) == TYPTYPE_BASE && !type_is_array(namesake)))
			type->local = namesake;
	}
	if (OidIsValid(type->local))
		return;
	if (type->extension)
		type->problem = psprintf("type %s needs extension \"%s\". Run CREATE EXTENSION %s here.", type->name,
								 type->extension, quote_identifier(type->extension));
	else
		type->problem = psprintf("type %s does not exist here, and cannot be made",
								 quote_qualified_identifier(type->schema, type->name));
}

/*
 * Returns the schema for a type. Those of the source schema go with the targets. Another schema gets one of
 * its own, and so does the row type of a table, whose name the target needs.
 */
static char *
home_of(const Mirror *mirror, const RemoteType *type)
{
	if (same_text(type->schema, mirror->source_schema) && type->kind != KIND_TABLE_ROW)
		return mirror->target_schema;

	char *name = psprintf("%s_%s", mirror->target_schema, type->schema);

	return strlen(name) < NAMEDATALEN
			   ? name
			   : name_with_suffix(name, psprintf("%08x", string_hash(name, strlen(name) + 1)), 0);
}

/* Returns the owner of a schema, or InvalidOid if it does not exist. */
static Oid
owner_of_schema(const char *name)
{
	return GetSysCacheOid1(NAMESPACENAME, Anum_pg_namespace_nspowner, CStringGetDatum(name));
}

/*
 * Refuses a schema for types that belongs to a stranger. The user has not chosen its name, and a domain that
 * lies in wait there would run its checks as the mirror's owner.
 */
static void
check_home(const Mirror *mirror, const char *schema)
{
	Oid owner = owner_of_schema(schema);

	if (OidIsValid(owner) && !has_privs_of_role(owner, mirror->owner) &&
		owner != owner_of_schema(mirror->target_schema))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("schema \"%s\" belongs to role \"%s\"", schema, GetUserNameFromId(owner, false)),
				errhint("Rename it, or give it to the mirror's owner."));
}

/* Returns the comment by which a type is known as the mirror's, also after drop_mirror or a restore. */
static char *
mark_of(const Making *making)
{
	return psprintf("delta_load mirrors %s of server %s.",
					quote_qualified_identifier(making->type->schema, making->type->name),
					quote_identifier(making->mirror->server));
}

static char *
field_definition(const RemoteColumn *field)
{
	return psprintf("%s %s", sql_new_name(field->name), sql_column_type(local_column(field)));
}

/* Returns the command that creates the type under that name. */
static char *
creation_sql(const RemoteType *type, const char *name)
{
	List *parts = NIL;

	if (type->kind == TYPTYPE_DOMAIN)
		return psprintf("CREATE DOMAIN %s AS %s", name, sql_column_type(local_column(&type->base)));
	if (type->kind == TYPTYPE_RANGE)
	{
		Oid collation = local_column(&type->base)->collation;

		return psprintf(
			"CREATE TYPE %s AS RANGE (subtype = %s%s)", name, sql_type(type->base.type->local, -1),
			OidIsValid(collation) ? psprintf(", collation = %s", generate_collation_name(collation)) : "");
	}
	each (char, label, type->labels)
		parts = lappend(parts, quote_literal_cstr(label));
	each (RemoteColumn, field, type->fields)
		parts = lappend(parts, field_definition(field));
	return psprintf("CREATE TYPE %s AS %s(%s)", name, type->kind == TYPTYPE_ENUM ? "ENUM " : "",
					join_texts(parts, ", "));
}

/* Renames and adds fields. Returns false, having done nothing, if the type differs in another way. */
static bool
follow_fields(Oid local, const RemoteType *type)
{
	List *present = columns_of_relation(get_typ_typrelid(local));
	List *names = column_names(present);

	if (list_length(present) > list_length(type->fields))
		return false;
	each (Column, column, present)
	{
		Column *wanted = local_column(list_nth(type->fields, index_of(column)));

		if (wanted->type != column->type || wanted->typmod != column->typmod ||
			(!same_text(wanted->name, column->name) && has_text(names, wanted->name)))
			return false;
	}
	each (RemoteColumn, field, type->fields)
	{
		char *name = index_of(field) < list_length(names) ? list_nth(names, index_of(field)) : NULL;

		if (name == NULL)
			run_ddl("ALTER TYPE %s ADD ATTRIBUTE %s", sql_type(local, -1), field_definition(field));
		else if (!same_text(name, field->name))
			run_ddl("ALTER TYPE %s RENAME ATTRIBUTE %s TO %s", sql_type(local, -1), quote_identifier(name),
					sql_new_name(field->name));
	}
	return true;
}

/* Says whether a domain is directly over that column's type. */
static bool
is_domain_over(Oid domain, const Column *base)
{
	Form_pg_type form = (Form_pg_type) GETSTRUCT(SearchSysCacheCopy1(TYPEOID, ObjectIdGetDatum(domain)));

	return form->typbasetype == base->type && form->typtypmod == base->typmod;
}

/*
 * Alters an existing type to match the source's, as far as that can be done. Returns whether it can be used.
 * A type that the mirror did not make only has to be of the right kind, and only its labels are followed.
 */
static bool
follow_type(Making *making, bool is_ours)
{
	const RemoteType *type = making->type;
	Oid local = making->local;
	char kind = type->kind == KIND_TABLE_ROW ? TYPTYPE_COMPOSITE : type->kind;

	if (get_typtype(local) != kind ||
		(kind == TYPTYPE_COMPOSITE && get_rel_relkind(get_typ_typrelid(local)) != RELKIND_COMPOSITE_TYPE))
		return false;
	if (kind == TYPTYPE_ENUM)
	{
		enum_follow_renames(local, type, making->mirror->labels);
		if (is_ours && !enum_has_order_of(local, type))
			return false;
		making->added_labels = enum_add_labels(local, type);
		return true;
	}
	if (!is_ours)
		return true;
	if (kind == TYPTYPE_DOMAIN)
		return is_domain_over(local, local_column(&type->base));
	return kind == TYPTYPE_RANGE ? get_range_subtype(local) == type->base.type->local
								 : follow_fields(local, type);
}

/* Frees a type's name. The columns that still have the type are converted when their tables are followed. */
static void
retire_type(Oid local, const char *schema, const char *name)
{
	int attempt = 0;

	while (OidIsValid(type_in_schema(schema, name_with_suffix(name, "old", attempt))))
		attempt++;
	run_ddl("ALTER TYPE %s RENAME TO %s", sql_type(local, -1),
			quote_identifier(name_with_suffix(name, "old", attempt)));
}

/* Sets making->local to a type that matches the source's. */
static void
make_type(void *arg)
{
	Making *making = arg;
	const RemoteType *type = making->type;
	char *schema = home_of(making->mirror, type);
	char *name = psprintf("%s.%s", quote_identifier(schema), sql_new_name(type->name));

	check_home(making->mirror, schema);
	making->local = type_in_schema(schema, type->name);

	/* The server moves an array type out of the way by itself. */
	if (OidIsValid(making->local) && !type_is_array(making->local))
	{
		bool is_ours = same_text(GetComment(making->local, TypeRelationId, 0), mark_of(making));

		if (follow_type(making, is_ours))
			return;
		if (!is_ours)
			ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
					errmsg("%s exists here, and is another kind of type", name), errhint("Rename it."));
		retire_type(making->local, schema, type->name);
	}
	provide_schema(schema);
	run_ddl("%s", creation_sql(type, name));
	run_ddl("COMMENT ON TYPE %s IS %s", name, quote_literal_cstr(mark_of(making)));
	making->local = type_in_schema(schema, type->name);
}

/* Sets the type's `local` or `problem`, and those of its parts. Returns whether any enum gained a label. */
static bool
provide_type(const Mirror *mirror, RemoteType *type)
{
	bool is_derived = type->kind == KIND_ARRAY || type->kind == TYPTYPE_MULTIRANGE;
	bool added_labels = false;

	check_stack_depth();
	if (OidIsValid(type->local) || type->problem)
		return false;
	if (!is_derived && !can_be_made(type))
	{
		find_type(type);
		return false;
	}
	each (RemoteColumn, part, type->base.type ? list_make1(&type->base) : type->fields)
	{
		added_labels |= provide_type(mirror, part->type);
		if (type->problem == NULL)
			type->problem = part->type->problem;
	}
	if (type->problem)
		return added_labels;
	if (is_derived)
	{
		Oid base = type->base.type->local;

		type->local = type->kind == KIND_ARRAY ? get_array_type(base) : get_range_multirange(base);
		if (!OidIsValid(type->local))
			type->problem = psprintf("type %s does not exist here", type->name);
		return added_labels;
	}

	Making making = {.mirror = mirror, .type = type};
	char *problem = problem_of(make_type, &making);

	if (problem)
		type->problem = psprintf("type %s cannot be made: %s", type->name, problem);
	else
		type->local = making.local;
	return added_labels || (problem == NULL && making.added_labels);
}

/*
 * Gives each type of the inventory its local type or its problem. Returns whether an enum has gained a label,
 * which cannot be used until the transaction has committed.
 */
bool
types_provide(const Mirror *mirror, const Inventory *inventory)
{
	bool added_labels = false;

	each (RemoteType, type, inventory->types)
		added_labels |= provide_type(mirror, type);
	return added_labels;
}
