\echo Use "ALTER EXTENSION delta_load UPDATE" to load this file. \quit

-- Users may have views on the public objects, and grants of their own. So those objects are replaced and never
-- dropped, and nothing is granted or revoked on them: that would make users' grants part of the extension, and so
-- leave them out of dumps. A new column of a dumped table needs a default or NULL, since older dumps lack it.

-- Other roles may have been allowed to create functions in the extension's schema.
SET LOCAL search_path = pg_catalog, pg_temp;

-- The writers of tracked tables read delta_load.capture, and would queue up behind a lock that waits. So the locks
-- are taken in short attempts, for as long as the caller's lock_timeout allows.
DO $$
DECLARE
    patience text := current_setting('lock_timeout');
    began timestamptz := clock_timestamp();
BEGIN
    PERFORM set_config('lock_timeout', '50ms', true);
    LOOP
        BEGIN
            LOCK delta_load.definition, delta_load.state, delta_load.shard_position, delta_load.ledger,
                 delta_load.known_value, delta_load.announcement, delta_load.capture, delta_load.capture_reader;
            EXIT;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            IF patience <> '0' AND clock_timestamp() > began + patience::interval THEN
                RAISE;
            END IF;
        END;
        PERFORM pg_sleep(0.2);
    END LOOP;
    PERFORM set_config('lock_timeout', patience, true);
END $$;

-- References to users' tables. With regclass, one table that a dump leaves out fails the restore of all loads.

CREATE TYPE delta_load.relation;
CREATE FUNCTION delta_load.relation_in(cstring) RETURNS delta_load.relation
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'delta_load_relation_in';
CREATE FUNCTION delta_load.relation_out(delta_load.relation) RETURNS cstring
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'delta_load_relation_out';
CREATE FUNCTION delta_load.relation_recv(internal) RETURNS delta_load.relation
LANGUAGE internal IMMUTABLE STRICT AS 'oidrecv';
CREATE FUNCTION delta_load.relation_send(delta_load.relation) RETURNS bytea
LANGUAGE internal IMMUTABLE STRICT AS 'oidsend';
CREATE TYPE delta_load.relation (
    INPUT = delta_load.relation_in, OUTPUT = delta_load.relation_out,
    RECEIVE = delta_load.relation_recv, SEND = delta_load.relation_send, LIKE = oid, CATEGORY = 'N');
CREATE CAST (delta_load.relation AS oid) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (delta_load.relation AS regclass) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (oid AS delta_load.relation) WITHOUT FUNCTION AS ASSIGNMENT;
CREATE CAST (regclass AS delta_load.relation) WITHOUT FUNCTION AS ASSIGNMENT;

-- A column cannot change its type while a view reads it, so two views are empty until they are defined again below.
DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('CREATE OR REPLACE VIEW %s AS SELECT %s', attrelid::regclass,
                      string_agg(format('NULL::%s AS %I', atttypid::regtype, attname), ', ' ORDER BY attnum))
        FROM pg_catalog.pg_attribute
        WHERE attrelid IN ('delta_load.loads'::regclass, 'delta_load.batches'::regclass) GROUP BY attrelid
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;

ALTER TABLE delta_load.definition
    ALTER source TYPE delta_load.relation,
    ALTER target TYPE delta_load.relation,
    ALTER history_table TYPE delta_load.relation,
    ALTER tracking_table TYPE delta_load.relation;
ALTER TABLE delta_load.shard_position ALTER shard TYPE delta_load.relation;
ALTER TABLE delta_load.ledger ALTER shard TYPE delta_load.relation;
ALTER TABLE delta_load.known_value ALTER shard TYPE delta_load.relation;
ALTER TABLE delta_load.announcement ALTER source TYPE delta_load.relation;
ALTER TABLE delta_load.capture ALTER source TYPE delta_load.relation, ALTER shadow TYPE delta_load.relation;

-- Private tables.

ALTER TABLE delta_load.definition
    ADD load_group text,
    ADD by_name boolean NOT NULL DEFAULT false,
    ADD max_rejects bigint NOT NULL DEFAULT 0,
    ADD valid_from text,
    ADD first_valid_from timestamptz,
    ADD follow jsonb,
    ADD publication text,
    ADD given_options text[],
    ADD made_target boolean NOT NULL DEFAULT false,
    ADD source_binding text[],
    ADD history_binding text[],
    ADD target_binding text[];
CREATE INDEX definition_load_group ON delta_load.definition (load_group);

-- Every DROP TABLE in the database looks for the loads that use the table.
CREATE INDEX definition_source ON delta_load.definition (source);
CREATE INDEX definition_target ON delta_load.definition (target);
CREATE INDEX definition_history_table ON delta_load.definition (history_table);
CREATE INDEX definition_tracking_table ON delta_load.definition (tracking_table);

ALTER TABLE delta_load.state
    ADD out_of_step text,
    ADD fresh_as_of timestamptz,
    ADD batches_as_of timestamptz,
    ADD source_names text[],
    ADD target_names text[],
    ADD history_names text[],
    ADD edited_from text[],
    ADD shape_key text[],
    ADD shape_premises text[];

UPDATE delta_load.state
SET source_names = ARRAY[source::regclass::text], target_names = nullif(ARRAY[target::regclass::text], '{NULL}'),
    history_names = nullif(ARRAY[history_table::regclass::text], '{NULL}')
FROM delta_load.definition WHERE definition.load_id = state.load_id;

ALTER TABLE delta_load.shard_position
    ADD ledger_basis text[],
    ADD backlog text[],
    ADD long_tail text,
    ADD sighting text[],
    ADD remainder text[],
    ADD published text[],
    ADD horizons text[],
    ADD next_horizons text[];

-- A table may have a watch for the loads of views, beside the capture by its key.
ALTER TABLE delta_load.capture
    ADD for_views boolean NOT NULL DEFAULT false,
    ADD slots text[],
    DROP CONSTRAINT capture_source_key,
    ADD CONSTRAINT capture_source_key UNIQUE (source, for_views);
ALTER TABLE delta_load.capture_reader ADD of_view boolean NOT NULL DEFAULT false, ADD columns text[];

-- src/writers/logged.c finds these columns by their position.
CREATE TABLE delta_load.logged_delete (
    load_id integer NOT NULL,
    digest uuid NOT NULL,
    returned boolean NOT NULL,
    PRIMARY KEY (load_id, digest)
);
SELECT pg_catalog.pg_extension_config_dump('delta_load.logged_delete', '');

-- src/writers/dates.c finds these columns by their position.
CREATE TABLE delta_load.version_date (
    load_id integer NOT NULL,
    digest uuid NOT NULL,
    date timestamptz NOT NULL,
    is_first boolean NOT NULL,
    PRIMARY KEY (load_id, digest, date)
);
SELECT pg_catalog.pg_extension_config_dump('delta_load.version_date', '');

CREATE TABLE delta_load.known_key (
    load_id integer NOT NULL,
    digest uuid NOT NULL,
    spelling text NOT NULL,
    PRIMARY KEY (load_id, digest)
);
SELECT pg_catalog.pg_extension_config_dump('delta_load.known_key', '');

-- These two are not dumped: a restored copy has no slot, and has to be reloaded.
CREATE TABLE delta_load.feed_interest (
    load_id integer NOT NULL,
    shard oid NOT NULL,
    feed_id integer NOT NULL,
    era bigint NOT NULL,
    origin text NOT NULL,
    publication text NOT NULL,
    stamp text NOT NULL,
    key_names text[] NOT NULL,
    key_numbers text[] NOT NULL,
    queued_to   bigint NOT NULL, -- an LSN up to which the queue is filled, if the feed is further back
    PRIMARY KEY (load_id, shard)
);

-- src/logical/key_queue.c finds these columns by their position.
CREATE TABLE delta_load.queued_keys (
    load_id integer NOT NULL,
    shard oid NOT NULL,
    netted boolean NOT NULL,
    place bigint NOT NULL,
    changes text NOT NULL
);
CREATE INDEX queued_keys_order ON delta_load.queued_keys (load_id, shard, netted, place);
ALTER TABLE delta_load.queued_keys ALTER changes SET STORAGE EXTERNAL, REPLICA IDENTITY FULL;

ALTER TABLE delta_load.run_log ADD rows_rejected bigint NOT NULL DEFAULT 0;

CREATE TABLE delta_load.reject (
    load_id integer NOT NULL,
    run_id bigint NOT NULL,
    place bigint NOT NULL,
    key jsonb,
    data jsonb,
    error text NOT NULL,
    rejected_at timestamptz NOT NULL,
    is_delete boolean NOT NULL,
    is_computed boolean NOT NULL,
    is_unfiltered boolean NOT NULL,
    names text[],
    texts text[],
    ranks text[]
);
CREATE INDEX reject_load_id ON delta_load.reject (load_id);
SELECT pg_catalog.pg_extension_config_dump('delta_load.reject', '');

CREATE TABLE delta_load.note (
    load_id integer NOT NULL,
    rewritten boolean NOT NULL,
    columns text[]
);
CREATE INDEX note_load_id ON delta_load.note (load_id);
SELECT pg_catalog.pg_extension_config_dump('delta_load.note', '');

-- A replication slot on another server, and the loads that read it. See src/logical/members.h.
CREATE TABLE delta_load.feed (
    feed_id integer PRIMARY KEY,
    token text NOT NULL,
    server text NOT NULL,
    owner oid NOT NULL,
    era bigint NOT NULL,
    gap text,
    slot_name text,
    source_system text,
    timeline text,
    decoded_to pg_lsn,
    restart_lsn pg_lsn,
    confirmed_to pg_lsn,
    source_start text,
    wal_held bigint NOT NULL,
    wal_limit bigint NOT NULL,
    measured_at timestamptz,
    left_slot text,
    left_at pg_lsn
);
SELECT pg_catalog.pg_extension_config_dump('delta_load.feed', '');

CREATE TABLE delta_load.feed_member (
    load_id integer NOT NULL,
    shard delta_load.relation NOT NULL,
    feed_id integer NOT NULL,
    era bigint NOT NULL,
    PRIMARY KEY (load_id, shard)
);
CREATE INDEX feed_member_feed_id ON delta_load.feed_member (feed_id);
SELECT pg_catalog.pg_extension_config_dump('delta_load.feed_member', '');

CREATE TABLE delta_load.mirror (
    mirror_id integer PRIMARY KEY,
    name text NOT NULL UNIQUE,
    server text NOT NULL,
    source_schema text NOT NULL,
    target_schema text NOT NULL,
    tables text[],
    except_tables text[],
    delta_type text,
    write_mode text,
    deletes text NOT NULL,
    max_delete_fraction double precision,
    batch_size bigint,
    publication text,
    schedule interval,
    owner regrole NOT NULL,
    search_path text NOT NULL,
    time_zone text NOT NULL,
    date_order text NOT NULL,
    foreign_schema text,
    inventory_hash text,
    labels text[],
    last_error text
);
SELECT pg_catalog.pg_extension_config_dump(
    'delta_load.mirror', 'WHERE owner::oid IN (SELECT oid FROM pg_catalog.pg_roles)');

CREATE TABLE delta_load.mirror_member (
    mirror_id integer NOT NULL,
    table_name text NOT NULL,
    load_id integer NOT NULL,
    foreign_table delta_load.relation,
    target delta_load.relation,
    made_target boolean NOT NULL,
    origin text,
    column_numbers text[],
    column_names text[],
    intent text,
    given text[],
    key text[],
    problem text,
    retries boolean NOT NULL,
    paused boolean NOT NULL,
    ungrouped boolean NOT NULL,
    caveat text,
    PRIMARY KEY (mirror_id, table_name)
);
SELECT pg_catalog.pg_extension_config_dump('delta_load.mirror_member', '');

CREATE FUNCTION delta_load.create_mirror(
    name text,
    server text,
    source_schema text,
    target_schema text,
    tables text[] DEFAULT NULL,
    except_tables text[] DEFAULT NULL,
    delta_type text DEFAULT NULL,
    write_mode text DEFAULT NULL,
    deletes text DEFAULT 'auto',
    max_delete_fraction double precision DEFAULT NULL,
    batch_size bigint DEFAULT NULL,
    publication text DEFAULT NULL,
    schedule interval DEFAULT NULL,
    or_replace boolean DEFAULT false)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'delta_load_create_mirror';

CREATE FUNCTION delta_load.drop_mirror(name text, if_exists boolean DEFAULT false)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'delta_load_drop_mirror';

CREATE FUNCTION delta_load.disconnect()
RETURNS integer LANGUAGE c AS 'MODULE_PATHNAME', 'delta_load_disconnect';

CREATE FUNCTION delta_load.retry_rejects(name text)
RETURNS delta_load.runs LANGUAGE c AS 'MODULE_PATHNAME', 'delta_load_retry_rejects';

CREATE FUNCTION delta_load.run_group(name text)
RETURNS SETOF delta_load.runs LANGUAGE c AS 'MODULE_PATHNAME', 'delta_load_run_group';

-- Functions that gain arguments. Each is renamed, and a successor takes its name, its C function and its comment. The
-- successors get their rights below. src/api/successor.c knows the suffix.

DO $$
DECLARE
    former record;
BEGIN
    FOR former IN
        SELECT p.oid, proname, probin, prosrc, added, obj_description(p.oid, 'pg_proc') AS comment
        FROM (VALUES
            ('verify', ARRAY['within text DEFAULT NULL']),
            ('repair', ARRAY['within text DEFAULT NULL']),
            ('drop_load', ARRAY['if_exists boolean DEFAULT false']),
            ('create_load', ARRAY[
                'load_group text DEFAULT NULL',
                'by_name boolean DEFAULT false',
                'max_rejects bigint DEFAULT 0',
                'valid_from text DEFAULT NULL',
                'first_valid_from timestamptz DEFAULT NULL',
                'follow jsonb DEFAULT NULL',
                'publication text DEFAULT NULL',
                'or_replace boolean DEFAULT false'])
        ) AS gains (name, added)
        JOIN pg_proc p ON proname = name AND pronamespace = 'delta_load'::regnamespace
        JOIN pg_depend ON (classid, objid, deptype) = (p.tableoid, p.oid, 'e')
    LOOP
        EXECUTE format('ALTER FUNCTION %s RENAME TO %I', former.oid::regprocedure, former.proname || '_0_1_0');
        EXECUTE format('COMMENT ON FUNCTION %s IS %L', former.oid::regprocedure,
                       format('Internal: %s as in 0.1.0, for the views that call it.', former.proname));
        EXECUTE format('CREATE FUNCTION delta_load.%I(%s, %s) RETURNS %s LANGUAGE c AS %L, %L', former.proname,
                       -- or_replace has to tell whether active was left out.
                       replace(pg_get_function_arguments(former.oid), 'active boolean DEFAULT true', 'active boolean DEFAULT NULL'),
                       array_to_string(former.added, ', '),
                       pg_get_function_result(former.oid), former.probin, former.prosrc);
        EXECUTE format('COMMENT ON FUNCTION delta_load.%I IS %L', former.proname, former.comment);
    END LOOP;
END $$;

-- Overloads for a value of its own type. Beside them a call with a smaller integer or a "char" would be ambiguous, so
-- those types are passed on to the function that has taken them so far. Either way the former function's rights apply.

CREATE FUNCTION delta_load.set_watermark(
    name text, value "any", aux_value anycompatible DEFAULT NULL::text, shard regclass DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'delta_load_set_watermark';
CREATE FUNCTION delta_load.set_watermark(name text, value "char", aux_value text DEFAULT NULL, shard regclass DEFAULT NULL)
RETURNS void RETURN delta_load.set_watermark(name, value::text, aux_value, shard);

CREATE FUNCTION delta_load.reset(name text, value anyelement)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'delta_load_reset_value';
CREATE FUNCTION delta_load.reset(name text, value integer) RETURNS void RETURN delta_load.reset(name, value::bigint);
CREATE FUNCTION delta_load.reset(name text, value smallint) RETURNS void RETURN delta_load.reset(name, value::bigint);
CREATE FUNCTION delta_load.reset(name text, value "char") RETURNS void RETURN delta_load.reset(name, value::text);

CREATE FUNCTION delta_load.queue_run_id(source regclass, id anyelement)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'delta_load_queue_run_id';
CREATE FUNCTION delta_load.queue_run_id(source regclass, id integer)
RETURNS void RETURN delta_load.queue_run_id(source, id::bigint);
CREATE FUNCTION delta_load.queue_run_id(source regclass, id smallint)
RETURNS void RETURN delta_load.queue_run_id(source, id::bigint);
CREATE FUNCTION delta_load.queue_run_id(source regclass, id "char")
RETURNS void RETURN delta_load.queue_run_id(source, id::text);

-- The rows of a delta, in a statement that Citus has to plan. See src/neighbours/lending.c.
CREATE FUNCTION delta_load.lent_rows(input integer)
RETURNS SETOF record LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'delta_load_lent_rows';

-- Functions that the views need.

CREATE FUNCTION delta_load.scheduler_problem(owner oid)
RETURNS text LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'delta_load_scheduler_problem';

CREATE FUNCTION delta_load.name_taken_from(relation oid, names text[])
RETURNS text LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'delta_load_name_taken_from';

CREATE FUNCTION delta_load.checked_as_of(load_id integer, last_run timestamptz)
RETURNS timestamptz LANGUAGE c AS 'MODULE_PATHNAME', 'delta_load_checked_as_of';

CREATE FUNCTION delta_load.bound_table(binding text[], known oid, owner oid)
RETURNS regclass LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'delta_load_bound_table';

CREATE FUNCTION delta_load.binding_problem(binding text[], known oid, owner oid)
RETURNS text LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'delta_load_binding_problem';

CREATE FUNCTION delta_load.captures(
    OUT source regclass, OUT key_columns text[], OUT retention interval, OUT shadow_table regclass,
    OUT shadow_size bigint, OUT readers text[], OUT changes_behind bigint[], OUT problem text, OUT view_columns text[])
RETURNS SETOF record LANGUAGE c AS 'MODULE_PATHNAME', 'delta_load_tracked_sources';

-- Views.

CREATE OR REPLACE VIEW delta_load.tracked AS SELECT * FROM delta_load.captures();

CREATE OR REPLACE VIEW delta_load.loads AS
SELECT name,
       CASE WHEN by_name THEN delta_load.bound_table(source_binding, source, owner) ELSE source::regclass END AS source,
       CASE WHEN by_name THEN delta_load.bound_table(target_binding, target, owner) ELSE target::regclass END::text AS target,
       delta_type, write_mode, key_columns, delta_column, aux_column,
       alternate_column, delta_expression, max_expression, lookback,
       CASE WHEN by_name THEN delta_load.bound_table(history_binding, history_table, owner) ELSE history_table::regclass END
           AS history_table,
       period_columns,
       queued_only, skip_initial_load, filter, subset, target_filter, columns, ignore_changes, order_by, deletes,
       max_delete_fraction, run_id_column, tracking_table::regclass::text, command, batch_size, workers,
       partition_column, partition_bounds, on_schema_change,
       need_reload OR unfinished IS NOT DISTINCT FROM 'reload' AS need_reload, enable_reload, schedule, active,
       owner, search_path, time_zone, date_order, load_group, by_name, max_rejects, valid_from, first_valid_from,
       follow, publication
FROM delta_load.own_definitions() JOIN delta_load.own_states() USING (load_id);

CREATE TRIGGER check_groups AFTER UPDATE OF owner ON delta_load.loads
FOR EACH STATEMENT EXECUTE FUNCTION delta_load.edit_load();

CREATE OR REPLACE VIEW delta_load.status WITH (security_barrier) AS
WITH member AS (
    SELECT load_group, name, started, load_id, CASE WHEN active THEN schedule END AS schedule,
           CASE WHEN active THEN delta_load.next_run(schedule, last_run, failures, last_failure) END AS next_run,
           CASE WHEN NOT active THEN 'is paused'
                WHEN need_reload THEN 'needs a reload'
                WHEN unfinished IS NOT NULL THEN 'has more batches due'
                WHEN NOT started THEN 'has yet to run'
                WHEN out_of_step IS NOT NULL THEN out_of_step
                WHEN max_expression IS NOT NULL OR queued_only THEN 'may hold rows back' END AS lag
    FROM delta_load.definition JOIN delta_load.state USING (load_id) WHERE load_group IS NOT NULL
), whole_group AS MATERIALIZED (
    SELECT load_group, (array_agg(next_run ORDER BY schedule, load_id))[1] AS group_next_run,
           CASE WHEN count(*) > 1 AND bool_or(started) THEN
               'group "' || load_group || '" is not consistent: ' || min('load "' || name || '" ' || lag)
               || CASE WHEN count(lag) > 1 THEN ' (1 of ' || count(lag) || ' such members)' ELSE '' END END AS group_lag
    FROM member GROUP BY load_group
), slots AS MATERIALIZED (
    SELECT load_id, sum(wal_held) FILTER (WHERE slot_name IS NOT NULL)::bigint AS wal_held,
           string_agg(slot_name, ', ' ORDER BY feed_id) AS slot_name,
           min(gap) FILTER (WHERE followed NOT IN (0, era)) AS slot_gap,
           string_agg(nullif(concat_ws('; ',
               CASE WHEN wal_held >= wal_limit OR feed_id NOT IN (
                        SELECT feed_id FROM delta_load.feed_member JOIN delta_load.definition USING (load_id) WHERE active)
                    THEN 'replication slot "' || slot_name || '" holds ' || pg_size_pretty(wal_held) || ' of WAL on server "'
                         || server || '" as of ' || measured_at::timestamptz(0) || ', and more until it is read' END,
               'its former replication slot "' || left_slot || '" still holds WAL on server "' || server
                   || '", and should be dropped there unless another database reads it'), ''),
               '; ' ORDER BY feed_id) AS slot_problem
    FROM (SELECT DISTINCT ON (load_id, feed_id) load_id, feed_id, era AS followed
          FROM delta_load.feed_member ORDER BY load_id, feed_id, era) AS membership
         JOIN delta_load.feed USING (feed_id)
    GROUP BY load_id
)
SELECT name,
       CASE WHEN load_id IN (SELECT load_id FROM delta_load.running_loads()) AND failures = 0 THEN 'running'
            WHEN NOT active THEN 'paused'
            WHEN ownerless OR missing IS NOT NULL OR (failures > 0 AND NOT position_lost) THEN 'failing'
            WHEN need_reload OR slot_gap IS NOT NULL OR unfinished = 'reload'
                 OR (replaced IS NOT NULL AND started AND delta_type <> 'full') THEN 'needs reload'
            WHEN NOT started THEN 'new'
            ELSE 'ok' END AS state,
       nullif(concat_ws('; ',
           CASE WHEN NOT active THEN 'active is false' END,
           CASE WHEN ownerless THEN 'its owner was dropped' END,
           missing, replaced,
           CASE WHEN failures > 0 AND NOT position_lost THEN
               CASE failures WHEN 1 THEN 'the last run failed' ELSE 'the last ' || failures || ' runs failed' END
               || CASE WHEN mine
                  THEN ': ' || regexp_replace(split_part(last_error, E'\n', 1), '^(?=.{201})(.{1,200}) .*', '\1 ...')
                  ELSE '' END END,
           CASE WHEN need_reload THEN reload_reason ELSE slot_gap END,
           slot_problem,
           CASE WHEN NOT by_name THEN nullif(concat_ws('; ',
               'its source was renamed, and another table has the name '
                   || delta_load.name_taken_from(source, source_names) || ' now',
               'its target was renamed, and another table has the name '
                   || delta_load.name_taken_from(target, target_names) || ' now',
               'its history_table was renamed, and another table has the name '
                   || delta_load.name_taken_from(history_table, history_names) || ' now'), '') END,
           (SELECT 'a tail of ' || sum(ledger_rows) || ' rows slows its runs: ' || min(long_tail)
            FROM delta_load.shard_position p WHERE p.load_id = definition.load_id AND long_tail IS NOT NULL),
           CASE WHEN unfinished IS NOT NULL THEN 'more batches of the ' || unfinished || ' run are due' END,
           (SELECT count(*) || CASE count(*) WHEN 1 THEN ' row waits' ELSE ' rows wait' END || ' in rejects'
            FROM delta_load.reject r WHERE r.load_id = definition.load_id HAVING count(*) > 0),
           group_lag,
           CASE WHEN active AND (schedule IS NOT NULL OR group_next_run IS NOT NULL) THEN delta_load.scheduler_problem(owner) END), '') AS reason,
       CASE WHEN mine THEN mark END AS mark,
       held_by,
       last_run::timestamptz(0),
       last_full_load::timestamptz(0),
       CASE WHEN active THEN
           coalesce(group_next_run, delta_load.next_run(schedule, last_run, failures, last_failure))::timestamptz(0) END
           AS next_run,
       CASE WHEN mine THEN last_error END AS last_error,
       greatest(fresh_as_of, delta_load.checked_as_of(load_id, last_run)) AS fresh_as_of,
       wal_held,
       slot_name
FROM delta_load.definition JOIN delta_load.state USING (load_id) LEFT JOIN whole_group USING (load_group)
     LEFT JOIN slots USING (load_id),
     LATERAL (SELECT pg_has_role(owner, 'USAGE') AS mine,
                     NOT EXISTS (SELECT FROM pg_roles WHERE oid = owner) AS ownerless) AS rights,
     LATERAL (SELECT string_agg('its ' || option || ' ' ||
                                CASE WHEN binding IS NOT NULL THEN delta_load.binding_problem(binding, relid, owner)
                                     WHEN (SELECT oid FROM pg_class WHERE oid = relid) IS NULL THEN 'does not exist' END,
                                '; ') AS missing,
                     string_agg('its ' || option || ' was replaced', '; ')
                         FILTER (WHERE delta_load.bound_table(binding, relid, owner)::oid <> relid::oid) AS replaced
              FROM (VALUES ('source', source, source_binding), ('target', target, target_binding),
                           ('history_table', history_table, history_binding), ('tracking_table', tracking_table, NULL))
                   AS used (option, relid, binding)
              WHERE relid IS NOT NULL) AS tables
WHERE mine OR pg_has_role('pg_monitor', 'USAGE');

CREATE OR REPLACE VIEW delta_load.runs WITH (security_barrier) AS
SELECT run_id, name, kind, status, rows_read, rows_inserted, rows_updated, rows_deleted,
       CASE WHEN mine THEN mark_from END AS mark_from,
       CASE WHEN mine THEN mark_to END AS mark_to,
       started_at, duration,
       CASE WHEN mine THEN error END AS error,
       rows_rejected
FROM delta_load.run_log JOIN delta_load.definition USING (load_id), pg_has_role(owner, 'USAGE') AS mine
WHERE mine OR pg_has_role('pg_monitor', 'USAGE');

CREATE VIEW delta_load.rejects WITH (security_barrier) AS
SELECT name, run_id, key, data, error, rejected_at
FROM delta_load.reject JOIN delta_load.definition USING (load_id)
WHERE pg_has_role(owner, 'USAGE');

CREATE OR REPLACE VIEW delta_load.batches WITH (security_barrier) AS
SELECT name, shard::regclass AS source, value, CASE state WHEN 'loaded' THEN 'loaded' ELSE 'waiting' END AS state, run_id
FROM delta_load.known_value JOIN delta_load.definition USING (load_id)
WHERE pg_has_role(owner, 'USAGE');

CREATE VIEW delta_load.mirrors WITH (security_barrier) AS
SELECT name, server, source_schema, target_schema, tables, except_tables, delta_type, write_mode, deletes,
       max_delete_fraction, batch_size, publication, schedule, owner, set_aside, caveats, last_error
FROM delta_load.mirror,
     LATERAL (SELECT jsonb_object_agg(table_name, problem) FILTER (WHERE problem IS NOT NULL) AS set_aside,
                     jsonb_object_agg(table_name, caveat) FILTER (WHERE caveat IS NOT NULL) AS caveats
              FROM delta_load.mirror_member m WHERE m.mirror_id = mirror.mirror_id) AS members
WHERE pg_has_role(owner, 'USAGE');

-- Rights on the objects that this script creates. What default privileges have granted is taken back first. A
-- successor then gets the rights that its former function has now, with all that users have granted and revoked.

CREATE FUNCTION delta_load.hand_over_rights(former oid, successor oid)
RETURNS void LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'delta_load_hand_over_rights';

DO $$
DECLARE
    new_routines regprocedure[] := ARRAY[
        'delta_load.run_group(text)',
        'delta_load.retry_rejects(text)',
        'delta_load.create_mirror'::regproc::regprocedure, 'delta_load.drop_mirror(text, boolean)',
        'delta_load.relation_in(cstring)', 'delta_load.relation_out(delta_load.relation)',
        'delta_load.relation_recv(internal)', 'delta_load.relation_send(delta_load.relation)',
        'delta_load.checked_as_of(integer, timestamptz)', 'delta_load.captures()',
        'delta_load.lent_rows(integer)',
        'delta_load.bound_table(text[], oid, oid)', 'delta_load.binding_problem(text[], oid, oid)',
        'delta_load.scheduler_problem(oid)', 'delta_load.name_taken_from(oid, text[])'];
    new_tables regclass[] := '{delta_load.feed, delta_load.feed_member,
                               delta_load.note, delta_load.logged_delete, delta_load.mirror, delta_load.mirror_member,
                               delta_load.reject, delta_load.rejects, delta_load.version_date,
                               delta_load.mirrors, delta_load.known_key,
                               delta_load.feed_interest, delta_load.queued_keys}';
    overloads regprocedure[] := ARRAY[
        'delta_load.set_watermark(text, "any", anycompatible, regclass)',
        'delta_load.set_watermark(text, "char", text, regclass)'] || ARRAY(
        SELECT format(signature, type)
        FROM unnest(ARRAY['delta_load.reset(text, %s)', 'delta_load.queue_run_id(regclass, %s)']) AS signature,
             unnest(ARRAY['anyelement', 'integer', 'smallint', '"char"']) AS type);
    formers oid[];
    successors regprocedure[];
    statement text;
BEGIN
    SELECT array_agg(former.oid), array_agg(successor.oid) INTO formers, successors
    FROM pg_proc former JOIN pg_proc successor ON former.proname = successor.proname || '_0_1_0'
         AND (former.pronamespace, former.probin, former.prosrc) = (successor.pronamespace, successor.probin, successor.prosrc)
    WHERE former.pronamespace = 'delta_load'::regnamespace;
    new_routines := new_routines || successors || overloads;
    FOR statement IN
        SELECT format('REVOKE ALL ON %s %s FROM %s', kind, name, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'))
        FROM (SELECT 'TABLE', oid::regclass::text, relacl, relowner FROM pg_catalog.pg_class WHERE oid = ANY (new_tables)
              UNION ALL SELECT 'ROUTINE', oid::regprocedure::text, proacl, proowner FROM pg_catalog.pg_proc
              WHERE oid = ANY (new_routines)) AS member (kind, name, acl, owner),
             pg_catalog.aclexplode(acl)
        WHERE grantee <> owner
        UNION SELECT format('COMMENT ON FUNCTION %s IS %L', overload, 'The same call, for a value of another type.')
        FROM unnest(overloads) AS overload
        UNION SELECT format('CREATE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %s '
                            'EXECUTE FUNCTION delta_load.guard_private_table()', oid::regclass)
        FROM pg_catalog.pg_class WHERE oid = ANY (new_tables) AND relkind = 'r'
    LOOP
        EXECUTE statement;
    END LOOP;
    EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO PUBLIC', array_to_string(new_routines, ', '));
    PERFORM delta_load.hand_over_rights(former, successor) FROM unnest(formers, successors) AS pair (former, successor);
    PERFORM delta_load.hand_over_rights(for_text.oid, overload.oid)
    FROM pg_proc overload JOIN pg_proc for_text USING (pronamespace, proname)
    WHERE overload.oid = ANY (overloads::oid[]) AND for_text.proargtypes[1] = 'text'::regtype;
END $$;

DROP FUNCTION delta_load.hand_over_rights;

GRANT SELECT ON delta_load.mirrors, delta_load.rejects TO PUBLIC;

-- TimescaleDB copies a trigger to each new chunk by its function's name, as the table's owner, who need have no rights
-- on our schema.
CREATE FUNCTION pg_catalog.delta_load_capture_change() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'delta_load_capture_change';
GRANT EXECUTE ON FUNCTION pg_catalog.delta_load_capture_change TO PUBLIC;

-- Comments.

COMMENT ON FUNCTION pg_catalog.delta_load_capture_change IS 'Internal: capture_change, for databases with TimescaleDB.';
COMMENT ON TYPE delta_load.relation IS 'Internal: like regclass, but a restore accepts a table that is missing.';
COMMENT ON FUNCTION delta_load.relation_in IS 'Internal: reads a delta_load.relation.';
COMMENT ON FUNCTION delta_load.relation_out IS 'Internal: prints a delta_load.relation.';
COMMENT ON FUNCTION delta_load.relation_recv IS 'Internal: reads a delta_load.relation in binary form.';
COMMENT ON FUNCTION delta_load.relation_send IS 'Internal: sends a delta_load.relation in binary form.';
COMMENT ON FUNCTION delta_load.run_group IS 'Runs the loads of a group under one snapshot, in the caller''s transaction.';
COMMENT ON FUNCTION delta_load.disconnect IS 'Closes the connections to other servers that this session keeps between runs.';
COMMENT ON FUNCTION delta_load.scheduler_problem(oid) IS 'Internal: why the schedules of one owner are not being kept.';
COMMENT ON FUNCTION delta_load.checked_as_of IS 'Internal: how fresh the idle runs of a load have found its target.';
COMMENT ON FUNCTION delta_load.bound_table IS 'Internal: the table that a load with by_name would use now.';
COMMENT ON FUNCTION delta_load.lent_rows IS 'Internal: the rows that a running load joins to a Citus table.';
COMMENT ON FUNCTION delta_load.binding_problem IS 'Internal: why a load with by_name has no table to use.';
COMMENT ON FUNCTION delta_load.name_taken_from IS 'Internal: a former name of a table that another table has now.';

COMMENT ON COLUMN delta_load.loads.load_group IS 'The loads of a group read under one snapshot and commit together.';
COMMENT ON COLUMN delta_load.definition.load_group IS 'The loads of a group read under one snapshot and commit together.';
COMMENT ON COLUMN delta_load.loads.by_name IS 'The source and target are whatever relations have their names now.';
COMMENT ON COLUMN delta_load.definition.by_name IS
    'The source and target are whatever relations have their names now.';
COMMENT ON COLUMN delta_load.loads.max_rejects IS 'How many bad rows may wait in rejects while the rest load.';
COMMENT ON COLUMN delta_load.definition.max_rejects IS 'How many bad rows may wait in rejects while the rest load.';
COMMENT ON COLUMN delta_load.loads.valid_from IS 'For history: an expression on the source that dates each version.';
COMMENT ON COLUMN delta_load.definition.valid_from IS
    'For history: an expression on the source that dates each version.';
COMMENT ON COLUMN delta_load.loads.first_valid_from IS 'For history: where the earliest version of each key starts.';
COMMENT ON COLUMN delta_load.definition.first_valid_from IS
    'For history: where the earliest version of each key starts.';
COMMENT ON COLUMN delta_load.loads.follow IS 'For trigger on a view: which of its rows a change to a table affects.';
COMMENT ON COLUMN delta_load.definition.follow IS
    'For trigger on a view: which of its rows a change to a table affects.';
COMMENT ON COLUMN delta_load.loads.publication IS 'For logical: the publication on the source''s server.';
COMMENT ON COLUMN delta_load.definition.publication IS 'For logical: the publication on the source''s server.';
COMMENT ON COLUMN delta_load.shard_position.horizons IS 'For each table of a view, the changes that have been delivered.';
COMMENT ON COLUMN delta_load.shard_position.next_horizons IS 'What they become after the batches that are under way.';

COMMENT ON COLUMN delta_load.definition.given_options IS
    'Of the options whose default depends on the tables, those that the user has set.';
COMMENT ON COLUMN delta_load.definition.made_target IS 'The load has created its target.';
COMMENT ON COLUMN delta_load.definition.source_binding IS 'With by_name: the name of the source, and its trusted owners.';
COMMENT ON COLUMN delta_load.definition.history_binding IS 'The same for the history table.';
COMMENT ON COLUMN delta_load.definition.target_binding IS 'The same for the target.';

COMMENT ON COLUMN delta_load.state.edited_from IS 'The options before the edits that can still be taken back.';
COMMENT ON COLUMN delta_load.state.out_of_step IS 'Why the target may show another state than the rest of its group.';
COMMENT ON COLUMN delta_load.status.fresh_as_of IS 'The target has all that was committed before this time.';
COMMENT ON COLUMN delta_load.status.wal_held IS 'The bytes of WAL that the source kept for the load when it was last asked.';
COMMENT ON COLUMN delta_load.status.slot_name IS 'The replication slot of a logical load.';
COMMENT ON COLUMN delta_load.state.fresh_as_of IS 'As in status, but without what idle runs have found since.';
COMMENT ON COLUMN delta_load.state.batches_as_of IS 'What fresh_as_of will be after the batches that are due.';
COMMENT ON COLUMN delta_load.state.source_names IS 'The qualified names that the source has had.';
COMMENT ON COLUMN delta_load.state.target_names IS 'The qualified names that the target has had.';
COMMENT ON COLUMN delta_load.state.history_names IS 'The qualified names that the history table has had.';
COMMENT ON COLUMN delta_load.state.shape_key IS 'The key, if the source has kept it unique.';
COMMENT ON COLUMN delta_load.state.shape_premises IS
    'The view definitions, enum labels and the like under which the rows were read.';

COMMENT ON COLUMN delta_load.shard_position.ledger_basis IS
    'The query and the snapshot for which each chunk of the ledger matched a block of the source.';
COMMENT ON COLUMN delta_load.shard_position.backlog IS 'Where the next batch goes on within a long tail.';
COMMENT ON COLUMN delta_load.shard_position.sighting IS 'The snapshot whose rows an xmin load has had.';
COMMENT ON COLUMN delta_load.shard_position.remainder IS 'Those of its rows that batches have yet to deliver.';
COMMENT ON COLUMN delta_load.loads.delta_type IS
    'Which rows are new: full, watermark, distinct, run_id, trigger, temporal or xmin.';
COMMENT ON COLUMN delta_load.shard_position.long_tail IS 'Why the tail is long enough to slow the runs.';
COMMENT ON COLUMN delta_load.ledger.chunk IS 'Its number, which may be that of the source block that holds the rows.';

COMMENT ON FUNCTION delta_load.captures IS 'Internal: the rows of delta_load.tracked.';
COMMENT ON FUNCTION delta_load.tracked_sources IS 'Internal: the rows of delta_load.tracked that have a key.';
COMMENT ON COLUMN delta_load.tracked.key_columns IS 'The key that is recorded for a change; NULL in a row for views.';
COMMENT ON COLUMN delta_load.tracked.view_columns IS 'The columns that are recorded for the loads of views instead.';
COMMENT ON COLUMN delta_load.capture.key_columns IS 'The columns that are recorded, and a stand-in for each vacant slot.';
COMMENT ON COLUMN delta_load.capture.slots IS 'The columns that are recorded for views. An empty name is a vacant slot.';
COMMENT ON COLUMN delta_load.capture.for_views IS 'It records what the loads of views need, and not a key.';
COMMENT ON COLUMN delta_load.capture_reader.of_view IS 'The source of the load is a view that reads the table.';
COMMENT ON COLUMN delta_load.capture_reader.columns IS 'The columns that such a load needs.';

COMMENT ON TABLE delta_load.version_date IS 'Internal: the dates that a history load has received, and that start no version.';
COMMENT ON COLUMN delta_load.version_date.load_id IS 'The load.';
COMMENT ON COLUMN delta_load.version_date.digest IS 'A hash of the key.';
COMMENT ON COLUMN delta_load.version_date.date IS 'What valid_from gave for a row of the key.';
COMMENT ON COLUMN delta_load.version_date.is_first IS 'It is the date of the version that starts at first_valid_from.';
COMMENT ON TABLE delta_load.logged_delete IS 'Internal: the keys for which an append load has logged a delete.';
COMMENT ON COLUMN delta_load.logged_delete.load_id IS 'The load.';
COMMENT ON COLUMN delta_load.logged_delete.digest IS
    'Of the key''s text. All zeros says that the deletes which the log had before have their rows here.';
COMMENT ON COLUMN delta_load.logged_delete.returned IS 'A row of the key has been logged since its last delete.';

COMMENT ON FUNCTION delta_load.retry_rejects IS 'Tries the rows that wait in rejects again, as a logged run.';
COMMENT ON COLUMN delta_load.runs.kind IS 'initial, delta, reload, repair or retry.';
COMMENT ON COLUMN delta_load.runs.rows_rejected IS 'The rows of the delta that were left waiting in rejects.';
COMMENT ON COLUMN delta_load.run_log.rows_rejected IS 'The rows of the delta that were left waiting in rejects.';

COMMENT ON VIEW delta_load.rejects IS 'The rows that could not be computed, cast or written, and that wait.';
COMMENT ON COLUMN delta_load.rejects.name IS 'The load.';
COMMENT ON COLUMN delta_load.rejects.run_id IS 'The run that rejected the row.';
COMMENT ON COLUMN delta_load.rejects.key IS 'Its key, or the source columns from which that could not be computed.';
COMMENT ON COLUMN delta_load.rejects.data IS
    'The row as the target refused it, or as the source has it if it could not be computed. NULL for a delete.';
COMMENT ON COLUMN delta_load.rejects.error IS 'Why it failed when it was last tried.';
COMMENT ON COLUMN delta_load.rejects.rejected_at IS 'Since when it waits.';

COMMENT ON TABLE delta_load.reject IS 'Internal: the rows behind delta_load.rejects.';
COMMENT ON COLUMN delta_load.reject.load_id IS 'The load.';
COMMENT ON COLUMN delta_load.reject.run_id IS 'The run that rejected the row.';
COMMENT ON COLUMN delta_load.reject.place IS 'Its place in the delta of that run.';
COMMENT ON COLUMN delta_load.reject.key IS 'Its key, for display. NULL if the load had none.';
COMMENT ON COLUMN delta_load.reject.data IS 'Its values, for display.';
COMMENT ON COLUMN delta_load.reject.error IS 'Why it failed when it was last tried.';
COMMENT ON COLUMN delta_load.reject.rejected_at IS 'Since when it waits.';
COMMENT ON COLUMN delta_load.reject.is_delete IS 'It is the delete of its key.';
COMMENT ON COLUMN delta_load.reject.is_computed IS 'It has the target''s columns, and not the source''s.';
COMMENT ON COLUMN delta_load.reject.is_unfiltered IS 'The load''s filter has yet to be applied to it.';
COMMENT ON COLUMN delta_load.reject.names IS 'The names of those columns.';
COMMENT ON COLUMN delta_load.reject.texts IS 'Their values.';
COMMENT ON COLUMN delta_load.reject.ranks IS 'The start and end of its period, and the values that order it.';

COMMENT ON TABLE delta_load.feed_interest IS 'Internal: what a logical load wants of its slot.';
COMMENT ON COLUMN delta_load.feed_interest.load_id IS 'The load.';
COMMENT ON COLUMN delta_load.feed_interest.shard IS 'Its foreign table.';
COMMENT ON COLUMN delta_load.feed_interest.feed_id IS 'The feed.';
COMMENT ON COLUMN delta_load.feed_interest.era IS 'The feed''s era when the load joined.';
COMMENT ON COLUMN delta_load.feed_interest.origin IS 'The remote cluster, database and table.';
COMMENT ON COLUMN delta_load.feed_interest.publication IS 'The publication''s name.';
COMMENT ON COLUMN delta_load.feed_interest.stamp IS 'The publication''s version.';
COMMENT ON COLUMN delta_load.feed_interest.key_names IS 'The remote names of the key''s columns.';
COMMENT ON COLUMN delta_load.feed_interest.key_numbers IS 'Their numbers.';
COMMENT ON COLUMN delta_load.feed_interest.queued_to IS 'The LSN before which its commits are queued, even if the feed is further back.';
COMMENT ON TABLE delta_load.queued_keys IS 'Internal: the changed keys that a logical load has yet to deliver.';
COMMENT ON COLUMN delta_load.queued_keys.load_id IS 'The load.';
COMMENT ON COLUMN delta_load.queued_keys.shard IS 'Its foreign table.';
COMMENT ON COLUMN delta_load.queued_keys.netted IS 'The keys are the rest of a window that is read in batches.';
COMMENT ON COLUMN delta_load.queued_keys.place IS 'The order in which the entries are read.';
COMMENT ON COLUMN delta_load.queued_keys.changes IS 'The changes, a line for each.';
COMMENT ON COLUMN delta_load.shard_position.published IS 'For logical: how the source was published at the last run.';
COMMENT ON TABLE delta_load.known_key IS 'Internal: the keys that an xmin load has given its command.';
COMMENT ON COLUMN delta_load.known_key.load_id IS 'The load.';
COMMENT ON COLUMN delta_load.known_key.digest IS 'A hash of the spelling.';
COMMENT ON COLUMN delta_load.known_key.spelling IS 'The key''s columns, as an array literal.';

COMMENT ON TABLE delta_load.note IS 'Internal: values have changed in rows that a load has read. Its next run sees to it.';
COMMENT ON COLUMN delta_load.note.load_id IS 'The load.';
COMMENT ON COLUMN delta_load.note.rewritten IS 'ALTER TABLE computed the values. If false, a load upstream filled them in.';
COMMENT ON COLUMN delta_load.note.columns IS 'The source columns; NULL if any of them may be concerned.';

COMMENT ON FUNCTION delta_load.create_mirror IS 'Defines a group of loads that keeps a copy of a schema on another server.';
COMMENT ON FUNCTION delta_load.drop_mirror IS 'Drops a mirror with its loads and foreign tables. The targets stay.';

COMMENT ON VIEW delta_load.mirrors IS 'The mirrors, their arguments, and the tables that they could not take.';
COMMENT ON TABLE delta_load.feed IS 'Internal: a replication slot on another server, and how far it has been decoded.';
COMMENT ON COLUMN delta_load.feed.feed_id IS 'The feed.';
COMMENT ON COLUMN delta_load.feed.token IS 'The random part of the slot''s name.';
COMMENT ON COLUMN delta_load.feed.server IS 'The name of the foreign server.';
COMMENT ON COLUMN delta_load.feed.owner IS 'The role that last used the slot.';
COMMENT ON COLUMN delta_load.feed.era IS 'Counts from 1, and rises with each gap.';
COMMENT ON COLUMN delta_load.feed.gap IS 'What ended the last era.';
COMMENT ON COLUMN delta_load.feed.slot_name IS 'The slot, or NULL while there is none.';
COMMENT ON COLUMN delta_load.feed.source_system IS 'The source''s system identifier and database.';
COMMENT ON COLUMN delta_load.feed.timeline IS 'The source''s timeline.';
COMMENT ON COLUMN delta_load.feed.decoded_to IS 'The keys of all commits up to here are queued.';
COMMENT ON COLUMN delta_load.feed.restart_lsn IS 'From where the slot was last seen to keep the log.';
COMMENT ON COLUMN delta_load.feed.confirmed_to IS 'Where the slot was last seen to stand.';
COMMENT ON COLUMN delta_load.feed.source_start IS 'When the source had been started then, in seconds since 1970.';
COMMENT ON COLUMN delta_load.feed.wal_held IS 'The bytes of WAL that the slot held.';
COMMENT ON COLUMN delta_load.feed.wal_limit IS 'From how many bytes on status points that out.';
COMMENT ON COLUMN delta_load.feed.measured_at IS 'When wal_held was stored.';
COMMENT ON COLUMN delta_load.feed.left_slot IS 'A former slot, which may belong to another database.';
COMMENT ON COLUMN delta_load.feed.left_at IS 'Where that slot stood when it was last seen.';
COMMENT ON TABLE delta_load.feed_member IS 'Internal: the loads that read each replication slot.';
COMMENT ON COLUMN delta_load.feed_member.load_id IS 'The load.';
COMMENT ON COLUMN delta_load.feed_member.shard IS 'The foreign table.';
COMMENT ON COLUMN delta_load.feed_member.feed_id IS 'The feed.';
COMMENT ON COLUMN delta_load.feed_member.era IS 'The feed''s era when the load last started from scratch, or 0.';
COMMENT ON TABLE delta_load.mirror IS 'Internal: the arguments of each mirror, and what it knows of its source.';
COMMENT ON TABLE delta_load.mirror_member IS 'Internal: each table of a mirror, whether or not it has a load.';
COMMENT ON COLUMN delta_load.mirrors.name IS 'The name of the mirror and of its group.';
COMMENT ON COLUMN delta_load.mirrors.server IS 'The postgres_fdw server.';
COMMENT ON COLUMN delta_load.mirrors.source_schema IS 'The schema on that server.';
COMMENT ON COLUMN delta_load.mirrors.target_schema IS 'The schema that holds the copies.';
COMMENT ON COLUMN delta_load.mirrors.tables IS 'Names, or patterns with *, of the tables to take; NULL for all.';
COMMENT ON COLUMN delta_load.mirrors.except_tables IS 'Names or patterns of the tables to leave out.';
COMMENT ON COLUMN delta_load.mirrors.delta_type IS 'What its loads get where they can; NULL to choose for each table.';
COMMENT ON COLUMN delta_load.mirrors.write_mode IS 'What its loads get; NULL for a plain copy.';
COMMENT ON COLUMN delta_load.mirrors.deletes IS 'What its loads get.';
COMMENT ON COLUMN delta_load.mirrors.max_delete_fraction IS 'What its loads get.';
COMMENT ON COLUMN delta_load.mirrors.batch_size IS 'What its loads get.';
COMMENT ON COLUMN delta_load.mirrors.publication IS 'For logical: the publication on the source''s server.';
COMMENT ON COLUMN delta_load.mirrors.schedule IS 'How often it follows the schema and runs.';
COMMENT ON COLUMN delta_load.mirrors.owner IS 'The role that it acts as.';
COMMENT ON COLUMN delta_load.mirrors.set_aside IS 'For each table that is not being mirrored, the reason.';
COMMENT ON COLUMN delta_load.mirrors.caveats IS 'For each table whose copy differs from what was asked for, how.';
COMMENT ON COLUMN delta_load.mirrors.last_error IS 'Why it cannot look for tables, while it has no loads.';

COMMENT ON COLUMN delta_load.mirror.mirror_id IS 'Its number, from the same sequence as those of loads.';
COMMENT ON COLUMN delta_load.mirror.name IS 'The name of the mirror and of its group.';
COMMENT ON COLUMN delta_load.mirror.server IS 'The postgres_fdw server.';
COMMENT ON COLUMN delta_load.mirror.source_schema IS 'The schema on that server.';
COMMENT ON COLUMN delta_load.mirror.target_schema IS 'The schema that holds the copies.';
COMMENT ON COLUMN delta_load.mirror.tables IS 'Names, or patterns with *, of the tables to take; NULL for all.';
COMMENT ON COLUMN delta_load.mirror.except_tables IS 'Names or patterns of the tables to leave out.';
COMMENT ON COLUMN delta_load.mirror.delta_type IS 'What its loads get where they can; NULL to choose for each table.';
COMMENT ON COLUMN delta_load.mirror.write_mode IS 'What its loads get; NULL for a plain copy.';
COMMENT ON COLUMN delta_load.mirror.deletes IS 'What its loads get.';
COMMENT ON COLUMN delta_load.mirror.max_delete_fraction IS 'What its loads get.';
COMMENT ON COLUMN delta_load.mirror.batch_size IS 'What its loads get.';
COMMENT ON COLUMN delta_load.mirror.publication IS 'For logical: the publication on the source''s server.';
COMMENT ON COLUMN delta_load.mirror.schedule IS 'How often it follows the schema and runs.';
COMMENT ON COLUMN delta_load.mirror.owner IS 'The role that it acts as.';
COMMENT ON COLUMN delta_load.mirror.search_path IS 'What its loads get.';
COMMENT ON COLUMN delta_load.mirror.time_zone IS 'What its loads get.';
COMMENT ON COLUMN delta_load.mirror.date_order IS 'What its loads get.';
COMMENT ON COLUMN delta_load.mirror.foreign_schema IS 'The schema that holds its foreign tables.';
COMMENT ON COLUMN delta_load.mirror.inventory_hash IS 'Of the source''s tables and types, as last followed.';
COMMENT ON COLUMN delta_load.mirror.labels IS 'The id and text of each enum label of the source.';
COMMENT ON COLUMN delta_load.mirror.last_error IS 'Why it cannot look for tables, while it has no loads.';

COMMENT ON COLUMN delta_load.mirror_member.mirror_id IS 'The mirror.';
COMMENT ON COLUMN delta_load.mirror_member.table_name IS 'The table''s name on the source.';
COMMENT ON COLUMN delta_load.mirror_member.load_id IS 'Its load; 0 if it has never had one.';
COMMENT ON COLUMN delta_load.mirror_member.foreign_table IS 'The foreign table that the mirror made.';
COMMENT ON COLUMN delta_load.mirror_member.target IS 'The target that the load was given.';
COMMENT ON COLUMN delta_load.mirror_member.made_target IS 'The mirror created the target.';
COMMENT ON COLUMN delta_load.mirror_member.origin IS 'The physical table to which column_numbers belong.';
COMMENT ON COLUMN delta_load.mirror_member.column_numbers IS 'The number of each column of the source.';
COMMENT ON COLUMN delta_load.mirror_member.column_names IS 'The name of each.';
COMMENT ON COLUMN delta_load.mirror_member.intent IS 'All that the load''s options were chosen by.';
COMMENT ON COLUMN delta_load.mirror_member.given IS 'The options that the mirror gave the load.';
COMMENT ON COLUMN delta_load.mirror_member.key IS 'The key that the mirror gave the load.';
COMMENT ON COLUMN delta_load.mirror_member.problem IS 'Why the table is set aside.';
COMMENT ON COLUMN delta_load.mirror_member.retries IS 'The cause may pass while the source stays the same.';
COMMENT ON COLUMN delta_load.mirror_member.paused IS 'Setting it aside paused the load.';
COMMENT ON COLUMN delta_load.mirror_member.ungrouped IS 'Setting it aside took the load out of the group.';
COMMENT ON COLUMN delta_load.mirror_member.caveat IS 'How the copy differs from what was asked for.';
