-- Changes that make loaded rows or a position wrong without a write to any row: each is mended, or is loud.
\set ECHO none
\i test/lib/brief.psql
\set ECHO all
CREATE TYPE stage AS ENUM ('new', 'done');
CREATE TYPE spot AS (x int, y int);
CREATE TABLE s (id int PRIMARY KEY, stage stage, stages stage[], spot spot, prices numeric(5, 2)[], n int,
                day date DEFAULT '2020-01-01');
INSERT INTO s VALUES (1, 'new', '{new}', '(1,2)', '{1.25}', 10), (2, 'done', '{}', '(3,4)', '{}', 20);
CREATE TABLE base (id int PRIMARY KEY, n int);
INSERT INTO base VALUES (1, 10), (2, 20);
CREATE FUNCTION twice(n int) RETURNS int RETURN n * 2;
CREATE VIEW inner_view AS SELECT id, n FROM base;
CREATE VIEW v AS SELECT id, twice(n) AS n FROM inner_view;
CREATE FUNCTION fourfold(n int) RETURNS int IMMUTABLE RETURN twice(twice(n));
CREATE VIEW nested AS SELECT id, fourfold(n) AS n FROM base;
CREATE TABLE parts (LIKE base) PARTITION BY RANGE (id);
CREATE TABLE part PARTITION OF parts DEFAULT;
INSERT INTO parts TABLE base;
CREATE TABLE periodic (id int PRIMARY KEY, period tstzrange);
CREATE TABLE past (LIKE periodic);

-- Prints the state after the change and a run, and then whether a reload makes the target right.
CREATE FUNCTION after(source text, options text, change text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    state text;
BEGIN
    EXECUTE format('SELECT create_load(''l'', %L, ''t'', %s), run(''l'')', source, options);
    BEGIN
        EXECUTE change;
    EXCEPTION WHEN division_by_zero THEN
    END;
    PERFORM pending('l'), run('l');
    SELECT concat_ws(': ', s.state, reason) INTO state FROM status s;
    IF state <> 'ok' THEN
        PERFORM run('l', reload => true);
    END IF;
    RETURN concat_ws(' | ', state, faults('l'), (SELECT concat_ws(': ', s.state, reason) FROM status s));
END $$;
SET client_min_messages = error;
SELECT format(E'> %s; %s\n  %s', options, change, try(format('SELECT after(%L, %L, %L)', source, options, change)))
FROM (VALUES
    -- Views and what they call.
    ('v', $$delta_column => 'id'$$, 'CREATE OR REPLACE VIEW v AS SELECT id, n FROM inner_view'),
    ('v', $$delta_column => 'id'$$, 'CREATE OR REPLACE VIEW inner_view AS SELECT id, n + 1 AS n FROM base'),
    ('v', $$delta_column => 'id'$$, 'CREATE OR REPLACE FUNCTION twice(n int) RETURNS int RETURN n * 3'),
    ('v', $$delta_column => 'id'$$, 'CREATE OR REPLACE VIEW inner_view AS SELECT   id,   n FROM base'),
    ('v', $$delta_column => 'id'$$, 'ALTER TABLE base RENAME TO renamed'),
    -- Values that ALTER TABLE computes.
    ('s', $$delta_column => 'id'$$, 'ALTER TABLE s ALTER n TYPE int USING n * 100'),
    ('s', $$delta_column => 'id'$$, 'ALTER TABLE s ALTER n TYPE bigint USING n * 100'),
    ('s', $$delta_column => 'id'$$, 'ALTER TABLE s ALTER n SET NOT NULL'),
    ('s', $$delta_type => 'trigger', on_schema_change => 'ignore'$$, 'ALTER TABLE s ALTER prices TYPE numeric(6, 0)[]'),
    ('s', $$delta_type => 'trigger'$$, 'ALTER TABLE s ALTER prices TYPE numeric(7, 2)[]'),
    ('s', $$delta_column => 'id', write_mode => 'append'$$, 'ALTER TABLE s ALTER id SET DEFAULT 0; CREATE INDEX ON s (n)'),
    ('s', $$delta_type => 'trigger'$$, 'ALTER TABLE s ALTER n SET NOT NULL; CREATE INDEX ON s (n)'),
    ('s', $$delta_column => 'id', write_mode => 'append'$$, 'ALTER TABLE s ALTER n TYPE bigint, ALTER id TYPE bigint'),
    ('s', $$delta_column => 'id', write_mode => 'append'$$, 'ALTER TABLE s ALTER n TYPE bigint USING n * 100'),
    ('s', $$delta_column => 'id', write_mode => 'history'$$,
        'ALTER TABLE s ALTER n TYPE int USING n * 100; ALTER TABLE s ALTER n SET NOT NULL, ADD more int'),
    ('s', $$delta_column => 'id'$$, 'ALTER TABLE s ALTER n TYPE numeric(11, 1)'),
    ('s', $$delta_column => 'id'$$, 'ALTER TABLE s ALTER n TYPE numeric(10, 1)'),
    ('parts', $$delta_column => 'id', write_mode => 'append'$$, 'ALTER TABLE parts ALTER n TYPE int USING n * 100'),
    ('v', $$delta_column => 'id', write_mode => 'append'$$, 'CREATE OR REPLACE VIEW inner_view AS SELECT 1 AS id, 1 AS n;
        DROP VIEW nested; ALTER TABLE base ALTER n TYPE int USING n * 100;
        CREATE OR REPLACE VIEW inner_view AS SELECT id, n FROM base'),
    -- Functions that are called by others, or by the load itself.
    ('nested', $$delta_column => 'id'$$, 'CREATE OR REPLACE FUNCTION twice(n int) RETURNS int RETURN n * 3'),
    ('base', $$delta_type => 'trigger', columns => '{"id": "id", "n": "fourfold(n)"}'$$,
        'CREATE OR REPLACE FUNCTION twice(n int) RETURNS int RETURN n * 3'),
    ('base', $$delta_column => 'id', write_mode => 'append', columns => '{"id": "id", "n": "fourfold(n)"}'$$,
        'CREATE OR REPLACE FUNCTION twice(n int) RETURNS int RETURN n + n'),
    ('base', $$delta_column => 'id', write_mode => 'append', columns => '{"id": "id", "n": "fourfold(n)"}'$$,
        $$CREATE SCHEMA other; CREATE FUNCTION other.fourfold(int) RETURNS int RETURN 4; UPDATE loads SET search_path = 'other'$$),
    ('base', $$delta_column => 'id', filter => 'twice(n) > 25'$$, 'CREATE OR REPLACE FUNCTION twice(n int) RETURNS int RETURN n * 3'),
    -- The target.
    ('base', $$delta_column => 'id'$$, 'ALTER TABLE t DROP n; ALTER TABLE t ADD n int'),
    ('base', $$delta_column => 'id'$$, 'ALTER TABLE t DROP id; ALTER TABLE t ADD id int UNIQUE'),
    ('base', $$delta_column => 'id', run_id_column => 'run'$$, 'ALTER TABLE t DROP run'),
    -- Labels and fields, in a copy of the same type, in text, and in each kind of position.
    ('s', $$delta_column => 'id'$$, $$ALTER TYPE stage RENAME VALUE 'new' TO 'open'$$),
    ('s', $$delta_column => 'id', columns => '{"id": "id", "stages": "stages::text"}'$$,
        $$ALTER TYPE stage RENAME VALUE 'new' TO 'open'$$),
    ('s', $$delta_column => 'id', columns => '{"id": "id", "stages": "stages::text"}'$$, $$ALTER TYPE stage ADD VALUE 'late'$$),
    ('s', $$delta_type => 'distinct', delta_column => 'stage', write_mode => 'append'$$,
        $$ALTER TYPE stage RENAME VALUE 'new' TO 'x'; ALTER TYPE stage RENAME VALUE 'done' TO 'new'$$),
    ('s', $$delta_column => 'day', columns => '{"stage": "stage"}'$$, $$ALTER TYPE stage RENAME VALUE 'new' TO 'open'$$),
    ('s', $$delta_column => 'day', columns => '{"spot": "spot"}'$$, 'ALTER TYPE spot ADD ATTRIBUTE z int'),
    ('s', $$delta_type => 'trigger', key_columns => '{stage}'$$,
        $$DELETE FROM s WHERE id = 1; ALTER TYPE stage RENAME VALUE 'new' TO 'open'$$),
    -- The key.
    ('s', $$delta_column => 'day'$$, 'ALTER TABLE s DROP CONSTRAINT s_pkey'),
    ('s', $$delta_column => 'day'$$, $$ALTER TABLE s DROP CONSTRAINT s_pkey; SELECT run('l'); ALTER TABLE s ADD PRIMARY KEY (id, n)$$),
    ('s', $$delta_column => 'day'$$, $$ALTER TABLE s DROP CONSTRAINT s_pkey, ADD PRIMARY KEY (id, n); INSERT INTO s (id, n) VALUES (1, 11);
        ALTER TABLE t DROP CONSTRAINT t_pkey; UPDATE loads SET key_columns = '{id,n}'$$),
    ('s', $$delta_column => 'day'$$, 'ALTER TABLE s DROP CONSTRAINT s_pkey, ALTER n SET NOT NULL, ADD UNIQUE (id, n)'),
    ('s', $$delta_column => 'day'$$, 'ALTER TABLE s DROP CONSTRAINT s_pkey, ALTER id DROP NOT NULL, ADD UNIQUE (id, n)'),
    ('s', $$delta_column => 'day'$$, $$ALTER TABLE s DROP CONSTRAINT s_pkey, ALTER id DROP NOT NULL, ADD UNIQUE (id);
        ALTER TABLE t DROP CONSTRAINT t_pkey, ALTER id DROP NOT NULL, ADD UNIQUE (id);
        INSERT INTO s (id, n) VALUES (NULL, 1); SELECT run('l'); INSERT INTO s (id, n) VALUES (NULL, 2)$$),
    ('s', $$delta_column => 'day'$$, 'ALTER TABLE s DROP CONSTRAINT s_pkey, ALTER id DROP NOT NULL, ADD UNIQUE (id)'),
    ('s', $$delta_column => 'day'$$, 'ALTER TABLE s ADD UNIQUE (id, n)'),
    ('s', $$delta_column => 'day'$$, 'CREATE TABLE child () INHERITS (s); INSERT INTO child (id) VALUES (1)'),
    ('v', $$delta_column => 'n', key_columns => '{id}'$$, 'ALTER TABLE base DROP CONSTRAINT base_pkey, ADD PRIMARY KEY (id, n)'),
    -- Names.
    ('periodic', $$history_table => 'past'$$, 'ALTER TABLE past RENAME TO old; CREATE TABLE past (LIKE old)'),
    ('base', $$delta_column => 'id'$$, 'ALTER TABLE base RENAME TO old; CREATE TABLE base (LIKE old)'),
    ('base', $$delta_column => 'id'$$, $$ALTER TABLE base RENAME TO b; SELECT run('l'); ALTER TABLE b RENAME TO c; CREATE TABLE b ()$$),
    ('base', $$delta_column => 'id'$$, $$ALTER TABLE base RENAME TO old; CREATE TABLE base AS TABLE old; UPDATE loads SET source = 'base'$$),
    ('base', $$delta_column => 'id'$$, 'ALTER TABLE t RENAME TO old; CREATE TABLE t (LIKE old)'),
    -- Edits.
    ('base', $$delta_type => 'trigger', deletes => 'ignore'$$, $$DELETE FROM base; SELECT run('l'); UPDATE loads SET deletes = 'auto'$$),
    ('base', $$delta_type => 'trigger', deletes => 'mark'$$, $$DELETE FROM base; SELECT run('l'); UPDATE loads SET deletes = 'auto'$$),
    ('base', $$delta_type => 'trigger'$$, $$UPDATE loads SET deletes = 'delete'$$),
    ('base', $$delta_type => 'trigger', ignore_changes => '{n}'$$,
        $$UPDATE base SET n = 0; SELECT run('l'); UPDATE loads SET ignore_changes = NULL$$),
    ('s', $$delta_column => 'id', key_columns => '{day}', order_by => 'n'$$, $$UPDATE loads SET order_by = 'n DESC'$$)
) _(source, options, change);

-- The status warns of a wider key before any reload is tried.
SELECT create_load('l', 'base', 't', delta_column => 'n'), go('l');
ALTER TABLE base DROP CONSTRAINT base_pkey, ADD PRIMARY KEY (n, id);
SELECT go('l');
SELECT state('l');
SELECT drop_load('l');
DROP TABLE t;

-- An edit warns when it takes away the run ids that the next load of a chain reads.
BEGIN;
SELECT create_load('up', 'parts', 'middle', delta_column => 'id', run_id_column => 'run');
SELECT create_load('down', 'middle', 'last', delta_type => 'run_id', delta_column => 'run');
SET LOCAL client_min_messages = warning;
UPDATE loads SET run_id_column = NULL WHERE name = 'up';
ROLLBACK;

-- Rewrites that keep the values ask for nothing.
SELECT create_load('l', 's', 't', delta_column => 'id', write_mode => 'append', tracking_table => 'seen'), go('l');
ALTER TABLE s ALTER n SET DEFAULT 0;
VACUUM FULL s;
SELECT go('l'), state('l');

-- A wider key reaches the tracking table, and a NOT NULL domain reaches a target that has rows.
CREATE DOMAIN code AS varchar(3) NOT NULL;
ALTER TABLE s ALTER id TYPE bigint, ADD code code DEFAULT 'abc';
INSERT INTO s (id) VALUES (3e9);
SELECT go('l'), same('s', 't'), rows('(SELECT id FROM seen) _'), state('l');

-- An option that the installed tables cannot store is an error.
BEGIN;
ALTER TABLE delta_load.definition RENAME lookback TO unknown;
SELECT try($$SELECT create_load('m', 's', 'm', delta_column => 'id', lookback => '5')$$);
ROLLBACK;

-- No option can have more items than a row has columns.
SELECT try(format('SELECT create_load(''m'', ''base'', command => ''SELECT'', %s => %L)', option, value)) FROM (VALUES
    ('order_by', repeat('n,', 33000) || 'n'), ('order_by', repeat('n,', 1615) || 'n'), ('order_by', repeat('n,', 1613) || 'n'),
    ('columns', (SELECT json_object_agg('c' || g, 'n')::text FROM generate_series(1, 1601) g)),
    ('ignore_changes', array_fill('n'::text, '{1601}')::text)) _(option, value);

-- Announcing an id does not run a domain's check as the announcer.
CREATE FUNCTION tell(n int) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RAISE 'checked as %', current_user; END $$;
CREATE DOMAIN told AS int CHECK (tell(VALUE));
CREATE TYPE pair AS (a told);
CREATE TABLE batches_by_pair (id pair, ids told[]);
SELECT create_load('p', 'batches_by_pair', 'p', delta_type => 'run_id', delta_column => 'id');
SELECT try($$SELECT queue_run_id('batches_by_pair', '(1)')$$);
UPDATE loads SET delta_column = 'ids' WHERE name = 'p';
SELECT try($$SELECT queue_run_id('batches_by_pair', '{1}')$$);
