/* Every difference between the supported PostgreSQL versions, 15 to 18. */
#ifndef DELTA_LOAD_COMPAT_H
#define DELTA_LOAD_COMPAT_H

#if PG_VERSION_NUM < 150000
#error "delta_load needs PostgreSQL 15 or later"
#endif

#if PG_VERSION_NUM < 160000
#undef PGDLLEXPORT
#define PGDLLEXPORT __attribute__((visibility("default")))
#undef PG_FUNCTION_INFO_V1
#define PG_FUNCTION_INFO_V1(name)                                                                            \
	extern PGDLLEXPORT Datum name(PG_FUNCTION_ARGS);                                                         \
	extern PGDLLEXPORT const Pg_finfo_record *pg_finfo_##name(void);                                         \
	const Pg_finfo_record *pg_finfo_##name(void)                                                             \
	{                                                                                                        \
		static const Pg_finfo_record record = {1};                                                           \
		return &record;                                                                                      \
	}                                                                                                        \
	extern int no_such_variable
#define owns_relation(relid, role) pg_class_ownercheck(relid, role)
#define may_execute(function, role) (pg_proc_aclcheck(function, role, ACL_EXECUTE) == ACLCHECK_OK)
#define may_connect(database, role) (pg_database_aclcheck(database, role, ACL_CONNECT) == ACLCHECK_OK)
#define may_use_schema(schema, role) (pg_namespace_aclcheck(schema, role, ACL_USAGE) == ACLCHECK_OK)
#define may_use_server(server, role) (pg_foreign_server_aclcheck(server, role, ACL_USAGE) == ACLCHECK_OK)
#define insert_index_entries(info, slot, estate, update, which)                                              \
	ExecInsertIndexTuples(info, slot, estate, update, false, NULL, NIL)
#define needs_index_entries(which) (which)
#define parse_type_name(name) typeStringToTypeName(name)
#define all_settings(count) (*(count) = GetNumConfigOptions(), get_guc_variables())
#define backend_status_at(index) pgstat_fetch_stat_local_beentry(index)
#define ALL_INDEXES true
typedef bool UpdatedIndexes;
#else
#include "varatt.h"
#define owns_relation(relid, role) object_ownercheck(RelationRelationId, relid, role)
#define may_execute(function, role)                                                                          \
	(object_aclcheck(ProcedureRelationId, function, role, ACL_EXECUTE) == ACLCHECK_OK)
#define may_connect(database, role)                                                                          \
	(object_aclcheck(DatabaseRelationId, database, role, ACL_CONNECT) == ACLCHECK_OK)
#define may_use_server(server, role)                                                                         \
	(object_aclcheck(ForeignServerRelationId, server, role, ACL_USAGE) == ACLCHECK_OK)
#define may_use_schema(schema, role)                                                                         \
	(object_aclcheck(NamespaceRelationId, schema, role, ACL_USAGE) == ACLCHECK_OK)
#define insert_index_entries(info, slot, estate, update, which)                                              \
	ExecInsertIndexTuples(info, slot, estate, update, false, NULL, NIL, (which) == TU_Summarizing)
#define needs_index_entries(which) ((which) != TU_None)
#define parse_type_name(name) typeStringToTypeName(name, NULL)
#define all_settings(count) get_guc_variables(count)
#define backend_status_at(index) pgstat_get_local_beentry_by_index(index)
#define ALL_INDEXES TU_All
#define UpdatedIndexes TU_UpdateIndexes
/* The client's login is described in a header that needs Kerberos's, which server packages do not bring. */
#if !defined(ENABLE_GSS) || __has_include(<gssapi/gssapi.h>)
#define HAVE_CLIENT_LOGIN
#endif
#endif

#if PG_VERSION_NUM < 170000
#define rebuild_index(index, persistence, params) reindex_index(index, false, persistence, params)
#define lock_held_by_me(tag, mode) LockHeldByMe(tag, mode)
#define TransamVariables ShmemVariableCache
#define lock_backend(lock) ((lock)->backend)
#define lock_local_xid(lock) ((lock)->lxid)
#define sets_generation_expression(command) false
#else
#define rebuild_index(index, persistence, params) reindex_index(NULL, index, false, persistence, params)
#define lock_held_by_me(tag, mode) LockHeldByMe(tag, mode, false)
#define sets_generation_expression(command) ((command)->subtype == AT_SetExpression)
#define lock_backend(lock) ((lock)->vxid.procNumber)
#define lock_local_xid(lock) ((lock)->vxid.localTransactionId)
#define HAVE_LIBPQSRV_CANCEL
#endif

/* The executor, as direct writes use it. */
#if PG_VERSION_NUM < 160000
typedef struct RangeTblEntry RelationRights;
#define add_relation_rights(list, entry) (*(list) = NIL, (entry))
#define check_relation_rights(entries, list) ExecCheckRTPerms(entries, true)
#define init_range_table(estate, entries, list) ExecInitRangeTable(estate, entries)
#define root_to_child_map(info, estate) ((info)->ri_RootToPartitionMap)
#define set_root_to_child_map(info, map) ((info)->ri_RootToPartitionMap = (map))
#define before_update_triggers(estate, epq, info, tid, slot)                                                 \
	ExecBRUpdateTriggers(estate, epq, info, tid, NULL, slot, NULL)
#define before_delete_triggers(estate, epq, info, tid)                                                       \
	ExecBRDeleteTriggers(estate, epq, info, tid, NULL, NULL)
#else
#define RelationRights RTEPermissionInfo
#define add_relation_rights(list, entry) addRTEPermissionInfo(list, entry)
#define check_relation_rights(entries, list) ExecCheckPermissions(entries, list, true)
#define root_to_child_map(info, estate) ExecGetRootToChildMap(info, estate)
#define set_root_to_child_map(info, map) ((void) 0)
#if PG_VERSION_NUM < 180000
#define init_range_table(estate, entries, list) ExecInitRangeTable(estate, entries, list)
#define before_update_triggers(estate, epq, info, tid, slot)                                                 \
	ExecBRUpdateTriggers(estate, epq, info, tid, NULL, slot, NULL, NULL)
#define before_delete_triggers(estate, epq, info, tid)                                                       \
	ExecBRDeleteTriggers(estate, epq, info, tid, NULL, NULL, NULL, NULL)
#else
#define init_range_table(estate, entries, list)                                                              \
	ExecInitRangeTable(estate, entries, list, bms_make_singleton(1))
#define before_update_triggers(estate, epq, info, tid, slot)                                                 \
	ExecBRUpdateTriggers(estate, epq, info, tid, NULL, slot, NULL, NULL, false)
#define before_delete_triggers(estate, epq, info, tid)                                                       \
	ExecBRDeleteTriggers(estate, epq, info, tid, NULL, NULL, NULL, NULL, false)
#endif
#endif

/* Loops over a list of OIDs. The server has this from version 17 on. */
#ifndef foreach_oid
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define foreach_oid(var, list)                                                                               \
	for (Oid var = InvalidOid, var##_once = 1; var##_once; var##_once = 0)                                   \
		for (ForEachState var##_state = {(list), 0};                                                         \
			 var##_state.i < list_length(var##_state.l) &&                                                   \
			 (var = list_nth_oid(var##_state.l, var##_state.i), true);                                       \
			 var##_state.i++)
/* NOLINTEND(bugprone-macro-parentheses) */
#endif

#if PG_VERSION_NUM < 180000
#define begin_index_scan(heap, index, snapshot, keys) index_beginscan(heap, index, snapshot, keys, 0)
#define expand_virtual_columns(expression, table) (expression)
#define spell_out_grouping(query) ((void) 0)
#define run_executor(query) ExecutorRun(query, ForwardScanDirection, 0, true)
#else
#define expand_virtual_columns(expression, table) expand_generated_columns_in_expr(expression, table, 1)
#define begin_index_scan(heap, index, snapshot, keys) index_beginscan(heap, index, snapshot, NULL, keys, 0)
#define run_executor(query) ExecutorRun(query, ForwardScanDirection, 0)
#define HAVE_SCRAM_PASSTHROUGH
/* Puts a parsed query's grouped expressions in place of the references to them. */
#define spell_out_grouping(query)                                                                            \
	((query)->targetList = (List *) flatten_group_exprs(NULL, query, (Node *) (query)->targetList),          \
	 (query)->havingQual = flatten_group_exprs(NULL, query, (query)->havingQual))
#endif

#endif
