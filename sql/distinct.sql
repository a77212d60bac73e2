-- Delta type distinct: values of any type, NULL, filters, skipping and reset.
\set ECHO none
\i test/lib/brief.psql
\set ECHO all
CREATE TYPE mood AS ENUM ('sad', 'ok', 'happy');
CREATE TYPE pair AS (a int, b text);
CREATE DOMAIN positive AS int CHECK (VALUE > 0);
CREATE EXTENSION citext;
-- One value; then one that equals it, two others and NULL; then the first and NULL are forgotten.
CREATE FUNCTION by_type(type text, indexed boolean, first text, equal text, second text, third text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    counts text;
BEGIN
    EXECUTE format('CREATE TABLE s (v %s); INSERT INTO s VALUES (%L)', type, first);
    IF indexed THEN
        CREATE INDEX ON s (v);
    END IF;
    PERFORM create_load('l', 's', 't', delta_type => 'distinct', delta_column => 'v');
    counts := (run('l')).rows_inserted;
    EXECUTE format('INSERT INTO s VALUES (%L), (%L), (%L), (NULL), (NULL)', equal, second, third);
    RETURN concat_ws(' ', counts, (run('l')).rows_inserted, (run('l')).status, reset('l', equal), (run('l')).rows_inserted,
                     reset('l', NULL::text), (run('l')).rows_inserted);
END $$;
SELECT try(format('SELECT by_type(%L, %L, %L, %L, %L, %L)', type, indexed, a, b, c, d)), count(*), min(type) FROM (VALUES
    ('int', '1', '01', '-1', '2'), ('positive', '1', '1', '2', '3'), ('numeric', '1.0', '1.00', 'NaN', '2'),
    ('float8', '0', '-0', '0.30000000000000004', '0.3'), ('text', '', '', 'NULL', E'a"{,}\\ '), ('char(3)', 'a', 'a ', 'b', 'c'),
    ('citext', 'a', 'A', 'b', 'C'), ('varchar(3)', 'a', 'a', 'a ', 'é'), ('bytea', '\x00', '\x00', '\x5c', '\x'),
    ('timestamptz', '2020-01-01 01:00+01', '2020-01-01 00:00Z', 'infinity', '0044-03-15 BC'), ('bit(2)', '00', '00', '01', '10'),
    ('interval', '1 day', '24 hours', '-1 s', '1 year'), ('mood', 'ok', 'ok', 'sad', 'happy'), ('bool', 't', 'yes', 'f', 'f'),
    ('pair', '(1,)', '(1,)', '(,)', '(1,a)'), ('int[]', '{}', '{}', '{NULL}', '{{1},{2}}'), ('jsonb', '{"a":1}', '{"a": 1.0}', 'null', '[]'),
    ('int4range', '[1,2]', '[1,3)', 'empty', '(,)'), ('text COLLATE "POSIX"', 'a', 'a', 'B', 'c'), ('xid', '1', '1', '2', '3'),
    ('text', repeat('a', 99999), repeat('a', 99999), repeat('a', 99999) || 'b', 'c')) AS _(type, a, b, c, d),
    unnest('{f, t}'::boolean[]) AS indexed
WHERE NOT (indexed AND type = 'xid') GROUP BY 1;
SELECT try($$SELECT by_type('json', false, '1', '1', '1', '1')$$);

-- A value counts as loaded once a row of it has passed the filter. skip_initial_load only records the values.
CREATE TABLE s (file text, ready boolean);
INSERT INTO s VALUES ('a', true), ('a', false), ('b', false), (NULL, true);
SELECT create_load('ready', 's', 'ready', delta_type => 'distinct', delta_column => 'file', filter => 'ready'),
       create_load('skip', 's', 'skip', delta_type => 'distinct', delta_column => 'file', skip_initial_load => true);
SELECT go('ready'), go('skip'), rows('(SELECT name, value, state FROM batches) b');
UPDATE s SET ready = true WHERE file = 'b';
INSERT INTO s VALUES ('c', true), (NULL, true);
SELECT go('ready'), rows('ready'), go('skip'), rows('skip');

-- A value that has left the source is still known when it returns, unless it was forgotten.
DELETE FROM s WHERE file IN ('b', 'c');
SELECT reset('skip', 'b'), go('skip');
INSERT INTO s VALUES ('b', true), ('c', true);
SELECT go('skip'), rows('skip');
SELECT go('ready', true), same('s WHERE ready', 'ready');
TRUNCATE ready;
SELECT reset('ready'), go('ready'), same('s WHERE ready', 'ready');

-- More values than go into one query.
INSERT INTO s SELECT repeat(md5(g::text), 4), true FROM generate_series(1, 5000) g;
SELECT go('skip'), go('skip');

-- The column changes to a type that cannot hold the stored values.
CREATE TABLE code (c text);
INSERT INTO code VALUES ('n1');
SELECT create_load('code', 'code', 'code_t', delta_type => 'distinct', delta_column => 'c', on_schema_change => 'ignore'), go('code');
ALTER TABLE code ALTER c TYPE int USING substr(c, 2)::int;
SELECT go('code');
SELECT go('code', true), rows('code_t'), rows($$(SELECT value, state FROM batches WHERE name = 'code') b$$);

-- The source and its column may have the name of the query's own subquery.
CREATE TABLE hop (hop int);
CREATE INDEX ON hop (hop);
INSERT INTO hop VALUES (1), (1), (2), (NULL);
SELECT create_load('hop', 'hop', 'hop_t', delta_type => 'distinct', delta_column => 'hop'), go('hop'), same('hop', 'hop_t');
