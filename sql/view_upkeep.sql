-- Delta type trigger on views: large changes, batches, chains and groups, and views that are replaced.
\set ECHO none
\i test/lib/brief.psql
SET client_min_messages = warning;
\set ECHO all

CREATE TABLE region (id int PRIMARY KEY, rate int);
CREATE TABLE sale (id int PRIMARY KEY, region int, amount int);
CREATE INDEX ON sale (region);
INSERT INTO region VALUES (0, 0), (1, 0), (2, 0);
INSERT INTO sale SELECT g, CASE WHEN g <= 100 THEN 0 WHEN g <= 300 THEN 1 ELSE 2 END, 0 FROM generate_series(1, 2000) AS g;
CREATE VIEW fact AS SELECT s.id, s.region, r.rate, s.amount FROM sale s JOIN region r ON r.id = s.region;
CREATE FUNCTION watched() RETURNS text
RETURN (SELECT coalesce(string_agg(DISTINCT tgrelid::regclass::text, ' '), 'nothing') FROM pg_trigger WHERE tgname ~ '^delta_load');

-- Returns the runs that have been logged since the last call.
CREATE TABLE shown (run_id bigint);
CREATE FUNCTION new_runs() RETURNS text BEGIN ATOMIC
    WITH fresh AS (INSERT INTO shown SELECT run_id FROM runs EXCEPT TABLE shown RETURNING run_id)
    SELECT string_agg(name || ' ' || brief(runs), '; ' ORDER BY run_id) FROM runs WHERE run_id IN (TABLE fresh);
END;

-- A small region is looked up. For a large one, most of a table or a TRUNCATE, the whole view is read.
SELECT create_load('copy', 'fact', 'copy', 'trigger', key_columns => '{id}'), go('copy');
UPDATE region SET rate = 1 WHERE id = 0;
SELECT go('copy');
UPDATE region SET rate = 1 WHERE id = 2;
DELETE FROM sale WHERE id = 1;
SELECT pending('copy'), go('copy');
UPDATE sale SET amount = 1 WHERE id > 500;
SELECT go('copy');
BEGIN;
TRUNCATE region;
INSERT INTO region VALUES (0, 0), (1, 0);
COMMIT;
SELECT go('copy'), same('fact', 'copy');
BEGIN;
INSERT INTO region VALUES (2, 0);
SELECT go('copy');
ROLLBACK;
DELETE FROM loads;
DROP TABLE copy;

-- The batches of a first load or a window compute the view once. The deletes come first.
CREATE SEQUENCE computed;
CREATE FUNCTION counted(int) RETURNS int STABLE LANGUAGE plpgsql AS $$BEGIN PERFORM count_one(); RETURN $1; END$$;
CREATE FUNCTION count_one() RETURNS bigint RETURN nextval('computed');
CREATE VIEW counting AS SELECT id, region, rate, counted(amount) AS amount FROM fact;
SET client_min_messages = error;
SELECT create_load('copy', 'counting', 'copy', 'trigger', key_columns => '{id}', batch_size => 120);
SET client_min_messages = warning;
CALL sync('copy');
SELECT new_runs(), currval('computed');
DELETE FROM sale WHERE id <= 151;
UPDATE region SET rate = 2 WHERE id = 1;
CALL sync('copy');
SELECT new_runs(), currval('computed'), same('fact', 'copy');

-- After a failure the batches go on from the mark, and then catch up with the changes on both sides of it.
ALTER TABLE copy ADD CONSTRAINT stop CHECK (id < 290 OR rate < 3);
UPDATE region SET rate = 3 WHERE id = 1;
\set VERBOSITY sqlstate
CALL sync('copy');
\set VERBOSITY default
SELECT new_runs(), faults('copy');
ALTER TABLE copy DROP CONSTRAINT stop;
UPDATE sale SET region = 0 WHERE id IN (160, 295);
DELETE FROM sale WHERE id IN (161, 296);
CALL sync('copy');
SELECT new_runs(), same('fact', 'copy');

-- The same for a reload, with a key that has NULLs, and for a run that takes over from batches.
CREATE VIEW totals AS SELECT nullif(id % 3, 0) AS a, nullif(id % 2, 0) AS b, sum(amount) FROM sale GROUP BY 1, 2;
CREATE TABLE totals_copy (a int, b int, sum bigint, CONSTRAINT stop CHECK (a IS NOT NULL OR b IS NOT NULL));
DELETE FROM loads;
SELECT create_load('totals', 'totals', 'totals_copy', 'trigger', key_columns => '{a,b}', batch_size => 1);
\set VERBOSITY sqlstate
CALL sync('totals');
ALTER TABLE totals_copy DROP CONSTRAINT stop;
DELETE FROM sale WHERE id % 6 = 1;
CALL sync('totals');
SELECT same('totals', 'totals_copy'), state('totals');
ALTER TABLE totals_copy ADD CONSTRAINT stop CHECK (a IS NOT NULL) NOT VALID;
UPDATE sale SET amount = amount + 1 WHERE id < 200;
CALL sync('totals');
\set VERBOSITY default
ALTER TABLE totals_copy DROP CONSTRAINT stop;
DELETE FROM sale WHERE id % 6 = 4;
SELECT go('totals'), same('totals', 'totals_copy'), go('totals');
DELETE FROM loads;
DROP TABLE copy;
DROP VIEW counting;

-- The loads that fill a view's tables run first, also if only follow names the table.
CREATE TABLE note (id int PRIMARY KEY, region int);
SELECT create_load('z_note', 'note', 'note_copy', 'trigger'), create_load('z_region', 'region', 'region_copy', 'trigger');
CREATE FUNCTION notes_on(int) RETURNS bigint STABLE LANGUAGE plpgsql
AS $$BEGIN RETURN (SELECT count(*) FROM note_copy WHERE region = $1); END$$;
CREATE VIEW noted AS SELECT id, rate, notes_on(id) FROM region_copy;
SET client_min_messages = error;
SELECT create_load('a_noted', 'noted', 'noted_copy', 'trigger', key_columns => '{id}', follow => '{"note_copy": {"id": "region"}}');
SET client_min_messages = warning;
INSERT INTO note VALUES (1, 1);
CALL sync();
INSERT INTO note VALUES (2, 1);
UPDATE region SET rate = 4 WHERE id = 0;
CALL sync();
SELECT rows('noted_copy');

-- Deploying the same definition changes nothing, and another follow needs a reload.
SET client_min_messages = error;
SELECT create_load('a_noted', 'noted', 'noted_copy', 'trigger', key_columns => '{id}',
                   follow => '{"note_copy": {"id": "region"}}', or_replace => true), state('a_noted');
UPDATE loads SET follow = '{"note_copy": null}' WHERE name = 'a_noted';
SET client_min_messages = warning;
SELECT state('a_noted'), watched();
DELETE FROM loads;

-- Views in a group share their tables with a plain load.
SELECT count(create_load(name, name::regclass, name || '_in_group', 'trigger', key_columns => key::text[], load_group => 'g'))
FROM (VALUES ('fact', '{id}'), ('totals', '{a,b}'), ('sale', '{id}')) AS l (name, key);
CALL sync('g');
UPDATE sale SET amount = 9, region = 0 WHERE id = 200;
SELECT name, brief(r) FROM run_group('g') AS r ORDER BY name;
SELECT same('fact', 'fact_in_group'), same('totals', 'totals_in_group');
DELETE FROM loads;

-- A view that is replaced, also an inner one, needs a reload. The load watches its new tables instead of the old.
CREATE TABLE zone (id int PRIMARY KEY, rate int);
INSERT INTO zone VALUES (0, 7);
CREATE VIEW rates AS SELECT id, rate FROM region;
CREATE VIEW rated AS SELECT s.id, s.region, r.rate FROM sale s JOIN rates r ON r.id = s.region;
SELECT create_load('rated', 'rated', 'rated_copy', 'trigger', key_columns => '{id}', by_name => true), go('rated'), watched();
CREATE OR REPLACE VIEW rates AS SELECT id, rate FROM zone;
SELECT go('rated');
SELECT state('rated'), watched();
UPDATE zone SET rate = 8;
SELECT go('rated', true);
UPDATE zone SET rate = 9;
SELECT go('rated'), same('rated', 'rated_copy');

-- By name it outlives its view, and otherwise it goes with it.
DROP VIEW rated;
CREATE VIEW rated AS SELECT s.id, s.region, r.rate FROM sale s JOIN region r ON r.id = s.region;
UPDATE loads SET enable_reload = true;
CALL sync();
SELECT same('rated', 'rated_copy'), state('rated'), watched();

-- A gap in one of the captures needs a reload, which restores it.
UPDATE loads SET enable_reload = false, by_name = false;
ALTER TABLE region DISABLE TRIGGER ALL;
UPDATE region SET rate = 5;
SELECT go('rated') IS NOT NULL;
SELECT go('rated', true) IS NOT NULL;
UPDATE region SET rate = 6 WHERE id = 0;
SELECT go('rated'), same('rated', 'rated_copy'), state('rated');

-- The source may change from a view to a table and back.
UPDATE loads SET source = 'sale';
SELECT watched();
UPDATE loads SET source = 'rated';
SELECT go('rated', true) IS NOT NULL, same('rated', 'rated_copy'), watched();
DROP VIEW rated;
SELECT count(*), watched() FROM loads;

-- Columns that are traced may be widened, and the target follows.
CREATE VIEW grown AS SELECT s.id, s.region, r.rate FROM sale s JOIN region r ON r.id = s.region;
SELECT create_load('grown', 'grown', 'grown_copy', 'trigger', key_columns => '{id}', by_name => true, enable_reload => true),
       go('grown') IS NOT NULL;
DROP VIEW grown, fact, totals CASCADE;
ALTER TABLE sale ALTER id TYPE bigint, ALTER region TYPE bigint;
CREATE VIEW grown AS SELECT s.id, s.region, r.rate FROM sale s JOIN region r ON r.id = s.region;
INSERT INTO sale VALUES (9000000000, 0, 0);
CALL sync('grown');
UPDATE region SET rate = 7 WHERE id = 0;
SELECT go('grown'), same('grown', 'grown_copy');
SELECT pg_typeof(id), pg_typeof(region) FROM grown_copy LIMIT 1;

-- A renamed label changes the text that a view makes of it, by a cast or from a whole row. A new label changes nothing.
CREATE TYPE stage AS ENUM ('open', 'paid');
CREATE TABLE bill (id int PRIMARY KEY, stage stage);
INSERT INTO bill VALUES (1, 'open');
CREATE VIEW cast_label AS SELECT id, stage::text FROM bill;
CREATE VIEW row_label AS SELECT id, b::text AS whole FROM bill b;
CREATE VIEW no_label AS SELECT id, 1 AS one FROM bill;
SELECT count(create_load(name, name::regclass, name || '_copy', 'trigger', key_columns => '{id}')), count(go(name))
FROM unnest('{cast_label, row_label, no_label}'::text[]) AS name;
ALTER TYPE stage ADD VALUE 'void';
SELECT count(go(name)) FROM loads WHERE name LIKE '%label';
SELECT count(*) FROM loads WHERE need_reload;
ALTER TYPE stage RENAME VALUE 'open' TO 'due';
SELECT count(go(name)) FROM loads WHERE name LIKE '%label';
SELECT name, state(name) FROM loads WHERE name LIKE '%label' ORDER BY name;
