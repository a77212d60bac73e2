/*
 * The lists of delta types and write modes. No other file names one, apart from its own. To add one, write
 * its file and add it here.
 */
#include "delta_load.h"

#include "readers/full.h"
#include "readers/logical.h"
#include "readers/temporal.h"
#include "readers/trigger.h"
#include "readers/values.h"
#include "readers/view.h"
#include "readers/watermark.h"
#include "readers/xmin.h"
#include "run/registry.h"
#include "writers/append.h"
#include "writers/command.h"
#include "writers/history.h"
#include "writers/merge.h"
#include "writers/replace.h"

/*
 * A load that names no type gets the first that its options imply, or else the first that suits its source.
 */
static const Reader *const readers[] = {
	&full_reader,    &watermark_reader, &distinct_reader, &run_id_reader,
	&trigger_reader, &temporal_reader,  &xmin_reader,     &logical_reader,
};

/* If the source is a view, these take the place of the readers of the same names. */
static const Reader *const readers_of_views[] = {&view_reader};

static const Writer *const writers[] = {
	&append_writer, &merge_writer, &replace_writer, &history_writer, &command_writer,
};

/* Returns the readers of a delta type. If there are two, the second is for views. */
List *
readers_named(const char *name)
{
	List *found = NIL;

	for (size_t i = 0; i < lengthof(readers); i++)
		if (same_text(readers[i]->name, name))
			found = lappend(found, unconstify(Reader *, readers[i]));
	for (size_t i = 0; i < lengthof(readers_of_views); i++)
		if (same_text(readers_of_views[i]->name, name))
			found = lappend(found, unconstify(Reader *, readers_of_views[i]));
	if (found == NIL)
		elog(ERROR, "unknown delta type \"%s\"", name);
	return found;
}

/* Returns the reader for a load's delta type and source. A source that is gone counts as a table. */
const Reader *
reader_of(const Definition *def)
{
	List *found = readers_named(def->delta_type);

	return list_length(found) > 1 && get_rel_relkind(def->source) == RELKIND_VIEW ? lsecond(found)
																				  : linitial(found);
}

const Writer *
writer_named(const char *name)
{
	for (size_t i = 0; i < lengthof(writers); i++)
		if (same_text(writers[i]->name, name))
			return writers[i];
	elog(ERROR, "unknown write mode \"%s\"", name);
}

/* Returns the names of the delta types that accept the group of options. FOR_ALL gives all. */
List *
reader_names(OptionGroup group)
{
	List *names = NIL;

	for (size_t i = 0; i < lengthof(readers); i++)
		each (Reader, reader, readers_named(readers[i]->name))
			if ((reader->options & group) == group)
				names = add_text_once(names, reader->name);
	return names;
}

/* Does the same for the write modes. */
List *
writer_names(OptionGroup group)
{
	List *names = NIL;

	for (size_t i = 0; i < lengthof(writers); i++)
		if ((writers[i]->options & group) == group)
			names = lappend(names, pstrdup(writers[i]->name));
	return names;
}

/* Returns the delta type for a load that names none. Only its source has been resolved. */
const Reader *
default_reader(const Load *load)
{
	for (size_t i = 0; i < lengthof(readers); i++)
		each (Reader, reader, readers_named(readers[i]->name))
			if (reader->is_implied && reader->is_implied(load->def))
				return reader;
	for (size_t i = 0; i < lengthof(readers); i++)
		if (readers[i]->suits && readers[i]->suits(load))
			return readers[i];
	return &full_reader;
}

/* Returns the names of the delta types that keep an exact copy of such a table, the cheapest first. */
List *
exact_reader_names(bool is_tracked, bool shows_xids)
{
	List *names = is_tracked ? list_make1(pstrdup(trigger_reader.name)) : NIL;

	if (shows_xids)
		names = lappend(names, pstrdup(xmin_reader.name));
	return lappend(names, pstrdup(full_reader.name));
}

/* Returns the write mode that keeps a plain copy of the rows that a reader delivers. */
const Writer *
default_writer(bool has_key, bool whole_source)
{
	if (has_key)
		return &merge_writer;
	return whole_source ? &replace_writer : &append_writer;
}
