/* What a load wants of its feed: the changes of one table, as a key, through one publication. */
#include "delta_load.h"

#include "logical/interest.h"
#include "logical/key_queue.h"

static const Field interest_fields[] = {
	FIELD(Interest, INT4, load_id),
	FIELD(Interest, OID, shard),
	FIELD(Interest, INT4, feed_id),
	FIELD(Interest, INT8, era),
	FIELD(Interest, TEXT, origin),
	FIELD(Interest, TEXT, publication),
	FIELD(Interest, TEXT, stamp),
	FIELD(Interest, LIST, key_names),
	FIELD(Interest, LIST, key_numbers),
	FIELD(Interest, INT8, queued_to),
	{NULL, 0, 0},
};

static const RecordType interest_type = {"feed_interest", sizeof(Interest), interest_fields};

/* Returns the interest that a load would have if it started now. */
Interest *
interest_wanted(const Feed *feed, const Definition *def, const Source *source, const Published *publication)
{
	Interest *interest = palloc(sizeof(Interest));

	*interest = (Interest){.load_id = def->load_id,
						   .shard = source->relid,
						   .feed_id = feed->row->feed_id,
						   .era = feed->row->era,
						   .origin = source->origin,
						   .publication = publication->name,
						   .stamp = publication->stamp,
						   .key_names = publication->key,
						   .key_numbers = publication_key_numbers(publication, source)};
	return interest;
}

static List *
interests_of(int32 load_id)
{
	return record_find(&interest_type, "feed_interest_pkey", Int32GetDatum(load_id));
}

/* Returns NULL if there is none. */
Interest *
interest_stored(int32 load_id, Oid shard)
{
	each (Interest, interest, interests_of(load_id))
		if (interest->shard == shard)
			return interest;
	return NULL;
}

/* Says whether all that is wanted has been queued under the stored interest, which may be NULL. */
bool
interest_goes_on(const Interest *stored, const Interest *wanted)
{
	return stored && stored->feed_id == wanted->feed_id && stored->era == wanted->era &&
		   same_text(stored->origin, wanted->origin) && same_text(stored->stamp, wanted->stamp) &&
		   same_texts(stored->key_numbers, wanted->key_numbers);
}

/* Puts an interest in the place of the stored one, which may be NULL, unless they are the same. */
void
interest_save(Interest *wanted, const Interest *stored)
{
	if (interest_goes_on(stored, wanted))
		wanted->queued_to = stored->queued_to;
	if (stored && record_same(&interest_type, wanted, stored))
		return;
	if (stored)
		wanted->stored = stored->stored;
	record_save(&interest_type, wanted);
}

/* Returns the OID of the table on its server. */
Oid
interest_table(const Interest *interest)
{
	const char *last = strrchr(interest->origin, ':');

	return last ? atooid(last + 1) : InvalidOid;
}

/* Returns the interests for which the feed has to be decoded. */
List *
interests_in(const Feed *feed)
{
	List *interests = NIL;

	each (FeedMember, member, feed_subscribers(feed))
	{
		Interest *interest = interest_stored(member->load_id, member->shard);

		if (interest && interest->feed_id == feed->row->feed_id && interest->era == feed->row->era)
			interests = lappend(interests, interest);
	}
	return interests;
}

/* Deletes the interests and queues of a load's shards that have left their feeds. */
void
interests_forget_unused(int32 load_id)
{
	if (!catalog_has("feed_interest_pkey") || !catalog_has("queued_keys_order"))
		return;
	each (Interest, interest, interests_of(load_id))
		if (membership_of(load_id, interest->shard) == NULL)
		{
			queue_clear((KeyQueue){load_id, interest->shard, NULL});
			record_delete(&interest_type, interest);
		}
}
