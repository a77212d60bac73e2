-- What a target's keys, triggers and rights do to a write, and what the user is told.
\set ECHO none
\i test/lib/brief.psql
\set ECHO all
CREATE TABLE s (id int PRIMARY KEY);
INSERT INTO s SELECT generate_series(1, 2500);

-- Whatever reads the target during a run sees it as it was before the run.
CREATE TABLE t (id int PRIMARY KEY, seen bigint);
CREATE FUNCTION highest(int) RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT max(id) FROM t); END';
CREATE VIEW calling AS SELECT id, highest(id) AS seen FROM s;
CREATE TYPE wrapped AS (id int);
CREATE FUNCTION unwrap(wrapped) RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN highest(0); END';
CREATE CAST (wrapped AS bigint) WITH FUNCTION unwrap AS ASSIGNMENT;
CREATE FUNCTION reads_target(mode text, source regclass, seen text, filter text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM create_load('l', source, 't', write_mode => mode, filter => filter,
                        columns => CASE WHEN seen IS NOT NULL THEN jsonb_build_object('id', 'id', 'seen', seen) END);
    INSERT INTO t VALUES (-1);
    PERFORM run('l');
    RETURN rows('(SELECT seen, count(*) FROM t WHERE id > 0 GROUP BY 1) _');
END $$;
SELECT mode, source, seen, filter, try(format('SELECT reads_target(%L, %L, %L, %L)', mode, source, seen, filter))
FROM unnest('{replace,merge,append}'::text[]) mode,
     (VALUES ('s', 'highest(id)', NULL), ('s', '(SELECT max(id)::bigint FROM t)', NULL), ('s', 'ROW(id)::wrapped', NULL),
             ('calling', NULL, NULL), ('s', '0', 'highest(id) < 0')) _(source, seen, filter)
ORDER BY 1, 2, 3;

-- A delete comes a batch before the move of its children, and a child a batch before its parent.
CREATE TABLE tree (id int PRIMARY KEY, up int);
CREATE TABLE cascading (id int PRIMARY KEY, up int REFERENCES cascading ON DELETE CASCADE);
CREATE TABLE nulling (id int PRIMARY KEY, up int REFERENCES nulling ON DELETE SET NULL);
CREATE TABLE plain (id int PRIMARY KEY, up int REFERENCES plain);
CREATE TABLE replaced (id int PRIMARY KEY, up int REFERENCES replaced ON DELETE CASCADE);
INSERT INTO tree VALUES (1, 9), (2, 9), (5, 1), (6, 5), (9, NULL);
SELECT create_load(t, 'tree', t, 'trigger', batch_size => 1) FROM unnest('{cascading,nulling,plain}'::text[]) t;
SELECT create_load('replaced', 'tree', 'replaced', 'full', 'replace');
CALL sync();
DELETE FROM tree WHERE id = 1;
UPDATE tree SET up = 2 WHERE id = 5;
CALL sync();
SELECT name, same('tree', name) FROM loads ORDER BY name;

-- The source keeps a child of a deleted row.
DELETE FROM tree WHERE id = 2;
SELECT name, try(format('SELECT go(%L)', name)) FROM loads ORDER BY name;
DELETE FROM tree WHERE id IN (5, 6);
SELECT name, go(name), same('tree', name) FROM loads ORDER BY name;
DELETE FROM loads;

-- Between loads there is a warning, whichever is defined first, unless the parent's load never deletes.
CREATE TABLE parent (id int PRIMARY KEY);
CREATE TABLE child (id int PRIMARY KEY, up int REFERENCES parent ON DELETE CASCADE);
SELECT create_load('parent', 's', 'parent'), create_load('child', 'tree', 'child');
SELECT drop_load('parent'), create_load('parent', 's', 'parent', deletes => 'ignore');
UPDATE loads SET deletes = 'auto' WHERE name = 'parent';
UPDATE loads SET filter = 'id > 0';
DELETE FROM loads;

-- Remarks when a load is defined, which an unrelated edit does not repeat.
CREATE TABLE sale (id int PRIMARY KEY, amt int);
CREATE TABLE sale_copy (id int, amount int);
INSERT INTO sale_copy VALUES (1, 1);
SELECT create_load('log', 'sale', 'sale_copy', write_mode => 'append');
SELECT create_load('staged', 'sale', 'staged', 'trigger', subset => 'delta');
SELECT create_load('kept', 'sale', 'kept', 'trigger', subset => 'delta', deletes => 'ignore');
UPDATE loads SET filter = 'id > 0';
DELETE FROM loads;

-- Two rows swap a unique value. The context names the statement and the load, without the generated SQL.
INSERT INTO sale VALUES (1, 1), (2, 2);
CREATE TABLE swapped (id int PRIMARY KEY, amt int CONSTRAINT once UNIQUE);
SELECT create_load('swapped', 'sale', 'swapped'), go('swapped');
UPDATE sale SET amt = 3 - amt;
\set SHOW_CONTEXT errors
SELECT status FROM run('swapped');
\set SHOW_CONTEXT never
ALTER TABLE swapped DROP CONSTRAINT once, ADD UNIQUE (amt) DEFERRABLE;
SELECT go('swapped'), same('sale', 'swapped');

-- A trigger rewrites a column.
CREATE TABLE rewritten (LIKE sale INCLUDING ALL);
CREATE FUNCTION negate() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.amt := -NEW.amt; RETURN NEW; END';
CREATE TRIGGER negate BEFORE INSERT OR UPDATE ON rewritten FOR EACH ROW EXECUTE FUNCTION negate();
SELECT create_load('rewritten', 'sale', 'rewritten'), go('rewritten');
SELECT brief(repair('rewritten'));
UPDATE loads SET ignore_changes = '{amt}' WHERE name = 'rewritten';
SELECT faults('rewritten');

-- A DO block does not see the delta.
SELECT create_load('do', 'sale', command => 'DO $$ BEGIN PERFORM FROM delta; END $$');
SELECT try($$SELECT go('do')$$);
DELETE FROM loads;

-- A column that is filled in old rows reaches the end of a chain, and no log gets a row twice.
CREATE TABLE head (id int PRIMARY KEY);
INSERT INTO head VALUES (1), (2);
CREATE TABLE merged (id int PRIMARY KEY, v int, run bigint);
CREATE TABLE logged (LIKE merged);
CREATE TABLE mixed (LIKE merged INCLUDING ALL);
SELECT create_load(t, 'head', t, write_mode => mode, delta_column => 'id', run_id_column => 'run'),
       create_load(t || '_next', t::regclass, t || '_next', 'run_id', next_mode, '{id}', 'run', queued_only => true)
FROM (VALUES ('merged', 'merge', 'merge'), ('logged', 'append', 'append'), ('mixed', 'merge', 'append')) _(t, mode, next_mode);
SELECT create_load('summed', 'logged', NULL, 'run_id', delta_column => 'run', command => 'SELECT sum(v) FROM delta');
CALL sync();
ALTER TABLE head ADD v int DEFAULT 7;
CALL sync();
SELECT name, rows(format('(SELECT id, v FROM %I) _', name)) FROM loads WHERE name ~ 'next' ORDER BY name;
SELECT name, reason FROM status WHERE state <> 'ok';
DELETE FROM loads;

-- A superuser runs another role's loads, which meet deferred triggers.
CREATE ROLE regress_writer_owner;
GRANT USAGE ON SCHEMA delta_load TO regress_writer_owner;
GRANT CREATE ON SCHEMA public TO regress_writer_owner;
CREATE SCHEMA closed;
GRANT ALL ON SCHEMA closed TO regress_writer_owner;
SET ROLE regress_writer_owner;
CREATE TABLE own (id int PRIMARY KEY);
INSERT INTO own VALUES (1);
SELECT create_load('own', 'own', 'own_copy', delta_column => 'id'), create_load('closed', 'own', 'closed.t'),
       create_load('command', 'own', command => 'UPDATE own_copy SET id = id');
CREATE FUNCTION who() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE NOTICE 'as %', current_user; RETURN NULL; END$$;
CREATE CONSTRAINT TRIGGER who AFTER UPDATE ON own_copy INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION who();
RESET ROLE;
CALL sync('own');
ALTER TABLE own ADD v int DEFAULT 7;
CALL sync('own');
SELECT same('own', 'own_copy'), try($$SELECT go('command')$$);

-- The target's schema is closed to the owner.
ALTER TABLE own DROP v;
REVOKE USAGE ON SCHEMA closed FROM regress_writer_owner;
SELECT try($$SELECT go('closed')$$);
DELETE FROM loads;
DROP OWNED BY regress_writer_owner;
DROP ROLE regress_writer_owner;
