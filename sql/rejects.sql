-- max_rejects: bad rows wait while the rest load.
\set ECHO none
\i test/lib/brief.psql
\set ECHO all
SET client_min_messages = warning;
CREATE FUNCTION waiting(name text) RETURNS text BEGIN ATOMIC
    SELECT coalesce(string_agg(concat_ws(' ', key, data, split_part(error, E'\n', 1)), E'\n' ORDER BY key, data), 'none')
    FROM delta_load.rejects r WHERE r.name = waiting.name;
END;
CREATE FUNCTION retry(name text) RETURNS text BEGIN ATOMIC
    SELECT brief(r) || ' !' || r.rows_rejected FROM delta_load.retry_rejects(name) r;
END;

-- An expression, a cast, a check, a deferred foreign key and a trigger each refuse a row.
CREATE TABLE parent (id int PRIMARY KEY);
INSERT INTO parent VALUES (1);
CREATE TABLE s (id int PRIMARY KEY, n text, code text DEFAULT 'ok', parent int DEFAULT 1);
INSERT INTO s SELECT g, g FROM generate_series(1, 3000) g;
UPDATE s SET n = 'many' WHERE id = 10;
UPDATE s SET code = 'too long' WHERE id = 700;
UPDATE s SET n = '-1' WHERE id = 2001;
UPDATE s SET parent = 2 WHERE id = 2002;
CREATE TABLE t (id int PRIMARY KEY, n int CONSTRAINT positive CHECK (n > 0), code varchar(3),
                parent int REFERENCES parent DEFERRABLE INITIALLY DEFERRED);
CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.n = 3000 THEN RAISE 'vetoed' USING ERRCODE = 'U0001'; END IF;
    IF NEW.n = 9999 THEN RAISE 'not the fault of the row' USING ERRCODE = current_setting('test.code'); END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER veto AFTER INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION veto();
SELECT FROM create_load('l', 's', 't', delta_type => 'trigger', max_rejects => 4,
                        columns => '{"id": "id", "n": "n::int", "code": "code", "parent": "parent"}');
SELECT try($$SELECT go('l')$$);
UPDATE loads SET max_rejects = 5;
SELECT pending('l');
SELECT brief(r), rows_rejected FROM run('l') r;
SELECT waiting('l');
SELECT state('l'), faults('l'), brief(repair('l')), go('l');

-- Other errors fail the run.
UPDATE s SET n = '9999' WHERE id = 1;
SELECT set_config('test.code', code, false), try($$SELECT go('l')$$)
FROM unnest('{55P03,40P01,53100,42501}'::text[]) code;
UPDATE s SET n = '1' WHERE id = 1;

-- A later version or a delete clears the entry, and a bad update leaves the old row.
UPDATE s SET n = '10' WHERE id = 10;
DELETE FROM s WHERE id = 3000;
UPDATE s SET n = 'few' WHERE id IN (5, 2001);
SELECT go('l');
SELECT waiting('l');
SELECT go('l', true), rows('t WHERE id = 5');

-- A retry writes what has become possible.
INSERT INTO parent VALUES (2);
ALTER TABLE t ALTER code TYPE text;
SELECT retry('l');
UPDATE loads SET columns = columns || '{"n": "replace(n, ''few'', ''3'')::int"}';
SELECT retry('l'), retry('l'), waiting('l'), same('t', $$(SELECT id, replace(n, 'few', '3'), code, parent FROM s) s$$);
SELECT kind, rows_rejected FROM runs ORDER BY run_id;

-- A delete can wait too.
CREATE TABLE child (id int REFERENCES t);
INSERT INTO child VALUES (7);
DELETE FROM s WHERE id IN (7, 8);
SELECT go('l', true);
SELECT waiting('l');

-- Only those who administer the load see the rows.
CREATE ROLE regress_rejects_monitor IN ROLE pg_monitor;
SET ROLE regress_rejects_monitor;
SELECT (SELECT count(*) FROM delta_load.rejects), reason FROM delta_load.status;
SELECT try($$SELECT retry_rejects('l')$$);
RESET ROLE;
DROP ROLE regress_rejects_monitor;

-- Bad options.
SELECT try($$UPDATE loads SET max_rejects = -1$$);
SELECT try($$UPDATE loads SET load_group = 'g'$$);
SELECT try($$UPDATE loads SET load_group = 'g', max_rejects = 0$$);
SELECT try($$SELECT create_load('c', 's', command => 'SELECT FROM delta', max_rejects => 1)$$);

-- The entries go with the load.
SELECT FROM drop_load('l');
SELECT count(*) FROM delta_load.reject;
DROP TABLE child, t, s, parent;

-- A full load is idle while the same rows fail, and replace keeps the old version of a rejected key.
CREATE TABLE s (id int PRIMARY KEY, n text);
INSERT INTO s VALUES (1, '1'), (2, '2'), (3, '3');
CREATE TABLE merged (id int PRIMARY KEY, n int CHECK (n > 0));
CREATE TABLE replaced (id int PRIMARY KEY, n int CHECK (n > 0));
SELECT FROM (VALUES ('merged', 'merge'), ('replaced', 'replace')) AS _(name, mode),
    create_load(name, 's', name, delta_type => 'full', write_mode => mode, max_rejects => 2,
                columns => '{"id": "id", "n": "n::int"}');
SELECT go('merged'), go('replaced');
UPDATE s SET n = (ARRAY['x', '-2', '33'])[id];
SELECT go('merged'), go('merged'), go('replaced'), rows('merged'), rows('replaced');
ALTER TABLE replaced DROP CONSTRAINT replaced_n_check;
SELECT retry('replaced'), rows('replaced');
DELETE FROM s WHERE id = 1;
SELECT go('merged'), go('replaced'), rows('merged'), rows('replaced'), waiting('merged'), waiting('replaced');
DROP TABLE s, merged, replaced;

-- A key that cannot be cast.
CREATE TABLE s (id bigint PRIMARY KEY, n int);
INSERT INTO s VALUES (1, 1), (100000, 2), (200000, 3);
CREATE TABLE t (id smallint PRIMARY KEY, n int);
SELECT FROM create_load('l', 's', 't', delta_type => 'trigger', max_rejects => 2);
SELECT go('l');
DELETE FROM s WHERE id = 100000;
UPDATE s SET n = 4 WHERE id = 200000;
SELECT go('l'), waiting('l');
ALTER TABLE t ALTER id TYPE bigint;
UPDATE s SET n = 5 WHERE id = 200000;
SELECT go('l'), retry('l'), rows('t');
DROP TABLE s, t;

-- Rows that need each other are not blamed for a bad one: a swap, children before their parents, and a cycle.
CREATE TABLE s (id int PRIMARY KEY, up int, seat int, n int DEFAULT 1);
INSERT INTO s SELECT g, CASE WHEN g < 20 THEN g + 1 ELSE 19 END, g FROM generate_series(1, 20) g;
INSERT INTO s VALUES (21, 99, 21);
CREATE TABLE t (id int PRIMARY KEY, up int REFERENCES t, seat int UNIQUE DEFERRABLE, n int CHECK (n > 0));
SELECT FROM create_load('l', 's', 't', delta_type => 'full', max_rejects => 2);
SELECT go('l');
UPDATE s SET seat = 21 - seat WHERE id IN (1, 20);
UPDATE s SET n = 0 WHERE id = 9;
SELECT go('l'), rows('(SELECT key FROM rejects) r');
DROP TABLE s, t;

-- Without a key, twins wait one by one, and neither a reload nor a retry doubles them.
CREATE TABLE s (at int, n int);
INSERT INTO s VALUES (1, 1), (1, 1), (2, -2), (2, -2), (3, 3);
CREATE TABLE fresh (at int, n int CONSTRAINT positive CHECK (n > 0));
CREATE TABLE kept (LIKE fresh INCLUDING ALL);
SELECT FROM create_load('fresh', 's', 'fresh', delta_column => 'at', max_rejects => 2);
SELECT FROM create_load('kept', 's', 'kept', delta_column => 'at', subset => 'delta', max_rejects => 2);
SELECT go(name), go(name), go(name, true), faults(name), waiting(name) FROM loads ORDER BY name;
ALTER TABLE fresh DROP CONSTRAINT positive;
ALTER TABLE kept DROP CONSTRAINT positive;
SELECT retry(name), retry(name), go(name), same('s', name) FROM loads ORDER BY name;
DROP TABLE s, fresh, kept;

-- Of several rows of a key, a bad one waits only if it is the last, and an earlier one does not take its place.
CREATE TABLE s (at int PRIMARY KEY, id int, n text);
INSERT INTO s VALUES (1, 1, 'x'), (2, 1, '2'), (3, 2, '3'), (4, 2, 'y'), (5, 3, '-5'), (6, 3, '6');
CREATE TABLE latest (id int PRIMARY KEY, n int CHECK (n > 0));
CREATE TABLE versions (id int, n int CHECK (n > 0), _valid_from timestamptz, _valid_to timestamptz);
SELECT FROM (VALUES ('latest', 'merge'), ('versions', 'history')) AS _(name, mode),
    create_load(name, 's', name, delta_column => 'at', write_mode => mode, key_columns => '{id}', max_rejects => 3,
                columns => '{"id": "id", "n": "n::int"}');
SELECT go(name), waiting(name), rows(format('(SELECT id, n FROM %s) t', name)) FROM loads ORDER BY name;
INSERT INTO s VALUES (7, 2, '7'), (8, 2, '-8');
SELECT go('versions'), go('versions', true), waiting('versions'),
       rows('(SELECT id, n, _valid_to IS NULL FROM versions) t');
DROP TABLE s, latest, versions;

-- Batches of ids and values, a log with its deletes, a copy without a key, a tracking table, a view and partitions.
CREATE TABLE s (id int PRIMARY KEY, batch int, n text);
CREATE TABLE bare (id int, batch int, n text);
INSERT INTO s SELECT g, g / 3, (ARRAY['1', 'x', '-3', '4', '5', 'y'])[g] FROM generate_series(1, 6) g;
INSERT INTO bare TABLE s;
CREATE TABLE by_id (id int, n int CHECK (n > 0));
CREATE TABLE by_value (LIKE by_id INCLUDING ALL);
CREATE TABLE logged (LIKE by_id INCLUDING ALL);
CREATE TABLE copied (LIKE by_id INCLUDING ALL);
CREATE TABLE behind (LIKE by_id INCLUDING ALL);
CREATE VIEW viewed AS TABLE behind;
CREATE TABLE parted (id int, n int) PARTITION BY RANGE (n);
CREATE TABLE part PARTITION OF parted FOR VALUES FROM (0) TO (100);
\set options 'max_rejects => 3, columns => ''{"id": "id", "n": "n::int"}'''
SELECT create_load('by_id', 's', 'by_id', delta_type => 'run_id', delta_column => 'batch', :options),
    create_load('by_value', 's', 'by_value', delta_type => 'distinct', delta_column => 'batch', :options),
    create_load('logged', 's', 'logged', delta_type => 'trigger', write_mode => 'append', :options),
    create_load('copied', 'bare', 'copied', delta_type => 'xmin', :options),
    create_load('viewed', 's', 'viewed', delta_type => 'xmin', tracking_table => 'seen', :options),
    create_load('parted', 's', 'parted', delta_type => 'full', workers => 2, max_delete_fraction => 0.4, :options);
CREATE VIEW outcome AS SELECT name, rows(name),
    (SELECT string_agg(data ->> 'id', ' ' ORDER BY data ->> 'id') FROM rejects r WHERE r.name = l.name)
FROM (SELECT name FROM loads ORDER BY name OFFSET 0) l;
SELECT name, go(name) FROM loads ORDER BY name;
TABLE outcome;
DELETE FROM s WHERE id IN (1, 2);
UPDATE s SET n = '6' WHERE id = 6;
DELETE FROM bare WHERE id IN (1, 2);
UPDATE bare SET n = '6' WHERE id = 6;
SELECT name, go(name) FROM loads ORDER BY name;
TABLE outcome;
SELECT rows('(SELECT id, _deleted_at IS NULL FROM seen) s');
DELETE FROM s WHERE id > 3;
SELECT try($$SELECT go('parted')$$);
DROP TABLE s, bare, by_id, by_value, logged, copied, behind, parted, seen CASCADE;

-- A new column is filled in while a row waits.
CREATE TABLE s (id int PRIMARY KEY, n bigint);
INSERT INTO s VALUES (1, 1), (2, 1e10);
CREATE TABLE t (id int PRIMARY KEY, n int);
SELECT FROM create_load('l', 's', 't', delta_type => 'trigger', on_schema_change => 'add', max_rejects => 1);
SELECT go('l');
ALTER TABLE s ADD extra int DEFAULT 7;
SELECT go('l'), rows('t'), retry('l'), waiting('l');
DROP TABLE s, t;

-- The versions of a temporal source wait one by one, and keep their periods.
CREATE TABLE s (id int PRIMARY KEY, n int, since timestamptz NOT NULL, until timestamptz NOT NULL DEFAULT 'infinity');
CREATE TABLE past (LIKE s);
INSERT INTO past VALUES (1, -1, '2020-01-01', '2021-01-01');
INSERT INTO s VALUES (1, 2, '2021-01-01');
CREATE TABLE t (id int, n int CONSTRAINT positive CHECK (n > 0), _valid_from timestamptz, _valid_to timestamptz);
SELECT FROM create_load('l', 's', 't', delta_type => 'temporal', write_mode => 'history', history_table => 'past',
                        period_columns => '{since,until}', max_rejects => 1);
SELECT go('l'), waiting('l');
ALTER TABLE t DROP CONSTRAINT positive;
SELECT retry('l'), rows('t');
DROP TABLE s, past, t;

-- So do versions that valid_from dates, and a retry puts them in their place.
CREATE TABLE s (at int PRIMARY KEY, id int, n text, day text);
INSERT INTO s VALUES (1, 1, '1', '2020-01-01'), (2, 1, '-2', '2021-01-01'), (3, 1, '3', 'never'), (4, 1, '4', '2023-01-01');
CREATE TABLE t (id int, n int CONSTRAINT positive CHECK (n > 0), _valid_from timestamptz, _valid_to timestamptz);
SELECT FROM create_load('l', 's', 't', delta_column => 'at', write_mode => 'history', key_columns => '{id}',
                        columns => '{"id": "id", "n": "n::int"}', valid_from => $$to_date(day, 'YYYY-MM-DD')$$,
                        max_rejects => 2);
SELECT go('l'), waiting('l');
ALTER TABLE t DROP CONSTRAINT positive;
SELECT retry('l'), rows('(SELECT n, _valid_from::date, _valid_to::date FROM t) t');
DROP TABLE s, t;

-- A retry applies a filter that could not be computed, and a row outside it leaves the target.
CREATE TABLE divisor AS SELECT 1 AS n;
CREATE FUNCTION divided(n int) RETURNS int STABLE RETURN n / (SELECT n FROM divisor);
CREATE TABLE s (id int PRIMARY KEY, n int);
INSERT INTO s VALUES (1, 1);
CREATE TABLE t (id int PRIMARY KEY);
SELECT FROM create_load('l', 's', 't', delta_type => 'trigger', columns => '{"id": "id"}',
                        filter => 'divided(n) > 0', max_rejects => 3);
SELECT go('l');
UPDATE divisor SET n = 0;
UPDATE s SET n = -1;
INSERT INTO s VALUES (2, 2), (3, -3);
SELECT go('l'), retry('l'), rows('t');
UPDATE divisor SET n = 1;
SELECT retry('l'), rows('t'), waiting('l');
DROP TABLE s, t;

-- Without a key, repair does not delete the copy of a row that can no longer be computed.
CREATE TABLE s (at int, n text);
INSERT INTO s VALUES (1, '1'), (2, 'x');
CREATE TABLE t (at int, n int);
SELECT FROM create_load('l', 's', 't', delta_column => 'at', write_mode => 'append',
                        columns => '{"at": "at", "n": "divided(n::int)"}', max_rejects => 3);
SELECT go('l');
INSERT INTO s VALUES (3, 'y');
INSERT INTO t VALUES (0, 0);
SELECT brief(repair('l')), rows('t');
UPDATE divisor SET n = 0;
SELECT try($$SELECT brief(repair('l'))$$);
DROP TABLE s, t;
DROP FUNCTION divided;
DROP TABLE divisor;

-- A refused delete waits no longer once the source has the key again, even below the mark.
CREATE TABLE s (id int PRIMARY KEY, at int);
INSERT INTO s VALUES (1, 1), (2, 2);
CREATE TABLE t (LIKE s INCLUDING ALL);
CREATE TABLE referrer (id int REFERENCES t);
SELECT FROM create_load('l', 's', 't', delta_column => 'at', deletes => 'delete', max_rejects => 1);
SELECT go('l');
INSERT INTO referrer VALUES (1);
DELETE FROM s WHERE id = 1;
SELECT go('l'), go('l'), waiting('l');
INSERT INTO s VALUES (1, 1);
SELECT go('l'), waiting('l');
DROP TABLE s, t, referrer;
