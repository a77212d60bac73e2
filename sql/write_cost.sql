-- What the statements read of a target follows the delta, whatever its statistics say.
\set ECHO none
\i test/lib/brief.psql
\set ECHO all
SET delta_load.fast_paths = off;
CREATE SCHEMA big;
CREATE FUNCTION rows_read() RETURNS numeric LANGUAGE sql AS $$
    SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relnamespace = 'big'::regnamespace $$;
-- Runs a load, and says roughly how many rows and index entries it has read in the schema big.
CREATE FUNCTION cost(name text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    before numeric := rows_read();
    run text := go(name);
    read numeric := rows_read() - before;
BEGIN
    RETURN name || ': ' || run || CASE WHEN read < 1500 THEN ', lookups' WHEN read < 60000 THEN ', passes' ELSE ', ' || read END;
END $$;
CREATE TABLE s (id int PRIMARY KEY, v int);
INSERT INTO s SELECT g, 0 FROM generate_series(1, 5000) g;
CREATE FUNCTION define(name text, options text DEFAULT '', target text DEFAULT NULL) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format($q$SELECT create_load(%L, 's', %L, delta_type => 'trigger' %s)$q$, name, coalesce(target, 'big.' || name), options);
END $$;

-- A shard that the statistics do not know, with an index that tempts the planner.
CREATE TABLE big.shard (shard text, id int, v int, PRIMARY KEY (shard, id)) WITH (autovacuum_enabled = off);
CREATE INDEX ON big.shard (shard);
INSERT INTO big.shard SELECT 'us', g, 0 FROM generate_series(1, 5000) g;
CREATE TABLE big.behind (LIKE big.shard INCLUDING ALL) WITH (autovacuum_enabled = off);
CREATE TABLE big.unindexed (LIKE big.shard) WITH (autovacuum_enabled = off);
CREATE TABLE big.prefix (LIKE big.shard) WITH (autovacuum_enabled = off);
CREATE INDEX ON big.prefix (shard, v, id);
CREATE TABLE big.parted (LIKE big.shard INCLUDING ALL) PARTITION BY HASH (id);
CREATE TABLE big.parted_0 PARTITION OF big.parted FOR VALUES WITH (MODULUS 2, REMAINDER 0) WITH (autovacuum_enabled = off);
CREATE TABLE big.parted_1 PARTITION OF big.parted FOR VALUES WITH (MODULUS 2, REMAINDER 1) WITH (autovacuum_enabled = off);
INSERT INTO big.behind TABLE big.shard;
INSERT INTO big.unindexed TABLE big.shard;
INSERT INTO big.prefix TABLE big.shard;
INSERT INTO big.parted TABLE big.shard;
ANALYZE big.shard, big.behind, big.unindexed, big.prefix, big.parted;
CREATE VIEW big.shown AS TABLE big.behind;
SELECT count(define(name, $$, key_columns => '{shard,id}', target_filter => 'shard = ''eu''',
                            columns => '{"shard": "''eu''", "id": "id", "v": "v"}'$$))
FROM unnest('{shard, shown, unindexed, prefix, parted}'::text[]) AS name;

-- Keys with NULLs, and a limit on deletes.
SELECT define('nulls', $$, key_columns => '{a,b}', columns => '{"a": "id % 2", "b": "nullif(id, 100)", "v": "v"}'$$),
       define('null_versions', $$, write_mode => 'history', key_columns => '{a}', columns => '{"a": "nullif(id, 100)", "v": "v"}'$$),
       define('guarded', $$, max_delete_fraction => 0.1$$);

-- Targets that were analyzed when all their rows had been deleted.
SELECT define('marked', $$, deletes => 'mark', tracking_table => 'big.seen'$$),
       define('versions', $$, write_mode => 'history'$$),
       define('log', $$, write_mode => 'append', deletes => 'mark'$$);
CREATE INDEX ON big.versions (_valid_to);
CREATE TABLE big.open (id int, v int, _valid_from timestamptz, _valid_to timestamptz);
CREATE UNIQUE INDEX ON big.open (id) WHERE _valid_to IS NULL;
SELECT define('open', $$, write_mode => 'history'$$);
DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY '{marked, seen, versions, log, open}'::text[] LOOP
        EXECUTE format('ALTER TABLE big.%I SET (autovacuum_enabled = off); INSERT INTO big.%1$I (id) VALUES (0);
                        DELETE FROM big.%1$I; ANALYZE big.%1$I', name);
    END LOOP;
END $$;
SELECT cost(name) FROM loads ORDER BY name;
UPDATE s SET v = 1 WHERE id % 100 = 0;
DELETE FROM s WHERE id % 250 = 1;
INSERT INTO s SELECT g, 0 FROM generate_series(6001, 6020) g;
SELECT cost(name) FROM loads ORDER BY name;

-- The settings that steer the plan reach neither triggers nor the caller, and the caller's do not spoil it.
CREATE FUNCTION show_settings() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE NOTICE 'off: %', (SELECT string_agg(name, ', ') FROM pg_settings WHERE name ~ '^enable_' AND setting <> boot_val);
    RETURN NULL;
END $$;
CREATE TRIGGER show BEFORE UPDATE ON big.shard EXECUTE FUNCTION show_settings();
UPDATE s SET v = 2 WHERE id % 100 = 0;
SET enable_nestloop = off;
BEGIN;
SELECT cost('shard');
SELECT name FROM pg_settings WHERE name ~ '^enable_' AND setting <> boot_val;
COMMIT;
RESET enable_nestloop;
SELECT count(*) FILTER (WHERE line ~ 'Index Scan using shard_pkey') > 0 AS by_key, count(*) FILTER (WHERE line ~ 'Seq Scan on shard') AS whole
FROM explain('shard') AS line;
