-- Groups: their rules, one commit, batches, and what status says of them.
\set ECHO none
\i test/lib/brief.psql
\set ECHO all
CREATE FUNCTION round(name text) RETURNS text BEGIN ATOMIC
    SELECT string_agg(r.name || ' ' || brief(r), ', ') FROM run_group(round.name) r;
END;
CREATE TABLE a (id int PRIMARY KEY, v int);
CREATE TABLE b (LIKE a INCLUDING ALL);
CREATE TABLE c (LIKE a INCLUDING ALL);
CREATE TABLE b2 (LIKE a INCLUDING ALL, CONSTRAINT small CHECK (id < 100));
INSERT INTO a SELECT i, i FROM generate_series(1, 5) i;
INSERT INTO b TABLE a;
INSERT INTO c TABLE a;
SELECT create_load('a', 'a', 'a2', delta_column => 'id', batch_size => 2, load_group => ' Shop '),
       create_load('b', 'b', 'b2', 'trigger', batch_size => 3, load_group => 'Shop'),
       create_load('c', 'c', 'c2', 'full', batch_size => 4, load_group => 'Shop');

-- Loads and groups share their names, and members do not feed each other.
SELECT try($$SELECT create_load('Shop', 'a', 'x')$$);
SELECT try($$SELECT create_load('x', 'a', 'x', load_group => 'a')$$);
SELECT try($$SELECT create_load('x', 'a', 'x', load_group => 'x')$$);
SELECT try($$SELECT create_load('x', 'a', 'x', load_group => repeat('x', 201))$$);
SELECT try($$UPDATE loads SET name = 'Shop' WHERE name = 'a' RETURNING name$$);
SELECT try($$SELECT create_load('x', 'a2', 'x', load_group => 'Shop')$$);
SELECT try($$SELECT create_load('x', 'c', 'a', load_group => 'Shop')$$);
SELECT try($$UPDATE loads SET source = 'a2' WHERE name = 'c' RETURNING name$$);
BEGIN;
SELECT create_load('between', 'a2', 'a3');
SELECT try($$SELECT create_load('x', 'a3', 'x', load_group => 'Shop')$$);
CREATE TABLE a4 (LIKE a INCLUDING ALL);
SELECT create_load('x', 'a4', 'x', load_group => 'Shop');
SELECT try($$SELECT create_load('y', 'a3', 'a4')$$);
SELECT try($$UPDATE loads SET target = 'a4' WHERE name = 'between' RETURNING name$$);
ROLLBACK;
BEGIN;
CREATE VIEW av AS TABLE a;
SELECT create_load('x', 'av', 'x', 'full', key_columns => '{id}', load_group => 'Shop');
CREATE OR REPLACE VIEW av AS TABLE a2;
SELECT count(*) FROM run_group('Shop');
SELECT state('x');
ROLLBACK;
SELECT try($$SELECT round('nothing')$$), try($$SELECT round('a')$$);

-- Members have one owner, whom one statement can change for all.
CREATE ROLE regress_groups_other SUPERUSER;
SELECT try($$UPDATE loads SET owner = 'regress_groups_other' WHERE name = 'a' RETURNING name$$);
SELECT try($$UPDATE loads SET owner = 'regress_groups_other' RETURNING name$$);
SET ROLE regress_groups_other;
SELECT try($$SELECT create_load('x', 'a', 'x', load_group => 'Shop')$$);
RESET ROLE;
DROP ROLE regress_groups_other;

-- batch_size serves the first load, and not the deltas.
SELECT state('a');
CALL sync('shop');
SELECT name, string_agg(rows_inserted::text, ' ' ORDER BY run_id) FROM runs GROUP BY 1 ORDER BY 1;
INSERT INTO a SELECT i, i FROM generate_series(6, 12) i;
INSERT INTO b SELECT i, i FROM generate_series(6, 12) i;
INSERT INTO c SELECT i, i FROM generate_series(6, 12) i;
CALL sync();
SELECT name, rows_inserted FROM runs WHERE kind = 'delta' ORDER BY 1;
SELECT state('a'), state('b'), state('c');

-- An idle run writes nothing.
BEGIN;
SELECT round('shop');
SELECT pg_current_xact_id_if_assigned() IS NULL;
COMMIT;

-- One failure undoes all. Every member shows it, and it is logged once.
INSERT INTO a VALUES (100);
INSERT INTO b VALUES (100);
CALL sync('shop');
SELECT count(*) FROM a2;
SELECT state('a');
SELECT name FROM runs WHERE status = 'failed';
ALTER TABLE b2 DROP CONSTRAINT small;
CALL sync('shop');
SELECT state('a'), state('b');

-- Status says when the targets may show different states of the source.
INSERT INTO a VALUES (101);
CALL sync('a');
SELECT state('b');
SELECT round('shop');
SELECT state('b');
UPDATE loads SET active = false WHERE name = 'c';
SELECT round('shop');
SELECT state('b');
UPDATE loads SET active = true, need_reload = (name = 'a');
SELECT state('b');
UPDATE loads SET enable_reload = true;
CALL sync('shop');
SELECT state('b');
SELECT count(*) FROM runs WHERE kind = 'reload';
UPDATE loads SET max_expression = '200' WHERE name = 'a';
SELECT state('b');
UPDATE loads SET max_expression = NULL WHERE name = 'a';

-- A gap in one member reloads it within the group's run.
ALTER TABLE b DISABLE TRIGGER ALL;
DELETE FROM b WHERE id < 4;
ALTER TABLE b ENABLE TRIGGER ALL;
INSERT INTO a VALUES (102);
SELECT round('shop');
SELECT same('a', 'a2'), same('b', 'b2'), state('b');

-- A member that is not at work is still running, so a trigger cannot get between its reading and its storing.
CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE NOTICE '%', (delta_load.run('c')).status;
    RETURN NULL;
END $$;
CREATE TRIGGER meddle AFTER INSERT ON a2 FOR EACH ROW EXECUTE FUNCTION meddle();
INSERT INTO a VALUES (103);
SELECT round('shop');

-- A group goes with its last member.
UPDATE loads SET active = false;
CALL sync('shop');
UPDATE loads SET load_group = NULL;
CALL sync('shop');
