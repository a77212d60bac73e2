/*
 * The stored feeds, and which loads belong to each. A feed comes with its first member and goes with its
 * last.
 *
 * A definition only checks that a slot could be made, and commits the token from which its name follows. The
 * first run makes it. So a load that never runs holds no WAL, and a slot that a crash leaves behind has a
 * name by which the next run or the drop of the load finds it.
 */
#include "delta_load.h"

#include "access/xlog.h"
#include "foreign/fdwapi.h"
#include "foreign/foreign.h"

#include "catalog/group.h"
#include "catalog/lock.h"
#include "catalog/query.h"
#include "logical/interest.h"
#include "logical/members.h"
#include "logical/retire.h"
#include "logical/slot.h"

static const Field feed_fields[] = {
	FIELD(FeedRow, INT4, feed_id),
	FIELD(FeedRow, TEXT, token),
	FIELD(FeedRow, TEXT, server),
	FIELD(FeedRow, OID, owner),
	FIELD(FeedRow, INT8, era),
	FIELD(FeedRow, TEXT, gap),
	FIELD(FeedRow, TEXT, slot_name),
	FIELD(FeedRow, TEXT, source_system),
	FIELD(FeedRow, TEXT, timeline),
	FIELD(FeedRow, TEXT, decoded_to),
	FIELD(FeedRow, TEXT, restart_lsn),
	FIELD(FeedRow, TEXT, confirmed_to),
	FIELD(FeedRow, TEXT, source_start),
	FIELD(FeedRow, INT8, wal_held),
	FIELD(FeedRow, INT8, wal_limit),
	FIELD(FeedRow, TIME, measured_at),
	FIELD(FeedRow, TEXT, left_slot),
	FIELD(FeedRow, TEXT, left_at),
	{NULL, 0, 0},
};
const RecordType feed_type = {"feed", sizeof(FeedRow), feed_fields};

static const Field member_fields[] = {
	FIELD(FeedMember, INT4, load_id),
	FIELD(FeedMember, OID, shard),
	FIELD(FeedMember, INT4, feed_id),
	FIELD(FeedMember, INT8, era),
	{NULL, 0, 0},
};
const RecordType feed_member_type = {"feed_member", sizeof(FeedMember), member_fields};

/*
 * Locks a feed until the transaction ends, and returns its row. Returns NULL if it is gone, or if it is busy
 * and `wait` is not set. A standby allows no such lock, and runs no load that could be in the way.
 */
FeedRow *
feed_locked(int32 feed_id, bool wait)
{
	if (!RecoveryInProgress() && !catalog_lock(LOCK_FEED, feed_id, ExclusiveLock, wait))
		return NULL;
	return record_find_one(&feed_type, "feed_pkey", Int32GetDatum(feed_id));
}

/* Returns the FeedMembers of a feed. */
List *
feed_members(int32 feed_id)
{
	return record_find(&feed_member_type, "feed_member_feed_id", Int32GetDatum(feed_id));
}

/* Returns the FeedMembers of a load. The catalog of 0.1.0 has none. */
List *
memberships_of(int32 load_id)
{
	if (!catalog_has("feed_member_pkey"))
		return NIL;
	return record_find(&feed_member_type, "feed_member_pkey", Int32GetDatum(load_id));
}

/* Returns the FeedMember for one shard of a load, or NULL. */
FeedMember *
membership_of(int32 load_id, Oid shard)
{
	each (FeedMember, member, memberships_of(load_id))
		if (member->shard == shard)
			return member;
	return NULL;
}

/* Returns the server of a foreign table, or InvalidOid if the table is gone. */
static Oid
server_of(Oid shard)
{
	return get_rel_relkind(shard) == RELKIND_FOREIGN_TABLE ? GetForeignServerIdByRelId(shard) : InvalidOid;
}

/* Returns the feed through which a load reads a server, locked, or NULL. */
static FeedRow *
feed_of_load(int32 load_id, Oid server)
{
	each (FeedMember, member, memberships_of(load_id))
		if (server_of(member->shard) == server)
			return feed_locked(member->feed_id, true);
	return NULL;
}

/* Does the same for the other loads of a load's group. */
static FeedRow *
feed_of_group(const Definition *def, Oid server)
{
	if (def->load_group == NULL)
		return NULL;
	lock_name(def->load_group);
	each (Definition, fellow, group_members(def->load_group))
	{
		FeedRow *row = fellow->load_id == def->load_id ? NULL : feed_of_load(fellow->load_id, server);

		if (row)
			return row;
	}
	return NULL;
}

static FeedRow *
create_feed(const Definition *def, Oid server)
{
	FeedRow *row = palloc(sizeof(FeedRow));
	uint32 random[2];

	if (!pg_strong_random(random, sizeof(random)))
		elog(ERROR, "could not generate a name for a replication slot");
	*row = (FeedRow){.feed_id = (int32) catalog_next("object_ids"),
					 .token = psprintf("%08x%08x", random[0], random[1]),
					 .server = GetForeignServer(server)->servername,
					 .owner = def->owner,
					 .era = 1};
	catalog_lock(LOCK_FEED, row->feed_id, ExclusiveLock, true);
	record_save(&feed_type, row);

	/* A crash must not take back the token of a slot that a run has made since. */
	ForceSyncCommit();
	return row;
}

/*
 * Returns the membership of a shard. A new one is in the feed that its load or group has, or in a new feed.
 */
FeedMember *
feed_join(const Definition *def, Oid shard)
{
	FeedMember *member = membership_of(def->load_id, shard);

	if (member)
		return member;

	Oid server = GetForeignServerIdByRelId(shard);
	FeedRow *row = feed_of_group(def, server);

	if (row == NULL)
		row = feed_of_load(def->load_id, server);
	if (row == NULL)
		row = create_feed(def, server);
	member = palloc(sizeof(FeedMember));
	*member = (FeedMember){.load_id = def->load_id, .shard = shard, .feed_id = row->feed_id};
	record_save(&feed_member_type, member);
	return member;
}

/* Ends a membership, and with the last one the feed. A partial restore may have left out a member's load. */
static void
leave(const Definition *def, FeedMember *member)
{
	FeedRow *row = feed_locked(member->feed_id, true);
	Oid server = server_of(member->shard);

	record_delete(&feed_member_type, member);
	if (row == NULL)
		return;
	each (FeedMember, other, feed_members(row->feed_id))
		if (other->load_id == member->load_id || definition_by_id(other->load_id) ||
			TransactionIdIsCurrentTransactionId(other->stored.xmin))
			return;
	each (FeedMember, orphan, feed_members(row->feed_id))
		record_delete(&feed_member_type, orphan);
	row->owner = def->owner;
	feed_retire(row, server);
	record_delete(&feed_type, row);
}

/* Takes one shard of a load out of its feed, or with InvalidOid all. The caller holds the load's lock. */
void
feeds_leave(const Definition *def, Oid shard)
{
	each (FeedMember, member, memberships_of(def->load_id))
		if (!OidIsValid(shard) || member->shard == shard)
			leave(def, member);
}

/*
 * Gives each shard of a load that is being defined or edited its feed, and takes former shards out of theirs.
 * Refuses a server on which the feed could have no slot.
 */
void
feeds_define(const Definition *def, const List *sources)
{
	List *shards = NIL;

	each (Source, source, sources)
	{
		FeedRow *row = feed_locked(feed_join(def, source->relid)->feed_id, true);
		List *members = feed_members(row->feed_id);
		bool is_checked = false;

		/* A mirror defines hundreds of members at once, and one question serves them all. */
		each (FeedMember, other, members)
			is_checked |=
				other->load_id != def->load_id && TransactionIdIsCurrentTransactionId(other->stored.xmin);
		if (!is_checked)
			slot_check_server(source->remote, list_length(members) == 1 && row->slot_name == NULL, def->name);
		shards = lappend_oid(shards, source->relid);
	}
	each (FeedMember, member, memberships_of(def->load_id))
		if (!list_member_oid(shards, member->shard))
			leave(def, member);
}

/*
 * Follows a load into another group. It keeps its feed, and so loses nothing, unless that group reads the
 * same server through another. A load that leaves a group thus goes on sharing that group's slot.
 */
void
feeds_follow_group(const Definition *def, State *state)
{
	each (FeedMember, member, memberships_of(def->load_id))
	{
		Oid server = server_of(member->shard);
		FeedRow *row = OidIsValid(server) ? feed_of_group(def, server) : NULL;

		if (row == NULL || row->feed_id == member->feed_id)
			continue;
		if (member->era != 0)
			state_doubt(state, FEED_WAS_SWITCHED);
		leave(def, member);
		(void) feed_join(def, member->shard);
	}
}

/* Returns the FeedMembers whose loads have another owner than those that keep the feed. */
static List *
strangers_in(const FeedRow *row)
{
	List *members = feed_members(row->feed_id);
	List *strangers = NIL;
	Oid keeper = InvalidOid;

	each (FeedMember, member, members)
	{
		Definition *def = definition_by_id(member->load_id);

		if (def && (!OidIsValid(keeper) || def->owner == row->owner))
			keeper = def->owner;
	}
	each (FeedMember, member, members)
	{
		Definition *def = definition_by_id(member->load_id);

		if (def && def->owner != keeper)
			strangers = lappend(strangers, member);
	}
	return strangers;
}

/*
 * Parts the loads that share a feed and no longer an owner, at the end of an UPDATE of owners. Otherwise one
 * role could hold up the other's runs and move its slot.
 */
void
feeds_follow_owners(void)
{
	List *parted = NIL;

	if (!catalog_has("feed"))
		return;
	each (FeedRow, row, record_find(&feed_type, NULL, 0))
		each (FeedMember, stranger, strangers_in(row))
		{
			catalog_lock(LOCK_LOAD, stranger->load_id, ExclusiveLock, true);

			Definition *def = definition_by_id(stranger->load_id);
			FeedMember *member = membership_of(stranger->load_id, stranger->shard);

			if (def == NULL || member == NULL || member->feed_id != row->feed_id)
				continue;
			if (member->era != 0)
			{
				State *state = state_of(def);

				state_doubt(state, FEED_WAS_SWITCHED);
				record_save(&state_type, state);
			}
			leave(def, member);
			interests_forget_unused(def->load_id);
			parted = lappend(parted, member);
		}

	/* Only now can none of them follow its group back into the same feed. */
	each (FeedMember, member, parted)
		if (OidIsValid(server_of(member->shard)))
			(void) feed_join(definition_by_id(member->load_id), member->shard);
}

/* Says whether the load has a feed that no active load reads. */
bool
feeds_are_paused(int32 load_id)
{
	each (FeedMember, own, memberships_of(load_id))
	{
		bool is_read = false;

		each (FeedMember, member, feed_members(own->feed_id))
		{
			Definition *def = is_read ? NULL : definition_by_id(member->load_id);

			is_read |= def && def->active;
		}
		if (!is_read)
			return true;
	}
	return false;
}
