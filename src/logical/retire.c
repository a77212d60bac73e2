/*
 * Dropping the slot of a feed that goes. That happens once the commit is certain, with the login of the last
 * member's owner. Whatever stands in the way gives a warning with the statement to run.
 */
#include "delta_load.h"

#include "catalog/pg_class.h"
#include "catalog/pg_user_mapping.h"
#include "foreign/foreign.h"
#include "utils/syscache.h"

#include "logical/retire.h"
#include "logical/slot.h"
#include "util/housekeeping.h"

/* The login for one feed, or why there is none. */
typedef struct FeedLogin
{
	int32 feed_id;
	Oid server;
	Oid role;
	Login *login;
	char *problem;
} FeedLogin;

/* The logins that user mappings gave before this transaction dropped them, in TopTransactionContext. */
static List *remembered;

static void
prepare_login(void *arg)
{
	FeedLogin *wanted = arg;

	wanted->login = login_prepare(wanted->server, wanted->role);
}

/*
 * Works out a feed's login from the catalogs. If `server` is invalid, it looks up the server name that the
 * feed has stored.
 */
static FeedLogin
current_login(const FeedRow *row, Oid server)
{
	FeedLogin found = {.feed_id = row->feed_id, .role = row->owner, .problem = "The foreign server is gone."};

	found.server = OidIsValid(server) ? server : get_foreign_server_oid(row->server, true);
	if (!OidIsValid(found.server))
		return found;

	ErrorData *error = try_unless_cancelled(prepare_login, &found);

	found.problem = error ? error->message : NULL;
	return found;
}

/* Warns of a slot that a feed no longer uses, and that only the user can know to be nobody else's. */
void
warn_of_left_slot(const FeedRow *row, const char *slot)
{
	ereport(WARNING, errmsg("replication slot \"%s\" of server \"%s\" is left as it is", slot, row->server),
			errdetail(
				"It was made by a database of which this one is a copy or a successor, or where the foreign "
				"server led before."),
			errhint("Unless it is still in use, %s", slot_drop_hint(slot)));
}

/* Has a feed's slot dropped at the commit. `server` is InvalidOid if no foreign table tells it any more. */
void
feed_retire(const FeedRow *row, Oid server)
{
	char *slot = slot_name_here(row->token);
	bool is_known = same_text(row->slot_name, slot);
	FeedLogin found = current_login(row, server);

	if (row->left_slot)
		warn_of_left_slot(row, row->left_slot);
	if (row->slot_name && !is_known)
		warn_of_left_slot(row, row->slot_name);
	each (FeedLogin, earlier, remembered)
		if (found.login == NULL && earlier->feed_id == row->feed_id)
			found.login = earlier->login;

	Errand errand = slot_drop_errand(found.login, row->server, slot, is_known ? row->source_system : NULL);

	/* A slot that is not on record exists only if a run has crashed, so that is not worth a warning. */
	if (!is_known)
		errand.message = NULL;
	if (found.login)
		errand_schedule(errand);
	else if (is_known)
		ereport(WARNING, errmsg_internal("%s", errand.message), errdetail_internal("%s", found.problem),
				errhint("%s", errand.hint));
}

static void
forget_logins(void *arg)
{
	remembered = NIL;
}

/*
 * Remembers the logins of the feeds on a mapping's server. DROP ... CASCADE may take it before their loads.
 */
static void
remember_logins(Oid mapping)
{
	HeapTuple tuple = SearchSysCache1(USERMAPPINGOID, ObjectIdGetDatum(mapping));

	if (!HeapTupleIsValid(tuple))
		return;

	Oid server = ((Form_pg_user_mapping) GETSTRUCT(tuple))->umserver;

	ReleaseSysCache(tuple);
	each (FeedRow, row, record_find(&feed_type, NULL, 0))
	{
		if (get_foreign_server_oid(row->server, true) != server)
			continue;

		FeedLogin found = current_login(row, server);

		if (found.login == NULL)
			continue;

		MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
		MemoryContextCallback *reset = palloc0(sizeof(MemoryContextCallback));

		reset->func = forget_logins;
		MemoryContextRegisterResetCallback(TopTransactionContext, reset);
		remembered = lappend(remembered, memcpy(palloc(sizeof(FeedLogin)), &found, sizeof(FeedLogin)));
		MemoryContextSwitchTo(caller);
	}
}

/*
 * Is told of each object that is about to be dropped, in the middle of the command. The table of feeds goes
 * only with the extension, and then all slots have to go.
 */
void
feeds_before_drop(Oid class, Oid id)
{
	if ((class != UserMappingRelationId && class != RelationRelationId) || !catalog_has("feed"))
		return;
	if (class == UserMappingRelationId)
		remember_logins(id);
	else if (id == catalog_relid("feed"))
		each (FeedRow, row, record_find(&feed_type, NULL, 0))
			feed_retire(row, InvalidOid);
}
