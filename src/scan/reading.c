/* The reading side of one run. */
#include "delta_load.h"

#include "scan/reading.h"

/* Returns a reading that has no shards yet. That is enough for scans that need no position. */
Reading *
reading_create(Load *load, ReadScope *scope, Sink *sink)
{
	Reading *reading = palloc(sizeof(Reading));

	*reading =
		(Reading){.load = load, .scope = scope, .sink = sink, .context = CurrentMemoryContext, .whole = true};
	scope_add(scope, load);
	return reading;
}

/* Returns a Shard for each part of the source, with its stored position or, if `blank`, a new one. */
List *
shards_open(const Load *load, bool blank)
{
	const RecordType *type = load->reader->position_type;
	List *positions = blank ? NIL : positions_of(load->def->load_id, type);
	List *shards = NIL;

	each (Source, source, load->source.shards)
	{
		Shard *shard = palloc0(sizeof(Shard));

		shard->source = source;
		each (Position, position, positions)
			if (position->shard == source->relid)
				shard->position = position;
		if (shard->position == NULL)
			shard->position = position_create(type, load->def->load_id, source->relid);
		shard->before = record_copy(type, shard->position);
		shards = lappend(shards, shard);
	}
	return shards;
}

/* Returns the text of status.mark, or NULL if no shard has a mark. */
char *
shards_describe(const Load *load, const List *shards)
{
	List *marks = NIL;

	if (load->reader->describe_position == NULL)
		return NULL;
	each (Shard, shard, shards)
	{
		char *mark = load->reader->describe_position(shard->position);

		if (mark && load->source.sharded)
			mark = psprintf("%s: %s", relation_label(shard->source->relid), mark);
		if (mark)
			marks = lappend(marks, mark);
	}
	return marks ? join_texts(marks, "; ") : NULL;
}

/*
 * Takes a load back to its start. The reader may remember how far it had come, to tell a replay from a
 * change.
 */
void
shards_rewind(int32 load_id, const Reader *reader)
{
	const RecordType *type = reader->position_type;

	each (Position, position, positions_of(load_id, type))
	{
		Position *blank = position_create(type, load_id, position->shard);

		blank->stored = position->stored;
		if (reader->rewind)
			reader->rewind(position, blank);
		if (get_rel_name(position->shard))
			record_save(type, blank);
		else
			record_delete(type, position);
	}
	forget_delivered_rows(load_id);
}
