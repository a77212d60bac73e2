/* Which load feeds which. */
#include "delta_load.h"

#include "catalog/pg_inherits.h"

#include "load/graph.h"

/* Says whether the relation is a table that is written only under its own name. */
static bool
stands_alone(Oid relid)
{
	char kind = get_rel_relkind(relid);

	return (kind == RELKIND_RELATION || kind == RELKIND_FOREIGN_TABLE) && !has_subclass(relid) &&
		   !get_rel_relispartition(relid);
}

/* Returns the relations through which a write can reach what the load reads. */
List *
relations_read(const Definition *def)
{
	List *roots = list_make1_oid(def->source);

	/* Each new table makes the backend forget its walks, and a definition asks this about all other loads. */
	if (!OidIsValid(def->history_table) && stands_alone(def->source))
		return roots;
	return relations_behind(OidIsValid(def->history_table) ? lappend_oid(roots, def->history_table) : roots,
							true);
}

/* Returns the relations that a write to these changes: they themselves, and the tables behind a view. */
List *
relations_written_through(const List *relids)
{
	List *written = NIL;

	foreach_oid (relid, relids)
	{
		if (!OidIsValid(relid))
			continue;
		written = lappend_oid(written, relid);
		if (get_rel_relkind(relid) == RELKIND_VIEW)
			foreach_oid (behind, relations_behind(list_make1_oid(relid), false))
				if (get_rel_relkind(behind) != RELKIND_SEQUENCE)
					written = lappend_oid(written, behind);
	}
	return written;
}

/* Says whether the load's target or tracking table is among the relations, or its target is a view on one. */
static bool
writes_to_any(const Definition *def, const List *relids)
{
	if (OidIsValid(def->target) && get_rel_relkind(def->target) == RELKIND_VIEW)
		foreach_oid (relid, relations_written_through(list_make1_oid(def->target)))
			if (list_member_oid(relids, relid))
				return true;
	return list_member_oid(relids, def->target) || list_member_oid(relids, def->tracking_table);
}

/* Returns the candidates that write to something that `def` reads, through views and partitions too. */
List *
upstream_of(const Definition *def, const List *candidates)
{
	List *read = relations_read(def);
	List *upstream = NIL;

	each (Definition, other, candidates)
		if (writes_to_any(other, read))
			upstream = lappend(upstream, other);
	return upstream;
}

/* Returns the candidates that read something that `def` writes to. */
List *
downstream_of(const Definition *def, const List *candidates)
{
	List *downstream = NIL;

	each (Definition, other, candidates)
		if (get_rel_relkind(other->source) != '\0' && writes_to_any(def, relations_read(other)))
			downstream = lappend(downstream, other);
	return downstream;
}

/* Returns the load and all that `next` leads to from it, in any number of steps. */
List *
chain_from(const Definition *def, const List *others, List *(*next)(const Definition *, const List *) )
{
	List *chain = list_make1(unconstify(Definition *, def));

	for (int i = 0; i < list_length(chain); i++)
		if (get_rel_name(((Definition *) list_nth(chain, i))->source))
			chain = list_concat_unique_ptr(chain, next(list_nth(chain, i), others));
	return chain;
}

/*
 * Raises an error if the load would feed itself, directly or through others. It looks at all owners' loads,
 * but names only the caller's.
 */
void
refuse_cycles(const Load *load)
{
	Definition *def = load->def;

	if (upstream_of(def, list_make1(def)))
		load_error(load->name, ERRCODE_INVALID_OBJECT_DEFINITION, "Choose another target.",
				   "source %s is, holds or reads the load's own target or tracking_table",
				   relation_label(def->source));

	List *candidates = list_make1(def);
	List *reached = list_make1(def);

	each (Definition, other, all_definitions())
		if (other->load_id != def->load_id)
			candidates = lappend(candidates, other);
	for (int i = 0; i < list_length(reached); i++)
	{
		Definition *downstream = list_nth(reached, i);
		List *upstream = upstream_of(downstream, candidates);

		if (list_member_ptr(upstream, def))
			load_error(load->name, ERRCODE_INVALID_OBJECT_DEFINITION,
					   "Choose another target, or drop a load of the cycle.",
					   "its target leads back to its source through %s, which makes a cycle",
					   may_administer(downstream) ? psprintf("load \"%s\"", downstream->name)
												  : "another role's load");
		reached = list_concat_unique_ptr(reached, upstream);
	}
}
