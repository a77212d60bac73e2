/* The foreign keys between the targets of loads, also where a target is a view or has partitions. */
#include "delta_load.h"

#include "catalog/partition.h"

#include "catalog/query.h"
#include "load/links.h"
#include "source/behind.h"

/* The three arrays give a load's place, a table, and whether that lies behind the load's target or above it.
 */
static const char *const links_sql =
	"WITH written (place, relid, is_behind) AS (SELECT * FROM unnest($1::int[], $2::oid[], $3::bool[])) "
	"SELECT parent.place, child.place, k.oid, conname, confrelid, child.is_behind, confdeltype, confupdtype, "
	"  ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey)) "
	"FROM pg_constraint k JOIN written child ON child.relid = conrelid JOIN written parent ON parent.relid = confrelid "
	"WHERE contype = 'f' ORDER BY 2, 1, conname";

static List *
find_links(const List *definitions)
{
	List *places = NIL;
	List *relids = NIL;
	List *behind = NIL;
	List *links = NIL;

	each (Definition, def, definitions)
	{
		if (!OidIsValid(def->target) || get_rel_relkind(def->target) == '\0')
			continue;

		List *own = relations_behind(list_make1_oid(def->target), false);

		foreach_oid (relid, list_concat(list_copy(own), get_rel_relispartition(def->target)
															? get_partition_ancestors(def->target)
															: NIL))
		{
			places = lappend(places, int_text(index_of(def)));
			relids = lappend(relids, int_text(relid));
			behind = lappend(behind, list_member_oid(own, relid) ? "t" : "f");
		}
	}
	each (char *, row,
		  catalog_query(links_sql,
						TEXTS(texts_to_literal(places), texts_to_literal(relids), texts_to_literal(behind))))
	{
		Link *link = palloc(sizeof(Link));

		*link = (Link){.parent = pg_strtoint32(row[0]),
					   .child = pg_strtoint32(row[1]),
					   .constraint = atooid(row[2]),
					   .name = row[3],
					   .parent_table = atooid(row[4]),
					   .whole_child = is_true(row[5]),
					   .on_delete = row[6][0],
					   .on_update = row[7][0],
					   .columns = literal_to_texts(row[8])};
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
