/* The connections and snapshots under which one or several loads read their sources. */
#ifndef DELTA_LOAD_SCAN_SCOPE_H
#define DELTA_LOAD_SCAN_SCOPE_H

#include "load/load.h"

typedef struct ReadScope
{
	Connections *connections;
	List *loads;         /* Load: those whose sources are locked before a snapshot is taken */
	Snapshot snapshot;   /* of this server; NULL until something is read */
	struct Sieve *sieve; /* if set, the scans of its only load go on after a bad row */
	bool needs_latest;   /* it has to be a new snapshot, even under REPEATABLE READ */
} ReadScope;

extern ReadScope *scope_create(void);
extern void scope_add(ReadScope *scope, Load *load);
extern Snapshot scope_snapshot(ReadScope *scope, const Source *source);
extern void scope_check_reading(const ReadScope *scope, const Load *load);
extern void scope_drop_snapshots(ReadScope *scope);
extern void scope_close(ReadScope *scope);

#endif
