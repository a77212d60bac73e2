/*
 * The options of a load. This list makes the members of Definition, the fields of its record and the rules in
 * option_rules. To add an option, add its line here, and its column and argument to the update script.
 *
 *     OPTION(name, kind, default, choices, group, effect)
 *
 * kind     The FieldKind. Numbers and times that can be NULL are TEXT.
 * default  The value in place of NULL. Those that depend on the tables are worked out in api/defaults.c.
 * choices  The values that it may have, if they are few. The lists in run/registry.c give those of the types.
 * group    The OptionGroup that a delta type or write mode has to accept for the option to be given.
 * effect   The OptionEffect of changing it.
 *
 * There is no include guard, since each user defines OPTION in its own way.
 */

/* clang-format off */
OPTION(name,                TEXT, NULL,      NULL,                         FOR_ALL,            CHANGES_OPERATION)
OPTION(source,              OID,  NULL,      NULL,                         FOR_ALL,            CHANGES_POSITION)
OPTION(target,              OID,  NULL,      NULL,                         FOR_ALL,            CHANGES_ROWS)
OPTION(delta_type,          TEXT, NULL,      NULL,                         FOR_ALL,            CHANGES_POSITION)
OPTION(write_mode,          TEXT, NULL,      NULL,                         FOR_ALL,            CHANGES_ROWS)
OPTION(key_columns,         LIST, NULL,      NULL,                         FOR_ALL,            CHANGES_ROWS)
OPTION(delta_column,        TEXT, NULL,      NULL,                         FOR_DELTA_COLUMN,   CHANGES_POSITION)
OPTION(aux_column,          TEXT, NULL,      NULL,                         FOR_SECOND_COLUMN,  CHANGES_POSITION)
OPTION(alternate_column,    TEXT, NULL,      NULL,                         FOR_SECOND_COLUMN,  CHANGES_POSITION)
OPTION(delta_expression,    TEXT, NULL,      NULL,                         FOR_COMPUTED_VALUE, CHANGES_POSITION)
OPTION(max_expression,      TEXT, NULL,      NULL,                         FOR_COMPUTED_VALUE, CHANGES_LATER_RUNS)
OPTION(lookback,            TEXT, NULL,      NULL,                         FOR_MARK,           CHANGES_LATER_RUNS)
OPTION(history_table,       OID,  NULL,      NULL,                         FOR_PERIODS,        CHANGES_POSITION)
OPTION(period_columns,      LIST, NULL,      NULL,                         FOR_PERIODS,        CHANGES_POSITION)
OPTION(queued_only,         BOOL, NULL,      NULL,                         FOR_ANNOUNCEMENTS,  CHANGES_LATER_RUNS)
OPTION(skip_initial_load,   BOOL, NULL,      NULL,                         FOR_ALL,            CHANGES_LATER_RUNS)
OPTION(filter,              TEXT, NULL,      NULL,                         FOR_ALL,            MAY_CHANGE_ROWS)
OPTION(subset,              TEXT, "general", "general, delta",             FOR_ALL,            MAY_CHANGE_ROWS)
OPTION(target_filter,       TEXT, NULL,      NULL,                         FOR_ALL,            CHANGES_ROWS)
OPTION(columns,             TEXT, NULL,      NULL,                         FOR_ALL,            CHANGES_ROWS)
OPTION(ignore_changes,      LIST, NULL,      NULL,                         FOR_COMPARING,      MAY_CHANGE_ROWS)
OPTION(order_by,            TEXT, NULL,      NULL,                         FOR_ALL,            MAY_CHANGE_ROWS)
OPTION(deletes,             TEXT, "auto",    "auto, delete, mark, ignore", FOR_ALL,            MAY_CHANGE_ROWS)
OPTION(max_delete_fraction, TEXT, NULL,      NULL,                         FOR_ALL,            CHANGES_LATER_RUNS)
OPTION(run_id_column,       TEXT, NULL,      NULL,                         FOR_ALL,            CHANGES_LATER_RUNS)
OPTION(tracking_table,      OID,  NULL,      NULL,                         FOR_ALL,            CHANGES_ROWS)
OPTION(command,             TEXT, NULL,      NULL,                         FOR_COMMAND,        CHANGES_LATER_RUNS)
OPTION(batch_size,          TEXT, NULL,      NULL,                         FOR_ALL,            CHANGES_LATER_RUNS)
OPTION(workers,             TEXT, "1",       NULL,                         FOR_ALL,            CHANGES_LATER_RUNS)
OPTION(partition_column,    TEXT, NULL,      NULL,                         FOR_ALL,            CHANGES_LATER_RUNS)
OPTION(partition_bounds,    LIST, NULL,      NULL,                         FOR_ALL,            CHANGES_LATER_RUNS)
OPTION(on_schema_change,    TEXT, NULL,      "add, ignore, fail",          FOR_ALL,            CHANGES_LATER_RUNS)
OPTION(enable_reload,       BOOL, NULL,      NULL,                         FOR_ALL,            CHANGES_OPERATION)
OPTION(schedule,            TEXT, NULL,      NULL,                         FOR_ALL,            CHANGES_OPERATION)
OPTION(active,              BOOL, NULL,      NULL,                         FOR_ALL,            CHANGES_OPERATION)
OPTION(owner,               OID,  NULL,      NULL,                         FOR_ALL,            CHANGES_LATER_RUNS)
OPTION(search_path,         TEXT, NULL,      NULL,                         FOR_ALL,            CHANGES_LATER_RUNS)
OPTION(time_zone,           TEXT, NULL,      NULL,                         FOR_ALL,            CHANGES_ROWS)
OPTION(date_order,          TEXT, NULL,      "dmy, mdy, ymd",              FOR_ALL,            CHANGES_ROWS)
OPTION(load_group,          TEXT, NULL,      NULL,                         FOR_ALL,            CHANGES_OPERATION)
OPTION(by_name,             BOOL, NULL,      NULL,                         FOR_ALL,            CHANGES_LATER_RUNS)
OPTION(max_rejects,         INT8, NULL,      NULL,                         FOR_ALL,            CHANGES_LATER_RUNS)
OPTION(valid_from,          TEXT, NULL,      NULL,                         FOR_VERSIONS,       CHANGES_ROWS)
OPTION(first_valid_from,    TEXT, NULL,      NULL,                         FOR_VERSIONS,       CHANGES_LATER_RUNS)
OPTION(follow,              TEXT, NULL,      NULL,                         FOR_VIEWS,          CHANGES_ROWS)
OPTION(publication,         TEXT, NULL,      NULL,                         FOR_PUBLICATIONS,   CHANGES_POSITION)
/* clang-format on */
