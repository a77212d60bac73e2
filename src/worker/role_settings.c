/* The settings that ALTER ROLE and ALTER DATABASE give to a load's owner in the current database. */
#include "delta_load.h"

#include "access/genam.h"
#include "catalog/pg_db_role_setting.h"
#include "common/hashfn.h"
#include "mb/pg_wchar.h"
#include "utils/fmgroids.h"
#include "utils/guc_tables.h"

#include "worker/role_settings.h"

/* The rows of pg_db_role_setting that a login gets, the weakest first. */
static const struct
{
	bool of_database;
	bool of_role;
	GucSource source;
} levels[] = {{false, false, PGC_S_GLOBAL},
			  {true, false, PGC_S_DATABASE},
			  {false, true, PGC_S_USER},
			  {true, true, PGC_S_DATABASE_USER}};

/* A setting as it was before the process connected, in the terms of SetConfigOption(). */
typedef struct ServerSetting
{
	char *name;
	char *value;
	GucSource source;   /* where the value comes from, such as the configuration file */
	GucContext context; /* with what authority it was set */
} ServerSetting;

/*
 * Returns a ServerSetting for each setting that is not at its default, and that a role could override. Call
 * this before connecting: the server does not remember a value that a role's setting has replaced.
 */
List *
settings_of_server(void)
{
	List *settings = NIL;
	int count;
	struct config_generic **variables = all_settings(&count);

	for (int i = 0; i < count; i++)
	{
		const struct config_generic *variable = variables[i];

		if (variable->source == PGC_S_DEFAULT || variable->context < PGC_SUSET)
			continue;

		const char *value = GetConfigOption(variable->name, false, false);
		ServerSetting *setting = palloc(sizeof(ServerSetting));

		*setting = (ServerSetting){pstrdup(variable->name), value ? pstrdup(value) : NULL, variable->source,
								   variable->scontext};
		settings = lappend(settings, setting);
	}
	return settings;
}

/*
 * Takes back the settings that the role which connected has brought along, also as the values that RESET
 * leads to. The caller is still that role, a superuser, and commits the transaction.
 */
void
settings_forget_role(const List *server_settings)
{
	int count;
	struct config_generic **variables = all_settings(&count);

	for (int i = 0; i < count; i++)
	{
		struct config_generic *variable = variables[i];
		ServerSetting before = {.source = PGC_S_DEFAULT, .context = PGC_SUSET};

		if (variable->source != PGC_S_USER && variable->source != PGC_S_DATABASE_USER)
			continue;
		each (ServerSetting, setting, server_settings)
			if (same_text(setting->name, variable->name))
				before = *setting;

		/*
		 * No function lets a weaker source replace a stronger one. So the value for RESET is marked as the
		 * weakest, replaced, and then brought into force by a RESET. Only the server may change `source`,
		 * by which it keeps the list of settings that parallel workers get. The few settings that refuse a
		 * RESET, such as transaction_isolation, do not outlast a transaction.
		 */
		variable->reset_source = PGC_S_DEFAULT;
		SetConfigOption(variable->name, before.value, before.context, before.source);
		(void) set_config_option(variable->name, NULL, PGC_SUSET, PGC_S_SESSION, GUC_ACTION_SET, true, LOG,
								 false);
	}

	/* This default is worked out while connecting, so it is not among the server's settings. */
	SetConfigOption("client_encoding", GetDatabaseEncodingName(), PGC_BACKEND, PGC_S_DYNAMIC_DEFAULT);
}

/*
 * Applies the settings that a login of the role would get. That includes the database's, which the role that
 * connected may have hidden.
 */
void
settings_apply_role(Oid role)
{
	Relation table = table_open(DbRoleSettingRelationId, AccessShareLock);
	Snapshot snapshot = RegisterSnapshot(GetCatalogSnapshot(DbRoleSettingRelationId));

	for (size_t i = 0; i < lengthof(levels); i++)
		ApplySetting(snapshot, levels[i].of_database ? MyDatabaseId : InvalidOid,
					 levels[i].of_role ? role : InvalidOid, table, levels[i].source);
	UnregisterSnapshot(snapshot);
	table_close(table, AccessShareLock);
}

/*
 * Returns copies of the rows that a login of the role would get, the weakest first. The role may be invalid.
 */
static List *
rows_for(Relation table, Oid role)
{
	List *rows = NIL;

	for (size_t i = 0; i < lengthof(levels); i++)
	{
		ScanKeyData keys[2];

		if (levels[i].of_role && !OidIsValid(role))
			continue;
		ScanKeyInit(&keys[0], Anum_pg_db_role_setting_setdatabase, BTEqualStrategyNumber, F_OIDEQ,
					ObjectIdGetDatum(levels[i].of_database ? MyDatabaseId : InvalidOid));
		ScanKeyInit(&keys[1], Anum_pg_db_role_setting_setrole, BTEqualStrategyNumber, F_OIDEQ,
					ObjectIdGetDatum(levels[i].of_role ? role : InvalidOid));

		SysScanDesc scan =
			systable_beginscan(table, DbRoleSettingDatidRolidIndexId, true, NULL, lengthof(keys), keys);
		HeapTuple tuple = systable_getnext(scan);

		if (tuple)
			rows = lappend(rows, heap_copytuple(tuple));
		systable_endscan(scan);
	}
	return rows;
}

/*
 * Returns a number that changes whenever ALTER DATABASE or ALTER ROLE changes what a new connection of the
 * role would get.
 */
uint64
settings_version(Oid role)
{
	Relation table = table_open(DbRoleSettingRelationId, AccessShareLock);
	uint64 version = 0;

	each (HeapTupleData, row, rows_for(table, role))
		version = hash_combine64(version, HeapTupleHeaderGetRawXmin(row->t_data));
	table_close(table, AccessShareLock);
	return version;
}

/*
 * Would a worker of this role find delta_load.paused on? The session's own value will not do: it is the one
 * from when it connected, or whatever it has set since. Every role may read the catalog that is read here.
 */
bool
settings_say_paused(Oid role)
{
	static const char prefix[] = EXTENSION_NAME ".paused=";
	Relation table = table_open(DbRoleSettingRelationId, AccessShareLock);
	bool paused = false;

	each (HeapTupleData, row, rows_for(table, role))
	{
		bool null;
		Datum settings = heap_getattr(row, Anum_pg_db_role_setting_setconfig, RelationGetDescr(table), &null);

		if (null)
			continue;
		each (char, setting, array_to_texts(settings))
			if (pg_strncasecmp(setting, prefix, strlen(prefix)) == 0)
				(void) parse_bool(setting + strlen(prefix), &paused);
	}
	table_close(table, AccessShareLock);
	return paused;
}
