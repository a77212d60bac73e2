-- by_name: tables that are swapped, or dropped and created again.
\set ECHO none
\i test/lib/brief.psql
\set ECHO all
CREATE TABLE s (id int PRIMARY KEY, v int);
INSERT INTO s VALUES (1, 1), (2, 2);
SELECT create_load('cap', 's', 'cap', delta_type => 'trigger', by_name => true, enable_reload => true),
       create_load('all', 's', 'all', delta_type => 'full', by_name => true),
       create_load('log', 's', 'log', delta_column => 'id', write_mode => 'append', by_name => true),
       create_load('old', 's', 'old', delta_column => 'id');
CREATE VIEW states AS SELECT name, source, state(name) FROM loads ORDER BY name;
CALL sync();

-- A swap by renaming. The new table has another column, and the capture moves to it.
CREATE TABLE s_new (id int PRIMARY KEY, v bigint, w text);
INSERT INTO s_new VALUES (1, 10, 'a');
ALTER TABLE s RENAME TO s_backup;
TABLE states;
UPDATE loads SET active = false WHERE name = 'log';
UPDATE loads SET active = true WHERE name = 'log';
ALTER TABLE s_new RENAME TO s;
TABLE states;
SELECT pending('cap');
CALL sync();
TABLE states;
SELECT same('s', 'cap'), same('s', '"all"'), rows('log'), (SELECT string_agg(source::text, ' ') FROM tracked);
SELECT go('log');
SELECT go('log', reload => true), same('s', 'log');

-- Dropped and created again. Only the load without by_name goes with its table.
DROP TABLE s, s_backup;
TABLE states;
CALL sync('cap');
CREATE TABLE s AS SELECT 7 AS id, 7::bigint AS v, 'b' AS w;
SELECT go('cap');
INSERT INTO s VALUES (8, 8, 'c');
SELECT go('cap'), same('s', 'cap');
SELECT string_agg(kind || ' ' || status, ', ' ORDER BY run_id) FROM runs WHERE name = 'cap';

-- Naming the renamed table follows it.
ALTER TABLE s RENAME TO s_kept;
UPDATE loads SET source = 's_kept' WHERE name = 'cap';
SELECT state('cap'), go('cap');
DELETE FROM loads;

-- A whole schema with a view, a target, a tracking table and a load downstream that sorts first.
CREATE PROCEDURE build() LANGUAGE sql AS $$
    CREATE SCHEMA mart CREATE VIEW shown AS SELECT * FROM public.s_kept CREATE TABLE mid (id int PRIMARY KEY, v bigint)$$;
CALL build();
SELECT create_load('b', 'mart.shown', 'mart.mid', delta_column => 'id', tracking_table => 'mart.seen', by_name => true, enable_reload => true),
       create_load('a', 'mart.mid', 'last', delta_column => 'id', by_name => true, enable_reload => true);
CALL sync();
SET client_min_messages = warning;
DROP SCHEMA mart CASCADE;
RESET client_min_messages;
TABLE states;
CALL build();
CALL sync();
SELECT rows('last'), state('a'), state('b');

-- A group moves to its new tables in one step.
DELETE FROM loads WHERE name = 'a';
UPDATE loads SET load_group = 'g';
SELECT create_load('c', 's_kept', 'c', delta_type => 'trigger', key_columns => '{id}', load_group => 'g',
                   by_name => true, enable_reload => true);
CALL sync('g');
SET client_min_messages = warning;
DROP TABLE s_kept CASCADE;
RESET client_min_messages;
CREATE TABLE s_kept AS SELECT 9 AS id, 9::bigint AS v, 'd' AS w;
CREATE VIEW mart.shown AS SELECT * FROM s_kept;
CALL sync('g');
SELECT rows('mart.mid'), rows('c'), state('b'), state('c');

-- A replacement is checked like an edit.
DROP VIEW mart.shown;
CREATE VIEW mart.shown AS SELECT * FROM mart.mid;
SELECT go('b');
DELETE FROM loads;

-- A role that can create a table of that name gets no rows, and none of its code runs.
BEGIN;
CREATE ROLE regress_builder;
CREATE ROLE regress_loader;
CREATE ROLE regress_squatter;
GRANT USAGE ON SCHEMA delta_load TO PUBLIC;
GRANT CREATE ON SCHEMA public TO PUBLIC;
SET ROLE regress_builder;
CREATE TABLE built AS SELECT 1 AS id;
GRANT SELECT ON built TO regress_loader;
SET ROLE regress_loader;
CREATE FUNCTION deploy() RETURNS void LANGUAGE sql
    AS $$SELECT create_load('r', 'built', 'copy', delta_column => 'id', by_name => true, enable_reload => true, or_replace => true)$$;
SELECT deploy(), go('r');
SET ROLE regress_builder;
DROP TABLE built;
CREATE TABLE built AS SELECT 2 AS id;
SET ROLE regress_loader;
SELECT try($$SELECT go('r')$$);
RESET ROLE;
GRANT SELECT ON built TO regress_loader;
SELECT go('r');
DROP TABLE copy;
SELECT try($$UPDATE loads SET by_name = false RETURNING name$$);
SET ROLE regress_squatter;
CREATE TABLE copy (id int);
GRANT ALL ON copy TO PUBLIC;
SET ROLE regress_loader;
SELECT deploy(), state('r');
SELECT try($$SELECT go('r')$$), try($$UPDATE loads SET batch_size = 1 RETURNING name$$), rows('copy');
UPDATE loads SET target = 'copy';
SELECT go('r');

-- Neither does a role from which the table was taken away.
RESET ROLE;
ALTER TABLE copy OWNER TO regress_loader;
SELECT go('r');
DROP TABLE copy;
SET ROLE regress_squatter;
CREATE TABLE copy (id int);
RESET ROLE;
SELECT state('r');
ROLLBACK;
