-- The loads of views share what is captured of a table, with each other and with plain loads.
\set ECHO none
\i test/lib/brief.psql
\set ECHO all
SET client_min_messages = warning;
CREATE VIEW captured AS SELECT source, key_columns, view_columns, readers FROM tracked;
CREATE VIEW remains AS
SELECT (SELECT count(*) FROM pg_trigger WHERE tgname ~ '^delta_load_') AS triggers,
       (SELECT count(*) FROM pg_inherits WHERE inhparent = 'delta_load.shadow'::regclass) AS shadows,
       (SELECT count(*) FROM delta_load.capture_reader) AS readers;
CREATE FUNCTION define(view text, key text[]) RETURNS text BEGIN ATOMIC
    SELECT create_load(view, view::regclass, view || '_copy', delta_type => 'trigger', key_columns => key);
    SELECT (run(view)).status;
END;
CREATE FUNCTION step(view text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    done text := go(view);
BEGIN
    RETURN concat_ws(', ', done, same(view, view || '_copy'), state(view));
END $$;

CREATE TABLE s (id int PRIMARY KEY, a int, b text, c date, n int);
INSERT INTO s SELECT g, g % 100, 'b' || g % 100, date '2024-01-01' + g % 100, 1 FROM generate_series(1, 1000) g;
CREATE INDEX ON s (a);
CREATE INDEX ON s (b);
CREATE INDEX ON s (c);
ANALYZE s;
CREATE VIEW by_a AS SELECT a, sum(n) FROM s GROUP BY a;
CREATE VIEW by_b AS SELECT b, sum(n) FROM s GROUP BY b;
CREATE VIEW by_c AS SELECT c, sum(n) FROM s GROUP BY c;
CREATE VIEW by_id AS SELECT id, n FROM s;

-- A second view adds its column, and the first keeps its unread changes.
SELECT define('by_a', '{a}');
UPDATE s SET a = NULL WHERE id = 1;
SELECT define('by_b', '{b}');
UPDATE s SET a = 200, b = NULL WHERE id = 2;
SELECT rows('captured'), rows('remains');
SELECT step('by_a'), step('by_b');

-- That does not make the table tracked.
SELECT capture_key('s') IS NULL, (SELECT count(*) FROM tracked_sources());
SELECT create_load('whole', 's', 'whole');
SELECT delta_type, drop_load(name) FROM loads WHERE name = 'whole';
SELECT try($$SELECT capture_entries('s', reader_id, NULL, NULL) FROM delta_load.definition$$);
SELECT try($$SELECT untrack('s')$$);

-- A column goes with its view, and another takes its place while changes are unread.
UPDATE s SET a = 201, b = 'early' WHERE id = 3;
SELECT drop_load('by_a');
SELECT rows('captured');
UPDATE s SET b = 'between' WHERE id = 4;
BEGIN;
UPDATE s SET b = 'before' WHERE id = 5;
SELECT define('by_c', '{c}');
SET LOCAL DateStyle = 'SQL, DMY';
UPDATE s SET b = 'after', c = '2025-02-01' WHERE id = 6;
COMMIT;
SELECT rows('captured');
SELECT step('by_b'), step('by_c');

-- A view that needs only the key reads the capture by key.
SELECT create_load('plain', 's', 'plain', delta_type => 'trigger'), go('plain'), define('by_id', '{id}');
SELECT rows('captured'), rows('remains');
UPDATE s SET id = 2000, n = 5 WHERE id = 7;
SELECT go('plain'), same('s', 'plain'), drop_load('plain');
SELECT step('by_id'), step('by_b'), step('by_c');
SELECT sum(changes) FROM tracked, unnest(changes_behind) AS changes;

-- Columns are renamed, and writes are captured on a replica too.
UPDATE s SET b = 'old name' WHERE id = 8;
ALTER TABLE s RENAME b TO renamed;
ALTER TABLE s RENAME id TO number;
SET session_replication_role = replica;
UPDATE s SET renamed = 'new name', n = 2 WHERE number = 9;
RESET session_replication_role;
SELECT rows('captured');
SELECT step('by_id'), step('by_b');

-- A value that is too large to record, and one that is only long.
UPDATE s SET renamed = repeat('x', 10000) WHERE number = 10;
SELECT step('by_b');
DROP INDEX s_b_idx;
SELECT drop_load('by_b');
CREATE VIEW by_start AS SELECT left(renamed, 3) AS start, sum(n) FROM s GROUP BY 1;
SELECT define('by_start', '{start}');
UPDATE s SET renamed = repeat('y', 2000000) WHERE number = 11;
SELECT max(pg_column_size(keys)) < 100000 FROM delta_load.shadow;
SELECT step('by_start');
DELETE FROM s WHERE number = 11;
SELECT step('by_start'), step('by_c');

-- A disabled trigger is a gap, and a reload puts a dropped one back.
SET client_min_messages = error;
ALTER TABLE s DISABLE TRIGGER ALL;
UPDATE s SET n = 7 WHERE number = 12;
ALTER TABLE s ENABLE TRIGGER ALL;
SELECT (run('by_c')).status, state('by_c');
SELECT format('DROP TRIGGER delta_load_capture_%s ON s', capture_id) AS drop FROM delta_load.capture WHERE for_views \gset
:drop;
SELECT (run('by_c', true)).status;
UPDATE s SET n = 8 WHERE number = 12;
SELECT step('by_c');

-- The table's owner removes a reader, and a reload brings it back.
SELECT untrack('s', 'by_c');
SELECT (run('by_c')).status, state('by_c');
SELECT (run('by_c', true)).status;
UPDATE s SET n = 9 WHERE number = 12;
SELECT step('by_c');
SET client_min_messages = warning;

-- Nothing remains after the views or the table.
DROP VIEW by_id, by_start;
SELECT rows('captured');
DROP TABLE s CASCADE;
SELECT rows('remains');

-- Partitions come and go, and rows move between them. The table has no key.
CREATE TABLE p (region int, g int, n int, pad char(900) DEFAULT '') PARTITION BY LIST (region);
CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
INSERT INTO p SELECT 1, g, 1 FROM generate_series(1, 200) g;
CREATE VIEW by_g AS SELECT g, sum(n * region) FROM p GROUP BY g;
SELECT define('by_g', '{g}');
CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2);
UPDATE p SET region = 2, g = 300 WHERE g = 1;
SELECT step('by_g');
CREATE TABLE p3 (pad char(900) DEFAULT '', n int, g int, region int);
INSERT INTO p3 VALUES ('', 1, 2, 3);
ALTER TABLE p ATTACH PARTITION p3 FOR VALUES IN (3);
INSERT INTO p VALUES (3, 301, 1);
SELECT step('by_g');
ALTER TABLE p DETACH PARTITION p3;
TRUNCATE p2;
SELECT step('by_g');
ALTER TABLE p3 SET (fillfactor = 10);
INSERT INTO p3 SELECT '', 1, g % 3, 3 FROM generate_series(1, 1100) g;
ALTER TABLE p ATTACH PARTITION p3 FOR VALUES IN (3);
SELECT step('by_g');
DROP TABLE p3;
SELECT step('by_g');

-- A load writes to the table directly, in its first load and later.
CREATE TABLE feed (id int PRIMARY KEY, g int);
CREATE TABLE fed (LIKE feed INCLUDING ALL);
CREATE VIEW of_fed AS SELECT g, count(*) FROM fed GROUP BY g;
SELECT define('of_fed', '{g}'), create_load('fed', 'feed', 'fed', delta_type => 'trigger');
INSERT INTO feed SELECT g, g % 500 FROM generate_series(1, 21000) g;
SELECT go('fed'), step('of_fed');
UPDATE feed SET g = 600 WHERE id = 1;
DELETE FROM feed WHERE id = 2;
SELECT go('fed'), step('of_fed');
DROP TABLE p, feed, fed CASCADE;

-- Recorded values outlive changes to their types.
CREATE TYPE mood AS ENUM ('sad', 'fine', 'glad');
CREATE TYPE pair AS (x int, y int);
CREATE DOMAIN cash AS money;
CREATE TABLE typed (id int, m mood, ms mood[], p pair, c cash, r regclass, f float8);
INSERT INTO typed VALUES (1, 'sad', '{sad}', '(1,2)', 1.5, 'typed', 0.1), (2, 'fine', '{fine}', '(3,4)', 2, 'pg_class', 1);
CREATE VIEW by_m AS SELECT m, c, r, f, count(*) FROM typed GROUP BY 1, 2, 3, 4;
CREATE VIEW by_ms AS SELECT ms[1] > 'sad' AS better, count(*) FROM typed GROUP BY 1;
CREATE VIEW by_p AS SELECT (p).x, count(*) FROM typed GROUP BY 1;
SELECT define('by_m', '{m, c, r, f}'), define('by_ms', '{better}'), define('by_p', '{x}');
SET extra_float_digits = -10;
UPDATE typed SET m = 'glad', ms = '{glad}', p = '(5,6)', c = 3, f = 1 / 3.0 WHERE id = 1;
RESET extra_float_digits;
SELECT step('by_m');
DELETE FROM typed WHERE id = 1;
ALTER TYPE mood RENAME VALUE 'glad' TO 'happy';
SET client_min_messages = error;
SELECT (run(view)).status FROM unnest('{by_m, by_ms, by_p}'::text[]) AS view;
SELECT same('by_m', 'by_m_copy'), same('by_ms', 'by_ms_copy'), same('by_p', 'by_p_copy');
SET client_min_messages = warning;
UPDATE typed SET p = '(7,8)';
ALTER TYPE pair ADD ATTRIBUTE z int;
SELECT step('by_p');
DROP TABLE typed CASCADE;

-- A column that only follow names can be retyped or dropped.
CREATE TABLE item (id int PRIMARY KEY);
CREATE TABLE remark (item int, n int);
INSERT INTO item SELECT generate_series(1, 100);
CREATE FUNCTION remarks(int) RETURNS bigint STABLE LANGUAGE plpgsql
AS 'BEGIN RETURN (SELECT count(*) FROM remark WHERE item = $1); END';
CREATE VIEW counted AS SELECT id, remarks(id) FROM item;
SET client_min_messages = error;
SELECT create_load('counted', 'counted', 'counted_copy', delta_type => 'trigger', key_columns => '{id}',
                   follow => '{"remark": {"id": "item"}}'), go('counted');
INSERT INTO remark VALUES (1, 1);
SELECT step('counted');
ALTER TABLE remark ALTER item TYPE int USING item + 1;
SELECT step('counted');
ALTER TABLE remark DROP item, ADD item int DEFAULT 3;
SELECT (run('counted')).status, state('counted');
SELECT (run('counted', true)).status;
INSERT INTO remark (item) VALUES (4);
SELECT step('counted');
DROP TABLE remark;
SELECT drop_load('counted'), rows('remains');

-- A table of which no column is needed.
CREATE TABLE tally (n int);
CREATE VIEW total AS SELECT 1 AS one, sum(n) FROM tally;
SELECT create_load('total', 'total', 'total_copy', delta_type => 'trigger', key_columns => '{one}',
                   follow => '{"tally": {}}'), go('total'), rows('captured');
INSERT INTO tally VALUES (1), (2);
SELECT step('total');
UPDATE tally SET n = 5;
SELECT step('total');
TRUNCATE tally;
SELECT step('total'), step('total'), drop_load('total');

-- The library of version 0.1.0, which a writer may still have loaded, needs all key_columns to exist.
CREATE TABLE slotted (note text, a int, b int, c int);
CREATE VIEW slots AS SELECT slots, key_columns FROM delta_load.capture WHERE source = 'slotted'::regclass;
CREATE VIEW slot_total AS SELECT 1 AS id, count(*) FROM slotted;
CREATE VIEW slot_b AS SELECT DISTINCT b FROM slotted;
CREATE VIEW slot_c AS SELECT DISTINCT c FROM slotted;
SELECT define('slot_total', '{id}'), rows('slots');
ALTER TABLE slotted RENAME a TO z;
TABLE slots;
ALTER TABLE slotted DROP z;
TABLE slots;
SELECT define('slot_b', '{b}'), define('slot_c', '{c}'), drop_load('slot_b');
ALTER TABLE slotted RENAME c TO y;
TABLE slots;
INSERT INTO slotted VALUES ('', 1, 2);
SELECT step('slot_total');

-- Each table takes the rights of capture, and of reading just the captured columns.
CREATE ROLE regress_watcher;
GRANT USAGE ON SCHEMA delta_load TO regress_watcher;
GRANT CREATE ON SCHEMA public TO regress_watcher;
CREATE TABLE staff (team int, secret text);
INSERT INTO staff VALUES (1, 'hush');
CREATE VIEW teams AS SELECT team, count(*) FROM staff GROUP BY 1;
CREATE VIEW secrets AS SELECT secret, count(*) FROM staff GROUP BY 1;
GRANT SELECT ON teams, secrets, captured TO regress_watcher;
SET ROLE regress_watcher;
SELECT try($$SELECT define('teams', '{team}')$$);
RESET ROLE;
GRANT SELECT (team) ON staff TO regress_watcher;
SET ROLE regress_watcher;
SELECT try($$SELECT define('teams', '{team}')$$);
RESET ROLE;
GRANT TRIGGER ON staff TO regress_watcher;
SELECT define('secrets', '{secret}');
SET ROLE regress_watcher;
SELECT define('teams', '{team}');
SELECT try($$SELECT create_load('mine', 'secrets', 'mine', delta_type => 'trigger', key_columns => '{secret}')$$);
RESET ROLE;
UPDATE staff SET team = 2, secret = 'shush';
SET ROLE regress_watcher;
SELECT rows('captured');
SELECT try($$SELECT count(*) FROM changes('teams') AS c WHERE c::text ~ 'hush'$$);
SELECT try($$SELECT keys FROM delta_load.shadow$$);
SELECT try($$SELECT untrack('staff', 'secrets')$$);
SELECT step('teams');
RESET ROLE;
CREATE SCHEMA closed;
ALTER TABLE staff SET SCHEMA closed;
SELECT try($$SELECT go('teams')$$);
ALTER TABLE closed.staff SET SCHEMA public;
ALTER TABLE staff ENABLE ROW LEVEL SECURITY;
SELECT try($$SELECT go('teams')$$);
SELECT try($$SELECT count(*) FROM changes('teams')$$);

DROP EXTENSION delta_load CASCADE;
SELECT count(*) FROM pg_trigger WHERE tgname ~ '^delta_load_';
UPDATE staff SET team = 3;
DROP OWNED BY regress_watcher;
DROP ROLE regress_watcher;
