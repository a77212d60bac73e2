-- Reading in ranges: every row arrives once, whatever the column, the bounds and the number of workers to be had.
\set ECHO none
\i test/lib/brief.psql
\set ECHO all
CREATE TABLE s (id int PRIMARY KEY, v text, day date, r int4range);
INSERT INTO s SELECT n, CASE WHEN n % 7 > 0 THEN chr(97 + n % 26) END, date '2020-01-01' + n / 100, int4range(n, n + 1)
FROM generate_series(1, 2000) n;
CREATE VIEW v AS TABLE s;
CREATE TABLE empty (LIKE s INCLUDING ALL);
CREATE FUNCTION in_worker() RETURNS boolean PARALLEL SAFE
RETURN (SELECT backend_type <> 'client backend' FROM pg_stat_get_activity(pg_backend_pid()));
CREATE FUNCTION split(source text, options text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('SELECT create_load(''l'', %L, ''t'', workers => 3%s)', source, ', ' || options);
    RETURN concat_ws(' | ', (SELECT line FROM explain('l') line WHERE line ~ '^Up to'), go('l'), same(source, 't'), go('l'));
END $$;
SET client_min_messages = error;
SELECT concat_ws(', ', source, options) || E'\n  ' || try(format('SELECT split(%L, %L)', source, options)) FROM (VALUES
    ('s', NULL), ('empty', NULL), ('s', $$partition_column => 'v'$$), ('s', $$partition_column => 'r'$$),
    ('s', $$partition_bounds => '{1500, 500, 500, -1, 9999}'$$),
    ('s', $$partition_column => 'V', partition_bounds => '{m}', write_mode => 'replace'$$),
    ('s', $$partition_column => 'day', partition_bounds => '{"Jan 5 2020"}', delta_column => 'id'$$),
    ('v', $$delta_column => 'day'$$), ('v', $$delta_column => 'day', partition_column => 'v', lookback => '3 days'$$),
    ('v', $$key_columns => '{id}', filter => 'id > 0 OR v = ''a''', order_by => 'v'$$)
) _(source, options);
RESET client_min_messages;

-- Bounds from statistics.
ANALYZE s;
SELECT try($$SELECT split('s', 'partition_column => ''day''')$$), try($$SELECT split('s', NULL)$$);

-- Workers do the reading, see the caller's own changes, and keep the order of writing.
CREATE TABLE ordered (place serial, id int, by_worker boolean);
SELECT create_load('ordered', 's', 'ordered', workers => 2, write_mode => 'append', delta_column => 'id',
    columns => '{"id": "id", "by_worker": "in_worker()"}');
BEGIN;
INSERT INTO s VALUES (2001);
SELECT go('ordered');
COMMIT;
SELECT bool_and(place = id), bool_and(by_worker) FROM ordered;

-- With no worker to be had, the caller reads.
SET max_parallel_workers = 0;
SELECT go('ordered', reload => true);
SELECT bool_or(by_worker) FROM ordered;
RESET max_parallel_workers;

-- So it does when an expression cannot run in a worker. Any other error fails the run.
CREATE SEQUENCE numbers;
SELECT create_load('unsafe', 's', 'unsafe', workers => 2, columns => $${"id": "id", "n": "nextval('numbers')"}$$),
       create_load('failing', 's', 'failing', workers => 2, columns => '{"id": "id", "n": "1 / (id - 1000)"}');
SELECT go('unsafe');
SELECT go('failing');
SELECT count(*) FROM failing;

-- A function that is not marked safe stays with the caller, also behind a view.
ALTER FUNCTION in_worker PARALLEL UNSAFE;
CREATE VIEW asks AS SELECT id, in_worker() FROM s;
SELECT create_load('asked', 'asks', 'asked', workers => 2, key_columns => '{id}');
SELECT go('ordered', reload => true), go('asked');
SELECT bool_or(by_worker), (SELECT bool_or(in_worker) FROM asked) FROM ordered;

-- A partition_column needs the right to read it, since explain shows its values.
CREATE ROLE regress_splitter;
GRANT USAGE ON SCHEMA delta_load TO regress_splitter;
GRANT SELECT (id) ON s TO regress_splitter;
SET ROLE regress_splitter;
SELECT try($$SELECT create_load('peek', 's', command => 'SELECT', columns => '{"id": "id"}', workers => 2, partition_column => 'v')$$);
RESET ROLE;
DROP OWNED BY regress_splitter;
DROP ROLE regress_splitter;

-- An option that does nothing says so.
SELECT create_load('one', 's', 'one', partition_column => 'id');
