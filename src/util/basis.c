/*
 * Telling whether something that was worked out from the system catalogs still holds. Invalidation messages
 * are only numbered as they arrive, so their cost does not depend on how much is kept. A Basis is taken
 * before the work begins, so a change that arrives in the middle of it counts too.
 */
#include "delta_load.h"

#include "utils/syscache.h"

#include "util/basis.h"

/* Relations that share a slot make each other's results stale, which only costs time. */
#define SLOTS 16384

/* The number of the latest invalidation: of any kind, for each relation, and of those that concern all. */
static uint64 latest = 1;
static uint64 latest_for_relation[SLOTS];
static uint64 latest_for_all = 1;

/* The value of `latest` when the previous transaction ended, or 0 if that is not known. */
static uint64 before_transaction;

static void
relation_changed(Datum arg, Oid relid)
{
	if (OidIsValid(relid))
		latest_for_relation[relid % SLOTS] = ++latest;
	else
		latest_for_all = ++latest;
}

static void
object_changed(Datum arg, int cache_id, uint32 hash)
{
	latest_for_all = ++latest;
}

static void
transaction_ends(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT)
		before_transaction = latest;
}

/* Returns a basis, with no relations yet, for work that is about to scan the catalogs as they are now. */
Basis
basis_for_scans(void)
{
	static const int catalogs[] = {PROCOID,        TYPEOID,  OPEROID, NAMESPACEOID, FOREIGNSERVEROID,
								   USERMAPPINGOID, SEQRELID, ENUMOID, AUTHOID,      AUTHMEMROLEMEM};
	static bool listening;

	if (!listening)
	{
		RegisterXactCallback(transaction_ends, NULL);
		CacheRegisterRelcacheCallback(relation_changed, 0);
		for (size_t i = 0; i < lengthof(catalogs); i++)
			CacheRegisterSyscacheCallback(catalogs[i], object_changed, 0);
		listening = true;
	}
	return (Basis){.as_of = latest};
}

/*
 * Does the same for work that uses SQL, which may show the catalogs as they were when the transaction began.
 */
Basis
basis_for_statements(void)
{
	Basis basis = basis_for_scans();

	if (IsolationUsesXactSnapshot())
		basis.as_of = before_transaction;
	return basis;
}

/* Says whether nothing in the basis has changed, by all that has been committed so far. */
bool
basis_holds(Basis *basis)
{
	AcceptInvalidationMessages();
	if (basis->as_of == latest)
		return true;
	if (basis->as_of < latest_for_all || basis->relids == NIL)
		return false;
	foreach_oid (relid, basis->relids)
		if (basis->as_of < latest_for_relation[relid % SLOTS])
			return false;
	basis->as_of = latest;
	return true;
}
