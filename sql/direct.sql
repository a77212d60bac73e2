-- Ordinary targets are written directly, with the results of SQL, and explain() says which way is taken.
\set ECHO none
\i test/lib/brief.psql
\set ECHO all
SET delta_load.fast_paths = on;
CREATE TABLE s (id int PRIMARY KEY, v text, n int);

CREATE FUNCTION way(target text, options text DEFAULT '') RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM loads;
    EXECUTE format($q$SELECT create_load('l', 's', %L, delta_type => 'trigger' %s), run('l')$q$, target, options);
    RETURN (SELECT string_agg(trim(line), E'\n') FROM explain('l') line WHERE line ~ 'directly$|^Through|^  (Finds|Searches)');
END $$;

SELECT way('plain');
SELECT way('versions', $$, write_mode => 'history'$$);
CREATE TABLE unindexed (LIKE s);
CREATE VIEW shown AS TABLE plain;
CREATE TABLE told (LIKE s INCLUDING ALL);
CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE NOTICE '% % on %: % %', TG_WHEN, TG_OP, TG_TABLE_NAME, OLD, NEW;
    RETURN coalesce(NEW, OLD);
END $$;
CREATE TRIGGER tell AFTER UPDATE ON told EXECUTE FUNCTION tell();
SELECT way(target) FROM unnest('{unindexed,shown,told}'::text[]) target;
SELECT way('plain', $$, target_filter => 'id IN (SELECT id FROM s)'$$);

-- A constant of target_filter stands in for a leading column of the index.
CREATE TABLE shared (shard text DEFAULT 'eu', LIKE s, PRIMARY KEY (shard, id));
INSERT INTO shared VALUES ('us', 1, 'other', 0), ('us', 2, 'other', 0);
INSERT INTO s VALUES (1, 'a', 1), (2, 'b', 2);
SELECT way('shared', $$, key_columns => '{id}', target_filter => 'shard = ''eu'''$$);
UPDATE s SET v = 'A' WHERE id = 1;
DELETE FROM s WHERE id = 2;
SELECT go('l'), rows('shared');

-- Only the partitions of the delta's keys are locked. A key that no partition takes can still be deleted.
CREATE TABLE parted (LIKE s INCLUDING ALL) PARTITION BY RANGE (id);
CREATE TABLE first PARTITION OF parted FOR VALUES FROM (0) TO (10);
CREATE TABLE second PARTITION OF parted FOR VALUES FROM (10) TO (20);
CREATE TABLE third PARTITION OF parted FOR VALUES FROM (20) TO (30);
INSERT INTO s VALUES (11, 'k', 11), (21, 'u', 21);
SELECT way('parted');
DROP TABLE third;
DELETE FROM s WHERE id = 21;
UPDATE s SET v = 'K' WHERE id = 11;
BEGIN;
SELECT go('l'), same('s', 'parted');
SELECT relation::regclass FROM pg_locks WHERE mode = 'RowExclusiveLock' AND relation IN ('first'::regclass, 'second'::regclass);
COMMIT;

-- A row moves to a partition with another layout. A foreign key sees that as an update.
CREATE TABLE moving (LIKE s, PRIMARY KEY (id, n)) PARTITION BY RANGE (n);
CREATE TABLE low PARTITION OF moving FOR VALUES FROM (0) TO (100);
CREATE TABLE high (n int NOT NULL, v text, id int NOT NULL);
ALTER TABLE moving ATTACH PARTITION high DEFAULT;
SELECT way('moving', $$, key_columns => '{id}'$$);
CREATE TABLE referring (id int, n int, FOREIGN KEY (id, n) REFERENCES moving ON UPDATE CASCADE ON DELETE CASCADE);
INSERT INTO referring VALUES (1, 1);
CREATE TRIGGER before BEFORE INSERT OR UPDATE OR DELETE ON moving FOR EACH ROW EXECUTE FUNCTION tell();
CREATE TRIGGER after AFTER INSERT OR UPDATE OR DELETE ON moving FOR EACH ROW EXECUTE FUNCTION tell();
UPDATE s SET n = 101 WHERE id = 1;
SELECT go('l'), rows('high'), rows('referring');
UPDATE s SET n = 2 WHERE id = 1;
SELECT go('l'), rows('high'), rows('referring');

-- What the server keeps for triggers outlasts a row: the maps between layouts, and the state of a function that has
-- settings or rights of its own.
DROP TRIGGER before ON moving;
DROP TRIGGER after ON moving;
INSERT INTO s SELECT g, repeat('v', 100 * (g - 30)), g FROM generate_series(30, 69) g;
SELECT go('l');
INSERT INTO referring SELECT id, n FROM moving WHERE id >= 30;
UPDATE s SET n = n + 100 WHERE id >= 30;
SELECT go('l'), same('s', 'moving'), same('(SELECT id, n FROM high) h', '(SELECT * FROM referring WHERE id >= 30) r');
CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog
AS 'BEGIN RETURN coalesce(NEW, OLD); END';
CREATE TRIGGER pass BEFORE INSERT OR UPDATE OR DELETE ON moving FOR EACH ROW EXECUTE FUNCTION pass();
UPDATE s SET n = n - 100 WHERE id >= 30;
SELECT go('l'), same('s', 'moving'), same('(SELECT id, n FROM low WHERE id <> 11) l', 'referring');
CREATE TABLE guarded (LIKE s INCLUDING ALL);
CREATE TRIGGER pass BEFORE INSERT OR UPDATE OR DELETE ON guarded FOR EACH ROW EXECUTE FUNCTION pass();
SELECT way('guarded');
UPDATE s SET v = repeat('w', 3 * id) WHERE id >= 30;
SELECT go('l'), same('s', 'guarded');
DELETE FROM s WHERE id >= 30;
SELECT go('l'), same('s', 'guarded');

-- A default of _deleted_at marks no new row as deleted.
CREATE TABLE marked (LIKE s INCLUDING ALL, _deleted_at timestamptz DEFAULT now());
SELECT way('marked', $$, deletes => 'mark'$$);
SET delta_load.fast_paths = off;
INSERT INTO s VALUES (3, 'c', 3);
SELECT go('l'), rows('marked');
SET delta_load.fast_paths = on;

-- A large first load rebuilds the indexes, but not under SERIALIZABLE, where that would pass by readers' predicate locks.
CREATE TABLE many AS SELECT generate_series(1, 20000) AS id;
CREATE TABLE rebuilt (id int PRIMARY KEY);
CREATE TABLE filled (id int PRIMARY KEY);
SELECT create_load(name, 'many', name, delta_type => 'full') FROM unnest('{rebuilt,filled}'::text[]) name;
SELECT go('rebuilt');
SET default_transaction_isolation = serializable;
SELECT go('filled');
RESET default_transaction_isolation;
SELECT relname, relfilenode <> oid FROM pg_class WHERE relname IN ('rebuilt_pkey', 'filled_pkey') ORDER BY 1;

-- A scattered delta is sorted by key, and its new rows still arrive in their own order.
CREATE TABLE wide (id int PRIMARY KEY, v int, version serial);
CREATE TABLE wide_copy (LIKE wide INCLUDING INDEXES, arrival serial);
INSERT INTO wide SELECT g, 0 FROM generate_series(2, 3000, 2) g;
SELECT create_load('wide', 'wide', 'wide_copy', delta_column => 'version'), go('wide');
INSERT INTO wide SELECT g, 1 FROM generate_series(1, 3000) g ORDER BY md5(g::text)
ON CONFLICT (id) DO UPDATE SET v = 1, version = excluded.version;
SELECT go('wide'), faults('wide');
SELECT array_agg(id ORDER BY arrival) = array_agg(id ORDER BY version) FROM wide_copy WHERE id % 2 = 1;
SET work_mem = '64kB';
INSERT INTO wide SELECT g, 2 FROM generate_series(1, 3000) g ORDER BY md5(g::text)
ON CONFLICT (id) DO UPDATE SET v = 2, version = excluded.version;
SELECT go('wide'), faults('wide');
RESET work_mem;

-- Rights on columns are enough, and each that a statement would need is needed.
CREATE ROLE regress_direct;
GRANT USAGE ON SCHEMA delta_load TO regress_direct;
CREATE TABLE granted (LIKE s INCLUDING ALL, secret text DEFAULT 'hidden');
GRANT SELECT ON s TO regress_direct;
GRANT SELECT (id, v, n), INSERT (id, v, n), UPDATE (id, v, n), DELETE ON granted TO regress_direct;
SET ROLE regress_direct;
SELECT create_load('granted', 's', 'granted'), go('granted');
SELECT count(*) FROM explain('granted') line WHERE line ~ 'directly$';
RESET ROLE;
REVOKE UPDATE (v) ON granted FROM regress_direct;
UPDATE s SET v = 'changed';
SELECT try($$SELECT go('granted')$$);
GRANT UPDATE (v) ON granted TO regress_direct;
ALTER TABLE granted ENABLE ROW LEVEL SECURITY;
SELECT try($$SELECT go('granted')$$);
DELETE FROM loads;
DROP OWNED BY regress_direct;
DROP ROLE regress_direct;
