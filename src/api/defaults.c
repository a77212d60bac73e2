/*
 * The defaults that depend on a load's tables: its delta type, its key and its write mode. The caller acts
 * as the load's owner.
 */
#include "delta_load.h"

#include "access/relation.h"
#include "utils/partcache.h"

#include "api/defaults.h"
#include "capture/capture.h"
#include "load/mapping.h"
#include "load/offer.h"
#include "mirror/mirror.h"
#include "run/registry.h"

/* Adds the partition key of a sharded source to `key`, because its shards may each use the same ids. */
static List *
with_partition_key(const Load *load, List *key)
{
	if (key == NIL || !load->source.sharded)
		return key;

	Relation parent = relation_open(load->def->source, NoLock);
	PartitionKey partitioning = RelationGetPartitionKey(parent);

	key = list_copy(key);
	for (int i = 0; i < partitioning->partnatts; i++)
		if (partitioning->partattrs[i] != InvalidAttrNumber)
			key = add_text_once(key, get_attname(load->def->source, partitioning->partattrs[i], false));
	relation_close(parent, NoLock);
	return key;
}

/*
 * Returns a key of the source under the target's names, or NIL unless all of it gets there. `target` is
 * InvalidOid if there is no table yet whose columns could fall short.
 */
static List *
carried_key(const Load *load, List *source_key, const List *offered, Oid target)
{
	List *key = NIL;

	each (char, name, with_partition_key(load, source_key))
	{
		Column *carrier = NULL;

		/* A plain copy of the column is best. An expression of it alone will do if it has the same name. */
		each (Column, wanted, offered)
			if (same_text(wanted->plain, name) ||
				(carrier == NULL && same_texts(wanted->reads, list_make1(name)) &&
				 same_text(wanted->name, name)))
				carrier = wanted;
		if (carrier == NULL ||
			(OidIsValid(target) &&
			 !match_column(columns_of_relation(target), carrier->name, load->def->name, "the source")))
			return NIL;
		key = lappend(key, carrier->name);
	}
	return key;
}

/* Returns the target's primary key, less the start of a version, or NIL unless the load fills all of it. */
static List *
key_of_target(const Definition *def, const Writer *writer, List *offered)
{
	List *key = list_copy(source_describe(def->target, NULL)->primary_key);

	if (writer->keeps_versions && has_text(key, VALID_FROM))
		key = list_delete_nth_cell(key, text_position_in(key, VALID_FROM));
	each (char, name, key)
		if (match_column(offered, name, def->name, "the target") == NULL)
			return NIL;
	return key;
}

/*
 * Returns the first of these keys that the load can use: the source's primary or tracked key, the target's
 * primary key, and the key by which a trigger load is about to track its source.
 */
static List *
default_key(Load *load, const Reader *reader, const Writer *writer)
{
	Source *first = linitial(load->source.shards);
	List *tracked = reader->default_key
						? reader->default_key(load)
						: (first->primary_key == NIL || reader->uses_capture ? tracked_key(first) : NIL);
	List *offered = offered_columns(load);
	Oid target = writer->writes_target ? load->def->target : InvalidOid;
	List *key = carried_key(load, tracked ? tracked : first->primary_key, offered, target);

	/* Inheritance children can repeat their parent's key. This reader, or a mirror, can do without one. */
	if (first->has_children && !source_is_unique(first, first->primary_key) &&
		(reader->only_counts_deletes || mirror_named(load->def->load_group)))
		key = NIL;

	if (key == NIL && OidIsValid(target))
		key = key_of_target(load->def, writer, offered);
	if (key == NIL && tracked == NIL && reader->uses_capture)
		key = carried_key(load, default_tracked_key(first), offered, target);
	return key;
}

/* Fills in the write mode, if it is open. The delta type and the key are settled. */
void
defaults_fill_write_mode(Definition *def)
{
	const Reader *reader = reader_of(def);

	if (def->write_mode == NULL && def->command)
		def->write_mode = linitial(writer_names(FOR_COMMAND));
	if (def->write_mode != NULL)
		return;
	def->write_mode = pstrdup(default_writer(def->key_columns != NIL, reader->reads_all_rows)->name);

	/* Whoever names no write mode wants a copy. Without a key that is an append which deletes too. */
	if (reader->only_counts_deletes && def->key_columns == NIL && same_text(def->deletes, "auto") &&
		same_text(def->subset, "general") && !def->skip_initial_load)
		def->deletes = pstrdup("delete");
}

/*
 * Fills in the options that load->def leaves open. Only the load's source has been resolved. With
 * `key_is_settled`, a load that has no key gets none.
 */
void
defaults_fill(Load *load, bool key_is_settled)
{
	Definition *def = load->def;
	const Reader *reader = def->delta_type ? reader_of(def) : default_reader(load);

	def->delta_type = pstrdup(reader->name);
	if (def->command)
		defaults_fill_write_mode(def);

	/* A write mode that is still open will be one that suits the key. */
	if (def->key_columns == NIL && !key_is_settled)
		def->key_columns = default_key(load, reader,
									   def->write_mode ? writer_named(def->write_mode)
													   : default_writer(true, reader->reads_all_rows));
	defaults_fill_write_mode(def);
}
