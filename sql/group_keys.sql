-- Foreign keys among the targets of a group hold whenever they hold in the source.
\set ECHO none
\i test/lib/brief.psql
\set ECHO all
CREATE SCHEMA s
    CREATE TABLE parent (id int PRIMARY KEY, code text UNIQUE, favourite int, boss int REFERENCES parent ON DELETE CASCADE)
    CREATE TABLE child (id int PRIMARY KEY, code text REFERENCES parent (code) ON DELETE CASCADE ON UPDATE CASCADE)
    CREATE TABLE note (id int PRIMARY KEY, child int REFERENCES child ON DELETE SET NULL,
                       code text REFERENCES parent (code) ON DELETE RESTRICT ON UPDATE RESTRICT);
CREATE SCHEMA t
    CREATE TABLE parent (id int PRIMARY KEY, code text UNIQUE, favourite int, boss int REFERENCES parent ON DELETE CASCADE)
    CREATE TABLE child (id int PRIMARY KEY, code text REFERENCES parent (code) ON DELETE CASCADE ON UPDATE CASCADE)
        PARTITION BY HASH (id)
    CREATE TABLE child_0 PARTITION OF child FOR VALUES WITH (MODULUS 2, REMAINDER 0)
    CREATE TABLE child_1 PARTITION OF child FOR VALUES WITH (MODULUS 2, REMAINDER 1)
    CREATE TABLE note (id int PRIMARY KEY, child int REFERENCES child ON DELETE SET NULL,
                       code text REFERENCES parent (code) ON DELETE RESTRICT ON UPDATE RESTRICT);
ALTER TABLE s.parent ADD FOREIGN KEY (favourite) REFERENCES s.child;
ALTER TABLE t.parent ADD FOREIGN KEY (favourite) REFERENCES t.child;
CREATE VIEW right_rows AS SELECT same('s.parent', 't.parent') AS p, same('s.child', 't.child') AS c, same('s.note', 't.note') AS n;
INSERT INTO s.parent SELECT i, chr(96 + i) FROM generate_series(1, 8) i;
INSERT INTO s.child SELECT id, code FROM s.parent;
INSERT INTO s.note SELECT id, id FROM s.child;
UPDATE s.parent SET favourite = 8, boss = 8 WHERE id IN (6, 7);

-- A first load with a cycle takes no batches, and the definitions warn of no cascade.
SELECT create_load(name, ('s.' || name)::regclass, 't.' || name, 'trigger', load_group => 'g',
                   batch_size => CASE name WHEN 'note' THEN 2 END)
FROM unnest('{child, parent, note}'::text[]) AS name;
CALL sync('g');
SELECT *, (SELECT count(*) FROM runs) FROM right_rows;

-- That is also said when batch_size is set later, or the other end of the key joins.
BEGIN;
UPDATE loads SET batch_size = 2 WHERE name = 'parent';
UPDATE loads SET load_group = NULL WHERE name = 'child';
UPDATE loads SET load_group = 'g' WHERE name = 'child';
ROLLBACK;

-- A child moves and its parent goes; another goes with its child.
UPDATE s.child SET code = 'b' WHERE id = 1;
DELETE FROM s.parent WHERE id IN (1, 3);
CALL sync('g');
TABLE right_rows;

-- A value passes from a deleted row to a new one, whose children look just like the old ones.
UPDATE s.note SET code = 'd' WHERE id = 1;
CALL sync('g');
DELETE FROM s.note WHERE id = 1;
DELETE FROM s.parent WHERE id = 4;
INSERT INTO s.parent VALUES (40, 'd');
INSERT INTO s.child VALUES (4, 'd');
INSERT INTO s.note VALUES (1, 1, 'd');
CALL sync('g');
TABLE right_rows;

-- A value passes on through an update.
UPDATE s.parent SET code = 'z' WHERE id = 5;
INSERT INTO s.parent VALUES (50, 'e');
INSERT INTO s.child VALUES (50, 'e');
CALL sync('g');
TABLE right_rows;

-- Reloads, and a parent that is emptied and filled by every run.
UPDATE loads SET need_reload = true, enable_reload = true;
CALL sync('g');
UPDATE loads SET delta_type = 'full', write_mode = 'replace' WHERE name = 'parent';
DELETE FROM s.parent WHERE id = 2;
CALL sync('g');
TABLE right_rows;
SELECT try($$SELECT go('parent')$$);
UPDATE loads SET delta_type = 'trigger', write_mode = 'merge' WHERE name = 'parent';
CALL sync('g');

-- Outside the group's run, the actions are as they were.
BEGIN;
INSERT INTO s.parent VALUES (60, 'y');
SELECT count(*) FROM run_group('g');
DELETE FROM t.parent WHERE id = 50;
SELECT count(*) FROM t.child WHERE id = 50;
ROLLBACK;

-- A key that does not hold in the source fails the run.
ALTER TABLE s.note DROP CONSTRAINT note_code_fkey;
INSERT INTO s.note VALUES (70, NULL, 'none');
SELECT try($$SELECT count(*) FROM run_group('g')$$);
DELETE FROM s.note WHERE id = 70;

-- A load that sees no deletes depends on the action. That fails only if a value has changed hands.
DELETE FROM loads;
CREATE TABLE sp (id int PRIMARY KEY, code text UNIQUE);
CREATE TABLE sc (id int PRIMARY KEY, code text REFERENCES sp (code) ON DELETE CASCADE);
CREATE TABLE p (LIKE sp INCLUDING ALL);
CREATE TABLE c (id int PRIMARY KEY, code text REFERENCES p (code) ON DELETE CASCADE);
INSERT INTO sp SELECT i, chr(96 + i) FROM generate_series(1, 6) i;
INSERT INTO sc TABLE sp;
SELECT create_load('p', 'sp', 'p', 'trigger', load_group => 'g'), create_load('c', 'sc', 'c', delta_column => 'id', load_group => 'g');
CALL sync('g');
DELETE FROM sp WHERE id = 1;
CALL sync('g');
SELECT same('sp', 'p'), same('sc', 'c');
DELETE FROM sp WHERE id = 2;
INSERT INTO sp VALUES (20, 'b');
INSERT INTO sc VALUES (20, 'b');
SELECT try($$SELECT count(*) FROM run_group('g')$$);
UPDATE loads SET deletes = 'delete' WHERE name = 'c';
CALL sync('g');
SELECT same('sp', 'p'), same('sc', 'c');

-- Outside groups, sync() runs parents first. Loads that no order suits run together.
DELETE FROM loads;
CREATE VIEW spv AS TABLE sp;
SELECT create_load('p', 'spv', 'p', 'full', key_columns => '{id}'), create_load('c', 'sc', 'c', 'trigger');
CALL sync();
INSERT INTO sp VALUES (30, 'x');
INSERT INTO sc VALUES (30, 'x');
CALL sync();
SELECT string_agg(name, ' ' ORDER BY run_id) FROM runs WHERE kind = 'delta';
DELETE FROM sp WHERE id = 3;
INSERT INTO sp VALUES (40, 'y');
INSERT INTO sc VALUES (40, 'y');
SELECT try($$SELECT go('p')$$);
SELECT try($$SELECT go('c')$$);
CALL sync();
SELECT same('sp', 'p'), same('sc', 'c'), (SELECT count(*) FROM runs WHERE status = 'failed');

-- So they do when the parent's load is called by name.
DELETE FROM sp WHERE id = 30;
INSERT INTO sp VALUES (50, 'z');
INSERT INTO sc VALUES (50, 'z');
CALL sync('p');
SELECT same('sp', 'p'), same('sc', 'c');

-- If they cannot run together, the parent fails once. Then it goes on, and the child needs a reload.
UPDATE loads SET active = false WHERE name = 'c';
UPDATE sc SET code = 'z' WHERE id = 40;
DELETE FROM sp WHERE id = 40;
CALL sync('p');
CALL sync('p');
UPDATE loads SET active = true WHERE name = 'c';
SELECT state, reason FROM status ORDER BY name;
SELECT go('c', reload => true) IS NOT NULL, same('sp', 'p'), same('sc', 'c');

-- An action that reaches a partition is noticed, whichever end of the key has a partition as its target.
DELETE FROM loads;
DROP TABLE c, p;
CREATE TABLE p (id int, code text UNIQUE) PARTITION BY LIST (code);
CREATE TABLE p0 PARTITION OF p DEFAULT;
CREATE TABLE c (id int PRIMARY KEY, code text REFERENCES p (code) ON DELETE CASCADE) PARTITION BY LIST (id);
CREATE TABLE c0 PARTITION OF c DEFAULT;
SELECT create_load('p', 'sp', 'p', 'xmin', load_group => 'g'), create_load('c', 'sc', 'c0', 'xmin', load_group => 'g');
CALL sync('g');
DELETE FROM sp WHERE id = 4;
INSERT INTO sp VALUES (44, 'd');
INSERT INTO sc VALUES (44, 'd');
SELECT try($$SELECT count(*) FROM run_group('g')$$);
UPDATE loads SET target = CASE name WHEN 'p' THEN 'p0' ELSE 'c' END;
SELECT try($$UPDATE loads SET load_group = NULL; SELECT go('p')$$);
UPDATE loads SET enable_reload = true;
CALL sync('g');
SELECT same('sp', 'p'), same('sc', 'c');

-- The table of another role gets its action, though a member's view mentions it.
DELETE FROM loads;
TRUNCATE p, c;
CREATE TABLE theirs (id int, code text REFERENCES p (code) ON DELETE CASCADE);
CREATE VIEW cv AS SELECT * FROM c WHERE NOT EXISTS (SELECT FROM theirs WHERE id < 0);
CREATE ROLE regress_group_keys;
GRANT USAGE ON SCHEMA delta_load TO regress_group_keys;
GRANT ALL ON sp, sc, p, c, cv TO regress_group_keys;
SET ROLE regress_group_keys;
SELECT create_load('p', 'sp', 'p', 'xmin', load_group => 'g'), create_load('c', 'sc', 'cv', 'xmin', load_group => 'g');
RESET ROLE;
CALL sync('g');
INSERT INTO theirs VALUES (1, 'e');
DELETE FROM sp WHERE code = 'e';
CALL sync('g');
SELECT same('sp', 'p'), same('sc', 'c'), rows('theirs');
DELETE FROM loads;
DROP OWNED BY regress_group_keys;
DROP ROLE regress_group_keys;

-- The statements of an INSTEAD OF trigger fire their actions at once. That is an error only if it may do harm.
DROP TABLE theirs, c, p CASCADE;
CREATE TABLE p (LIKE sp INCLUDING ALL);
CREATE TABLE c (id int PRIMARY KEY, code text REFERENCES p (code) ON DELETE CASCADE);
CREATE VIEW pv AS TABLE p;
CREATE FUNCTION delete_p() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN DELETE FROM p WHERE id = OLD.id; RETURN OLD; END';
CREATE TRIGGER delete_p INSTEAD OF DELETE ON pv FOR EACH ROW EXECUTE FUNCTION delete_p();
SELECT create_load('p', 'sp', 'pv', 'xmin', load_group => 'g'), create_load('c', 'sc', 'c', 'xmin', load_group => 'g');
CALL sync('g');
DELETE FROM sp WHERE id = 44;
CALL sync('g');
SELECT same('sp', 'p'), same('sc', 'c');
ALTER TABLE sc DROP CONSTRAINT sc_code_fkey;
UPDATE sp SET id = 66 WHERE id = 6;
SELECT try($$SELECT count(*) FROM run_group('g')$$);
DELETE FROM loads;
