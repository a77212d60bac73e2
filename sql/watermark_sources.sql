-- What a watermark may assume about its source: NOT NULL, unique indexes, sequences, and its own transaction.
\set ECHO none
\i test/lib/brief.psql
SET client_min_messages = warning;
\set ECHO all
-- A child holds NULLs in a column that its parent declares NOT NULL. Since 18 only NOT VALID allows that.
CREATE TABLE parent (n int, v int NOT NULL);
CREATE TABLE child () INHERITS (parent);
DO $$ BEGIN
    IF current_setting('server_version_num')::int < 180000 THEN
        ALTER TABLE child ALTER v DROP NOT NULL;
        INSERT INTO child VALUES (1, NULL);
    ELSE
        ALTER TABLE parent ALTER v DROP NOT NULL;
        INSERT INTO child VALUES (1, NULL);
        EXECUTE 'ALTER TABLE parent ADD NOT NULL v NOT VALID';
    END IF;
END $$;
INSERT INTO parent VALUES (2, 5);
SELECT create_load('nulls', 'parent', 'nulls', delta_column => 'v');
SELECT go('nulls'), go('nulls'), same('parent', 'nulls');

-- An index with another collation or operator class does not make its column unique, so a tie still arrives.
CREATE EXTENSION citext;
CREATE TABLE by_class (v citext NOT NULL);
CREATE UNIQUE INDEX ON by_class (v text_ops);
CREATE TABLE by_collation (v text NOT NULL);
CREATE UNIQUE INDEX ON by_collation (v COLLATE "POSIX");
CREATE TABLE by_default (v varchar(9) NOT NULL UNIQUE);
INSERT INTO by_class VALUES ('a');
INSERT INTO by_collation VALUES ('a');
INSERT INTO by_default VALUES ('a');
\set VERBOSITY terse
SELECT create_load(t, t::regclass, t || '_log', delta_column => 'v', write_mode => 'append'), go(t)
FROM unnest('{by_class,by_collation,by_default}'::text[]) t;
\set VERBOSITY default
SELECT name, mark_open FROM shard_position JOIN definition USING (load_id) WHERE name ~ '^by_' ORDER BY 1;
INSERT INTO by_class VALUES ('A');
SELECT go('by_class'), same('by_class', 'by_class_log');

-- A transaction that runs the load may still write a value that it took before. A SELECT on its own cannot.
CREATE TABLE own (v int PRIMARY KEY);
SELECT create_load('own', 'own', 'own_copy', delta_column => 'v');
INSERT INTO own VALUES (10);
SELECT go('own'), state('own');
INSERT INTO own VALUES (20);
BEGIN;
SELECT go('own'), state('own');
INSERT INTO own VALUES (15);
COMMIT;
SELECT go('own'), state('own');
INSERT INTO own VALUES (30);
DO $$ BEGIN PERFORM run('own'); COMMIT; PERFORM run('own'); INSERT INTO own VALUES (25); END $$;
SELECT go('own'), state('own');
INSERT INTO own VALUES (40);
INSERT INTO own SELECT 35 FROM run('own');
CALL sync('own');
SELECT state('own'), same('own', 'own_copy');

-- Times of the distant past do not wait for it, in whatever zone they were written.
CREATE TABLE past (at timestamp);
INSERT INTO past VALUES ('2020-01-01'), (now() - interval '5 hours');
SELECT create_load('past', 'past', 'past_log', delta_column => 'at');
BEGIN;
SELECT go('past'), state('past');
INSERT INTO past VALUES (now() - interval '6 hours');
COMMIT;
SELECT go('past'), same('past', 'past_log');

-- A sequence that stops giving out its values in order is reported once.
CREATE TABLE numbered (id serial PRIMARY KEY);
INSERT INTO numbered DEFAULT VALUES;
SELECT create_load('numbered', 'numbered', 'numbered_copy', delta_column => 'id');
SELECT go('numbered');
\set VERBOSITY terse
ALTER SEQUENCE numbered_id_seq CACHE 5;
SELECT go('numbered');
SELECT go('numbered', reload => true), go('numbered'), state('numbered');
ALTER SEQUENCE numbered_id_seq CACHE 1 INCREMENT -1;
SELECT go('numbered');
ALTER SEQUENCE numbered_id_seq INCREMENT 1 CYCLE;
SELECT create_load('cycling', 'numbered', 'cycling', delta_column => 'id');
ALTER SEQUENCE numbered_id_seq NO CYCLE;

-- So is one that a stray high value has left behind the mark.
INSERT INTO numbered VALUES (1000);
SELECT go('numbered', reload => true), go('numbered');
INSERT INTO numbered DEFAULT VALUES;
SELECT go('numbered');

-- A materialized view is a copy, which gets late commits out of order.
CREATE MATERIALIZED VIEW frozen AS TABLE own;
RESET client_min_messages;
SELECT create_load('frozen', 'frozen', 'frozen_copy', delta_column => 'v');
