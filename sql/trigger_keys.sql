-- Delta type trigger: keys of any type and shape, and sources that cannot be captured.
\set ECHO none
\i test/lib/brief.psql
\set ECHO all
CREATE TYPE mood AS ENUM ('sad', 'ok', 'happy');
CREATE TYPE pair AS (a int, b text);
CREATE DOMAIN positive AS int NOT NULL CHECK (VALUE > 0);
CREATE EXTENSION citext;
-- The writer has odd settings. It deletes the first key, updates the second and inserts the third.
CREATE FUNCTION write(keys text[]) RETURNS void LANGUAGE plpgsql
SET DateStyle = 'SQL, DMY' SET IntervalStyle = 'sql_standard' SET extra_float_digits = -5 SET TimeZone = 'Asia/Kolkata'
SET bytea_output = 'escape' SET search_path = '' AS $$
BEGIN
    DELETE FROM public.s WHERE v = 1;
    UPDATE public.s SET v = 20 WHERE v = 2;
    INSERT INTO public.s TABLE public.third;
END $$;
CREATE FUNCTION by_type(type text, keys text[]) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE TABLE s (key %s PRIMARY KEY, v int); INSERT INTO s VALUES (%L, 1), (%L, 2);
                    CREATE TABLE third (LIKE s); INSERT INTO third VALUES (%L, 3)', VARIADIC type || keys);
    PERFORM create_load('l', 's', 't', delta_type => 'trigger'), run('l'), write(keys);
    RETURN concat_ws(', ', (SELECT count(DISTINCT key) FROM changes('l')), go('l'), same('s', 't'));
END $$;
SELECT type, try(format('SELECT by_type(%L, %L)', type, ARRAY[a, b, c])) FROM (VALUES
    ('smallint', '-32768', '0', '1'), ('bigint', '-9223372036854775808', '0', '9223372036854775807'),
    ('positive', '1', '2', '3'), ('numeric', 'NaN', '1.50', '-0.1'), ('float8', '0.1', '0.30000000000000004', '0.3'),
    ('text', '', 'NULL', E'a"{,}\\ \n'), ('char(3)', 'a', 'ab', 'abc'), ('varchar(3)', 'a', 'a ', 'é'),
    ('citext', 'a', 'B', 'c'), ('text COLLATE "POSIX"', 'a', 'B', 'c'), ('"char"', 'a', '', 'c'), ('name', 'a', 'b', 'c'),
    ('bytea', '\x00', '\x5c27', '\x'), ('bit(2)', '00', '01', '10'), ('date', '0044-03-15 BC', '2020-01-02', 'infinity'),
    ('timestamptz', '2020-01-02 03:04:05.678901', '1800-01-01', '2020-02-01'), ('timetz', '01:00+01', '02:00', '03:00'),
    ('interval', '-1 day +2 hours', '-1 year -2 days', '1 s'), ('uuid', repeat('0', 32), repeat('a', 32), repeat('f', 32)),
    ('inet', '10.0.0.1', '10.0.0.0/8', '::1'), ('mood', 'sad', 'ok', 'happy'), ('pair', '(1,)', '(,)', '(1,"a b")'),
    ('int[]', '{}', '{1,NULL}', '{{1},{2}}'), ('daterange', 'empty', '[2020-01-02,)', '(,)'),
    ('jsonb', 'null', '{"a": 1}', '[]'), ('money', '1', '2000', '-3'),
    ('text', repeat('a', 100000), repeat('b', 100000), repeat('c', 9000))) AS _(type, a, b, c);

-- A composite key with odd names and NULL parts, which no index serves.
CREATE TABLE "odd s" ("k 1" int, operation text, v int);
INSERT INTO "odd s" VALUES (1, NULL, 1), (NULL, NULL, 2), (1, 'a', 3);
SELECT create_load('odd', '"odd s"', 'odd_t', delta_type => 'trigger', key_columns => '{k 1, operation}'), go('odd');
UPDATE "odd s" SET v = 20 WHERE v = 2;
UPDATE "odd s" SET operation = 'b' WHERE v = 1;
SELECT * FROM changes('odd') ORDER BY 2;
SELECT go('odd'), rows('odd_t');
CREATE INDEX ON "odd s" ("k 1");
DELETE FROM "odd s" WHERE v = 20;
SELECT go('odd'), rows('odd_t');

-- Keys swap places, and a key changes to an equal one that is spelled differently.
CREATE TABLE swap (id numeric PRIMARY KEY DEFERRABLE, v text);
INSERT INTO swap VALUES (1, 'a'), (2, 'b'), (5.0, 'c');
SELECT create_load('swap', 'swap', 'swap_t', delta_type => 'trigger'), go('swap');
UPDATE swap SET id = CASE WHEN id < 3 THEN 3 - id ELSE 5.00 END;
SELECT go('swap'), rows('swap_t');

-- A load with a narrower key than the source's keeps the last row that is left of each key.
CREATE TABLE revision (doc int, number int, body text, PRIMARY KEY (number, doc));
INSERT INTO revision VALUES (1, 1, 'a'), (1, 2, 'b'), (2, 1, 'a'), (2, 2, 'b'), (3, 1, 'a');
SELECT create_load('doc', 'revision', 'doc', delta_type => 'trigger', key_columns => '{doc}', order_by => 'number'), go('doc');
DELETE FROM revision WHERE (doc, number) IN ((1, 2), (3, 1));
UPDATE revision SET body = 'old' WHERE (doc, number) = (2, 1);
SELECT go('doc'), rows('doc'), faults('doc');

-- A computed and renamed key.
CREATE TABLE person (id int PRIMARY KEY, email text NOT NULL);
INSERT INTO person VALUES (1, 'A@x'), (2, 'B@x');
SELECT create_load('mail', 'person', 'mail', delta_type => 'trigger', key_columns => '{address}',
                   columns => '{"address": "lower(email)", "person": "id"}'), go('mail');
UPDATE person SET email = CASE id WHEN 1 THEN 'a@X' ELSE 'C@x' END;
SELECT go('mail'), rows('mail'), (SELECT key_columns FROM tracked WHERE source = 'person'::regclass);

-- Refusals name the alternatives.
CREATE TABLE keyless (a int, j json);
CREATE VIEW a_view AS TABLE person;
CREATE MATERIALIZED VIEW a_matview AS TABLE person;
CREATE TEMP TABLE temporary_one (id int PRIMARY KEY);
SELECT try(format($$SELECT create_load('l', %L, 't', delta_type => 'trigger')$$, s))
FROM unnest('{keyless, a_view, a_matview}'::text[]) s;
SELECT try(format('SELECT track(%s)', arguments)) FROM (VALUES
    ($$'keyless'$$), ($$'a_view'$$), ($$'a_matview'$$), ($$'temporary_one'$$), ($$'person_pkey'$$), ($$'pg_class'$$),
    ($$'delta_load.state'$$), ('NULL'), ('0'), ($$'keyless', '{j}'$$), ($$'keyless', '{b}'$$), ($$'keyless', '{NULL}'$$),
    ($$'keyless', '{ctid}'$$), ($$'keyless', '{a}', '-1 s'$$), ($$'person', '{id}'$$)) AS _(arguments);
SELECT try($$SELECT create_load('l', 'person', 't', key_columns => '{id}')$$);
CREATE UNLOGGED TABLE fleeting (id int PRIMARY KEY);
SELECT track('fleeting');

-- Keys that name objects outlast the writer's search_path and a rename, however they are wrapped.
CREATE SCHEMA elsewhere;
CREATE TABLE elsewhere.thing ();
CREATE TABLE thing ();
CREATE DOMAIN relation AS regclass;
CREATE TYPE labelled AS (label text, gone int, what relation[], price money, nothing regtype);
ALTER TYPE labelled DROP ATTRIBUTE gone;
CREATE TYPE type_range AS RANGE (subtype = regtype, subtype_opclass = oid_ops);
CREATE TYPE elsewhere.mood AS ENUM ();
CREATE TABLE named (a relation, b regclass[], c labelled, d type_range, PRIMARY KEY (a, b, c, d));
SELECT create_load('named', 'named', 'named_t', delta_type => 'trigger'), go('named');
SET search_path = elsewhere;
INSERT INTO public.named VALUES ('thing', '[0:1]={thing,NULL}', ROW('"\ ,', '{thing}', 5, NULL), '[mood,mood]');
SET search_path = public, delta_load;
ALTER TABLE elsewhere.thing RENAME TO renamed;
SELECT key FROM changes('named');
SELECT go('named'), same('named', 'named_t');
-- They also outlast the object.
DELETE FROM named;
DROP TABLE elsewhere.renamed;
SELECT go('named');
INSERT INTO named VALUES ('thing', '{}', ROW(NULL, NULL, NULL, NULL), 'empty');
SELECT go('named');
-- A restore gives the objects other OIDs.
DELETE FROM named;
UPDATE delta_load.shadow SET era = 1 WHERE tableoid = (SELECT shadow_table FROM tracked WHERE source = 'named'::regclass);
SELECT go('named');

-- A reload gets past entries that no longer parse.
CREATE TABLE moods (id mood PRIMARY KEY);
SELECT create_load('moods', 'moods', 'moods_t', delta_type => 'trigger'), go('moods');
INSERT INTO moods VALUES ('sad');
ALTER TYPE mood RENAME VALUE 'sad' TO 'blue';
SELECT go('moods', true);
INSERT INTO moods VALUES ('ok');
SELECT go('moods'), rows('moods_t');

-- The primary key gains a column, and the capture follows while it has readers.
CREATE TABLE grown (id int PRIMARY KEY, tenant int NOT NULL);
INSERT INTO grown VALUES (1, 1);
SELECT create_load('grown', 'grown', 'grown_t', delta_type => 'trigger'), go('grown');
SELECT create_load('grown_log', 'grown', 'grown_log', write_mode => 'append'), go('grown_log');
ALTER TABLE grown DROP CONSTRAINT grown_pkey, ADD PRIMARY KEY (tenant, id);
INSERT INTO grown VALUES (1, 2);
SET client_min_messages = error;
SELECT go('grown_log') IS NOT NULL;
RESET client_min_messages;
SELECT need_reload FROM loads WHERE name = 'grown_log';
SELECT try($$UPDATE loads SET key_columns = '{tenant, id}' WHERE name = 'grown' RETURNING name$$);
SELECT track('grown', '{tenant, id}');
SELECT * FROM changes('grown');
SELECT conname AS old_key FROM pg_constraint WHERE conrelid = 'grown_t'::regclass AND contype IN ('p', 'u') \gset
ALTER TABLE grown_t DROP CONSTRAINT :old_key, ADD PRIMARY KEY (tenant, id);
UPDATE loads SET key_columns = '{tenant, id}' WHERE name = 'grown';
SELECT go('grown', true), rows('grown_t');
DELETE FROM grown WHERE tenant = 1;
SELECT go('grown'), rows('grown_t'), state('grown');

-- Without a primary key, the default key is the unique one that track would choose.
CREATE TABLE uniq (maybe int UNIQUE, id int NOT NULL UNIQUE, v text);
INSERT INTO uniq VALUES (NULL, 1, 'a'), (NULL, 2, 'b');
SELECT create_load('uniq', 'uniq', 'uniq_t', delta_type => 'trigger'), go('uniq');
SELECT write_mode, key_columns FROM loads WHERE name = 'uniq';
UPDATE uniq SET v = 'z' WHERE id = 1;
DELETE FROM uniq WHERE id = 2;
SELECT go('uniq'), same('uniq', 'uniq_t');

-- The names that the generated SQL gives to its own columns and subqueries may be a user's.
CREATE TABLE later (k int PRIMARY KEY, changed_k int, found int, found_2 int, net int, step int, key int);
INSERT INTO later SELECT g, g, g, g, g, g, g FROM generate_series(1, 5) g;
SELECT create_load('later', 'later', 'later_t', delta_type => 'trigger', batch_size => 2), go('later');
UPDATE later SET k = -k, found = NULL WHERE k < 4;
SELECT min(key::text COLLATE "C") FROM changes('later');
CALL sync('later');
SELECT same('later', 'later_t');
