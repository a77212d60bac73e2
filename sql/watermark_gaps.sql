-- Ways in which rows come to lie at or below a mark. Each is delivered, or reported.
\set ECHO none
\i test/lib/brief.psql
\set ECHO all
-- A second part that does not rise with time: an old row moves to the latest day, and a lower id joins it.
CREATE TABLE days (id int PRIMARY KEY, day date);
INSERT INTO days VALUES (1, '2020-01-01'), (5, '2020-01-02');
SELECT create_load('days', 'days', 'days_log', delta_column => 'day', aux_column => 'id', write_mode => 'append');
SELECT go('days'), state('days');
UPDATE days SET day = '2020-01-02' WHERE id = 1;
INSERT INTO days VALUES (2, '2020-01-02');
SELECT go('days'), go('days'), rows('days_log');

-- The second part is a date or an epoch number, and a late row has the same pair or a lower one.
CREATE TABLE pairs (id int PRIMARY KEY, batch int, day date, epoch bigint);
INSERT INTO pairs VALUES (1, 1, '2020-01-02', 1000);
SELECT create_load('by_day', 'pairs', 'by_day', delta_column => 'batch', aux_column => 'day'),
       create_load('by_epoch', 'pairs', 'by_epoch', delta_column => 'day', aux_column => 'epoch');
SELECT go('by_day'), go('by_epoch');
INSERT INTO pairs VALUES (2, 1, '2020-01-02', 1000), (3, 1, '2020-01-02', 998), (4, 1, '2020-01-01', 999);
SELECT go('by_day'), same('pairs', 'by_day'), go('by_epoch'), same('pairs WHERE id < 4', 'by_epoch');

-- A mark on the pair, as 0.1.0 stored it, holds until the first part rises.
SELECT reset('days'), set_watermark('days', '2020-01-02', '5');
INSERT INTO days VALUES (6, '2020-01-02');
SELECT go('days'), go('days'), state('days');
INSERT INTO days VALUES (3, '2020-01-03');
SELECT go('days'), go('days'), state('days');

-- Partitions that are empty or lie above the mark join quietly, also for a role with no right on them.
CREATE ROLE regress_gaps;
GRANT USAGE ON SCHEMA delta_load TO regress_gaps;
GRANT CREATE ON SCHEMA public TO regress_gaps;
CREATE TABLE parts (k int, n int, PRIMARY KEY (k, n)) PARTITION BY LIST (k);
CREATE TABLE part1 PARTITION OF parts FOR VALUES IN (1);
CREATE TABLE part2 (LIKE parts);
CREATE TABLE part3 (LIKE parts);
CREATE VIEW shown AS TABLE parts;
CREATE VIEW renamed AS SELECT k, n AS m FROM parts;
GRANT SELECT ON parts TO regress_gaps;
INSERT INTO parts VALUES (1, 9), (1, 10);
SELECT create_load('p_view', 'shown', 'p_view', delta_column => 'n'),
       create_load('p_renamed', 'renamed', 'p_renamed', delta_column => 'm');
SET ROLE regress_gaps;
SELECT create_load('p_table', 'parts', 'p_table', delta_column => 'n');
RESET ROLE;
CREATE VIEW outcomes AS SELECT name, go(name), state(name) FROM (SELECT name FROM loads WHERE name ~ '^p_' ORDER BY 1) l;
SET client_min_messages = error;
SELECT count(go) FROM outcomes;
ALTER TABLE parts ATTACH PARTITION part2 FOR VALUES IN (2);
CREATE TABLE part4 PARTITION OF parts FOR VALUES IN (4);
INSERT INTO parts VALUES (4, 11);
TABLE outcomes;
-- A view that renames the value hides where the rows lie, so there a filled one is reported.
INSERT INTO part3 VALUES (3, 12);
ALTER TABLE parts ATTACH PARTITION part3 FOR VALUES IN (3);
TABLE outcomes;

-- One that comes back has rows below the mark.
ALTER TABLE parts DETACH PARTITION part1;
SELECT count(go) FROM outcomes;
ALTER TABLE parts ATTACH PARTITION part1 FOR VALUES IN (1);
TABLE outcomes;
SELECT go('p_table', reload => true), go('p_table'), state('p_table');

-- No run has to see it detached, and the rows may be a level further down.
CREATE TABLE part5 PARTITION OF parts FOR VALUES IN (5) PARTITION BY RANGE (n);
CREATE TABLE part5_all PARTITION OF part5 DEFAULT;
SELECT go('p_table'), state('p_table');
ALTER TABLE parts DETACH PARTITION part5;
INSERT INTO part5 VALUES (5, 1);
ALTER TABLE parts ATTACH PARTITION part5 FOR VALUES IN (5);
SELECT go('p_table'), state('p_table');

-- A table's first child may have such rows too.
CREATE TABLE late (LIKE days);
INSERT INTO late VALUES (9, '2019-01-01');
ALTER TABLE late INHERIT days;
SELECT go('days'), state('days');

-- A sequence behind a view or an expression is restarted, and passes the mark again. Another column's does no harm.
CREATE TABLE numbered (id serial, other serial);
CREATE VIEW same_name AS TABLE numbered;
CREATE VIEW new_name AS SELECT id AS number FROM numbered;
INSERT INTO numbered SELECT FROM generate_series(1, 2);
SELECT create_load('n_view', 'same_name', 'n_view', delta_column => 'id'),
       create_load('n_renamed', 'new_name', 'n_renamed', delta_column => 'number'),
       create_load('n_computed', 'numbered', 'n_computed', delta_expression => 'id + 0');
SELECT go('n_view'), go('n_renamed'), go('n_computed');
ALTER SEQUENCE numbered_other_seq RESTART;
SELECT go('n_view'), state('n_view'), go('n_computed'), state('n_computed');
TRUNCATE numbered RESTART IDENTITY;
INSERT INTO numbered SELECT FROM generate_series(1, 3);
SELECT name, go(name), state(name) FROM unnest('{n_view, n_renamed, n_computed}'::text[]) name;

-- The names that a scan adds give way to the user's.
CREATE TABLE fetched (id int PRIMARY KEY, live text, ended text, began date, until date);
CREATE TABLE fetched_old (LIKE fetched);
INSERT INTO fetched VALUES (1, 'a', 'b', '2020-01-01', 'infinity');
SELECT create_load('names', 'fetched', 'names', history_table => 'fetched_old', period_columns => '{began, until}',
    filter => $$live <> 'z'$$,
    columns => '{"id": "id", "outside": "live || ended", "gone": "(SELECT to_jsonb(in_tail) FROM (SELECT 1 AS x) in_tail)"}');
SELECT go('names'), rows('names');
SELECT line FROM explain('names') line WHERE line ~ '^Read|^ {6}(FROM|WHERE|SELECT| *LATERAL)' LIMIT 7;

RESET client_min_messages;
DROP OWNED BY regress_gaps CASCADE;
DROP ROLE regress_gaps;
