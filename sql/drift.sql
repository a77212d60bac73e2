-- on_schema_change, and tables and columns that are renamed.
\set ECHO none
\i test/lib/brief.psql
\set ECHO all
-- The sequence lets the mark move although the runs are called by a function.
CREATE TABLE s (id int PRIMARY KEY, v varchar(3), n int, version serial);
INSERT INTO s VALUES (1, 'a', 10), (2, 'b', 20);

-- After a first run and the change: the rows that the next run inserts, the target and the state.
CREATE FUNCTION after(change text, options text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('SELECT create_load(''l'', ''s'', ''t'', delta_column => ''version'', %s), run(''l'')', options);
    EXECUTE change;
    PERFORM pending('l');
    RETURN concat_ws(' | ', (run('l')).rows_inserted, rows('t'), state('l'));
END $$;
SET client_min_messages = error;

-- Each change under each policy.
SELECT '> ' || change || string_agg(E'\n  ' || policy || ': '
    || try(format('SELECT after(%L, %L)', change, format('on_schema_change => %L', policy))), '' ORDER BY policy)
FROM string_to_table($$ALTER TABLE s ADD w int DEFAULT 7
ALTER TABLE s ADD w int DEFAULT 7; ALTER TABLE t ADD w int
ALTER TABLE s ALTER v TYPE text; INSERT INTO s VALUES (3, 'long', 30, 3)
ALTER TABLE s ALTER id TYPE bigint, ALTER version TYPE bigint; INSERT INTO s VALUES (3e9, 'c', 30, 3e9)
ALTER TABLE s ALTER n TYPE smallint
ALTER TABLE s ALTER n TYPE numeric(5, 1) USING n / 3.0
ALTER TABLE s ALTER n TYPE text
ALTER TABLE s DROP n; INSERT INTO s VALUES (3, 'c', 3)$$, E'\n') WITH ORDINALITY _(change, place),
     unnest('{add,fail,ignore}'::text[]) policy
GROUP BY place, change ORDER BY place;

-- Renames keep the load working, or name the column and the fix.
SELECT '> ' || change || E'\n  ' || try(format('SELECT after(%L, %L)', change, 'filter => ''n > 0'''))
FROM string_to_table($$CREATE SCHEMA o; ALTER TABLE s RENAME TO r; ALTER TABLE r SET SCHEMA o; INSERT INTO o.r VALUES (3, 'c', 30, 3)
ALTER TABLE t RENAME TO u; CREATE VIEW t AS TABLE u; INSERT INTO s VALUES (3, 'c', 30, 3)
ALTER TABLE s RENAME v TO w
ALTER TABLE s RENAME v TO w; ALTER TABLE t RENAME v TO w; INSERT INTO s VALUES (3, 'c', 30, 3)
ALTER TABLE s RENAME v TO "V"; INSERT INTO s VALUES (3, 'c', 30, 3)
ALTER TABLE s ADD "V" int DEFAULT 7
ALTER TABLE t RENAME v TO w
ALTER TABLE t DROP v
ALTER TABLE s RENAME n TO m
ALTER TABLE s RENAME id TO code
ALTER TABLE t RENAME id TO code
ALTER TABLE s RENAME version TO revision
ALTER TABLE s RENAME n TO x; ALTER TABLE s RENAME version TO n; ALTER TABLE s RENAME x TO version
ALTER TABLE s DROP v, ADD v varchar(3) DEFAULT 'new'
ALTER TABLE s DROP version, ADD version int DEFAULT 0
ALTER TABLE s ALTER n TYPE int USING n * 100
ALTER TABLE s ALTER version DROP DEFAULT, ALTER version TYPE date USING date '2020-01-01'; ALTER TABLE t ALTER version TYPE date USING NULL$$, E'\n') change;

-- Other kinds of load fill a new column too, and carry on.
SELECT options || E'\n  ' || try(format('SELECT after(%L, %L)',
    'ALTER TABLE s ADD w int; UPDATE s SET w = id * 7; INSERT INTO s VALUES (3, ''c'', 30, 3, 21)', options))
FROM string_to_table($$write_mode => 'append'
write_mode => 'append', key_columns => '{v}'
write_mode => 'replace'
lookback => '9'
columns => '{"id": "id", "x": "n"}'$$, E'\n') options;
RESET client_min_messages;

-- Given the new names of its delta column and key, a load keeps its position. A log also keeps its open tail.
SELECT create_load('log', 's', 'log', delta_column => 'version', write_mode => 'append');
SELECT go('log');
ALTER TABLE s RENAME version TO revision;
ALTER TABLE log RENAME version TO revision;
ALTER TABLE s RENAME id TO code;
ALTER TABLE log RENAME id TO code;
UPDATE loads SET delta_column = 'revision', key_columns = '{code}';
INSERT INTO s VALUES (3, 'c', 30, 3);
SELECT go('log'), state('log');
CREATE TABLE days (v text, day date);
INSERT INTO days VALUES ('a', '2020-01-01');
SELECT create_load('days', 'days', 'days_log', delta_column => 'day');
SELECT go('days');
ALTER TABLE days RENAME v TO w;
ALTER TABLE days_log RENAME v TO w;
SELECT go('days'), state('days');

-- A change is reported once. A column that comes back is filled again.
SELECT create_load('l', 's', 't', delta_column => 'revision');
SELECT go('l');
ALTER TABLE s DROP n;
SELECT go('l'), go('l');
ALTER TABLE s ADD n bigint DEFAULT 5000000000;
SELECT go('l'), same('(SELECT code, n FROM s) _', '(SELECT code, n FROM t) _');

-- A reload accepts what 'fail' refuses. Setting 'add' later adds what was ignored.
UPDATE loads SET on_schema_change = 'fail' WHERE name = 'l';
ALTER TABLE s ADD w text DEFAULT 'w';
SELECT go('l');
SELECT go('l', reload => true), go('l');
UPDATE loads SET on_schema_change = 'add' WHERE name = 'l';
SELECT faults('l'), go('l'), rows('t');

-- A column that the load fills itself is missed too.
UPDATE loads SET run_id_column = 'run' WHERE name = 'l';
ALTER TABLE t DROP run;
SELECT go('l');

-- Other objects that a load rests on: a table in a subquery changes type, and a sequence is renamed and restarted.
CREATE TABLE lookup AS SELECT 1 AS label;
CREATE TABLE counted (id serial);
CREATE TABLE labelled (id int, label text);
SELECT create_load('labelled', 'counted', 'labelled', columns => '{"id": "id", "label": "SELECT label FROM lookup"}'),
       create_load('counted', 'counted', 'counted_log', delta_column => 'id');
INSERT INTO counted VALUES (DEFAULT);
SELECT go('labelled'), go('counted'), go('labelled'), go('counted');
ALTER TABLE lookup ALTER label TYPE text USING 'text';
ALTER SEQUENCE counted_id_seq RENAME TO numbers;
ALTER SEQUENCE numbers RESTART;
SELECT go('labelled'), rows('labelled'), go('counted');

-- A view that gains a column.
CREATE VIEW v AS SELECT code FROM s;
SELECT create_load('v', 'v', 'v_copy');
SELECT go('v');
CREATE OR REPLACE VIEW v AS SELECT code, w FROM s;
SELECT go('v'), same('v', 'v_copy');
