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

typedef struct ServerSetting
{
	char *name;
	char *value;
	GucSource source;
	GucContext context;
} ServerSetting;

/* A list of struct config_generic, with the placeholders for custom settings. */
static List *
all_variables(void)
{
	List *list = NIL;
#if PG_VERSION_NUM < 160000
	int count = GetNumConfigOptions();
	struct config_generic **variables = get_guc_variables();
#else
	int count;
	struct config_generic **variables = get_guc_variables(&count);
#endif

	for (int i = 0; i < count; i++)
		list = lappend(list, variables[i]);
	return list;
}

/* Call before connecting: the server does not remember a value that a role's setting has replaced. */
List *
settings_of_server(void)
{
	List *settings = NIL;

	each (struct config_generic, variable, all_variables())
	{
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
 * Takes back what the role that connected has brought along, also as the value that RESET leads to. The
 * caller is still that role, a superuser.
 */
void
settings_forget_role(const List *server_settings)
{
	each (struct config_generic, variable, all_variables())
	{
		ServerSetting before = {.source = PGC_S_DEFAULT, .context = PGC_SUSET};

		if (variable->source != PGC_S_USER && variable->source != PGC_S_DATABASE_USER)
			continue;
		each (ServerSetting, setting, server_settings)
			if (same_text(setting->name, variable->name))
				before = *setting;

		/* A weaker source cannot replace a stronger. The server does this too, when a line leaves its file.
		 */
		variable->source = variable->reset_source = PGC_S_DEFAULT;
		SetConfigOption(variable->name, before.value, before.context, before.source);
	}

	/* This default is worked out while connecting, so it is not among the server's settings. */
	SetConfigOption("client_encoding", GetDatabaseEncodingName(), PGC_BACKEND, PGC_S_DYNAMIC_DEFAULT);
}

/* Does what a login of the role would. The database's settings may have been hidden by the other role's. */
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

/* Copies of the rows that a login of the role would get, the weakest first. The role may be invalid. */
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

/* Changes whenever ALTER DATABASE or ALTER ROLE changes what a new connection of the role would get. */
uint64
settings_fingerprint(Oid role)
{
	Relation table = table_open(DbRoleSettingRelationId, AccessShareLock);
	uint64 fingerprint = 0;

	each (HeapTupleData, row, rows_for(table, role))
		fingerprint = hash_combine64(fingerprint, HeapTupleHeaderGetRawXmin(row->t_data));
	table_close(table, AccessShareLock);
	return fingerprint;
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
