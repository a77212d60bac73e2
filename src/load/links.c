/* The foreign keys between the targets of loads, also where a target is a view or has partitions. */
#include "delta_load.h"

#include "catalog/partition.h"
#include "catalog/pg_constraint.h"
#include "utils/syscache.h"

#include "catalog/query.h"
#include "load/links.h"
#include "source/behind.h"

/* The two arrays give a load's place, and a table that lies behind the load's target or above it. */
static const char *const links_sql =
	"WITH written (place, relid) AS (SELECT * FROM unnest($1::int[], $2::oid[])) "
	"SELECT parent.place, child.place, k.oid, conname, confrelid, confdeltype, confupdtype, "
	"  ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey)) "
	"FROM pg_constraint k JOIN written child ON child.relid = conrelid JOIN written parent ON parent.relid = confrelid "
	"WHERE contype = 'f' ORDER BY 2, 1, conname";

/*
 * Goes up from a partition's copy of a key to the one that was declared. Returns false if it has just gone.
 */
static bool
find_declared(Link *link)
{
	for (Oid above = link->constraint; OidIsValid(above);)
	{
		HeapTuple tuple = SearchSysCache1(CONSTROID, ObjectIdGetDatum(above));

		if (!HeapTupleIsValid(tuple))
			return false;
		link->declared = above;
		link->child_table = ((Form_pg_constraint) GETSTRUCT(tuple))->conrelid;
		above = ((Form_pg_constraint) GETSTRUCT(tuple))->conparentid;
		ReleaseSysCache(tuple);
	}
	return true;
}

static List *
find_links(const List *definitions)
{
	List *places = NIL;
	List *relids = NIL;
	List **behind = palloc0(list_length(definitions) * sizeof(List *));
	List *links = NIL;

	each (Definition, def, definitions)
	{
		if (!OidIsValid(def->target) || get_rel_relkind(def->target) == '\0')
			continue;

		List *own = behind[index_of(def)] = relations_behind(list_make1_oid(def->target), false);

		foreach_oid (relid, list_concat(list_copy(own), get_rel_relispartition(def->target)
															? get_partition_ancestors(def->target)
															: NIL))
		{
			places = lappend(places, int_text(index_of(def)));
			relids = lappend(relids, int_text(relid));
		}
	}
	each (char *, row, catalog_query(links_sql, TEXTS(texts_to_literal(places), texts_to_literal(relids))))
	{
		Link *link = palloc(sizeof(Link));

		*link = (Link){.parent = pg_strtoint32(row[0]),
					   .child = pg_strtoint32(row[1]),
					   .constraint = atooid(row[2]),
					   .name = row[3],
					   .parent_table = atooid(row[4]),
					   .on_delete = row[5][0],
					   .on_update = row[6][0],
					   .columns = literal_to_texts(row[7])};
		if (!find_declared(link))
			continue;
		link->whole_child = list_member_oid(behind[link->child], link->child_table);
		links = lappend(links, link);
	}
	return links;
}

/* Follows a load's family to its lowest place so far, and shortens the way for the next time. */
static int
family_root(int *family, int place)
{
	while (family[place] != place)
	{
		family[place] = family[family[place]];
		place = family[place];
	}
	return place;
}

/* Finds the links among the loads. It locks no table of theirs. */
Kinship
kinship_of(const List *definitions)
{
	int count = list_length(definitions);
	Kinship kinship = {find_links(definitions), palloc0(count * sizeof(List *)), palloc(count * sizeof(int))};

	for (int i = 0; i < count; i++)
		kinship.family[i] = i;
	each (Link, link, kinship.links)
	{
		int a = family_root(kinship.family, link->parent);
		int b = family_root(kinship.family, link->child);

		kinship.family[Max(a, b)] = Min(a, b);
		kinship.parents[link->child] = list_append_unique_int(kinship.parents[link->child], link->parent);
	}
	for (int i = 0; i < count; i++)
		kinship.family[i] = family_root(kinship.family, i);
	return kinship;
}
