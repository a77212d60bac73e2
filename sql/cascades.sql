-- The actions of a target's foreign keys never change rows unnoticed.
\set ECHO none
\i test/lib/brief.psql
\set ECHO all
CREATE TABLE sp (id int PRIMARY KEY, code text UNIQUE);
CREATE TABLE sc (id int PRIMARY KEY, code text);
CREATE TABLE sg (id int PRIMARY KEY, up int);
CREATE TABLE p (LIKE sp INCLUDING ALL);
CREATE TABLE c (LIKE sc INCLUDING ALL);
CREATE TABLE g (LIKE sg INCLUDING ALL);
CREATE VIEW pv AS SELECT code, id FROM p;
INSERT INTO sp SELECT i, chr(96 + i) FROM generate_series(1, 6) i;
INSERT INTO sc TABLE sp;
INSERT INTO sg SELECT id, id FROM sc;
SELECT create_load('p', 'sp', 'p', 'trigger'), create_load('c', 'sc', 'c', 'trigger'), create_load('g', 'sg', 'g', 'trigger');
CALL sync();
CREATE VIEW right_rows AS SELECT same('sp', 'p') AS p, same('sc', 'c') AS c, same('sg', 'g') AS g;

-- The keys are added after the loads were defined. A child has moved, and its own child has not changed.
ALTER TABLE c ADD FOREIGN KEY (code) REFERENCES p (code) ON DELETE CASCADE ON UPDATE CASCADE;
ALTER TABLE g ADD FOREIGN KEY (up) REFERENCES c ON DELETE CASCADE;
UPDATE sc SET code = 'b' WHERE id = 1;
DELETE FROM sp WHERE id = 1;
SELECT try($$SELECT go('p')$$);
SELECT go('c'), go('p');
TABLE right_rows;

-- The source keeps a child whose parent has gone, or has another value.
UPDATE sp SET code = 'x' WHERE id = 3;
SELECT try($$SELECT go('p')$$);
UPDATE sp SET code = 'c' WHERE id = 3;
SELECT go('p');

-- The parent is written through a view.
SELECT drop_load('p'), create_load('p', 'sp', 'pv', 'trigger', key_columns => '{id}');
SELECT go('p');
DELETE FROM sp WHERE id = 3;
SELECT try($$SELECT go('p')$$);
DELETE FROM sc WHERE id = 3;
SELECT try($$SELECT go('c')$$);
DELETE FROM sg WHERE id = 3;
SELECT go('g'), go('c'), go('p');
TABLE right_rows;

-- With the same key between the sources, the children are delivered too.
ALTER TABLE sc ADD FOREIGN KEY (code) REFERENCES sp (code) ON UPDATE CASCADE;
UPDATE sp SET code = 'y' WHERE id = 4;
SELECT go('p'), go('c');
TABLE right_rows;

-- Not so if another parent takes over the value.
UPDATE sp SET code = 'z' WHERE id = 5;
INSERT INTO sp VALUES (7, 'e');
UPDATE sc SET code = 'e' WHERE id = 5;
SELECT go('c');
SELECT try($$SELECT go('p')$$);
ALTER TABLE c DROP CONSTRAINT c_code_fkey;
SELECT go('p');
TABLE right_rows;
DELETE FROM loads;

-- The same within one target, which is written directly or through a view.
CREATE TABLE tree (id int PRIMARY KEY, code text, up text);
CREATE TABLE t1 (id int PRIMARY KEY, code text UNIQUE, up text REFERENCES t1 (code) ON UPDATE CASCADE);
CREATE TABLE t2 (id int PRIMARY KEY, code text UNIQUE, up text REFERENCES t2 (code) ON DELETE CASCADE);
CREATE VIEW v2 AS SELECT up, code, id FROM t2;
INSERT INTO tree VALUES (1, 'a', NULL), (2, 'b', 'a');
SELECT create_load(t, 'tree', t, 'trigger', key_columns => '{id}') FROM unnest('{t1,v2}'::text[]) t;
CALL sync();
UPDATE tree SET code = 'c' WHERE id = 1;
INSERT INTO tree VALUES (3, 'a', NULL);
SELECT try($$SELECT go('t1')$$), go('v2');
DELETE FROM tree WHERE id = 3;
SELECT try($$SELECT go('v2')$$);
DELETE FROM loads;

-- Partitions on both sides, with a key between the sources. A history would lose its older versions.
CREATE TABLE pp (LIKE sp INCLUDING ALL EXCLUDING INDEXES, UNIQUE (code)) PARTITION BY HASH (code);
CREATE TABLE pp0 PARTITION OF pp FOR VALUES WITH (MODULUS 1, REMAINDER 0);
CREATE TABLE pc (id int PRIMARY KEY, code text REFERENCES pp (code) ON DELETE CASCADE) PARTITION BY HASH (id);
CREATE TABLE pc0 PARTITION OF pc FOR VALUES WITH (MODULUS 1, REMAINDER 0);
SET client_min_messages = error;
SELECT create_load('pp', 'sp', 'pp', 'trigger'), create_load('pc', 'sc', 'pc', 'trigger'),
       create_load('h', 'sc', 'h', 'trigger', 'history');
RESET client_min_messages;
SELECT go('pp'), go('pc'), go('h');
UPDATE sc SET code = 'b' WHERE id = 6;
DELETE FROM sp WHERE id = 6;
ALTER TABLE h ADD FOREIGN KEY (code) REFERENCES pp (code) ON DELETE CASCADE;
SELECT try($$SELECT go('pp')$$);
ALTER TABLE h DROP CONSTRAINT h_code_fkey;
SELECT go('pp'), go('pc'), same('sc', 'pc');
UPDATE sp SET id = 8 WHERE id = 2;
SELECT try($$SELECT go('pp')$$);
DELETE FROM loads;

-- The delta's columns have the target's names, unless target_filter or a statement needs those.
CREATE TABLE names (id int PRIMARY KEY, gone text, delta int, keys int, seq int);
CREATE TABLE delta (LIKE names INCLUDING ALL);
INSERT INTO names VALUES (1, 'a', 1, 1, 1), (2, 'b', 2, 2, 2);
SELECT create_load('names', 'names', 'delta', 'trigger', target_filter => 'delta > 0 AND delta.keys > 0');
SELECT go('names');
UPDATE names SET gone = 'c' WHERE id = 1;
DELETE FROM names WHERE id = 2;
SELECT go('names'), same('names', 'delta');
SELECT * FROM verify('names');
DELETE FROM loads;
