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
#include "run/registry.h"

/* Shards may each use the same ids, so their key includes what tells them apart. */
static List *
key_of_source(const Load *load, const Reader *reader)
{
	Source *first = linitial(load->source.shards);
	List *key = first->primary_key;

	if (key == NIL || reader->uses_capture)
	{
		List *tracked = tracked_key(first);

		key = tracked ? tracked : key;
	}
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

/* The source's key under the target's names, if all of it gets there; else the target's own. */
static List *
default_key(Load *load, const Reader *reader, const Writer *writer)
{
	const Definition *def = load->def;
	List *source_key = key_of_source(load, reader);
	List *offered = offered_columns(load);
	List *key = NIL;
	bool has_target = OidIsValid(def->target) && writer->writes_target;
	List *target_columns = has_target ? columns_of_relation(def->target) : NIL;

	each (char, name, source_key)
	{
		Column *carrier = NULL;

		each (Column, wanted, offered)
			if (same_text(wanted->plain, name) ||
				(carrier == NULL && same_texts(wanted->reads, list_make1(name)) &&
				 same_text(wanted->name, name)))
				carrier = wanted;
		if (carrier && (!has_target || match_column(target_columns, carrier->name, def->name, "the source")))
			key = lappend(key, carrier->name);
	}
	if (key && list_length(key) == list_length(source_key))
		return key;
	if (!has_target)
		return NIL;

	key = list_copy(source_describe(def->target, NULL)->primary_key);
	if (writer->keeps_versions && has_text(key, VALID_FROM))
		key = list_delete_nth_cell(key, text_position_in(key, VALID_FROM));
	each (char, name, key)
		if (match_column(offered, name, def->name, "the target") == NULL)
			return NIL;
	return key;
}

/* Completes load->def. Only the load's source has been resolved. */
void
defaults_fill(Load *load)
{
	Definition *def = load->def;
	const Reader *reader = def->delta_type ? reader_named(def->delta_type) : default_reader(load);

	def->delta_type = pstrdup(reader->name);
	if (def->write_mode == NULL && def->command)
		def->write_mode = linitial(writer_names(FOR_COMMAND));

	/* A write mode that is still open will be one that suits the key. */
	if (def->key_columns == NIL)
		def->key_columns = default_key(load, reader,
									   def->write_mode ? writer_named(def->write_mode)
													   : default_writer(true, reader->reads_all_rows));
	if (def->write_mode == NULL)
		def->write_mode = pstrdup(default_writer(def->key_columns != NIL, reader->reads_all_rows)->name);
}
