-- pending, explain, set_watermark and reset; and what a failed run leaves.
\set ECHO none
\i test/lib/brief.psql
\set ECHO all
CREATE TABLE s (id int PRIMARY KEY, day date, tod time);
INSERT INTO s SELECT n, date '2020-01-01' + n / 2, time '10:00' + n * interval '1 h' FROM generate_series(1, 6) n;
SELECT create_load('m', 's', 'm', delta_column => 'id'), create_load('f', 's', 'f'),
       create_load('a', 's', 'a', delta_column => 'day', aux_column => 'tod', write_mode => 'append');

-- Looking ahead changes nothing, so it works in a read-only transaction.
BEGIN READ ONLY;
SELECT name, pending(name), (SELECT count(*) > 2 FROM explain(name)) FROM loads ORDER BY name;
SELECT try($$SELECT run('m')$$);
COMMIT;

-- All up to and including the value counts as loaded.
SELECT set_watermark('m', ' 4 ');
SELECT state('m'), pending('m'), go('m'), rows('m');
SELECT set_watermark('a', 'Jan 2, 2020', '12:00');
SELECT pending('a');
SELECT set_watermark('a', '2020-01-02');
SELECT pending('a'), go('a'), pending('a');
SELECT substring(line FROM '^Load.*|^\w+: \w+|^  \$1.*') FROM explain('m') line WHERE line ~ '^(\w+:|Load|  \$1)';
SELECT line FROM explain('a') line WHERE line ~ '^WARNING';

-- A typed time is read as the session reads it, not as the load would.
CREATE TABLE timed (at timestamptz);
SELECT create_load('timed', 'timed', 'timed_log', delta_column => 'at');
BEGIN;
SET LOCAL TimeZone = 'Asia/Tokyo';
SET LOCAL DateStyle = 'SQL, DMY';
SELECT set_watermark('timed', '02/01/2020 12:00'), state('timed');
COMMIT;

-- Back, and above the top: the mark stays where it was put.
SELECT set_watermark('m', '2');
SELECT go('m');
SELECT set_watermark('m', '100');
INSERT INTO s (id) VALUES (50), (101);
SELECT go('m'), state('m');

SELECT try(call) FROM string_to_table($$SELECT set_watermark('m', 'x')
SELECT set_watermark('m', '1.5')
SELECT set_watermark('m', NULL)
SELECT set_watermark('m', '1', '2')
SELECT set_watermark('m', '1', shard => 'm')
SELECT set_watermark('a', '2020-01-01', 'noon-ish')
SELECT set_watermark('f', '1')
SELECT reset('m', 1)
SELECT pending('nope')
SELECT run(NULL)$$, E'\n') AS call;

-- After reset everything is delivered again.
SELECT reset('m'), reset('f');
SELECT state('m'), pending('m'), go('m'), same('s', 'm');

-- An error or a rollback leaves target and position as they were.
ALTER TABLE m ADD CHECK (id <> 103);
INSERT INTO s (id) VALUES (102), (103);
SELECT go('m');
SELECT state('m'), max(id) FROM m;
ALTER TABLE m DROP CONSTRAINT m_id_check;
BEGIN;
SAVEPOINT before;
SELECT go('m');
ROLLBACK TO before;
SELECT pending('m'), go('m');
COMMIT;

-- Idle runs are not logged.
SELECT go('m');
SELECT kind, rows_inserted, mark_from, mark_to FROM runs WHERE name = 'm' ORDER BY run_id;

-- pending counts what the filter lets through, and all rows where a reload is due.
UPDATE loads SET filter = 'id < 4' WHERE name = 'm';
SELECT pending('m');
UPDATE loads SET enable_reload = true WHERE name = 'm';
SELECT pending('m'), (SELECT min(line) FROM explain('m') line WHERE line ~ '^Load'), go('m');

-- To a trigger of its own target, a load is busy and cannot be changed.
CREATE FUNCTION again() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE NOTICE '%', try(TG_ARGV[0]);
    RETURN NULL;
END $$;
CREATE TRIGGER a AFTER INSERT ON f EXECUTE FUNCTION again($$SELECT (run('f')).status$$);
CREATE TRIGGER b AFTER INSERT ON f EXECUTE FUNCTION again($$SELECT reset('f')$$);
CREATE TRIGGER c AFTER INSERT ON f EXECUTE FUNCTION again($$SELECT drop_load('f')$$);
CREATE TRIGGER d AFTER INSERT ON f EXECUTE FUNCTION again($$UPDATE loads SET active = false WHERE name = 'f' RETURNING name$$);
SELECT go('f');
