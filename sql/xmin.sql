-- Delta type xmin on this server.
\set ECHO none
\i test/lib/brief.psql
-- A slow machine would report progress.
SET client_min_messages = warning;
\set ECHO all

-- Every write mode sees inserts, updates and deletes, and an idle run writes nothing.
CREATE TABLE s (id int PRIMARY KEY, v int);
INSERT INTO s SELECT generate_series(1, 4), 0;
SELECT count(create_load(name, 's', name, 'xmin', mode, deletes => deletes))
FROM (VALUES ('copy', NULL, 'auto'), ('marked', 'merge', 'mark'), ('versions', 'history', 'auto'), ('log', 'append', 'auto'),
             ('marked_log', 'append', 'mark'), ('last', 'replace', 'auto')) AS l (name, mode, deletes);
CREATE VIEW run_all AS SELECT name, go(name) FROM (SELECT name FROM loads ORDER BY name) AS l;
TABLE run_all;
INSERT INTO s VALUES (5, 0);
UPDATE s SET v = 1 WHERE id = 1;
DELETE FROM s WHERE id = 2;
SELECT name, pending(name) FROM loads ORDER BY name;
SELECT DISTINCT faults(name) FROM loads WHERE name <> 'last';
TABLE run_all;
SELECT same('s', 'copy'), rows('log'), rows('(SELECT id FROM marked_log WHERE _deleted_at IS NOT NULL) AS d');
SELECT txid_current() > 0;
BEGIN;
SELECT DISTINCT go FROM run_all;
SELECT txid_current_if_assigned() IS NULL AS wrote_nothing;
COMMIT;

-- A delete and an insert leave the count as it was. A logged delete is logged once.
DELETE FROM s WHERE id = 3;
INSERT INTO s VALUES (6, 0);
TABLE run_all;
DELETE FROM loads WHERE name NOT IN ('copy', 'log');

-- The run's own transaction goes on writing, also in savepoints.
BEGIN;
INSERT INTO s VALUES (7, 0);
SAVEPOINT a;
INSERT INTO s VALUES (8, 0);
TABLE run_all;
SELECT DISTINCT go FROM run_all;
UPDATE s SET v = 1 WHERE id = 8;
RELEASE a;
INSERT INTO s VALUES (9, 0);
TABLE run_all;
UPDATE s SET v = 1 WHERE id = 7;
COMMIT;
TABLE run_all;
SELECT same('s', 'copy'), rows('log WHERE id > 6');

-- Freezing and rewriting bring no row again, and TRUNCATE is a delete.
VACUUM FREEZE s;
TABLE run_all;
UPDATE s SET v = 2 WHERE id = 1;
VACUUM FULL s;
TABLE run_all;
TRUNCATE s;
INSERT INTO s VALUES (1, 3), (10, 0);
TABLE run_all;

-- A rewrite that gives all rows a new xmin is followed, or stops a load that would double them.
ALTER TABLE s SET UNLOGGED;
TABLE run_all;
SELECT state('copy'), state('log');
SELECT go('log', reload => true), same('s', 'log');

-- A reset starts again.
SELECT reset('copy');
DELETE FROM s WHERE id = 1;
SELECT go('copy'), same('s', 'copy');

-- What is done to the target is found and mended.
UPDATE copy SET v = -1;
INSERT INTO copy VALUES (99, 0);
SELECT faults('copy');
SELECT brief(repair('copy')), faults('copy');
SELECT count(*) > 0 FROM explain('copy') AS line WHERE line LIKE '%xmin%';
DELETE FROM loads;
DROP TABLE s, copy, log;

-- A command is told which keys went, once.
CREATE TABLE s (a int, b text, v int, UNIQUE (a, b));
CREATE TABLE told (a int, b text, gone boolean);
INSERT INTO s VALUES (1, 'x', 0), (2, NULL, 0), (3, '{"', 0);
SELECT create_load('told', 's', 'told', 'xmin', key_columns => '{a, b}',
                   command => 'INSERT INTO told SELECT a, b, _deleted_at IS NOT NULL FROM delta'), go('told');
DELETE FROM s WHERE a > 1;
SELECT pending('told'), go('told');
UPDATE s SET v = 1;
SELECT go('told'), rows('told');
DELETE FROM loads;
DROP TABLE s;

-- A row that leaves the filter is deleted, up to max_delete_fraction.
CREATE TABLE s (id int PRIMARY KEY, v int);
INSERT INTO s SELECT i, i FROM generate_series(1, 10) AS i;
SELECT create_load('some', 's', 'some_rows', 'xmin', filter => 'v > 2', columns => '{"id": "id", "twice": "v * 2"}',
                   max_delete_fraction => 0.5);
SELECT go('some');
UPDATE s SET v = 4 - v WHERE id IN (1, 3);
SELECT go('some'), same('(SELECT id, v * 2 FROM s WHERE v > 2) AS s', 'some_rows');
DELETE FROM s WHERE id > 2;
SELECT try($$SELECT go('some')$$);
DELETE FROM loads;
DROP TABLE s;

-- order_by chooses among all rows of a key, also when the last is deleted.
CREATE TABLE s (k int, v int);
INSERT INTO s VALUES (1, 1), (1, 2), (1, 3);
SELECT create_load('latest', 's', 'latest', 'xmin', key_columns => '{k}', order_by => 'v');
SELECT go('latest'), rows('latest');
UPDATE s SET v = 0 WHERE v = 1;
SELECT go('latest'), rows('latest');
DELETE FROM s WHERE v = 3;
SELECT go('latest'), rows('latest');
DELETE FROM loads;

-- A table without a key is copied exactly, twins and all. Naming append asks for a log.
TRUNCATE s;
INSERT INTO s VALUES (1, 1), (1, 1), (1, 1), (2, NULL);
SELECT create_load('twins', 's', 'twins', 'xmin'), create_load('kept', 's', 'kept', 'xmin', 'append');
SELECT name, write_mode, deletes FROM loads ORDER BY name;
TABLE run_all;
INSERT INTO s VALUES (1, 1);
TABLE run_all;
DELETE FROM s WHERE ctid = (SELECT min(ctid) FROM s);
UPDATE s SET v = 2 WHERE k = 2;
SELECT pending('twins'), faults('twins');
TABLE run_all;
SELECT same('s', 'twins'), faults('twins');
SELECT reset('twins');
SELECT go('twins'), same('s', 'twins');
INSERT INTO twins VALUES (1, 1);
SELECT faults('twins');
DELETE FROM loads;
DROP TABLE s, twins, kept;

-- Partitions come with old rows and go with theirs. Batches need no key.
CREATE TABLE s (id int, v int) PARTITION BY LIST (v);
CREATE TABLE one PARTITION OF s FOR VALUES IN (1);
CREATE TABLE two PARTITION OF s FOR VALUES IN (2);
CREATE TABLE three AS SELECT generate_series(21, 27) AS id, 3 AS v;
INSERT INTO s SELECT i, 1 + i % 2 FROM generate_series(1, 10) AS i;
SELECT create_load('keyed', 's', 'keyed', 'xmin', key_columns => '{id}', batch_size => 4),
       create_load('bare', 's', 'bare', 'xmin', batch_size => 4),
       create_load('log', 's', 'log', 'xmin', 'append', batch_size => 4);
CALL sync();
ALTER TABLE s ATTACH PARTITION three FOR VALUES IN (3);
CALL sync();
SELECT name, array_agg(rows_inserted ORDER BY run_id) FROM runs WHERE rows_inserted > 0 GROUP BY name ORDER BY name;
ALTER TABLE s DETACH PARTITION one;
UPDATE s SET v = 2 WHERE v = 3;
CALL sync();
SELECT same('s', 'keyed'), same('s', 'bare'), count(*) FROM log;
ALTER TABLE s DETACH PARTITION two;
ALTER TABLE s ATTACH PARTITION two FOR VALUES IN (2);
TABLE run_all;
DELETE FROM loads;
DROP TABLE s, one, keyed, bare, log;

-- The rows of children count as the parent's.
CREATE TABLE s (id int PRIMARY KEY, v int);
CREATE TABLE child (more text) INHERITS (s);
INSERT INTO s VALUES (1, 0);
INSERT INTO child VALUES (2, 0, 'x');
SELECT create_load('family', 's', 'family', 'xmin'), go('family');
UPDATE child SET v = 1;
SELECT go('family'), same('s', 'family');
ALTER TABLE child NO INHERIT s;
SELECT go('family'), same('s', 'family');

-- Only tables show who wrote their rows.
CREATE VIEW shown AS TABLE s;
SELECT try($$SELECT create_load('shown', 'shown', 'nowhere', 'xmin')$$);
