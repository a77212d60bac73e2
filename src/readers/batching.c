/*
 * Telling the user when batches will be slow. A batch that cannot find its rows through an index reads the
 * whole source, so the time for all batches grows with the square of the rows.
 */
#include "delta_load.h"

#include "load/values.h"
#include "readers/batching.h"

/* Gives the notice, with its cause and the fix. */
static void
notice_slow_batches(const Load *load, const Source *source, const char *cause, const char *fix)
{
	load_report(NOTICE, load->name, ERRCODE_SUCCESSFUL_COMPLETION, psprintf("%s, or remove batch_size.", fix),
				"each batch will read all of %s, because %s", relation_label(source->relid), cause);
}

/* Gives the notice unless an index starts with the first of the columns. */
static void
notice_missing_index(const Load *load, const Source *source, const List *names)
{
	/* The indexes that would serve these are on other tables or servers. */
	if (source->is_view || source->has_children ||
		(source->remote == NULL && get_rel_relkind(source->relid) == RELKIND_FOREIGN_TABLE))
		return;
	if (!has_text(source->indexed, linitial(names)))
		notice_slow_batches(load, source,
							psprintf("no index starts with column \"%s\"", (char *) linitial(names)),
							psprintf("Create an index on (%s)", sql_names(names, NULL)));
}

/* Checks the source columns by whose order the batches go. `key` is NIL if there are none. */
void
notice_slow_key_batches(const Load *load, const Source *source, const List *key)
{
	if (batch_order(load, source, key) == NIL)
	{
		notice_slow_batches(load, source, "it has no key to resume by",
							"Give it a primary key, set key_columns to indexed columns");
		return;
	}
	each (char, name, key)
		if (!source->is_view && source_may_be_null(source, name))
		{
			notice_slow_batches(load, source, psprintf("key column \"%s\" may be NULL", name),
								"Make the key's columns NOT NULL and index them");
			return;
		}
	notice_missing_index(load, source, key);
}

/* Checks the delta value by which the batches go. It cannot tell which index would serve an expression. */
void
notice_slow_value_batches(const Load *load, const Source *source)
{
	Column *value = linitial(load->map.value);

	if (value->plain)
		notice_missing_index(load, source, list_make1(value->plain));
}

/* Does the same for a watermark, whose batches also need a key to go on among equal values. */
void
notice_slow_tied_batches(const Load *load, const Source *source)
{
	notice_slow_value_batches(load, source);
	if (source->unique_keys == NIL && !load->policy.late_rows_overwrite)
		load_report(
			NOTICE, load->name, ERRCODE_SUCCESSFUL_COMPLETION,
			"If far more rows than batch_size can share a value, give the source a primary key.",
			"a batch that begins among equal delta values will read them all again, because %s has no key",
			relation_label(source->relid));
}

/* Gives the notice for a trigger load that has to keep the keys of later changes out of each batch. */
void
notice_slow_overtaken_batches(const Load *load)
{
	load_report(
		NOTICE, load->name, ERRCODE_SUCCESSFUL_COMPLETION,
		"If the source is busy during long syncs, choose a large batch_size.",
		"each batch will sort all keys that have changed since the first, because write_mode %s must not get a row twice",
		load->def->write_mode);
}
